package dvspark;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.DynamicPruningSubquery;
import org.apache.spark.sql.catalyst.expressions.SubqueryExpression;
import org.apache.spark.sql.catalyst.plans.logical.Filter;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.trees.TreeNode;
import org.apache.spark.sql.catalyst.trees.TreePattern;

/** Refines the plans inside a plan's expressions. */
final class Subqueries extends Trees.Rewriter {
  /** Spark prunes partitions only while the subquery for that equals a side of the join. */
  final Set copiedScans = new HashSet();

  // Spark analyses a recursive query's step again for each round, and fails at any pruning in it.
  private int enclosingLoops;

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
      int loops = node.getClass().getSimpleName().equals("UnionLoop") ? 1 : 0;
      enclosingLoops += loops;
      LogicalPlan rewritten = (LogicalPlan) rewriteChildren(withoutNeedlessPruning(node));
      enclosingLoops -= loops;
      return rewritten.mapExpressions(inExpression);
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

  private Object withoutNeedlessPruning(Object node) {
    DvScan scan = node instanceof Filter ? Nodes.scanOf(((Filter) node).child()) : null;
    if (scan == null) {
      return node;
    }
    List conjuncts = Trees.conjuncts(((Filter) node).condition());
    List left = new ArrayList();
    for (Object conjunct : conjuncts) {
      if (!(conjunct instanceof DynamicPruningSubquery)
          || !(enclosingLoops > 0 || isNeedless((DynamicPruningSubquery) conjunct, scan))) {
        left.add(conjunct);
      }
    }
    LogicalPlan relation = ((Filter) node).child();
    if (left.isEmpty()) {
      return relation;
    }
    return left.size() == conjuncts.size() ? node : new Filter(Trees.allOf(left), relation);
  }

  /** A served scan gives its keys without a broadcast, and a copy would bar it from taking any. */
  private static boolean isNeedless(DynamicPruningSubquery pruning, DvScan scan) {
    for (Object column : Catalyst.list(pruning.pruningKey().references())) {
      for (Object name : scan.weight().get("partitioned_by")) {
        if (((JsonNode) name).asText().equalsIgnoreCase(((Attribute) column).name())) {
          return false;
        }
      }
    }
    return !RefineScans.scansOf(pruning.buildQuery()).isEmpty();
  }
}
