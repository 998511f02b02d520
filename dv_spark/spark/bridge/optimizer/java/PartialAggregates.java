package dvspark;

import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import org.apache.spark.sql.catalyst.plans.logical.Aggregate;
import org.apache.spark.sql.catalyst.plans.logical.Filter;
import org.apache.spark.sql.catalyst.plans.logical.Join;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;

/** Looks below each aggregate for a scan that could begin it, and tries the largest first. */
final class PartialAggregates extends Trees.Rewriter {
  private final Set copiedScans;

  /** Below a join, those scans must stay equal to their copies. */
  PartialAggregates(Set copiedScans) {
    this.copiedScans = copiedScans;
  }

  Object replace(Object node) {
    if (!(node instanceof Aggregate)) {
      return null;
    }
    LogicalPlan aggregate = (LogicalPlan) rewriteChildren(node);
    // A stream's aggregate has state on disk, whose layout must not change.
    if (aggregate.isStreaming() || !Trees.isDeterministic(aggregate)) {
      return aggregate;
    }
    List routes = new ArrayList();
    explore(new Route((Aggregate) aggregate), ((Aggregate) aggregate).child(), routes);
    java.util.Collections.sort(routes);
    for (Object route : routes) {
      LogicalPlan split = new SplitAggregate((Route) route).build();
      if (split != null) {
        return split;
      }
    }
    return aggregate;
  }

  private void explore(Route route, LogicalPlan node, List routes) {
    DvScan scan = Nodes.scanOf(node);
    if (!Trees.isDeterministic(node)) {
      return;
    }
    if (scan != null) {
      boolean isWorthIt =
          !route.crossesAJoin
              || (scan.weight().get("is_large").asBoolean() && !copiedScans.contains(scan));
      if (scan.givesRows() && isWorthIt) {
        routes.add(route.endingAt(node));
      }
    } else if (node instanceof Project) {
      explore(route.through(node, 0), ((Project) node).child(), routes);
    } else if (node instanceof Filter && Nodes.scanOf(((Filter) node).child()) != null) {
      explore(route.through(node, 0), ((Filter) node).child(), routes);
    } else if (node instanceof Join) {
      for (int side = 0; side < 2; side++) {
        if (JoinSides.isInOutput((Join) node, side)) {
          explore(route.through(node, side), (LogicalPlan) Trees.children(node).get(side), routes);
        }
      }
    }
  }
}
