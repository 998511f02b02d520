package dvspark;

import java.util.ArrayList;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.spark.sql.catalyst.expressions.And;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.NamedExpression;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.trees.TreeNode;

/** Walks and rewrites Spark's trees. Columns are told apart by their ids. */
final class Trees {
  abstract static class Rewriter {
    /** What takes the place of the node and all below it, or null to go on with its children. */
    abstract Object replace(Object node);

    final Object rewrite(Object node) {
      Object replaced = replace(node);
      return replaced == null ? rewriteChildren(node) : replaced;
    }

    final Object rewriteChildren(Object node) {
      List children = children(node);
      boolean isChanged = false;
      for (int i = 0; i < children.size(); i++) {
        Object rewritten = rewrite(children.get(i));
        isChanged |= children.set(i, rewritten) != rewritten;
      }
      return isChanged ? (Object) ((TreeNode) node).withNewChildren(Catalyst.seq(children)) : node;
    }
  }

  static List children(Object node) {
    return Catalyst.list(((TreeNode) node).children());
  }

  static List nodes(Object root) {
    return Catalyst.nodes(Collections.singletonList(root));
  }

  static List output(Object plan) {
    return Catalyst.list(((LogicalPlan) plan).output());
  }

  static Object idOf(Object named) {
    return ((NamedExpression) named).exprId();
  }

  static Set idsOf(List named) {
    Set ids = new HashSet();
    for (Object each : named) {
      ids.add(idOf(each));
    }
    return ids;
  }

  static Set references(Object expression) {
    return idsOf(Catalyst.list(((Expression) expression).references()));
  }

  static boolean isDeterministic(Object plan) {
    for (Object expression : Catalyst.list(((LogicalPlan) plan).expressions())) {
      if (!((Expression) expression).deterministic()) {
        return false;
      }
    }
    return true;
  }

  static Expression substitute(Expression expression, final Map byId) {
    Rewriter rewriter =
        new Rewriter() {
          Object replace(Object node) {
            return node instanceof Attribute ? byId.get(idOf(node)) : null;
          }
        };
    return (Expression) rewriter.rewrite(expression);
  }

  static List conjuncts(Object condition) {
    List found = new ArrayList();
    List pending = new ArrayList(Collections.singletonList(condition));
    while (!pending.isEmpty()) {
      Object next = pending.remove(pending.size() - 1);
      if (next instanceof And) {
        pending.add(((And) next).right());
        pending.add(((And) next).left());
      } else {
        found.add(next);
      }
    }
    return found;
  }

  static Expression allOf(List conjuncts) {
    if (conjuncts.size() == 1) {
      return (Expression) conjuncts.get(0);
    }
    int half = conjuncts.size() / 2;
    return new And(
        allOf(conjuncts.subList(0, half)), allOf(conjuncts.subList(half, conjuncts.size())));
  }
}
