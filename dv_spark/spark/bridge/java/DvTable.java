package dvspark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.WeakHashMap;
import java.util.function.BiFunction;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.QueryPlanningTracker$;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.connector.catalog.MetadataColumn;
import org.apache.spark.sql.connector.catalog.SupportsMetadataColumns;
import org.apache.spark.sql.connector.catalog.TableCapability;
import org.apache.spark.sql.connector.expressions.Transform;
import org.apache.spark.sql.connector.read.ScanBuilder;
import org.apache.spark.sql.connector.write.LogicalWriteInfo;
import org.apache.spark.sql.connector.write.WriteBuilder;
import org.apache.spark.sql.execution.datasources.PartitioningAwareFileIndex;
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation;
import org.apache.spark.sql.execution.datasources.v2.FileTable;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.StructField;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;

/** One snapshot. It is a FileTable only because {@code inputFiles()} ignores any other kind. */
public final class DvTable extends FileTable implements SupportsMetadataColumns {
  private static final Map LATEST_BY_QUERY = Collections.synchronizedMap(new WeakHashMap());

  final Planner planner;
  final JsonNode metricLabels;
  private final SparkSession session;
  private final String name;
  private final String location;
  private final String identity;
  private final boolean follows;
  private final StructType schema;
  private final StructType hidden;

  static DvTable open(Map options) {
    SparkSession session = SparkSession.active();
    ObjectNode arguments = Planner.JSON.createObjectNode();
    arguments.set("options", (JsonNode) Planner.JSON.valueToTree(options));
    List objects = new ArrayList();
    objects.add(session);
    JsonNode reply = Planner.opener().call("open", arguments, objects);
    return new DvTable(session, new Planner((BiFunction) objects.get(1)), reply);
  }

  private DvTable(SparkSession session, Planner planner, JsonNode opened) {
    super(session, CaseInsensitiveStringMap.empty(), DvFiles.none(), scala.Option.empty());
    this.session = session;
    this.planner = planner;
    metricLabels = opened.get("metrics");
    name = opened.get("name").asText();
    location = opened.get("location").asText();
    follows = opened.get("follows").asBoolean();
    identity = opened.get("identity").asText();
    schema = (StructType) DataType.fromJson(opened.get("schema").toString());
    hidden = (StructType) DataType.fromJson(opened.get("hidden").toString());
  }

  /** The identities of a plan's tables, but for those that a column of `prefix` marks as tied. */
  public static String[] untied(LogicalPlan plan, String prefix) {
    Set identities = new HashSet();
    Set tied = new HashSet();
    scala.collection.Iterator leaves = plan.collectLeaves().iterator();
    while (leaves.hasNext()) {
      LogicalPlan leaf = (LogicalPlan) leaves.next();
      Object table = leaf instanceof DataSourceV2Relation ? ((DataSourceV2Relation) leaf).table() : null;
      if (table instanceof DvTable) {
        identities.add(((DvTable) table).identity);
      }
      for (String name : leaf.schema().fieldNames()) {
        if (name.startsWith(prefix)) {
          tied.add(name.substring(prefix.length()));
        }
      }
    }
    identities.removeAll(tied);
    return (String[]) identities.toArray(new String[0]);
  }

  public MetadataColumn[] metadataColumns() {
    MetadataColumn[] columns = new MetadataColumn[hidden.size()];
    for (int i = 0; i < columns.length; i++) {
      final StructField field = hidden.fields()[i];
      columns[i] =
          new MetadataColumn() {
            public String name() {
              return field.name();
            }

            public DataType dataType() {
              return field.dataType();
            }

            public boolean isNullable() {
              return field.nullable();
            }
          };
    }
    return columns;
  }

  public ScanBuilder newScanBuilder(CaseInsensitiveStringMap options) {
    return new DvScanBuilder(follows ? latest() : this);
  }

  /** The table as it is now. All scans of it in one query get the same snapshot. */
  private DvTable latest() {
    scala.Option query = QueryPlanningTracker$.MODULE$.get();
    Object key = query.isDefined() ? query.get() : new Object();
    LATEST_BY_QUERY.putIfAbsent(key, new HashMap());
    Map known = (Map) LATEST_BY_QUERY.get(key);
    if (!known.containsKey(this)) {
      List objects = new ArrayList();
      JsonNode reply = planner.call("latest", Planner.JSON.createObjectNode(), objects);
      known.put(this, new DvTable(session, new Planner((BiFunction) objects.get(0)), reply));
    }
    return (DvTable) known.get(this);
  }

  public WriteBuilder newWriteBuilder(LogicalWriteInfo write) {
    throw readOnly();
  }

  public PartitioningAwareFileIndex fileIndex() {
    return new DvFiles(session, planner);
  }

  public String name() {
    return name;
  }

  public StructType schema() {
    return schema;
  }

  public StructType dataSchema() {
    return schema;
  }

  public scala.Option inferSchema(ScalaSeq files) {
    return scala.Option.apply(schema);
  }

  public Transform[] partitioning() {
    return new Transform[0];
  }

  public Set capabilities() {
    return Collections.singleton(TableCapability.BATCH_READ);
  }

  public String formatName() {
    return "dv";
  }

  /** Spark asks for this to write plain files into the table's folder, which must never happen. */
  public Class fallbackFileFormat() {
    throw readOnly();
  }

  private static RuntimeException readOnly() {
    return new UnsupportedOperationException(
        "dv_spark's DataFrame only reads. Name the table itself, or turn spark.dv.enabled off.");
  }

  public boolean equals(Object other) {
    return other instanceof DvTable && identity.equals(((DvTable) other).identity);
  }

  public int hashCode() {
    return identity.hashCode();
  }

  public String toString() {
    return name;
  }
}
