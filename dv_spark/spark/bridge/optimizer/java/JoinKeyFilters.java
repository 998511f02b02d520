package dvspark;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;

/**
 * Lets large scans drop the rows that their joins would drop, by the keys of filtered scans that
 * are no larger. Those may be filtered by keys in turn. The joins themselves stay as they are.
 */
final class JoinKeyFilters {
  /** Scans in `untouchable` can give keys, but must stay equal to a copy elsewhere. */
  static LogicalPlan addTo(LogicalPlan plan, Set untouchable) {
    List scans = new ArrayList();
    Lineage.of(plan, scans);
    List ordered = inOrder(joinedOnes(scans), untouchable);
    for (int i = ordered.size() - 1; i >= 0; i--) {
      JoinedScan scan = (JoinedScan) ordered.get(i);
      if (!scan.isFiltering && !scan.has("is_large")) {
        scan.filters.clear();
      }
      for (Object pair : scan.filters) {
        ((JoinedScan.Key[]) pair)[1].owner.isFiltering = true;
      }
    }
    Map sources = new HashMap();
    for (Object scan : ordered) {
      attachFilters((JoinedScan) scan, sources);
    }
    final Iterator fromTheLeft = scans.iterator();
    Trees.Rewriter replacing =
        new Trees.Rewriter() {
          Object replace(Object node) {
            DvScan before = Nodes.scanOf(node);
            DvScan after = before == null ? null : ((JoinedScan) fromTheLeft.next()).scan;
            return after == before
                ? null
                : Nodes.withScan((LogicalPlan) node, after, Trees.output(node));
          }
        };
    return (LogicalPlan) replacing.rewrite(plan);
  }

  private static List joinedOnes(List scans) {
    Set joined = new java.util.LinkedHashSet();
    for (Object scan : scans) {
      for (Object key : ((JoinedScan) scan).keys) {
        for (Object source : ((JoinedScan.Key) key).sources) {
          joined.add(scan);
          joined.add(((JoinedScan.Key) source).owner);
        }
      }
    }
    return new ArrayList(joined);
  }

  /** The smallest first. Each takes keys only from earlier ones, so none waits for itself. */
  private static List inOrder(List waiting, Set untouchable) {
    List ordered = new ArrayList();
    while (!waiting.isEmpty()) {
      JoinedScan next = (JoinedScan) waiting.get(0);
      for (Object each : waiting) {
        JoinedScan scan = (JoinedScan) each;
        if (scan.rows() < next.rows()
            || (scan.rows() == next.rows() && scan.expectedRows() < next.expectedRows())) {
          next = scan;
        }
      }
      if (!untouchable.contains(next.scan) && !next.scan.pushed.has("join_keys")) {
        next.filters = next.filtersFromPlacedScans();
      }
      next.isPlaced = true;
      waiting.remove(next);
      ordered.add(next);
    }
    return ordered;
  }

  private static void attachFilters(JoinedScan target, Map sources) {
    Set seen = new HashSet();
    for (Object each : target.filters) {
      JoinedScan.Key own = ((JoinedScan.Key[]) each)[0];
      JoinedScan.Key other = ((JoinedScan.Key[]) each)[1];
      boolean isItself = other.owner.scan.equals(target.scan) && other.column == own.column;
      Object filter = Arrays.asList(new Object[] {own, other.owner.scan, other.column});
      if (isItself || !seen.add(filter)) {
        continue;
      }
      sources.putIfAbsent(other.owner.scan, new KeySource(other.owner.scan));
      KeySource source = (KeySource) sources.get(other.owner.scan);
      String shown = "JoinKeys: " + nameOf(own) + " IN " + nameOf(other);
      target.scan = target.scan.filteredBy(own.column, source, other.column, shown);
    }
  }

  private static String nameOf(JoinedScan.Key key) {
    return ((Attribute) Trees.output(key.owner.relation).get(key.column)).name();
  }
}
