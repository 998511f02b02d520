package dvspark;

import org.apache.spark.Partition;
import org.apache.spark.sql.connector.read.InputPartition;

/** Either a task for a Python worker, with its files inside, or a batch made on the driver. */
public final class DvPartition implements InputPartition {
  final Partition task;
  final byte[] batch;

  DvPartition(Partition task, byte[] batch) {
    this.task = task;
    this.batch = batch;
  }
}
