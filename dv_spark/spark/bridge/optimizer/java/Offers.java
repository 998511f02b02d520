package dvspark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.time.ZoneId;
import java.time.ZoneOffset;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.Cast;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.GetStructField;
import org.apache.spark.sql.catalyst.expressions.InSet;
import org.apache.spark.sql.catalyst.expressions.Like;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.util.DateTimeUtils;
import org.apache.spark.sql.connector.expressions.LiteralValue;
import org.apache.spark.sql.types.DataType;

/** Writes expressions over one scan's columns as JSON, and asks Python which it can evaluate. */
final class Offers {
  static final String REFUSED = "refused";
  static final String EXACT = "exact";

  private static final String CATALYST = "org.apache.spark.sql.catalyst.expressions.";
  // Anything deeper is written as unknown, and so stays with Spark.
  private static final int DEEPEST = 40;

  private final DvScan scan;
  private final Map names = new HashMap();

  Offers(LogicalPlan relation) {
    scan = Nodes.scanOf(relation);
    for (Object column : Trees.output(relation)) {
      names.put(Trees.idOf(column), ((Attribute) column).name());
    }
  }

  /** For each expression, the value of a `Verdict` of computed.py. */
  List verdicts(String use, List expressions) {
    ArrayNode offered = Planner.JSON.createArrayNode();
    for (Object expression : expressions) {
      offered.add(toJson((Expression) expression));
    }
    List verdicts = new ArrayList();
    JsonNode reply = scan.offer(use, offered).get("verdicts");
    for (int i = 0; i < expressions.size(); i++) {
      verdicts.add(((JsonNode) reply.get(i)).asText());
    }
    return verdicts;
  }

  JsonNode toJson(Expression expression) {
    return toJson(expression, 0);
  }

  private JsonNode toJson(Expression expression, int depth) {
    ObjectNode node = Planner.JSON.createObjectNode();
    ArrayNode path = pathOf(expression);
    String name = expression.getClass().getName();
    if (path != null) {
      node.set("column", path);
    } else if (name.equals(CATALYST + "Literal")) {
      return literal(expression.eval(null), expression.dataType());
    } else if (name.startsWith(CATALYST) && depth < DEEPEST) {
      node.put("function", name.substring(CATALYST.length()));
      node.put("type", expression.dataType().typeName());
      ArrayNode arguments = node.putArray("arguments");
      for (Object child : Trees.children(expression)) {
        arguments.add(toJson((Expression) child, depth + 1));
      }
      addWhatIsNoChild(expression, node, arguments);
    }
    return node;
  }

  private static void addWhatIsNoChild(Expression call, ObjectNode node, ArrayNode arguments) {
    if (call instanceof InSet) {
      for (Object value : Catalyst.list(((InSet) call).hset())) {
        arguments.add(literal(value, ((InSet) call).child().dataType()));
      }
    } else if (call instanceof Like) {
      node.put("escape", String.valueOf(Catalyst.argumentsOf(call)[2]));
    } else if (call instanceof Cast && ((Cast) call).needsTimeZone()) {
      ZoneId zone = DateTimeUtils.getZoneId((String) ((Cast) call).timeZoneId().get()).normalized();
      if (zone instanceof ZoneOffset) {
        node.put("zone_seconds", ((ZoneOffset) zone).getTotalSeconds());
      }
    }
  }

  private static JsonNode literal(Object value, DataType type) {
    ObjectNode node = Planner.JSON.createObjectNode();
    Expressions.putLiteral(node, new LiteralValue(value, type));
    node.put("type", type.typeName());
    return node;
  }

  private ArrayNode pathOf(Expression expression) {
    if (expression instanceof GetStructField) {
      GetStructField field = (GetStructField) expression;
      ArrayNode path = pathOf(field.child());
      return path == null ? null : path.add(field.childSchema().fields()[field.ordinal()].name());
    }
    Object name = expression instanceof Attribute ? names.get(Trees.idOf(expression)) : null;
    return name == null ? null : Planner.JSON.createArrayNode().add((String) name);
  }
}
