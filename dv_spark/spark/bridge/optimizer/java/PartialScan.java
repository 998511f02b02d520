package dvspark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.If;
import org.apache.spark.sql.catalyst.expressions.IsNotNull;
import org.apache.spark.sql.catalyst.expressions.MakeDecimal;
import org.apache.spark.sql.catalyst.plans.logical.Filter;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.DecimalType;
import org.apache.spark.sql.types.StructType;

/**
 * A scan that gives partial rows, as aggregation.py lays them out. Where it has a doubt it gives
 * raw rows instead, and the plan evaluates the original expressions on those.
 */
final class PartialScan {
  /** The scan's new columns that only the aggregate uses. */
  final List carried = new ArrayList();
  /** Spark's runtime filters on its groups, which must stay right above it. */
  final List prunings = new ArrayList();

  private final LogicalPlan relation;
  private final Offers offers;
  private final List groups = new ArrayList();
  private final List aggregates = new ArrayList();
  private final List shown = new ArrayList();
  private final Set evaluated = new HashSet();
  private final List output = new ArrayList();
  private final Map rawColumns = new HashMap();
  private Expression isRaw;
  private Expression condition;
  private DvScan scan;

  PartialScan(LogicalPlan relation) {
    this.relation = relation;
    offers = new Offers(relation);
  }

  void addGroup(Expression group) {
    groups.add(group);
    if (!(group instanceof Attribute)) {
      evaluated.addAll(Trees.references(group));
    }
  }

  int groupCount() {
    return groups.size();
  }

  void setCondition(Expression mayDoubt) {
    condition = mayDoubt;
    evaluated.addAll(Trees.references(mayDoubt));
  }

  /** Returns its number. Equal ones are computed once. */
  int addAggregate(String function, Expression operand) {
    ObjectNode described = Planner.JSON.createObjectNode();
    described.put("function", function);
    described.putArray("arguments").add(offers.toJson(operand));
    if (!aggregates.contains(described)) {
      aggregates.add(described);
      shown.add(function + "(" + operand.sql() + ")");
      evaluated.addAll(Trees.references(operand));
    }
    return aggregates.indexOf(described);
  }

  /** False if it is refused. Otherwise the methods below can be called. */
  boolean offer(boolean isBelowAJoin) {
    if (condition != null && !hasOneOrder(condition)) {
      return false;
    }
    ObjectNode partial = Planner.JSON.createObjectNode();
    partial.put("below_join", isBelowAJoin);
    ArrayNode describedGroups = partial.putArray("groups");
    List shownGroups = new ArrayList();
    for (Object group : groups) {
      describedGroups.add(offers.toJson((Expression) group));
      shownGroups.add(((Expression) group).sql());
    }
    partial.putArray("aggregates").addAll((java.util.Collection) aggregates);
    if (condition != null) {
      partial.set("condition", offers.toJson(condition));
    }
    List raw = new ArrayList();
    ArrayNode rawNames = partial.putArray("raw");
    for (Object column : Trees.output(relation)) {
      if (evaluated.contains(Trees.idOf(column)) && !groups.contains(column)) {
        raw.add(column);
        rawNames.add(((Attribute) column).name());
      }
    }
    DvScan rows = Nodes.scanOf(relation);
    JsonNode reply = rows.offer("partial", partial);
    if (!reply.get("taken").asBoolean()) {
      return false;
    }
    StructType schema = (StructType) DataType.fromJson(reply.get("schema").toString());
    makeOutput(schema, raw);
    ObjectNode pushed = (ObjectNode) rows.pushed.deepCopy();
    pushed.set("partial", partial);
    scan =
        rows.refined(
            pushed, schema, "PushedAggregates: " + shown + ", PushedGroupBy: " + shownGroups);
    return true;
  }

  private void makeOutput(StructType schema, List raw) {
    int flag = groups.size() + aggregates.size();
    for (int i = 0; i < schema.size(); i++) {
      if (i < groups.size() && groups.get(i) instanceof Attribute) {
        output.add(groups.get(i));
        continue;
      }
      Expression original = i > flag ? (Expression) raw.get(i - flag - 1) : null;
      DataType type = original == null ? schema.fields()[i].dataType() : original.dataType();
      Expression column = Nodes.column(schema.fields()[i].name(), type);
      output.add(column);
      if (i >= groups.size()) {
        carried.add(column);
      }
      if (i == flag) {
        isRaw = column;
      } else if (i > flag) {
        rawColumns.put(Trees.idOf(original), column);
      }
    }
  }

  LogicalPlan plan() {
    LogicalPlan partials = Nodes.withScan(relation, scan, output);
    List conjuncts = new ArrayList(prunings);
    // One by one, since a filter stops at a conjunct that is null, and an AND goes on.
    for (Object test : condition == null ? (List) new ArrayList() : Trees.conjuncts(condition)) {
      conjuncts.add(either((Expression) test, Nodes.literal(true, DataTypes.BooleanType)));
    }
    return conjuncts.isEmpty() ? partials : new Filter(Trees.allOf(conjuncts), partials);
  }

  /**
   * A generated filter puts some null tests last, and an interpreted one does not. Which of them
   * runs is settled later, and neither would know such a test inside an IF.
   */
  private boolean hasOneOrder(Expression tests) {
    Filter filter = new Filter(tests, (LogicalPlan) relation);
    boolean isAnyWaiting = false;
    for (Object test : Trees.conjuncts(tests)) {
      if (test instanceof IsNotNull && filter.isNullIntolerant(((IsNotNull) test).child())) {
        isAnyWaiting = true;
      } else if (isAnyWaiting) {
        return false;
      }
    }
    return true;
  }

  Expression group(Expression original) {
    return valueAt(groups.indexOf(original), original);
  }

  /** `ofOneRow` is what the aggregate would be for a group of one row. */
  Expression aggregate(int number, Expression ofOneRow) {
    return valueAt(groups.size() + number, ofOneRow);
  }

  private Expression valueAt(int index, Expression original) {
    Expression partial = (Expression) output.get(index);
    if (!partial.dataType().equals(original.dataType())) {
      DecimalType type = (DecimalType) original.dataType();
      partial = new MakeDecimal(partial, type.precision(), type.scale());
    }
    return either(original, partial);
  }

  private Expression either(Expression original, Expression partial) {
    return isRaw == null
        ? partial
        : (Expression) new If(isRaw, Trees.substitute(original, rawColumns), partial);
  }
}
