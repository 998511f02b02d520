package dvspark;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.Cast;
import org.apache.spark.sql.catalyst.expressions.EqualTo;
import org.apache.spark.sql.catalyst.plans.logical.Aggregate;
import org.apache.spark.sql.catalyst.plans.logical.Filter;
import org.apache.spark.sql.catalyst.plans.logical.Join;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.catalyst.plans.logical.Union;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.IntegralType;

/** How the output columns of a plan relate to columns of its scans. */
final class Lineage {
  /** By a column's id, the scans' columns that each hold all its values, but for null. */
  private final Map sources = new HashMap();
  /**
   * By a column's id, the scans' columns by which rows may be dropped: dropping those that lack
   * certain values takes only such rows from the plan, and changes no other.
   */
  private final Map targets = new HashMap();

  /** Adds the plan's scans to the list from left to right, and tells each what may filter it. */
  static Lineage of(LogicalPlan plan, List scans) {
    List below = new ArrayList();
    for (Object child : Trees.children(plan)) {
      below.add(of((LogicalPlan) child, scans));
    }
    Lineage lineage = new Lineage();
    if (Nodes.scanOf(plan) != null) {
      JoinedScan scan = new JoinedScan(plan);
      scans.add(scan);
      lineage.begin(scan);
    } else if (!Trees.isDeterministic(plan)) {
      return lineage;
    } else if (plan instanceof Filter) {
      return (Lineage) below.get(0);
    } else if (plan instanceof Project) {
      lineage.pass((Lineage) below.get(0), ((Project) plan).projectList());
    } else if (plan instanceof Aggregate) {
      // A plain column among its results is a grouping key.
      lineage.pass((Lineage) below.get(0), ((Aggregate) plan).aggregateExpressions());
    } else if (plan instanceof Union) {
      lineage.unite(plan, below);
    } else if (plan instanceof Join) {
      lineage.join((Join) plan, (Lineage) below.get(0), (Lineage) below.get(1));
    }
    return lineage;
  }

  private void begin(JoinedScan scan) {
    List columns = Trees.output(scan.relation);
    for (int i = 0; i < columns.size(); i++) {
      JoinedScan.Key key = new JoinedScan.Key(scan, i);
      at(sources, columns.get(i)).add(key);
      at(targets, columns.get(i)).add(key);
    }
  }

  private void pass(Lineage below, Object items) {
    for (Object item : Catalyst.list(items)) {
      Object column = columnOf(Nodes.unaliased(item));
      if (column != null) {
        inherit(item, below, column);
      }
    }
  }

  private void inherit(Object column, Lineage below, Object from) {
    at(sources, column).addAll(at(below.sources, from));
    at(targets, column).addAll(at(below.targets, from));
  }

  private void unite(LogicalPlan union, List below) {
    List columns = Trees.output(union);
    for (int child = 0; child < below.size(); child++) {
      List own = Trees.output(Trees.children(union).get(child));
      for (int i = 0; i < columns.size(); i++) {
        at(targets, columns.get(i)).addAll(at(((Lineage) below.get(child)).targets, own.get(i)));
      }
    }
  }

  private void join(Join join, Lineage left, Lineage right) {
    Lineage[] sides = {left, right};
    for (int side = 0; side < 2; side++) {
      if (JoinSides.isInOutput(join, side) && !JoinSides.isPadded(join, side)) {
        for (Object column : Trees.output(Trees.children(join).get(side))) {
          inherit(column, sides[side], column);
        }
      }
    }
    for (Object pair : equalColumns(join)) {
      Object[] columns = (Object[]) pair;
      for (int side = 0; side < 2; side++) {
        if (JoinSides.ignoresUnmatched(join, side)) {
          for (Object target : at(sides[side].targets, columns[side])) {
            ((JoinedScan.Key) target).offer(at(sides[1 - side].sources, columns[1 - side]));
          }
        }
        if (JoinSides.ignoresUnmatched(join, 0) && JoinSides.ignoresUnmatched(join, 1)) {
          inherit(columns[side], sides[1 - side], columns[1 - side]);
        }
      }
    }
  }

  /** Pairs of a left and a right column. */
  private static List equalColumns(Join join) {
    List pairs = new ArrayList();
    Set left = Trees.idsOf(Trees.output(join.left()));
    boolean hasCondition = join.condition().isDefined();
    for (Object test : hasCondition ? Trees.conjuncts(join.condition().get()) : (List) pairs) {
      Object first = test instanceof EqualTo ? columnOf(((EqualTo) test).left()) : null;
      Object second = first == null ? null : columnOf(((EqualTo) test).right());
      if (second != null) {
        boolean isLeftFirst = left.contains(Trees.idOf(first));
        if (isLeftFirst != left.contains(Trees.idOf(second))) {
          pairs.add(new Object[] {isLeftFirst ? first : second, isLeftFirst ? second : first});
        }
      }
    }
    return pairs;
  }

  /** The column whose very values the expression has, or null. */
  private static Object columnOf(Object expression) {
    if (expression instanceof Cast) {
      DataType from = ((Cast) expression).child().dataType();
      DataType to = ((Cast) expression).dataType();
      boolean areWhole = from instanceof IntegralType && to instanceof IntegralType;
      return areWhole && from.defaultSize() <= to.defaultSize()
          ? columnOf(((Cast) expression).child())
          : null;
    }
    return expression instanceof Attribute ? expression : null;
  }

  private static Set at(Map byId, Object column) {
    byId.putIfAbsent(Trees.idOf(column), new LinkedHashSet());
    return (Set) byId.get(Trees.idOf(column));
  }
}
