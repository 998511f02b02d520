package dvspark;

import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.Decimal;
import org.apache.spark.sql.types.StructField;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.vectorized.ColumnVector;
import org.apache.spark.sql.vectorized.ColumnarArray;
import org.apache.spark.sql.vectorized.ColumnarMap;
import org.apache.spark.unsafe.types.UTF8String;

/** A column of any type in which every row is null. */
public final class NullVector extends ColumnVector {
  private final int count;

  NullVector(DataType type, int count) {
    super(type);
    this.count = count;
  }

  public boolean isNullAt(int row) {
    return true;
  }

  public boolean hasNull() {
    return count > 0;
  }

  public int numNulls() {
    return count;
  }

  public boolean getBoolean(int row) {
    return false;
  }

  public byte getByte(int row) {
    return 0;
  }

  public short getShort(int row) {
    return 0;
  }

  public int getInt(int row) {
    return 0;
  }

  public long getLong(int row) {
    return 0;
  }

  public float getFloat(int row) {
    return 0;
  }

  public double getDouble(int row) {
    return 0;
  }

  public Decimal getDecimal(int row, int precision, int scale) {
    return null;
  }

  public UTF8String getUTF8String(int row) {
    return null;
  }

  public byte[] getBinary(int row) {
    return null;
  }

  public ColumnarArray getArray(int row) {
    return null;
  }

  public ColumnarMap getMap(int row) {
    return null;
  }

  public ColumnVector getChild(int ordinal) {
    if (!(dataType() instanceof StructType)) {
      return new NullVector(DataTypes.NullType, count);
    }
    StructField[] fields = ((StructType) dataType()).fields();
    return new NullVector(fields[ordinal].dataType(), count);
  }

  public void close() {}
}
