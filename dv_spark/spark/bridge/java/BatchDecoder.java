package dvspark;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import org.apache.arrow.flatbuf.Buffer;
import org.apache.arrow.flatbuf.FieldNode;
import org.apache.arrow.flatbuf.Message;
import org.apache.arrow.flatbuf.RecordBatch;
import org.apache.spark.sql.types.ArrayType;
import org.apache.spark.sql.types.BinaryType;
import org.apache.spark.sql.types.BooleanType;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.DecimalType;
import org.apache.spark.sql.types.MapType;
import org.apache.spark.sql.types.NullType;
import org.apache.spark.sql.types.StringType;
import org.apache.spark.sql.types.StructField;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.types.UserDefinedType;
import org.apache.spark.sql.vectorized.ColumnVector;
import org.apache.spark.sql.vectorized.ColumnarBatch;
import org.apache.spark.unsafe.Platform;

/** Lays vectors over one Arrow IPC message, without copying it. */
public final class BatchDecoder {
  private static final int PREFIX_BYTES = 8;

  private final byte[] message;
  private final RecordBatch header = new RecordBatch();
  private final long body;
  private int nextNode;
  private int nextBuffer;

  BatchDecoder(byte[] message) {
    this.message = message;
    ByteBuffer bytes = ByteBuffer.wrap(message).order(ByteOrder.LITTLE_ENDIAN);
    body = PREFIX_BYTES + bytes.getInt(4);
    bytes.position(PREFIX_BYTES);
    Message.getRootAsMessage(bytes).header(header);
  }

  ColumnarBatch decode(StructType schema) {
    int length = (int) header.length();
    HeapVector keep = vector(DataTypes.BooleanType, null, length, false);
    int count = length;
    int[] rows = null;
    if (keep.storedNulls == 0) {
      rows = new int[length + 1];
      count = setBits(keep.values, length, rows);
    }
    StructField[] fields = schema.fields();
    ColumnVector[] columns = new ColumnVector[fields.length];
    for (int i = 0; i < columns.length; i++) {
      columns[i] = vector(fields[i].dataType(), rows, count, true);
    }
    require(nextNode == header.nodesLength() && nextBuffer == header.buffersLength());
    return new ColumnarBatch(columns, count);
  }

  private int setBits(long bits, int length, int[] positions) {
    int count = 0;
    for (int row = 0; row < length; row++) {
      // Written for every row and kept only for set bits, since a branch would be mispredicted.
      positions[count] = row;
      count += (Platform.getByte(message, bits + (row >>> 3)) >> (row & 7)) & 1;
    }
    return count;
  }

  private HeapVector vector(DataType type, int[] rows, int count, boolean topLevel) {
    if (type instanceof UserDefinedType) {
      return vector(((UserDefinedType) type).sqlType(), rows, count, topLevel);
    }
    require(nextNode < header.nodesLength());
    FieldNode node = header.nodes(nextNode++);
    long length = node.length();
    HeapVector vector = new HeapVector(type, message, rows, rows == null ? (int) length : count);
    vector.storedNulls = (int) node.nullCount();
    if (type instanceof NullType) {
      return vector;
    }
    vector.validity = buffer(vector.storedNulls == 0 ? 0 : (length + 7) / 8);
    long offsetBytes = length == 0 ? 0 : 4 * (length + 1);
    if (type instanceof StructType) {
      StructField[] fields = ((StructType) type).fields();
      vector.children = new HeapVector[fields.length];
      for (int i = 0; i < fields.length; i++) {
        vector.children[i] = vector(fields[i].dataType(), rows, count, false);
      }
    } else if (type.typeName().equals("variant")) {
      vector.children =
          new HeapVector[] {
            vector(DataTypes.BinaryType, rows, count, false),
            vector(DataTypes.BinaryType, rows, count, false)
          };
    } else if (type instanceof ArrayType) {
      vector.offsets = buffer(offsetBytes);
      vector.children = new HeapVector[] {vector(((ArrayType) type).elementType(), null, 0, false)};
    } else if (type instanceof MapType) {
      vector.offsets = buffer(offsetBytes);
      MapType map = (MapType) type;
      StructType entry = new StructType().add("key", map.keyType()).add("value", map.valueType());
      vector.children = vector(entry, null, 0, false).children;
    } else if (type instanceof StringType || type instanceof BinaryType) {
      vector.offsets = buffer(offsetBytes);
      vector.values =
          buffer(length == 0 ? 0 : Platform.getInt(message, vector.offsets + 4 * length));
    } else if (type instanceof BooleanType) {
      vector.values = buffer((length + 7) / 8);
    } else {
      vector.width = width(type, topLevel);
      vector.values = buffer(length * vector.width);
    }
    return vector;
  }

  private static int width(DataType type, boolean topLevel) {
    if (!(type instanceof DecimalType)) {
      return type.defaultSize();
    }
    int precision = ((DecimalType) type).precision();
    return !topLevel || precision > 18 ? 16 : precision > 9 ? 8 : 4;
  }

  /** The next buffer's address. Its size is checked here, because the vectors read unchecked. */
  private long buffer(long neededBytes) {
    require(nextBuffer < header.buffersLength());
    Buffer buffer = header.buffers(nextBuffer++);
    long start = body + buffer.offset();
    require(neededBytes <= buffer.length() && start + buffer.length() <= message.length);
    return Platform.BYTE_ARRAY_OFFSET + start;
  }

  private static void require(boolean condition) {
    if (!condition) {
      throw new IllegalStateException(
          "A batch from Python does not fit the scan's schema. "
              + "Install the same dv_spark on the driver and the executors.");
    }
  }
}
