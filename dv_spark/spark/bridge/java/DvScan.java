package dvspark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import java.util.UUID;
import org.apache.spark.Partition;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.connector.expressions.NamedReference;
import org.apache.spark.sql.connector.expressions.filter.Predicate;
import org.apache.spark.sql.connector.metric.CustomMetric;
import org.apache.spark.sql.connector.metric.CustomTaskMetric;
import org.apache.spark.sql.connector.read.Batch;
import org.apache.spark.sql.connector.read.InputPartition;
import org.apache.spark.sql.connector.read.PartitionReaderFactory;
import org.apache.spark.sql.connector.read.Scan;
import org.apache.spark.sql.connector.read.Statistics;
import org.apache.spark.sql.connector.read.SupportsReportStatistics;
import org.apache.spark.sql.connector.read.SupportsRuntimeV2Filtering;
import org.apache.spark.sql.internal.SQLConf;
import org.apache.spark.sql.types.StructType;

/** A scan with its pushdowns. Equal scans let Spark reuse caches and exchanges. */
public final class DvScan implements Batch, SupportsReportStatistics, SupportsRuntimeV2Filtering {
  final DvTable table;
  final ObjectNode pushed;
  private final StructType schema;
  private final String description;
  // The source of each entry of `join_keys` in `pushed`.
  private final List keySources = new ArrayList();
  // Several plan nodes may share a scan, so a runtime filter must not change the scan itself.
  private final ThreadLocal runtimeFilters = new ThreadLocal();
  private Statistics statistics;
  private JsonNode weight;
  private volatile NamedReference[] filterable;
  private InputPartition[] partitions;
  private RDD workers;
  private volatile DvScan executed = this;
  private CustomTaskMetric[] planningMetrics = new CustomTaskMetric[0];

  DvScan(DvTable table, ObjectNode pushed, StructType schema, String description) {
    this.table = table;
    this.pushed = pushed;
    this.schema = schema;
    this.description = description;
  }

  DvScan refined(ObjectNode morePushed, StructType output, String shown) {
    DvScan refined = new DvScan(table, morePushed, output, description + ", " + shown);
    refined.keySources.addAll(keySources);
    return refined;
  }

  /** The same scan, less the rows whose value in a column is none of the source's keys. */
  DvScan filteredBy(int column, KeySource source, int sourceColumn, String shown) {
    source.want(sourceColumn);
    ObjectNode more = (ObjectNode) pushed.deepCopy();
    ObjectNode filter = ((ArrayNode) more.withArray("join_keys")).addObject();
    filter.put("column", column);
    filter.put("source", source.scan.digest());
    filter.put("source_column", sourceColumn);
    DvScan filtered = refined(more, schema, shown);
    filtered.keySources.add(source);
    filtered.weight = weight;
    return filtered;
  }

  private String digest() {
    return UUID.nameUUIDFromBytes((table.identity + pushed).getBytes(StandardCharsets.UTF_8))
        .toString();
  }

  /** Whether it gives all the rows that pass its filters, and nothing yet refers to its layout. */
  boolean givesRows() {
    return !pushed.has("aggregation")
        && !pushed.has("partial")
        && !pushed.has("limit")
        && keySources.isEmpty();
  }

  JsonNode offer(String kind, JsonNode offered) {
    ObjectNode arguments = arguments();
    arguments.set("offered", offered);
    return table.planner.call("offer_" + kind, arguments, new ArrayList());
  }

  /** The `Weight` of messages.py. */
  synchronized JsonNode weight() {
    if (weight == null) {
      weight = call("weight", new ArrayList());
    }
    return weight;
  }

  public String pushedJson() {
    return pushed.toString();
  }

  public StructType readSchema() {
    return schema;
  }

  public String description() {
    return "DvScan " + description + ", ReadSchema: " + schema.catalogString();
  }

