package dvspark;

import java.math.BigDecimal;
import java.math.BigInteger;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.Decimal;
import org.apache.spark.sql.vectorized.ColumnVector;
import org.apache.spark.sql.vectorized.ColumnarArray;
import org.apache.spark.sql.vectorized.ColumnarMap;
import org.apache.spark.unsafe.Platform;
import org.apache.spark.unsafe.types.UTF8String;

/**
 * An Arrow column inside a byte array. Being on the heap, it lives as long as Spark holds it.
 * Where {@code rows} is set, only those stored rows can be seen. Where {@code dictionary} is,
 * the values are indices into it.
 */
public class HeapVector extends ColumnVector {
  final byte[] bytes;
  final int[] rows;
  final int count;
  long storedRows;
  int storedNulls;
  int width;
  long validity;
  long offsets;
  long values;
  HeapVector[] children;
  HeapVector dictionary;
  private UTF8String[] strings;

  HeapVector(DataType type, byte[] bytes, int[] rows, int count) {
    super(type);
    this.bytes = bytes;
    this.rows = rows;
    this.count = count;
  }

  HeapVector(HeapVector other) {
    this(other.dataType(), other.bytes, other.rows, other.count);
    storedRows = other.storedRows;
    storedNulls = other.storedNulls;
    width = other.width;
    validity = other.validity;
    offsets = other.offsets;
    values = other.values;
    children = other.children;
    dictionary = other.dictionary;
  }

  private long stored(int row) {
    return rows == null ? row : rows[row];
  }

  private boolean bit(long bits, int row) {
    long index = stored(row);
    return ((Platform.getByte(bytes, bits + (index >>> 3)) >> (int) (index & 7)) & 1) != 0;
  }

  private int start(int row) {
    return Platform.getInt(bytes, offsets + 4 * stored(row));
  }

  private int length(int row) {
    return Platform.getInt(bytes, offsets + 4 * stored(row) + 4) - start(row);
  }

  public boolean isNullAt(int row) {
    return storedNulls != 0 && (validity == 0 || !bit(validity, row));
  }

  public boolean hasNull() {
    return numNulls() > 0;
  }

  public int numNulls() {
    if (rows == null || storedNulls == 0) {
      return storedNulls;
    }
    int nulls = 0;
    for (int row = 0; row < count; row++) {
      nulls += isNullAt(row) ? 1 : 0;
    }
    return nulls;
  }

  public boolean getBoolean(int row) {
    return bit(values, row);
  }

  public byte getByte(int row) {
    return Platform.getByte(bytes, values + stored(row));
  }

  public short getShort(int row) {
    return Platform.getShort(bytes, values + 2 * stored(row));
  }

  public int getInt(int row) {
    return Platform.getInt(bytes, values + 4 * stored(row));
  }

  public long getLong(int row) {
    return Platform.getLong(bytes, values + 8 * stored(row));
  }

  public float getFloat(int row) {
    return Platform.getFloat(bytes, values + 4 * stored(row));
  }

  public double getDouble(int row) {
    return Platform.getDouble(bytes, values + 8 * stored(row));
  }

  public Decimal getDecimal(int row, int precision, int scale) {
    if (isNullAt(row)) {
      return null;
    }
    long address = values + width * stored(row);
    long unscaled = width == 4 ? Platform.getInt(bytes, address) : Platform.getLong(bytes, address);
    if (precision <= 18) {
      return Decimal.createUnsafe(unscaled, precision, scale);
    }
    return wideDecimal(address, unscaled, precision, scale);
  }

  private Decimal wideDecimal(long address, long lowWord, int precision, int scale) {
    if (width < 16 || Platform.getLong(bytes, address + 8) == lowWord >> 63) {
      return Decimal.apply(BigDecimal.valueOf(lowWord, scale), precision, scale);
    }
    byte[] bigEndian = new byte[16];
    for (int i = 0; i < 16; i++) {
      bigEndian[i] = Platform.getByte(bytes, address + 15 - i);
    }
    return Decimal.apply(new BigDecimal(new BigInteger(bigEndian), scale), precision, scale);
  }

  public UTF8String getUTF8String(int row) {
    if (isNullAt(row)) {
      return null;
    }
    return dictionary == null ? string(row) : dictionary.entry(getInt(row));
  }

  /** Of a dictionary. */
  final UTF8String[] entries() {
    if (strings == null) {
      strings = new UTF8String[count];
      for (int index = 0; index < count; index++) {
        strings[index] = string(index);
      }
    }
    return strings;
  }

  final UTF8String string(int row) {
    return UTF8String.fromAddress(bytes, values + start(row), length(row));
  }

  final UTF8String entry(int index) {
    // An index comes straight from a data file, and the bytes are read unchecked.
    if (index < 0 || index >= count) {
      throw new IllegalArgumentException(
          "DvError: A data file is damaged: a string's index lies outside its dictionary.");
    }
    return string(index);
  }

  public byte[] getBinary(int row) {
    if (isNullAt(row)) {
      return null;
    }
    if (dictionary != null) {
      return getUTF8String(row).getBytes();
    }
    byte[] copy = new byte[length(row)];
    Platform.copyMemory(bytes, values + start(row), copy, Platform.BYTE_ARRAY_OFFSET, copy.length);
    return copy;
  }

  public ColumnarArray getArray(int row) {
    return isNullAt(row) ? null : new ColumnarArray(children[0], start(row), length(row));
  }

  public ColumnarMap getMap(int row) {
    return isNullAt(row)
        ? null
        : new ColumnarMap(children[0], children[1], start(row), length(row));
  }

  public ColumnVector getChild(int ordinal) {
    return children[ordinal];
  }

  public void close() {}
}
