package dvspark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.HashMap;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.connector.catalog.SupportsRead;
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;

/** The Iceberg runtime's relation. */
final class IcebergLeaf extends Leaf {
  private static final String PACKAGE = "org.apache.iceberg";
  private static final String SOURCE = PACKAGE + ".spark.source";
  /** Each store's protocol, Iceberg's own client of it, and a class of the SDK that this needs. */
  private static final String[][] CLIENTS = {
    {"s3", ".aws.s3.S3FileIO", "software/amazon/awssdk/services/s3/S3Client.class"},
    {"gs", ".gcp.gcs.GCSFileIO", "com/google/cloud/storage/Storage.class"},
    {"abfs", ".azure.adlsv2.ADLSFileIO", "com/azure/storage/file/datalake/DataLakeFileClient.class"}
  };

  private final Object source;
  private final String refusal;

  static Leaf at(LogicalPlan node) throws Exception {
    if (node.getClass().getSimpleName().matches("StreamingDataSourceV2(Scan)?Relation")) {
      Object scan = Reflect.get(node, "scan");
      String refusal = "The query reads it as a stream.";
      return Reflect.isA(scan, SOURCE + ".SparkScan")
          ? new IcebergLeaf(node, Reflect.field(scan, "table"), scan, refusal)
          : null;
    }
    Object table =
        node instanceof DataSourceV2Relation ? ((DataSourceV2Relation) node).table() : null;
    if (table == null
        || !(Reflect.isFrom(table, SOURCE) || Reflect.isA(table, SOURCE + ".SparkTable"))) {
      return null;
    }
    // Metadata tables and those that the catalog's server plans have classes of their own.
    Object kind =
        Reflect.isExactly(table, SOURCE + ".SparkTable") ? Reflect.get(table, "table") : table;
    String refusal =
        Reflect.isExactly(kind, PACKAGE + ".BaseTable")
            ? null
            : "It is no plain table, but a " + kind.getClass().getSimpleName() + ".";
    return new IcebergLeaf(node, Reflect.get(table, "name"), table, refusal);
  }

  private IcebergLeaf(LogicalPlan node, Object name, Object source, String refusal) {
    super(node, "iceberg", name);
    this.source = source;
    this.refusal = refusal;
  }

  String connectorVersion() throws Exception {
    Class build = Reflect.type(source, PACKAGE + ".IcebergBuild");
    return (String) build.getMethod("version", new Class[0]).invoke(null, new Object[0]);
  }

  boolean knows(String version) {
    return version.matches("1\\.(8|9|1[0-2])\\..*");
  }

  String resolve(Map memo) throws Exception {
    if (refusal != null) {
      return refusal;
    }
    // On Spark 3.5 and 4.0 a relation is not bound to a snapshot, and its table may move on.
    CaseInsensitiveStringMap options = ((DataSourceV2Relation) unswapped).options();
    Map byOptions = memoOfSource(memo);
    if (!byOptions.containsKey(options)) {
      byOptions.put(options, new Object[] {describe(options), table});
    }
    Object[] described = (Object[]) byOptions.get(options);
    table.setAll((ObjectNode) described[1]);
    return (String) described[0];
  }

  /** Up to Iceberg 1.10, two sources of one name are equal whichever snapshots they stand for. */
  private Map memoOfSource(Map memo) {
    memo.putIfAbsent(SOURCE, new IdentityHashMap());
    Map bySource = (Map) memo.get(SOURCE);
    bySource.putIfAbsent(source, new HashMap());
    return (Map) bySource.get(source);
  }

  private String describe(CaseInsensitiveStringMap options) throws Exception {
    // The connector's own builder applies branches, options and the session's audit branch. It
    // reads no manifest until the scan is asked for its tasks.
    Object built = ((SupportsRead) source).newScanBuilder(options).build();
    if (!Reflect.isExactly(built, SOURCE + ".SparkBatchQueryScan")) {
      return "The query reads a range of its commits.";
    }
    Object scan = Reflect.field(built, "scan");
    if (scan != null && !Reflect.type(source, PACKAGE + ".BatchScan").isInstance(scan)) {
      return "The query reads a range of its commits.";
    }
    Object iceberg = Reflect.get(source, "table");
    Object snapshot = scan == null ? null : Reflect.get(scan, "snapshot");
    Object file = Reflect.get(iceberg, "operations.current.metadataFileLocation");
    if (snapshot == null || file == null) {
      return "It has no snapshot yet.";
    }
    table.put("location", (String) file);
    table.put("table_id", String.valueOf(Reflect.get(iceberg, "uuid")));
    table.put("version", (Long) Reflect.get(snapshot, "snapshotId"));
    table.put("schema", schemaJson(Reflect.get(scan, "schema")));
    describeSize((Map) Reflect.get(snapshot, "summary"));
    return describeFileIO(Reflect.get(iceberg, "io"));
  }

  private String schemaJson(Object schema) throws Exception {
    Class parser = Reflect.type(source, PACKAGE + ".SchemaParser");
    Class[] takes = {schema.getClass()};
    return (String) parser.getMethod("toJson", takes).invoke(null, new Object[] {schema});
  }

  private void describeSize(Map summary) {
    Object bytes = summary == null ? null : summary.get("total-files-size");
    if (bytes != null && ((String) bytes).matches("\\d{1,18}")) {
      table.put("bytes", Long.parseLong((String) bytes));
    }
    table.put(
        "may_have_deletes", summary == null || !"0".equals(summary.get("total-delete-files")));
  }

  /** Python must reach the files as whom the connector would, and by the same endpoint. */
  private String describeFileIO(Object io) throws Exception {
    boolean resolves = Reflect.isExactly(io, PACKAGE + ".io.ResolvingFileIO");
    boolean isHadoop = resolves || Reflect.isExactly(io, PACKAGE + ".hadoop.HadoopFileIO");
    ArrayNode stores = table.putArray("file_io_stores");
    for (String[] client : CLIENTS) {
      // Without a store's SDK, a ResolvingFileIO reaches that store through Hadoop.
      boolean hasSdk = resolves && io.getClass().getClassLoader().getResource(client[2]) != null;
      if (hasSdk || Reflect.isExactly(io, PACKAGE + client[1])) {
        stores.add(client[0]);
      }
    }
    if (!isHadoop && stores.size() == 0) {
      return "Its files are reached through " + io.getClass().getName() + ".";
    }
    if (isHadoop) {
      describeStores((Configuration) Reflect.get(io, "getConf"));
    }
    if (stores.size() > 0) {
      describeClients(io);
    }
    return null;
  }

  private void describeClients(Object io) throws Exception {
    Map settings = new HashMap((Map) Reflect.get(io, "properties"));
    for (Object name : System.getProperties().stringPropertyNames()) {
      if (((String) name).startsWith("aws.")) {
        settings.put(name, System.getProperty((String) name));
      }
    }
    table.set("file_io", (JsonNode) Planner.JSON.valueToTree(settings));
    ArrayNode described = table.putArray("storage_credentials");
    // Iceberg 1.8 lacks the interface, and an ADLSFileIO finds its tokens among its properties.
    if (connectorVersion().startsWith("1.8.")
        || !Reflect.type(io, PACKAGE + ".io.SupportsStorageCredentials").isInstance(io)) {
      return;
    }
    for (Object credential : (List) Reflect.get(io, "credentials")) {
      Map config = new HashMap((Map) Reflect.get(credential, "config"));
      ObjectNode entry = described.addObject();
      entry.put("prefix", (String) Reflect.get(credential, "prefix"));
      entry.set("config", (JsonNode) Planner.JSON.valueToTree(config));
    }
  }
}