  public synchronized Statistics estimateStatistics() {
    if (statistics == null) {
      ObjectNode arguments = arguments();
      arguments.put("row_bytes", Math.max(schema.defaultSize(), 8));
      arguments.put("by_column", SQLConf.get().cboEnabled());
      JsonNode reply = table.planner.call("statistics", arguments, new ArrayList());
      statistics = new DvStatistics(reply, schema);
    }
    return statistics;
  }

  public NamedReference[] filterAttributes() {
    if (filterable == null) {
      JsonNode names = call("runtime_filter_columns", new ArrayList()).get("columns");
      NamedReference[] columns = new NamedReference[names.size()];
      for (int i = 0; i < columns.length; i++) {
        columns[i] = Expressions.column(((JsonNode) names.get(i)).asText());
      }
      filterable = columns;
    }
    return filterable;
  }

  /** Applies to the next {@code toBatch()} on this thread, which Spark calls straight away. */
  public void filter(Predicate[] predicates) {
    runtimeFilters.set(Expressions.toJson(predicates));
  }

  public Batch toBatch() {
    JsonNode filters = (JsonNode) runtimeFilters.get();
    runtimeFilters.remove();
    if (filters == null) {
      return this;
    }
    ObjectNode narrowed = (ObjectNode) pushed.deepCopy();
    narrowed.set("runtime", filters);
    executed = refined(narrowed, schema, "RuntimeFiltered");
    return executed;
  }

  /** Spark would otherwise plan the partitions to find out, and so read keys for an EXPLAIN. */
  public Scan.ColumnarSupportMode columnarSupportMode() {
    return Scan.ColumnarSupportMode.SUPPORTED;
  }

  public synchronized InputPartition[] planInputPartitions() {
    if (partitions != null) {
      return partitions;
    }
    List objects = new ArrayList();
    JsonNode reply = table.planner.call("partitions", argumentsWithKeys(), objects);
    List planned = new ArrayList();
    if (!objects.isEmpty()) {
      workers = ((JavaRDD) objects.get(0)).rdd();
      for (Partition task : workers.partitions()) {
        planned.add(new DvPartition(task, pushed.has("runtime") ? workers : null, null));
      }
    }
    planningMetrics = DvMetric.all((JsonNode) reply.path("metrics"));
    if (reply.has("batch")) {
      byte[] batch = Base64.getDecoder().decode(reply.get("batch").asText());
      planned.add(new DvPartition(null, null, batch));
    }
    partitions = (InputPartition[]) planned.toArray(new InputPartition[0]);
    return partitions;
  }

  public synchronized PartitionReaderFactory createReaderFactory() {
    planInputPartitions();
    return new DvReaderFactory(workers, schema);
  }

  public CustomMetric[] supportedCustomMetrics() {
    return DvMetric.all(table.metricLabels);
  }

  public CustomTaskMetric[] reportDriverMetrics() {
    return executed.planningMetrics;
  }

  private JsonNode call(String name, List objects) {
    return table.planner.call(name, arguments(), objects);
  }

  private ObjectNode arguments() {
    ObjectNode arguments = Planner.JSON.createObjectNode();
    arguments.set("pushed", pushed);
    return arguments;
  }

  /** It may run a job for each source. */
  ObjectNode argumentsWithKeys() {
    ObjectNode arguments = arguments();
    ArrayNode keys = arguments.putArray("keys");
    for (int i = 0; i < keySources.size(); i++) {
      JsonNode filter = (JsonNode) pushed.get("join_keys").get(i);
      KeySource source = (KeySource) keySources.get(i);
      ObjectNode received = keys.addObject();
      received.put("column", filter.get("column").asInt());
      received.set("pieces", source.keysIn(filter.get("source_column").asInt()));
    }
    return arguments;
  }

  public boolean equals(Object other) {
    return other instanceof DvScan
        && table.equals(((DvScan) other).table)
        && pushed.equals(((DvScan) other).pushed);
  }

  public int hashCode() {
    return 31 * table.hashCode() + pushed.hashCode();
  }
}
