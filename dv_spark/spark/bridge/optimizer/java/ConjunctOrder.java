package dvspark;

import java.util.ArrayList;
import java.util.List;
import java.util.TreeMap;
import org.apache.spark.sql.catalyst.expressions.And;
import org.apache.spark.sql.catalyst.expressions.Not;
import org.apache.spark.sql.catalyst.expressions.Or;
import org.apache.spark.sql.catalyst.plans.logical.Filter;
import org.apache.spark.sql.catalyst.rules.Rule;
import org.apache.spark.sql.catalyst.trees.TreeNode;
import org.apache.spark.sql.catalyst.trees.TreeNodeTag;

/**
 * Spark puts the conjuncts that a scan has refused before those that it could not offer, so a cast
 * may come before the test that guards it. This rule notes their order before that happens.
 */
public final class ConjunctOrder extends Rule {
  static final Object BUILDER =
      new scala.runtime.AbstractFunction1() {
        public Object apply(Object session) {
          return new ConjunctOrder();
        }
      };

  private static final TreeNodeTag PLACE = new TreeNodeTag("dv_spark.place");

  public TreeNode apply(TreeNode root) {
    for (Object node : Trees.nodes(root)) {
      Object child = node instanceof Filter ? ((Filter) node).child() : null;
      if (child != null && Trees.children(child).isEmpty() && Nodes.scanOf(child) == null) {
        List conjuncts = Trees.conjuncts(((Filter) node).condition());
        for (int i = 0; i < conjuncts.size(); i++) {
          firstTestOf(conjuncts.get(i)).setTagValue(PLACE, Integer.valueOf(i));
        }
      }
    }
    return root;
  }

  /** Spark builds a conjunct's logical operators anew, and keeps only what lies below them. */
  private static TreeNode firstTestOf(Object test) {
    while (test instanceof And || test instanceof Or || test instanceof Not) {
      test = Trees.children(test).get(0);
    }
    return (TreeNode) test;
  }

  static final class Restorer extends Trees.Rewriter {
    Object replace(Object node) {
      if (!(node instanceof Filter) || Nodes.scanOf(((Filter) node).child()) == null) {
        return null;
      }
      List conjuncts = Trees.conjuncts(((Filter) node).condition());
      TreeMap byPlace = new TreeMap();
      long place = -1;
      for (int i = 0; i < conjuncts.size(); i++) {
        // One that was added later stays behind its neighbour.
        scala.Option noted = firstTestOf(conjuncts.get(i)).getTagValue(PLACE);
        place = noted.isDefined() ? ((Integer) noted.get()).longValue() : place;
        byPlace.put(Long.valueOf(place * conjuncts.size() + i), conjuncts.get(i));
      }
      List ordered = new ArrayList(byPlace.values());
      return ordered.equals(conjuncts)
          ? node
          : new Filter(Trees.allOf(ordered), ((Filter) node).child());
    }
  }
}
