package dvspark;

import java.util.ArrayList;
import java.util.HashSet;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.DynamicPruningSubquery;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.aggregate.AggregateExpression;
import org.apache.spark.sql.catalyst.plans.logical.Filter;
import org.apache.spark.sql.catalyst.plans.logical.Join;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.catalyst.trees.TreeNode;

/**
 * Splits an aggregate into a partial one in the scan at the end of a route, and its merge. The
 * scan groups by every column that the route needs, so a join treats a partial row just as it
 * would have treated each row in it.
 */
final class SplitAggregate {
  // With more keys than this, few rows of a large table share all of them.
  private static final int MOST_KEYS_BELOW_A_JOIN = 2;

  private final Route route;
  private final Offers offers;
  // The inner class reads these two.
  final Map merges = new IdentityHashMap();
  final PartialScan scan;
  private final Set needed = new HashSet();
  private final List computedKeys = new ArrayList();
  // Whether several of the scan's groups may fall into one of the aggregate's.
  private boolean isFiner;

  SplitAggregate(Route route) {
    this.route = route;
    offers = new Offers(route.relation);
    scan = new PartialScan(route.relation);
    isFiner = route.crossesAJoin;
  }

  /** Null if it cannot be split exactly. */
  LogicalPlan build() {
    if (!splitFunctions()) {
      return null;
    }
    chooseGroups();
    for (Object merge : merges.values()) {
      if (isFiner && ((Merge) merge).addsFloats()) {
        return null;
      }
    }
    boolean isPromising =
        !route.crossesAJoin || (!merges.isEmpty() && scan.groupCount() <= MOST_KEYS_BELOW_A_JOIN);
    return isPromising && scan.offer(route.crossesAJoin) ? rebuilt() : null;
  }

  private boolean splitFunctions() {
    List calls = new ArrayList();
    List operands = new ArrayList();
    for (Object node : Catalyst.nodes(Catalyst.list(route.aggregate.aggregateExpressions()))) {
      if (node instanceof AggregateExpression) {
        Merge merge = Merge.of((AggregateExpression) node, route);
        if (merge != null) {
          merges.put(node, merge);
          calls.add(node);
          operands.add(merge.operand);
        } else if (!keep((AggregateExpression) node)) {
          return false;
        }
      }
    }
    List verdicts = offers.verdicts("operands", operands);
    for (int i = 0; i < calls.size(); i++) {
      if (verdicts.get(i).equals(Offers.REFUSED)) {
        return false;
      }
      ((Merge) merges.get(calls.get(i))).askOf(scan);
    }
    return true;
  }

  /** A function can stay as it is if it does not matter how often it sees a value. */
  private boolean keep(AggregateExpression call) {
    need(call);
    Object function = call.aggregateFunction();
    return Merge.isExtreme(function)
        || (call.isDistinct() && function.getClass().getSimpleName().equals("Count"));
  }

  private void need(Object expression) {
    needed.addAll(Trees.references(expression));
    isFiner |= !(expression instanceof Attribute);
  }

  private void chooseGroups() {
    for (Object group : Catalyst.list(route.aggregate.groupingExpressions())) {
      need(group);
    }
    for (int i = 0; i < route.steps.size(); i++) {
      Object step = route.steps.get(i);
      if (step instanceof Project) {
        needItemsOf((Project) step, isLastProjection(i));
      } else if (step instanceof Join) {
        needed.addAll(Trees.idsOf(Catalyst.list(((LogicalPlan) step).references())));
      } else {
        divide((Filter) step);
      }
    }
    for (Object column : Trees.output(route.relation)) {
      if (needed.contains(Trees.idOf(column))) {
        scan.addGroup((Expression) column);
      }
    }
  }

  /** Python refuses the whole scan if it cannot evaluate the condition. */
  private void divide(Filter filter) {
    List conditions = new ArrayList();
    for (Object conjunct : Trees.conjuncts(filter.condition())) {
      if (conjunct instanceof DynamicPruningSubquery) {
        Set keys = Trees.references(conjunct);
        isFiner |= needed.addAll(keys);
        scan.prunings.add(conjunct);
      } else {
        conditions.add(conjunct);
      }
    }
    if (!conditions.isEmpty()) {
      scan.setCondition(Trees.allOf(conditions));
    }
  }

  private boolean isLastProjection(int step) {
    int below = route.steps.size() - step - 1;
    return below == 0 || (below == 1 && route.steps.get(step + 1) instanceof Filter);
  }

  private void needItemsOf(Project project, boolean isOverTheScan) {
    for (Object item : Catalyst.list(project.projectList())) {
      Expression value = Nodes.unaliased(item);
      if (!needed.contains(Trees.idOf(item))) {
        continue;
      }
      if (isOverTheScan && !(value instanceof Attribute) && isComputable(value)) {
        computedKeys.add(item);
        scan.addGroup(value);
      } else {
        need(value);
      }
    }
  }

  private boolean isComputable(Expression value) {
    List verdicts = offers.verdicts("operands", java.util.Collections.singletonList(value));
    return !verdicts.contains(Offers.REFUSED);
  }

  private LogicalPlan rebuilt() {
    LogicalPlan below = scan.plan();
    for (int i = route.steps.size() - 1; i >= 0; i--) {
      Object step = route.steps.get(i);
      if (step instanceof Project) {
        below = new Project(Catalyst.seq(itemsOf((Project) step)), below);
      } else if (step instanceof Join) {
        List children = Trees.children(step);
        children.set(route.side(i), below);
        below = (LogicalPlan) ((TreeNode) step).withNewChildren(Catalyst.seq(children));
      }
    }
    Trees.Rewriter merging =
        new Trees.Rewriter() {
          Object replace(Object node) {
            Merge merge = (Merge) merges.get(node);
            return merge == null ? null : merge.merged(scan);
          }
        };
    List results = new ArrayList();
    for (Object result : Catalyst.list(route.aggregate.aggregateExpressions())) {
      results.add(merging.rewrite(result));
    }
    return Nodes.with(Nodes.with(route.aggregate, 2, below), 1, Catalyst.seq(results));
  }

  private List itemsOf(Project project) {
    List items = new ArrayList();
    for (Object item : Catalyst.list(project.projectList())) {
      if (computedKeys.contains(item)) {
        items.add(Nodes.withChild(item, scan.group(Nodes.unaliased(item))));
      } else if (needed.contains(Trees.idOf(item))) {
        items.add(item);
      }
    }
    items.addAll(scan.carried);
    return items;
  }
}
