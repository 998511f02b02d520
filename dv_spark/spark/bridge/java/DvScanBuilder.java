package dvspark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.apache.spark.sql.connector.expressions.Expression;
import org.apache.spark.sql.connector.expressions.aggregate.Aggregation;
import org.apache.spark.sql.connector.expressions.aggregate.Avg;
import org.apache.spark.sql.connector.expressions.filter.Predicate;
import org.apache.spark.sql.connector.read.Scan;
import org.apache.spark.sql.connector.read.SupportsPushDownAggregates;
import org.apache.spark.sql.connector.read.SupportsPushDownLimit;
import org.apache.spark.sql.connector.read.SupportsPushDownRequiredColumns;
import org.apache.spark.sql.connector.read.SupportsPushDownV2Filters;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.StructType;

/** Offers Python whatever Spark pushes, and collects what Python takes. */
public final class DvScanBuilder
    implements SupportsPushDownRequiredColumns,
        SupportsPushDownV2Filters,
        SupportsPushDownLimit,
        SupportsPushDownAggregates {
  private final DvTable table;
  private final ObjectNode pushed = Planner.JSON.createObjectNode();
  private final ArrayNode filters = pushed.putArray("filters");
  private final List takenFilters = new ArrayList();
  private final ArrayNode averaged = Planner.JSON.createArrayNode();
  private StructType schema;
  private String aggregates = "";

  DvScanBuilder(DvTable table) {
    this.table = table;
    schema = table.schema();
    pushed.set("settings", Planner.settings());
  }

  public void pruneColumns(StructType required) {
    if (!pushed.has("aggregation")) {
      schema = required;
    }
  }

  public Predicate[] pushPredicates(Predicate[] offered) {
    ArrayNode expressions = Expressions.toJson(offered);
    JsonNode taken = offer("filters", expressions).get("taken");
    List left = new ArrayList();
    for (int i = 0; i < offered.length; i++) {
      if (((JsonNode) taken.get(i)).asBoolean()) {
        filters.add((JsonNode) expressions.get(i));
        takenFilters.add(offered[i]);
      } else {
        left.add(offered[i]);
      }
    }
    return (Predicate[]) left.toArray(new Predicate[0]);
  }

  public Predicate[] pushedPredicates() {
    return (Predicate[]) takenFilters.toArray(new Predicate[0]);
  }

  public boolean pushLimit(int limit) {
    boolean taken = offer("limit", Planner.JSON.nullNode()).get("taken").asBoolean();
    if (taken) {
      pushed.put("limit", limit);
    }
    return taken;
  }

  /** Only here can an AVG be seen. Spark then offers it as a SUM and a COUNT. */
  public boolean supportCompletePushDown(Aggregation offered) {
    for (Expression aggregate : offered.aggregateExpressions()) {
      if (aggregate instanceof Avg) {
        averaged.addAll(Expressions.toJson(aggregate.children()));
      }
    }
    return false;
  }

  public boolean pushAggregation(Aggregation offered) {
    ObjectNode aggregation = Planner.JSON.createObjectNode();
    aggregation.set("groups", Expressions.toJson(offered.groupByExpressions()));
    aggregation.set("aggregates", Expressions.toJson(offered.aggregateExpressions()));
    aggregation.set("averaged", averaged);
    aggregation.put("in_subquery", mayBeInSubquery());
    JsonNode reply = offer("aggregation", aggregation);
    if (!reply.get("taken").asBoolean()) {
      return false;
    }
    pushed.set("aggregation", aggregation);
    schema = (StructType) DataType.fromJson(reply.get("schema").toString());
    aggregates =
        ", PushedAggregates: "
            + Arrays.toString(offered.aggregateExpressions())
            + ", PushedGroupBy: "
            + Arrays.toString(offered.groupByExpressions());
    return true;
  }

  /** Spark optimises a subquery in a call of its own, and only the stack tells a scan so. */
  private static boolean mayBeInSubquery() {
    for (StackTraceElement frame : new Throwable().getStackTrace()) {
      if (frame.getClassName().contains("OptimizeSubqueries")) {
        return true;
      }
      if (frame.getMethodName().equals("executeAndTrack")) {
        return false;
      }
    }
    return true;
  }

  private JsonNode offer(String kind, JsonNode offered) {
    ObjectNode arguments = Planner.JSON.createObjectNode();
    arguments.set("pushed", pushed);
    arguments.set("offered", offered);
    return table.planner.call("offer_" + kind, arguments, new ArrayList());
  }

  public Scan build() {
    ObjectNode state = (ObjectNode) pushed.deepCopy();
    state.set("schema", Planner.parse(schema.json()));
    String limit = pushed.has("limit") ? ", PushedLimit: " + pushed.get("limit") : "";
    return new DvScan(table, state, schema, "PushedFilters: " + takenFilters + aggregates + limit);
  }
}
