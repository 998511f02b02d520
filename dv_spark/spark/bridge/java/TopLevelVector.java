package dvspark;

import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.Decimal;
import org.apache.spark.sql.types.DecimalType;
import org.apache.spark.sql.types.NullType;
import org.apache.spark.unsafe.Platform;
import org.apache.spark.unsafe.types.UTF8String;

/**
 * A batch's own column, with getters that hardly branch. Spark's generated loop calls them for
 * every column, and the JIT inlines only so much into one method.
 */
public final class TopLevelVector extends HeapVector {
  private static volatile int[] everyRow = new int[0];

  private final int[] places;
  private final boolean[] nulls;
  private final UTF8String[] entries;

  private TopLevelVector(HeapVector stored, long keep) {
    super(stored);
    places = rows == null ? firstRows(count) : rows;
    nulls = new boolean[count];
    entries = dictionary == null ? null : dictionary.entries();
    if (storedNulls > 0) {
      findNulls(keep);
    }
  }

  /** {@code keep} is the address of the bits that {@code stored.rows} lists, if that is set. */
  static HeapVector over(HeapVector stored, long keep) {
    DataType type = stored.dataType();
    int digits = type instanceof DecimalType ? ((DecimalType) type).precision() : 0;
    boolean isUsual = digits == 0 || (digits <= 18 && stored.width == (digits <= 9 ? 4 : 8));
    return isUsual && !(type instanceof NullType)
        ? (HeapVector) new TopLevelVector(stored, keep)
        : stored;
  }

  private static int[] firstRows(int count) {
    int[] all = everyRow;
    if (all.length < count) {
      all = new int[count];
      for (int row = 0; row < count; row++) {
        all[row] = row;
      }
      everyRow = all;
    }
    return all;
  }

  /** Arrow pads each buffer to whole words. */
  private void findNulls(long keep) {
    int before = 0;
    for (long row = 0; row < storedRows; row += 64) {
      long kept = rows == null ? -1L : Platform.getLong(bytes, keep + row / 8);
      kept &= -1L >>> (int) Math.max(0L, row + 64 - storedRows);
      long absent = kept & ~Platform.getLong(bytes, validity + row / 8);
      for (; absent != 0; absent &= absent - 1) {
        nulls[before + Long.bitCount(kept & (Long.lowestOneBit(absent) - 1))] = true;
      }
      before += Long.bitCount(kept);
    }
  }

  public boolean isNullAt(int row) {
    return nulls[row];
  }

  public int getInt(int row) {
    return Platform.getInt(bytes, values + 4L * places[row]);
  }

  public long getLong(int row) {
    return Platform.getLong(bytes, values + 8L * places[row]);
  }

  public double getDouble(int row) {
    return Platform.getDouble(bytes, values + 8L * places[row]);
  }

  public Decimal getDecimal(int row, int precision, int scale) {
    if (nulls[row]) {
      return null;
    }
    long unscaled = precision <= 9 ? (long) getInt(row) : getLong(row);
    return Decimal.createUnsafe(unscaled, precision, scale);
  }

  public UTF8String getUTF8String(int row) {
    if (nulls[row]) {
      return null;
    }
    if (entries == null) {
      return string(row);
    }
    int index = getInt(row);
    return index >= 0 && index < entries.length ? entries[index] : dictionary.entry(index);
  }
}
