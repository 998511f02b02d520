package dvspark;

import java.net.URL;
import java.util.Properties;
import java.util.TimeZone;
import org.apache.spark.TaskContext;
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
    describeLegacyZones(TaskContext.get().getLocalProperties());
    RDD function = partition.workers == null ? workers : partition.workers;
    return new DvReader(function.iterator(partition.task, TaskContext.get()), schema);
  }

  /** Python then rebases old timestamps as this very JVM would. wire.py reads the two keys. */
  private static void describeLegacyZones(Properties task) {
    if (REBASE_TABLES != null && REBASE_TABLES.toString().startsWith("jar:file:")) {
      task.setProperty("dvspark.rebaseTables", REBASE_TABLES.toString());
      task.setProperty("dvspark.defaultZone", TimeZone.getDefault().getID());
    }
  }

  public PartitionReader createReader(InputPartition partition) {
    throw new UnsupportedOperationException("The scan is columnar.");
  }
}
