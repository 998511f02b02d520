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
import scala.Tuple3;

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

  private static final TreeNodeTag NOTE = new TreeNodeTag("dv_spark.place");

  public TreeNode apply(TreeNode root) {
    for (Object node : Trees.nodes(root)) {
      Object child = node instanceof Filter ? ((Filter) node).child() : null;
      if (child != null && Trees.children(child).isEmpty() && Nodes.scanOf(child) == null) {
        note(Trees.conjuncts(((Filter) node).condition()));
      }
    }
    return root;
  }

  /**
   * A note holds a test's number, its first place, and the places of all formulas. Equal tests
   * share one, since Spark may rebuild them from one instance. It travels to executors, which lack
   * our classes.
   */
  private static void note(List conjuncts) {
    Map notes = new HashMap();
    Map places = new HashMap();
    for (int i = 0; i < conjuncts.size(); i++) {
      for (Object test : testsOf(conjuncts.get(i), new ArrayList())) {
        Integer number = Integer.valueOf(notes.size());
        notes.putIfAbsent(test, new Tuple3(number, Integer.valueOf(i), places));
        ((TreeNode) test).setTagValue(NOTE, notes.get(test));
      }
      places.putIfAbsent(formulaOf(conjuncts.get(i)), Integer.valueOf(i));
    }
  }

  /** Where it was written. One that Spark merged takes the latest place, and a new one has -1. */
  static int placeOf(Object conjunct) {
    Object formula = formulaOf(conjunct);
    int latest = -1;
    for (Object test : Trees.nodes(conjunct)) {
      Tuple3 note = noteOn(test);
      if (note == null) {
        continue;
      }
      Integer written = (Integer) ((Map) note._3()).get(formula);
      if (written != null) {
        return written.intValue();
      }
      latest = Math.max(latest, ((Integer) note._2()).intValue());
    }
    return latest;
  }

  /** Its logical operators over the numbers of its tests. Only equal conjuncts share a formula. */
  private static Object formulaOf(Object test) {
    if (!isLogical(test)) {
      Tuple3 note = noteOn(test);
      return note == null ? null : note._1();
    }
    List formula = new ArrayList();
    formula.add(test.getClass().getName());
    for (Object child : Trees.children(test)) {
      formula.add(formulaOf(child));
    }
    return formula;
  }

  private static Tuple3 noteOn(Object test) {
    scala.Option note = ((TreeNode) test).getTagValue(NOTE);
    return note.isDefined() ? (Tuple3) note.get() : null;
  }

  private static boolean isLogical(Object test) {
    return test instanceof And || test instanceof Or || test instanceof Not;
  }

  /** Spark builds a conjunct's logical operators anew, and keeps only what lies below them. */
  private static List testsOf(Object test, List found) {
    if (isLogical(test)) {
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
