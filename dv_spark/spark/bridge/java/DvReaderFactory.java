package dvspark;

import org.apache.spark.TaskContext;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.connector.read.InputPartition;
import org.apache.spark.sql.connector.read.PartitionReader;
import org.apache.spark.sql.connector.read.PartitionReaderFactory;
import org.apache.spark.sql.types.StructType;

/** Runs a partition through the Python function of {@code workers}, which holds no file list. */
public final class DvReaderFactory implements PartitionReaderFactory {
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
    return new DvReader(workers.iterator(partition.task, TaskContext.get()), schema);
  }

  public PartitionReader createReader(InputPartition partition) {
    throw new UnsupportedOperationException("The scan is columnar.");
  }
}
