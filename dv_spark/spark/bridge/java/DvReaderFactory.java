package dvspark;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.net.URL;
import java.nio.charset.StandardCharsets;
import java.util.TimeZone;
import org.apache.spark.Partition;
import org.apache.spark.TaskContext;
import org.apache.spark.rdd.ParallelCollectionPartition;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.connector.read.InputPartition;
import org.apache.spark.sql.connector.read.PartitionReader;
import org.apache.spark.sql.connector.read.PartitionReaderFactory;
import org.apache.spark.sql.types.StructType;

/** Runs a partition through the Python function of {@code workers}, which holds no file list. */
public final class DvReaderFactory implements PartitionReaderFactory {
  private static final URL REBASE_TABLES =
      StructType.class.getResource("/julian-gregorian-rebase-micros.json");

  private final RDD workers;
  private final StructType schema;

  DvReaderFactory(RDD workers, StructType schema) {
    this.workers = workers;
    this.schema = schema;
  }

  public boolean supportColumnarReads(InputPartition partition) {
    return true;
  }

  public PartitionReader createColumnarReader(InputPartition input) {
    DvPartition partition = (DvPartition) input;
    if (partition.task == null) {
      return new DvReader(scala.Option.apply(partition.batch).iterator(), schema);
    }
    RDD function = partition.workers == null ? workers : partition.workers;
    Partition task = ledBy(legacyZones(), (ParallelCollectionPartition) partition.task);
    return new DvReader(function.iterator(task, TaskContext.get()), schema);
  }

  /** Python then rebases old timestamps as this very JVM would. */
  private static byte[] legacyZones() {
    ObjectNode zones = Planner.JSON.createObjectNode();
    if (REBASE_TABLES != null && REBASE_TABLES.toString().startsWith("jar:file:")) {
      zones.put("tables_url", REBASE_TABLES.toString());
      zones.put("zone", TimeZone.getDefault().getID());
    }
    return zones.toString().getBytes(StandardCharsets.UTF_8);
  }

  /**
   * A task's local properties cannot carry the note. In local mode all tasks share them, and a key
   * that is added while Spark sends them to another worker leaves that worker waiting for ever.
   */
  private static Partition ledBy(byte[] note, ParallelCollectionPartition task) {
    return new ParallelCollectionPartition(
        task.rddId(),
        task.slice(),
        new scala.collection.immutable.$colon$colon(note, task.iterator().toList()),
        scala.reflect.ClassTag$.MODULE$.apply(byte[].class));
  }

  public PartitionReader createReader(InputPartition partition) {
    throw new UnsupportedOperationException("The scan is columnar.");
  }
}
