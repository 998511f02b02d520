package dvspark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import org.apache.spark.Partition;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.connector.metric.CustomMetric;
import org.apache.spark.sql.connector.read.Batch;
import org.apache.spark.sql.connector.read.InputPartition;
import org.apache.spark.sql.connector.read.PartitionReaderFactory;
import org.apache.spark.sql.connector.read.Scan;
import org.apache.spark.sql.types.StructType;

/** A scan with its pushdowns. Equal scans let Spark reuse caches and exchanges. */
public final class DvScan implements Scan, Batch {
  private final DvTable table;
  private final ObjectNode pushed;
  private final StructType schema;
  private final String description;
  private InputPartition[] partitions;
  private RDD workers;

  DvScan(DvTable table, ObjectNode pushed, StructType schema, String description) {
    this.table = table;
    this.pushed = pushed;
    this.schema = schema;
    this.description = description;
  }

  public StructType readSchema() {
    return schema;
  }

  public String description() {
    return "DvScan " + description + ", ReadSchema: " + schema.catalogString();
  }

  public Batch toBatch() {
    return this;
  }

  public synchronized InputPartition[] planInputPartitions() {
    if (partitions != null) {
      return partitions;
    }
    List objects = new ArrayList();
    JsonNode reply = call("partitions", objects);
    List planned = new ArrayList();
    if (!objects.isEmpty()) {
      workers = ((JavaRDD) objects.get(0)).rdd();
      for (Partition task : workers.partitions()) {
        planned.add(new DvPartition(task, null));
      }
    }
    if (reply.has("batch")) {
      planned.add(new DvPartition(null, Base64.getDecoder().decode(reply.get("batch").asText())));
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

  private JsonNode call(String name, List objects) {
    ObjectNode arguments = Planner.JSON.createObjectNode();
    arguments.set("pushed", pushed);
    return table.planner.call(name, arguments, objects);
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
