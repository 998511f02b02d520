package dvspark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.WeakHashMap;
import java.util.function.BiFunction;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.QueryPlanningTracker$;
import org.apache.spark.sql.connector.catalog.MetadataColumn;
import org.apache.spark.sql.connector.catalog.SupportsMetadataColumns;
import org.apache.spark.sql.connector.catalog.TableCapability;
import org.apache.spark.sql.connector.expressions.Transform;
import org.apache.spark.sql.connector.read.ScanBuilder;
import org.apache.spark.sql.connector.write.LogicalWriteInfo;
import org.apache.spark.sql.connector.write.WriteBuilder;
import org.apache.spark.sql.execution.datasources.PartitioningAwareFileIndex;
import org.apache.spark.sql.execution.datasources.v2.FileTable;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.StructField;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;

/** One snapshot. It is a FileTable only because {@code inputFiles()} ignores any other kind. */
public final class DvTable extends FileTable implements SupportsMetadataColumns {
  private static final Map MEMOS = Collections.synchronizedMap(new WeakHashMap());

  final Planner planner;
  final JsonNode metricLabels;
  final String identity;
  private final SparkSession session;
  private final String name;
  private final String location;
  private final boolean follows;
  private final StructType schema;
  private final StructType hidden;
  private CaseInsensitiveStringMap openedWith = CaseInsensitiveStringMap.empty();

  static DvTable open(Map options) {
    return open(Planner.opener(), Planner.JSON.createObjectNode(), options);
  }

  /** Null if Python finds no such table, and has been asked to say so. */
  static DvTable open(Planner opener, ObjectNode arguments, Map options) {
    SparkSession session = SparkSession.active();
    arguments.set("options", (JsonNode) Planner.JSON.valueToTree(options));
    List objects = new ArrayList();
    objects.add(session);
    JsonNode reply = opener.call("open", arguments, objects);
    if (reply.isNull()) {
      return null;
    }
    DvTable table = new DvTable(session, objects.get(1), reply);
    table.openedWith = new CaseInsensitiveStringMap(options);
    return table;
  }

  DvTable(SparkSession session, Object python, JsonNode opened) {
    super(session, CaseInsensitiveStringMap.empty(), DvFiles.none(), scala.Option.empty());
    this.session = session;
    planner = new Planner((BiFunction) python);
    metricLabels = opened.get("metrics");
    name = opened.get("name").asText();
    location = opened.get("location").asText();
    follows = opened.get("follows").asBoolean();
    identity = opened.get("identity").asText();
    schema = (StructType) DataType.fromJson(opened.get("schema").toString());
    hidden = (StructType) DataType.fromJson(opened.get("hidden").toString());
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
    // A catalog is not told a reader's options, so those of a named table first arrive here.
    Map late = new HashMap();
    for (Object name : options.asCaseSensitiveMap().keySet()) {
      if (!openedWith.containsKey(name)) {
        late.put(name, options.get(name));
      }
    }
    return new DvScanBuilder(follows || !late.isEmpty() ? current(late) : this);
  }

  /** The table as this query is to see it. All its scans of the table get the same snapshot. */
  private DvTable current(Map options) {
    Object key = Arrays.asList(new Object[] {this, options});
    Map known = memoOfQuery();
    if (!known.containsKey(key)) {
      ObjectNode arguments = Planner.JSON.createObjectNode();
      arguments.set("options", (JsonNode) Planner.JSON.valueToTree(options));
      List objects = new ArrayList();
      JsonNode reply = planner.call("current", arguments, objects);
      known.put(key, new DvTable(session, objects.get(0), reply));
    }
    return (DvTable) known.get(key);
  }

  /** A map that lasts for the query being optimised, its subqueries included. */
  static Map memoOfQuery() {
    scala.Option query = QueryPlanningTracker$.MODULE$.get();
    Object key = query.isDefined() ? query.get() : new Object();
    MEMOS.putIfAbsent(key, new HashMap());
    return (Map) MEMOS.get(key);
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

  public Map properties() {
    return Collections.singletonMap("location", location);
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
        "dv_spark only reads this table. "
            + "Change it with dv_spark.delete, or through its connector.");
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
