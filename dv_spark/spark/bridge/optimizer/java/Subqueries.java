package dvspark;

import java.util.HashSet;
import java.util.Set;
import org.apache.spark.sql.catalyst.expressions.DynamicPruningSubquery;
import org.apache.spark.sql.catalyst.expressions.SubqueryExpression;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.trees.TreeNode;
import org.apache.spark.sql.catalyst.trees.TreePattern;

/** Refines the plans inside a plan's expressions. */
final class Subqueries extends Trees.Rewriter {
  /** Spark prunes partitions only while the subquery for that equals a side of the join. */
  final Set copiedScans = new HashSet();

  LogicalPlan refineIn(LogicalPlan plan) {
    return (LogicalPlan) rewrite(plan);
  }

  Object replace(Object node) {
    if (!((TreeNode) node).containsPattern(TreePattern.PLAN_EXPRESSION())) {
      return node;
    }
    if (node instanceof LogicalPlan) {
      scala.Function1 inExpression =
          new scala.runtime.AbstractFunction1() {
            public Object apply(Object expression) {
              return rewrite(expression);
            }
          };
      return ((LogicalPlan) rewriteChildren(node)).mapExpressions(inExpression);
    }
    if (!(node instanceof SubqueryExpression)) {
      return null;
    }
    boolean isACopy = node instanceof DynamicPruningSubquery;
    LogicalPlan plan = (LogicalPlan) ((SubqueryExpression) node).plan();
    LogicalPlan refined = RefineScans.refine(plan, !isACopy);
    if (isACopy) {
      copiedScans.addAll(RefineScans.scansOf(refined));
    }
    return refined == plan ? node : (Object) ((SubqueryExpression) node).withNewPlan(refined);
  }
}
