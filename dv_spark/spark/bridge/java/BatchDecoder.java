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

/** Lays vectors over one frame of batch_frames.py, without copying it. */
public final class BatchDecoder {
  private static final int PREFIX_BYTES = 8;
  private static final int OWN_TYPE = 0;
  private static final int ALL_NULL = 100;
  private static final int INDICES = 101;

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

  /** For a frame that needs no other. */
  ColumnarBatch decode(StructType schema) {
    return decode(schema, new HeapVector[schema.length()]);
  }

  /** {@code dictionaries} has the last that was sent for each column. */
  ColumnarBatch decode(StructType schema, HeapVector[] dictionaries) {
    int length = (int) header.length();
    StructField[] fields = schema.fields();
    byte[] forms = forms(fields.length);
    int count = length;
    int[] rows = null;
    long keep = 0;
    if (keepsAll()) {
      nextNode++;
    } else {
      rows = new int[length + 1];
      keep = vector(DataTypes.BooleanType, null, length, OWN_TYPE).values;
      count = setBits(keep, length, rows);
    }
    ColumnVector[] columns = new ColumnVector[fields.length];
    for (int i = 0; i < columns.length; i++) {
      DataType type = fields[i].dataType();
      type = type instanceof UserDefinedType ? ((UserDefinedType) type).sqlType() : type;
      if (length == 0 || forms[i] == ALL_NULL) {
        nextNode++;
        columns[i] = new NullVector(type, count);
      } else if (forms[i] == INDICES) {
        require(type instanceof StringType && dictionaries[i] != null);
        HeapVector indices = node(type, rows, count);
        indices.values = buffer(4L * length);
        indices.dictionary = dictionaries[i];
        columns[i] = TopLevelVector.over(indices, keep);
      } else {
        columns[i] = TopLevelVector.over(vector(type, rows, count, forms[i]), keep);
      }
    }
    require(
        length == 0 || (nextNode == header.nodesLength() && nextBuffer == header.buffersLength()));
    return new ColumnarBatch(columns, count);
  }

  HeapVector decodeDictionary() {
    StructType schema = new StructType().add("entry", DataTypes.StringType);
    return (HeapVector) decode(schema).column(0);
  }

  /** The constant is a run-end encoded column: a node of its own, the run's end and its value. */
  private byte[] forms(int columns) {
    nextNode++;
    vector(DataTypes.IntegerType, null, 0, OWN_TYPE);
    HeapVector value = vector(DataTypes.BinaryType, null, 0, OWN_TYPE);
    byte[] forms = header.length() == 0 ? new byte[columns] : value.getBinary(0);
    require(forms.length == columns);
    return forms;
  }

  private boolean keepsAll() {
    require(nextNode < header.nodesLength());
    return header.nodes(nextNode).nullCount() == header.length();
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

  /** A vector over the next node, as yet with no buffer but its validity. */
  private HeapVector node(DataType type, int[] rows, int count) {
    require(nextNode < header.nodesLength());
    FieldNode node = header.nodes(nextNode++);
    long length = node.length();
    HeapVector vector = new HeapVector(type, message, rows, rows == null ? (int) length : count);
    vector.storedRows = length;
    vector.storedNulls = (int) node.nullCount();
    if (!(type instanceof NullType)) {
      vector.validity = buffer(vector.storedNulls == 0 ? 0 : (length + 7) / 8);
    }
    return vector;
  }

  private HeapVector vector(DataType type, int[] rows, int count, int form) {
    if (type instanceof UserDefinedType) {
      return vector(((UserDefinedType) type).sqlType(), rows, count, form);
    }
    HeapVector vector = node(type, rows, count);
    if (type instanceof NullType) {
      return vector;
    }
    long length = vector.storedRows;
    long offsetBytes = length == 0 ? 0 : 4 * (length + 1);
    if (type instanceof StructType) {
      StructField[] fields = ((StructType) type).fields();
      vector.children = new HeapVector[fields.length];
      for (int i = 0; i < fields.length; i++) {
        vector.children[i] = vector(fields[i].dataType(), rows, count, OWN_TYPE);
      }
    } else if (type.typeName().equals("variant")) {
      vector.children =
          new HeapVector[] {
            vector(DataTypes.BinaryType, rows, count, OWN_TYPE),
            vector(DataTypes.BinaryType, rows, count, OWN_TYPE)
          };
    } else if (type instanceof ArrayType) {
      vector.offsets = buffer(offsetBytes);
      DataType element = ((ArrayType) type).elementType();
      vector.children = new HeapVector[] {vector(element, null, 0, OWN_TYPE)};
    } else if (type instanceof MapType) {
      vector.offsets = buffer(offsetBytes);
      MapType map = (MapType) type;
      StructType entry = new StructType().add("key", map.keyType()).add("value", map.valueType());
      vector.children = vector(entry, null, 0, OWN_TYPE).children;
    } else if (type instanceof StringType || type instanceof BinaryType) {
      vector.offsets = buffer(offsetBytes);
      vector.values =
          buffer(length == 0 ? 0 : Platform.getInt(message, vector.offsets + 4 * length));
    } else if (type instanceof BooleanType) {
      vector.values = buffer((length + 7) / 8);
    } else {
      vector.width = width(type, form);
      vector.values = buffer(length * vector.width);
    }
    return vector;
  }

  private static int width(DataType type, int form) {
    if (type instanceof DecimalType) {
      require(form == OWN_TYPE || form == 4 || form == 8 || form == 16);
      return form == OWN_TYPE ? 16 : form;
    }
    require(form == OWN_TYPE || form == type.defaultSize());
    return type.defaultSize();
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
