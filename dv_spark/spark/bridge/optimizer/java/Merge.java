package dvspark;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.If;
import org.apache.spark.sql.catalyst.expressions.IsNull;
import org.apache.spark.sql.catalyst.expressions.aggregate.AggregateExpression;
import org.apache.spark.sql.catalyst.expressions.aggregate.Average;
import org.apache.spark.sql.catalyst.expressions.aggregate.Count;
import org.apache.spark.sql.catalyst.expressions.aggregate.Max;
import org.apache.spark.sql.catalyst.expressions.aggregate.Min;
import org.apache.spark.sql.catalyst.expressions.aggregate.Sum;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.DecimalType;

/** One aggregate function, as partial results of a scan and the expression that merges them. */
final class Merge {
  private static final int DIGITS_OF_A_LONG = 19;

  private final Expression function;
  Expression operand;
  private int value;
  private int count;

  /** Null for a function that has no partial form here, or whose operand the scan lacks. */
  static Merge of(AggregateExpression call, Route route) {
    Expression function = (Expression) call.aggregateFunction();
    List operands = Trees.children(function);
    if (call.isDistinct() || operands.size() != 1 || !hasPartials(function)) {
      return null;
    }
    Expression operand = (Expression) operands.get(0);
    if (call.filter().isDefined()) {
      Expression nothing = Nodes.literal(null, operand.dataType());
      operand = new If((Expression) call.filter().get(), operand, nothing);
    }
    operand = route.atTheScan(operand);
    return operand == null ? null : new Merge(function, operand);
  }

  private static boolean hasPartials(Expression function) {
    if (function instanceof Sum || function instanceof Average) {
      DataType total = totalOf(function);
      boolean holdsAnyLong =
          total instanceof DecimalType && ((DecimalType) total).precision() >= DIGITS_OF_A_LONG;
      return !function.prettyName().startsWith("try")
          && !isInAnotherMode(function)
          && (holdsAnyLong || total.equals(DataTypes.LongType) || isDouble(total));
    }
    return function instanceof Count || isExtreme(function);
  }

  /** A view keeps the ANSI mode that it was made in, and a new sum would have the session's. */
  private static boolean isInAnotherMode(Expression function) {
    return function instanceof Average
        && !((Average) function).evalMode().equals(new Average(function).evalMode());
  }

  static boolean isExtreme(Object function) {
    return function instanceof Min || function instanceof Max;
  }

  private static DataType totalOf(Expression function) {
    return function instanceof Average ? ((Average) function).sumDataType() : function.dataType();
  }

  private static boolean isDouble(DataType type) {
    return type.equals(DataTypes.DoubleType);
  }

  private Merge(Expression function, Expression operand) {
    this.function = function;
    this.operand = operand;
  }

  /** Such a sum depends on the order of its terms. */
  boolean addsFloats() {
    return !isExtreme(function) && isDouble(totalOf(function));
  }

  void askOf(PartialScan scan) {
    if (function instanceof Count || function instanceof Average) {
      count = scan.addAggregate("COUNT", operand);
    }
    if (isExtreme(function)) {
      value = scan.addAggregate(function instanceof Min ? "MIN" : "MAX", operand);
    } else if (!(function instanceof Count)) {
      Expression term = addsFloats() ? Nodes.cast(operand, DataTypes.DoubleType) : operand;
      value = scan.addAggregate("SUM", term);
    }
  }

  Expression merged(PartialScan scan) {
    if (function instanceof Count) {
      return counted(scan);
    }
    if (isExtreme(function)) {
      return Nodes.aggregated(Nodes.withChild(function, scan.aggregate(value, operand)));
    }
    DataType type = totalOf(function);
    Expression term = scan.aggregate(value, Nodes.cast(operand, type));
    Object sum = function instanceof Sum ? Nodes.withChild(function, term) : (Object) new Sum(term);
    Expression total = Nodes.cast(Nodes.aggregated(sum), type);
    if (function instanceof Sum) {
      return total;
    }
    // Spark's own last step of an average, which has its rounding and its errors.
    List buffer = Catalyst.list(((Average) function).aggBufferAttributes());
    Map merged = new HashMap();
    merged.put(Trees.idOf(buffer.get(0)), total);
    merged.put(Trees.idOf(buffer.get(1)), counted(scan));
    return Trees.substitute(((Average) function).evaluateExpression(), merged);
  }

  private Expression counted(PartialScan scan) {
    Expression zero = Nodes.literal(Long.valueOf(0L), DataTypes.LongType);
    Expression one = Nodes.literal(Long.valueOf(1L), DataTypes.LongType);
    Expression partial = scan.aggregate(count, new If(new IsNull(operand), zero, one));
    return Nodes.coalesce(Nodes.aggregated(new Sum(partial)), zero);
  }
}
