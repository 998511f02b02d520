package dvspark;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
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
        note(Trees.conjuncts(((Filter) node).condition()));
      }
    }
    return root;
  }

  /** Equal tests get one place, since Spark may rebuild them all from one instance. */
  private static void note(List conjuncts) {
    Map places = new HashMap();
    for (int i = 0; i < conjuncts.size(); i++) {
      for (Object test : testsOf(conjuncts.get(i), new ArrayList())) {
        places.putIfAbsent(test, Integer.valueOf(i));
        ((TreeNode) test).setTagValue(PLACE, places.get(test));
      }
    }
  }

  /** The latest of its tests' places, or -1 for a conjunct that was added afterwards. */
  static int placeOf(Object conjunct) {
    int place = -1;
    for (Object test : testsOf(conjunct, new ArrayList())) {
      scala.Option noted = ((TreeNode) test).getTagValue(PLACE);
      place = noted.isDefined() ? Math.max(place, ((Integer) noted.get()).intValue()) : place;
    }
    return place;
  }

  /** Spark builds a conjunct's logical operators anew, and keeps only what lies below them. */
  private static List testsOf(Object test, List found) {
    if (test instanceof And || test instanceof Or || test instanceof Not) {
      for (Object child : Trees.children(test)) {
        testsOf(child, found);
      }
    } else {
      found.add(test);
    }
    return found;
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
        int noted = placeOf(conjuncts.get(i));
        place = noted < 0 ? place : noted; // A new one stays behind its neighbour.
        byPlace.put(Long.valueOf(place * conjuncts.size() + i), conjuncts.get(i));
      }
      List ordered = new ArrayList(byPlace.values());
      return ordered.equals(conjuncts)
          ? node
          : new Filter(Trees.allOf(ordered), ((Filter) node).child());
    }
  }
}
