package dvspark;

import java.util.Arrays;
import java.util.List;
import org.apache.spark.sql.catalyst.expressions.Alias;
import org.apache.spark.sql.catalyst.expressions.AttributeReference;
import org.apache.spark.sql.catalyst.expressions.Cast;
import org.apache.spark.sql.catalyst.expressions.Coalesce;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.NamedExpression$;
import org.apache.spark.sql.catalyst.expressions.aggregate.AggregateFunction;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.trees.TreeNode;
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2ScanRelation;
import org.apache.spark.sql.internal.SQLConf;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.Metadata;

/** Builds nodes of plans and expressions, in ways that fit every version's constructors. */
final class Nodes {
  static AttributeReference column(String name, DataType type) {
    return new AttributeReference(
        name,
        type,
        true,
        Metadata.empty(),
        NamedExpression$.MODULE$.newExprId(),
        DvFiles.none());
  }

  static Expression cast(Expression value, DataType type) {
    scala.Option zone = scala.Option.apply(SQLConf.get().sessionLocalTimeZone());
    return value.dataType().equals(type) ? value : (Expression) new Cast(value, type, zone);
  }

  static Expression literal(Object value, DataType type) {
    return new org.apache.spark.sql.catalyst.expressions.Literal(value, type);
  }

  static Expression coalesce(Expression first, Expression second) {
    return new Coalesce(Catalyst.seq(Arrays.asList(new Object[] {first, second})));
  }

  static Expression aggregated(Object function) {
    return ((AggregateFunction) function).toAggregateExpression();
  }

  static Object withChild(Object node, Object child) {
    return ((TreeNode) node).withNewChildren(Catalyst.seq(Arrays.asList(new Object[] {child})));
  }

  /** A copy of a plan's node, with another value for one argument of its constructor. */
  static LogicalPlan with(LogicalPlan node, int index, Object value) {
    Object[] arguments = Catalyst.argumentsOf(node);
    arguments[index] = value;
    return (LogicalPlan) ((TreeNode) node).makeCopy(arguments);
  }

  /** Null unless the node is a scan of the bridge. */
  static DvScan scanOf(Object node) {
    Object scan =
        node instanceof DataSourceV2ScanRelation ? ((DataSourceV2ScanRelation) node).scan() : null;
    return scan instanceof DvScan ? (DvScan) scan : null;
  }

  static LogicalPlan withScan(LogicalPlan relation, DvScan scan, List output) {
    Object[] arguments = Catalyst.argumentsOf(relation);
    arguments[1] = scan;
    arguments[2] = Catalyst.seq(output);
    if (arguments.length > 5) {
      arguments[5] = DvFiles.none(); // The pushed filters, whose columns may now be gone.
    }
    return (LogicalPlan) ((TreeNode) relation).makeCopy(arguments);
  }

  /** The expression that an item of a projection gives. */
  static Expression unaliased(Object item) {
    return item instanceof Alias ? ((Alias) item).child() : (Expression) item;
  }
}
