package dvspark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.nio.ByteBuffer;
import org.apache.spark.sql.connector.expressions.Expression;
import org.apache.spark.sql.connector.expressions.GeneralScalarExpression;
import org.apache.spark.sql.connector.expressions.Literal;
import org.apache.spark.sql.connector.expressions.NamedReference;
import org.apache.spark.sql.connector.expressions.aggregate.Count;
import org.apache.spark.sql.connector.expressions.aggregate.CountStar;
import org.apache.spark.sql.connector.expressions.aggregate.Max;
import org.apache.spark.sql.connector.expressions.aggregate.Min;
import org.apache.spark.sql.connector.expressions.aggregate.Sum;
import org.apache.spark.sql.types.Decimal;
import org.apache.spark.unsafe.types.UTF8String;

/** Writes Spark's pushed expressions as typed JSON. Python decides what it can do with them. */
public final class Expressions {
  // Anything deeper is written as unknown, and so stays with Spark.
  private static final int DEEPEST = 32;
  private static final int LONGEST_PLAIN_LIST = 12;

  static ArrayNode toJson(Expression[] expressions) {
    ArrayNode nodes = Planner.JSON.createArrayNode();
    addAll(nodes, expressions, null, 0);
    return nodes;
  }

  static NamedReference column(String name) {
    String quoted = "`" + name.replace("`", "``") + "`";
    return org.apache.spark.sql.connector.expressions.Expressions.column(quoted);
  }

  /** A chain of ANDs or of ORs becomes one list, however long it is. */
  private static void addAll(ArrayNode nodes, Expression[] expressions, String parent, int depth) {
    boolean chains = "AND".equals(parent) || "OR".equals(parent);
    for (Expression expression : expressions) {
      if (chains
          && expression instanceof GeneralScalarExpression
          && ((GeneralScalarExpression) expression).name().equals(parent)) {
        addAll(nodes, expression.children(), parent, depth);
      } else {
        nodes.add(toJson(expression, depth));
      }
    }
  }

  private static JsonNode toJson(Expression expression, int depth) {
    ObjectNode node = Planner.JSON.createObjectNode();
    if (depth > DEEPEST) {
      return node;
    }
    if (expression instanceof NamedReference) {
      ArrayNode path = node.putArray("column");
      for (String name : ((NamedReference) expression).fieldNames()) {
        path.add(name);
      }
    } else if (expression instanceof GeneralScalarExpression) {
      String name = ((GeneralScalarExpression) expression).name();
      node.put("function", name);
      Expression[] arguments = expression.children();
      if (name.equals("IN") && putNumbers(node, arguments)) {
        arguments = new Expression[] {arguments[0], arguments[1]};
      }
      addAll(node.putArray("arguments"), arguments, name, depth + 1);
    } else if (expression instanceof Literal) {
      putLiteral(node, (Literal) expression);
    } else if (expression instanceof CountStar) {
      putAggregate(node, "COUNT", false, expression);
    } else if (expression instanceof Count) {
      putAggregate(node, "COUNT", ((Count) expression).isDistinct(), expression);
    } else if (expression instanceof Sum) {
      putAggregate(node, "SUM", ((Sum) expression).isDistinct(), expression);
    } else if (expression instanceof Min || expression instanceof Max) {
      putAggregate(node, expression instanceof Min ? "MIN" : "MAX", false, expression);
    }
    return node;
  }

  /** A broadcast may have a million keys. The first also stays an argument, and gives the type. */
  private static boolean putNumbers(ObjectNode node, Expression[] arguments) {
    ByteBuffer numbers = ByteBuffer.allocate(8 * (arguments.length - 1));
    for (int i = 1; i < arguments.length; i++) {
      Object value = arguments[i] instanceof Literal ? ((Literal) arguments[i]).value() : null;
      if (!(value instanceof Long || value instanceof Integer)) {
        return false;
      }
      numbers.putLong(((Number) value).longValue());
    }
    if (arguments.length > LONGEST_PLAIN_LIST) {
      node.put("numbers", numbers.array());
    }
    return node.has("numbers");
  }

  private static void putAggregate(ObjectNode node, String name, boolean distinct, Expression of) {
    node.put("function", name);
    node.put("distinct", distinct);
    node.set("arguments", toJson(of.children()));
  }

  /** Values keep Spark's internal form: days, microseconds, UTF-8 bytes. */
  static void putLiteral(ObjectNode node, Literal literal) {
    Object value = literal.value();
    if (value == null) {
      node.putNull("value");
    } else if (value instanceof UTF8String) {
      node.put("value", ((UTF8String) value).getBytes());
    } else if (value instanceof byte[]) {
      node.put("value", (byte[]) value);
    } else if (value instanceof Boolean) {
      node.put("value", (Boolean) value);
    } else if (value instanceof Decimal) {
      node.put("value", ((Decimal) value).toJavaBigDecimal().toPlainString());
    } else if (value instanceof Float || value instanceof Double) {
      node.put("value", Double.toHexString(((Number) value).doubleValue()));
    } else if (value instanceof Long
        || value instanceof Integer
        || value instanceof Short
        || value instanceof Byte) {
      node.put("value", ((Number) value).longValue());
    } else {
      return;
    }
    node.set("type", Planner.parse(literal.dataType().json()));
  }
}
