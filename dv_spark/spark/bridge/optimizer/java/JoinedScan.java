package dvspark;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;

/** One place where a plan has a scan, with the other scans' columns that could filter it. */
final class JoinedScan {
  static final class Key {
    final JoinedScan owner;
    final int column;
    final Set sources = new LinkedHashSet();

    Key(JoinedScan owner, int column) {
      this.owner = owner;
      this.column = column;
      owner.keys.add(this);
    }

    /** A row whose value is missing from any of these columns has no effect on the query. */
    void offer(Set columns) {
      for (Object source : columns) {
        if (isUsable() && ((Key) source).isUsable()) {
          sources.add(source);
        }
      }
    }

    boolean isUsable() {
      return ((JsonNode) owner.scan.weight().get("keys").get(column)).asBoolean();
    }
  }

  // A guess at the share of rows that a filter keeps, which only puts the scans in order.
  private static final double KEPT_BY_A_FILTER = 0.25;

  final LogicalPlan relation;
  final List keys = new ArrayList();
  /** Pairs of an own key and the key that filters it. */
  List filters = new ArrayList();
  DvScan scan;
  boolean isPlaced;
  boolean isFiltering;

  JoinedScan(LogicalPlan relation) {
    this.relation = relation;
    scan = Nodes.scanOf(relation);
  }

  /** Reading a source's keys then costs no more than this scan does. */
  List filtersFromPlacedScans() {
    List pairs = new ArrayList();
    for (Object key : keys) {
      for (Object source : ((Key) key).sources) {
        JoinedScan other = ((Key) source).owner;
        if (other.isPlaced && other.isSelective() && other.rows() <= rows()) {
          pairs.add(new Key[] {(Key) key, (Key) source});
        }
      }
    }
    return pairs;
  }

  double expectedRows() {
    int count = filtersFromPlacedScans().size() + (has("is_filtered") ? 1 : 0);
    return rows() * Math.pow(KEPT_BY_A_FILTER, count);
  }

  boolean has(String quality) {
    return scan.weight().get(quality).asBoolean();
  }

  private boolean isSelective() {
    return has("is_filtered") || !filters.isEmpty();
  }

  long rows() {
    return scan.weight().get("rows").asLong();
  }
}
