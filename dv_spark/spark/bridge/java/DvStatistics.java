package dvspark;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.HashMap;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalLong;
import org.apache.spark.sql.connector.read.Statistics;
import org.apache.spark.sql.connector.read.colstats.ColumnStatistics;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.StructField;
import org.apache.spark.sql.types.StructType;

/** The `Statistics` of messages.py, as Spark wants them. */
public final class DvStatistics implements Statistics {
  private final JsonNode reply;
  private final StructType schema;

  DvStatistics(JsonNode reply, StructType schema) {
    this.reply = reply;
    this.schema = schema;
  }

  public OptionalLong sizeInBytes() {
    return optional(reply.get("bytes"));
  }

  public OptionalLong numRows() {
    return optional(reply.get("rows"));
  }

  public Map columnStats() {
    Map columns = new HashMap();
    for (StructField field : schema.fields()) {
      JsonNode known = (JsonNode) ((JsonNode) reply.path("columns")).get(field.name());
      if (known != null) {
        columns.put(Expressions.column(field.name()), new OfAColumn(known, field.dataType()));
      }
    }
    return columns;
  }

  static OptionalLong optional(JsonNode number) {
    return number == null ? OptionalLong.empty() : OptionalLong.of(number.asLong());
  }

  public static final class OfAColumn implements ColumnStatistics {
    private final JsonNode known;
    private final int width;

    OfAColumn(JsonNode known, DataType type) {
      this.known = known;
      width = type.defaultSize();
    }

    public OptionalLong distinctCount() {
      return optional(known.get("distinct"));
    }

    /** Spark estimates nothing from a column without this. */
    public OptionalLong nullCount() {
      return OptionalLong.of(0);
    }

    public Optional min() {
      return Optional.of(boxed(known.get("lowest").asLong()));
    }

    public Optional max() {
      return Optional.of(boxed(known.get("highest").asLong()));
    }

    private Object boxed(long value) {
      switch (width) {
        case 1:
          return Byte.valueOf((byte) value);
        case 2:
          return Short.valueOf((short) value);
        case 4:
          return Integer.valueOf((int) value);
        default:
          return Long.valueOf(value);
      }
    }
  }
}
