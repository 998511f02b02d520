package dvspark;

import com.fasterxml.jackson.databind.JsonNode;
import java.nio.charset.StandardCharsets;
import org.apache.spark.rdd.InputFileBlockHolder;
import org.apache.spark.sql.connector.metric.CustomTaskMetric;
import org.apache.spark.sql.connector.read.PartitionReader;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.vectorized.ColumnarBatch;

/** Reads a worker's frames, as wire.py describes them. */
public final class DvReader implements PartitionReader {
  private final scala.collection.Iterator frames;
  private final StructType schema;
  private final HeapVector[] dictionaries;
  private CustomTaskMetric[] metrics = new CustomTaskMetric[0];
  private boolean started;
  private byte[] upcoming;
  private JsonNode upcomingFile;
  private ColumnarBatch current;

  DvReader(scala.collection.Iterator frames, StructType schema) {
    this.frames = frames;
    this.schema = schema;
    dictionaries = new HeapVector[schema.length()];
  }

  public boolean next() {
    if (!started) {
      started = true;
      advance();
    }
    if (upcoming == null) {
      return false;
    }
    current = new BatchDecoder(upcoming).decode(schema, dictionaries);
    if (upcomingFile != null) {
      InputFileBlockHolder.set(
          upcomingFile.get("uri").asText(), 0L, upcomingFile.get("size").asLong());
      upcomingFile = null;
    }
    // Spark kills a worker whose output was not read to the end, and its cache dies with it.
    // Staying one batch ahead sees the end even if Spark stops at the last batch.
    advance();
    return true;
  }

  private void advance() {
    upcoming = null;
    String error = null;
    while (upcoming == null && frames.hasNext()) {
      byte[] frame = (byte[]) frames.next();
      if (frame[0] != '{') {
        upcoming = frame;
        continue;
      }
      JsonNode note = Planner.parse(new String(frame, StandardCharsets.UTF_8));
      if (note.has("file")) {
        upcomingFile = note.get("file");
      } else if (note.has("dictionary")) {
        HeapVector dictionary = new BatchDecoder((byte[]) frames.next()).decodeDictionary();
        dictionaries[note.get("dictionary").asInt()] = dictionary;
      } else if (note.has("metrics")) {
        metrics = DvMetric.all(note.get("metrics"));
      } else {
        error = note.get("error").asText();
      }
    }
    if (error != null) {
      // Not an IOException, which spark.sql.files.ignoreCorruptFiles might swallow.
      throw new IllegalArgumentException(error);
    }
  }

  public Object get() {
    return current;
  }

  public CustomTaskMetric[] currentMetricsValues() {
    return metrics;
  }

  public void close() {
    InputFileBlockHolder.unset();
  }
}
