package dvspark;

import org.apache.spark.Partition;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.connector.read.InputPartition;

/** Either a task for a Python worker, with its files inside, or a batch made on the driver. */
public final class DvPartition implements InputPartition {
  final Partition task;
  // After a runtime filter Spark keeps the earlier reader factory, so the new function goes here.
  final RDD workers;
  final byte[] batch;

  DvPartition(Partition task, RDD workers, byte[] batch) {
    this.task = task;
    this.workers = workers;
    this.batch = batch;
  }
}
