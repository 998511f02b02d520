package dvspark;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.spark.sql.catalyst.expressions.Alias;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.UnscaledValue;
import org.apache.spark.sql.catalyst.plans.logical.Aggregate;
import org.apache.spark.sql.catalyst.plans.logical.Join;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;

/** The way from an aggregate down to a scan, through projections, joins and the scan's filter. */
final class Route implements Comparable {
  // Putting aliases in their places can double an expression at each projection.
  private static final int MOST_NODES = 2000;

  final Aggregate aggregate;
  final List steps = new ArrayList();
  /** For each step, the number of the child that leads on. */
  final List sides = new ArrayList();
  boolean crossesAJoin;
  LogicalPlan relation;

  Route(Aggregate aggregate) {
    this.aggregate = aggregate;
  }

  Route through(LogicalPlan step, int side) {
    Route longer = new Route(aggregate);
    longer.steps.addAll(steps);
    longer.steps.add(step);
    longer.sides.addAll(sides);
    longer.sides.add(Integer.valueOf(side));
    longer.crossesAJoin = crossesAJoin || step instanceof Join;
    return longer;
  }

  Route endingAt(LogicalPlan scan) {
    relation = scan;
    return this;
  }

  int side(int step) {
    return ((Integer) sides.get(step)).intValue();
  }

  /** An operand of the aggregate in terms of the scan's columns, or null if it needs others. */
  Expression atTheScan(Expression operand) {
    for (int i = 0; i < steps.size(); i++) {
      Object step = steps.get(i);
      if (step instanceof Project) {
        operand = Trees.substitute(operand, aliasesOf((Project) step));
        if (Trees.nodes(operand).size() > MOST_NODES) {
          return null;
        }
      } else if (step instanceof Join) {
        Object below = Trees.children(step).get(side(i));
        boolean isPadded = JoinSides.isPadded((Join) step, side(i));
        if (!Trees.idsOf(Trees.output(below)).containsAll(Trees.references(operand))
            || (isPadded && !isNullWherePadded(operand))) {
          return null;
        }
      }
    }
    return operand;
  }

  private static boolean isNullWherePadded(Expression operand) {
    Object inner = operand instanceof UnscaledValue ? ((UnscaledValue) operand).child() : operand;
    return inner instanceof Attribute;
  }

  private static Map aliasesOf(Project project) {
    Map aliases = new HashMap();
    for (Object item : Catalyst.list(project.projectList())) {
      if (item instanceof Alias) {
        aliases.put(Trees.idOf(item), Nodes.unaliased(item));
      }
    }
    return aliases;
  }

  public int compareTo(Object other) {
    return Long.compare(((Route) other).rows(), rows());
  }

  private long rows() {
    return Nodes.scanOf(relation).weight().get("rows").asLong();
  }
}
