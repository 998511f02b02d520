package dvspark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.Arrays;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.execution.datasources.HadoopFsRelation;
import org.apache.spark.sql.execution.datasources.LogicalRelation;
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation;

/** delta-spark's relation, whose file index follows the log or travels in time. */
final class DeltaLeaf extends Leaf {
  static final String PACKAGE = "org.apache.spark.sql.delta";

  private final Object source;
  private final String refusal;

  static Leaf at(LogicalPlan node) throws Exception {
    if (node instanceof DataSourceV2Relation) {
      Object table = ((DataSourceV2Relation) node).table();
      return Reflect.isFrom(table, "io.delta")
          ? new DeltaLeaf(node, Reflect.get(table, "name"), table, "Delta's kernel reads it.")
          : null;
    }
    if (!(node instanceof LogicalRelation)) {
      return null;
    }
    LogicalRelation leaf = (LogicalRelation) node;
    Object relation = leaf.relation();
    if (relation.getClass().getName().endsWith("DeltaCDFRelation")) {
      Object path = Reflect.get(relation, "snapshotWithSchemaMode.snapshot.deltaLog.dataPath");
      return new DeltaLeaf(node, path, relation, "The query reads its change feed.");
    }
    Object index =
        relation instanceof HadoopFsRelation ? ((HadoopFsRelation) relation).location() : null;
    if (index == null || !Reflect.isA(index, PACKAGE + ".files.TahoeFileIndex")) {
      return null;
    }
    Object name =
        leaf.catalogTable().isDefined()
            ? Reflect.get(leaf.catalogTable().get(), "identifier.unquotedString")
            : Reflect.get(index, "deltaLog.dataPath");
    if (node.isStreaming()) {
      return new DeltaLeaf(node, name, index, "The query reads it as a stream.");
    }
    // Other indexes list files that one of Delta's own commands has chosen.
    boolean isSnapshot = Reflect.isExactly(index, PACKAGE + ".files.TahoeLogFileIndex");
    return isSnapshot ? new DeltaLeaf(node, name, index, null) : null;
  }

  private DeltaLeaf(LogicalPlan node, Object name, Object source, String refusal) {
    super(node, "delta", name);
    this.source = source;
    this.refusal = refusal;
  }

  String connectorVersion() throws Exception {
    return (String) Reflect.get(Reflect.scalaObject(source, "io.delta.package"), "VERSION");
  }

  boolean knows(String version) {
    return version.matches("(3\\.[23]|4\\.[0-5])\\..*");
  }

  String resolve(Map memo) throws Exception {
    if (refusal != null) {
      return refusal;
    }
    Object log = Reflect.get(source, "deltaLog");
    Object transactions = Reflect.scalaObject(source, PACKAGE + ".OptimisticTransaction");
    scala.Option active = (scala.Option) Reflect.get(transactions, "getActive");
    Object transaction = active.isDefined() ? active.get() : null;
    if (transaction != null && isChangingRows()) {
      return CHANGES_ROWS;
    }
    Object path = Reflect.get(log, "dataPath");
    if (transaction != null && path.equals(Reflect.get(transaction, "deltaLog.dataPath"))) {
      return "The statement also writes it, and Delta must see the read to find conflicts.";
    }
    if (!Catalyst.list(Reflect.get(source, "partitionFilters")).isEmpty()) {
      return "Its path names a partition.";
    }
    if (!Catalyst.list(Reflect.get(source, "metadata.format.options")).isEmpty()) {
      return "It has Parquet options of its own.";
    }
    Object snapshot = snapshotToScan(transaction, memo);
    pinTo(snapshot);
    Object key = Arrays.asList(new Object[] {log, snapshot});
    if (!memo.containsKey(key)) {
      describe(log, snapshot);
      memo.put(key, table);
    }
    JsonNode name = table.get("name");
    table.setAll((ObjectNode) memo.get(key));
    table.set("name", name);
    return null;
  }

  private void describe(Object log, Object snapshot) throws Exception {
    table.put("location", Reflect.get(log, "dataPath").toString());
    table.put("table_id", (String) Reflect.get(snapshot, "metadata.id"));
    table.put("version", (Long) Reflect.get(snapshot, "version"));
    table.put("committed_ms", (Long) Reflect.get(snapshot, "timestamp"));
    describeSize(snapshot);
    describeStores((Configuration) Reflect.get(log, "newDeltaHadoopConf"));
  }

  /** These commands run many queries, and only the stack tells one that it is theirs. */
  private static boolean isChangingRows() {
    for (StackTraceElement frame : new Throwable().getStackTrace()) {
      String name = frame.getClassName();
      if (name.startsWith(PACKAGE) && name.matches(".*\\.(Delete|Update|MergeInto)Command")) {
        return true;
      }
    }
    return false;
  }

  /** The choice that Delta's PrepareDeltaScan makes. */
  private Object snapshotToScan(Object transaction, Map memo) throws Exception {
    if ((Boolean) Reflect.get(source, "isTimeTravelQuery")) {
      return Reflect.get(source, "getSnapshot");
    }
    if (transaction != null) {
      Object generator = Reflect.call(transaction, "getDeltaScanGenerator", new Object[] {source});
      return checked(Reflect.get(generator, "snapshotToScan"));
    }
    Object key = Arrays.asList(new Object[] {"delta", Reflect.get(source, "deltaLog.compositeId")});
    if (!memo.containsKey(key)) {
      memo.put(key, Reflect.get(source, "getSnapshot"));
      return memo.get(key);
    }
    return checked(memo.get(key));
  }

  /** The index throws if its DataFrame was made for a schema that the table no longer has. */
  private Object checked(Object snapshot) throws Exception {
    String schema = "metadata.schemaString";
    if (!Reflect.get(source, schema).equals(Reflect.get(snapshot, schema))) {
      Reflect.get(source, "getSnapshot");
    }
    return snapshot;
  }

  /** Delta would otherwise list the log again, and might find a newer snapshot than our scans. */
  private void pinTo(Object snapshot) throws Exception {
    Object atAnalysis = Reflect.get(source, "snapshotAtAnalysis");
    Object[] arguments = Catalyst.argumentsOf(source);
    for (int i = 0; i < arguments.length; i++) {
      if (arguments[i] == atAnalysis) {
        arguments[i] = snapshot;
      }
    }
    arguments[arguments.length - 1] = Boolean.TRUE; // isTimeTravelQuery
    Object[] replacing = {unswapped, Reflect.call(source, "copy", arguments)};
    Object utilities = Reflect.scalaObject(source, PACKAGE + ".DeltaTableUtils");
    unswapped = (LogicalPlan) Reflect.call(utilities, "replaceFileIndex", replacing);
  }

  /** From the checksum file alone. Without one, Delta would run a job to tell. */
  private void describeSize(Object snapshot) throws Exception {
    Object features = Reflect.get(snapshot, "protocol.readerFeatureNames");
    boolean mayHaveVectors = Catalyst.list(features).contains("deletionVectors");
    scala.Option checksum = (scala.Option) Reflect.get(snapshot, "checksumOpt");
    if (checksum.isDefined()) {
      table.put("bytes", (Long) Reflect.get(checksum.get(), "tableSizeBytes"));
    }
    table.put("may_have_deletes", mayHaveVectors);
  }
}
