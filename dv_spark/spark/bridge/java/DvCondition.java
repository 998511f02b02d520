package dvspark;

import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.BasePredicate;
import org.apache.spark.sql.catalyst.expressions.UnsafeProjection;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.vectorized.ColumnarBatch;

/** Evaluates one of Spark's own conditions on a frame, in the driver and without a job. */
public final class DvCondition {
  /** A byte for each row, which is 1 where the condition is true. */
  public static byte[] holds(BasePredicate condition, StructType schema, byte[] frame) {
    ColumnarBatch batch = new BatchDecoder(frame).decode(schema);
    // Copied as in a job: an interpreted expression would take a column's null element for 0.
    UnsafeProjection copy = UnsafeProjection.create(schema);
    byte[] flags = new byte[batch.numRows()];
    for (int row = 0; row < flags.length; row++) {
      InternalRow values = (InternalRow) copy.apply((InternalRow) batch.getRow(row));
      flags[row] = (byte) (condition.eval(values) ? 1 : 0);
    }
    return flags;
  }
}
