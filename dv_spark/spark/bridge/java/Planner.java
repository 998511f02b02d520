package dvspark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.List;
import java.util.function.BiFunction;
import java.util.regex.Pattern;
import org.apache.spark.sql.internal.SQLConf;

/**
 * Calls Python on the driver. A request and its reply are JSON; JVM objects travel both ways in a
 * list beside them.
 *
 * <p>Janino compiles these sources, so they have no lambdas and no generics.
 */
public final class Planner {
  static final ObjectMapper JSON = new ObjectMapper();

  private static final Pattern BEARS_ON_SCANS =
      Pattern.compile(
          "spark\\.(dv|sql\\.files|sql\\.(legacy\\.)?parquet)\\..*"
              + "|.*\\.checkLatestSchemaOnRead|spark\\.sql\\.caseSensitive");
  private static volatile Planner opener;

  private final BiFunction python;

  Planner(BiFunction python) {
    this.python = python;
  }

  public static void setOpener(BiFunction python) {
    opener = new Planner(python);
  }

  static Planner opener() {
    if (opener == null) {
      throw new IllegalStateException("Call dv_spark.install(spark) before reading a table.");
    }
    return opener;
  }

  static boolean isFlagOn(SQLConf conf) {
    return !conf.getConfString("spark.dv.enabled", "false").trim().equalsIgnoreCase("false");
  }

  /** The settings that bear on a scan, as they are for the query being planned. */
  static ObjectNode settings() {
    ObjectNode settings = JSON.createObjectNode();
    scala.collection.Iterator all = SQLConf.get().getAllConfs().iterator();
    while (all.hasNext()) {
      scala.Tuple2 setting = (scala.Tuple2) all.next();
      String key = (String) setting._1();
      if (BEARS_ON_SCANS.matcher(key).matches()) {
        settings.put(key, (String) setting._2());
      }
    }
    return settings;
  }

  JsonNode call(String name, ObjectNode arguments, List objects) {
    ObjectNode request = JSON.createObjectNode();
    request.put("call", name);
    request.set("arguments", arguments);
    JsonNode reply = parse((String) Callers.call(python, request.toString(), objects));
    if (reply.has("error")) {
      // PySpark shows this kind of exception as its message alone.
      throw new IllegalArgumentException(reply.get("error").asText());
    }
    return reply;
  }

  static JsonNode parse(String json) {
    try {
      return JSON.readTree(json);
    } catch (java.io.IOException malformed) {
      throw new IllegalStateException(malformed);
    }
  }
}
