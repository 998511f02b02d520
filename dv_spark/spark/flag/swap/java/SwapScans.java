package dvspark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TimeZone;
import java.util.function.BiFunction;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.rules.Rule;
import org.apache.spark.sql.catalyst.trees.TreeNode;
import org.apache.spark.sql.catalyst.util.DateTimeUtils;
import org.apache.spark.sql.internal.SQLConf;

/** The optimizer rule. It describes each connector's leaf to Python, which may take it. */
public final class SwapScans extends Rule {
  private static final Object BUILDER =
      new scala.runtime.AbstractFunction1() {
        public Object apply(Object session) {
          return new SwapScans((SparkSession) session);
        }
      };
  private static volatile Planner python;

  private final SparkSession session;

  private SwapScans(SparkSession session) {
    this.session = session;
  }

  public static void setPython(BiFunction decider) {
    python = new Planner(decider);
  }

  /** Sessions that are made from this one share its rules, and each has its own flag. */
  public static void install(SparkSession session) throws Exception {
    Catalyst.inject(session, BUILDER);
  }

  public TreeNode apply(TreeNode root) {
    if (!Planner.isFlagOn(SQLConf.get())) {
      return root;
    }
    Object statement = Catalyst.statementOf((LogicalPlan) root, session);
    if (Catalyst.isPlannedAgain(statement)) {
      return root;
    }
    return swapBelow((LogicalPlan) root, new ArrayList(), (LogicalPlan) statement);
  }

  private TreeNode swapBelow(LogicalPlan node, List ancestors, LogicalPlan statement) {
    List children = Catalyst.list(((TreeNode) node).children());
    if (children.isEmpty()) {
      return swap(node, ancestors, statement);
    }
    boolean isChanged = false;
    ancestors.add(node);
    for (int i = 0; i < children.size(); i++) {
      TreeNode swapped = swapBelow((LogicalPlan) children.get(i), ancestors, statement);
      isChanged |= children.set(i, swapped) != swapped;
    }
    ancestors.remove(ancestors.size() - 1);
    return isChanged ? ((TreeNode) node).withNewChildren(Catalyst.seq(children)) : (TreeNode) node;
  }

  private LogicalPlan swap(LogicalPlan node, List ancestors, LogicalPlan statement) {
    Leaf leaf = null;
    ScanUse use = null;
    try {
      leaf = Leaf.of(node);
      if (leaf == null) {
        return node;
      }
      String version = leaf.connectorVersion();
      if (!leaf.knows(version)) {
        warnOfUnknown(leaf.table.get("format").asText() + " " + version);
        return node;
      }
      boolean changesRows = !Catalyst.onlyReadsItsLeaves(statement);
      String refusal = changesRows ? Leaf.CHANGES_ROWS : leaf.resolve(DvTable.memoOfQuery());
      if (refusal != null) {
        return leave(leaf, refusal);
      }
      use = new ScanUse(node, ancestors);
    } catch (NoSuchMethodException changed) {
      warnOfUnknown("a connector without " + changed.getMessage());
    } catch (NoSuchFieldException changed) {
      warnOfUnknown("a connector without " + changed.getMessage());
    } catch (LinkageError changed) {
      warnOfUnknown("a connector that fails with " + changed);
    } catch (InterruptedException cancelled) {
      Thread.currentThread().interrupt();
    } catch (Exception failure) {
      // The connector will fail again, in its own words. Those may quote a secret.
      String reason = "Resolving it failed with " + failure.getClass().getSimpleName() + ".";
      return leaf == null ? node : leave(leaf, reason);
    }
    return use == null ? node : offer(leaf, use, isAlone(ancestors, statement), statement);
  }

  /** The first test spares a large union a walk for each of its leaves. */
  private static boolean isAlone(List ancestors, LogicalPlan statement) {
    for (Object ancestor : ancestors) {
      if (Catalyst.list(((TreeNode) ancestor).children()).size() > 1) {
        return false;
      }
    }
    return Catalyst.leavesOf(statement).size() == 1;
  }

  private LogicalPlan offer(Leaf leaf, ScanUse use, boolean isAlone, LogicalPlan statement) {
    ObjectNode arguments = Planner.JSON.createObjectNode();
    arguments.set("table", leaf.table);
    arguments.set("use", use.described);
    arguments.set("session", describeSession());
    // Where the company is known already, saying so saves a second call.
    boolean hasCompany = DvTable.memoOfQuery().containsKey(SwapScans.class);
    if (hasCompany || isAlone) {
      arguments.put("has_company", hasCompany);
    }
    List objects = new ArrayList();
    JsonNode reply = python.call("offer", arguments, objects);
    if (reply.has("unless_beside")) {
      arguments.put("has_company", joinsAsMuchAs(reply.get("unless_beside").asLong(), statement));
      reply = python.call("offer", arguments, objects);
    }
    if (reply.isNull()) {
      return leaf.unswapped;
    }
    return Catalyst.relation(new DvTable(session, objects.get(0), reply), use.columns);
  }

  /** A small table is served beside large ones, to which only a served scan can give its keys. */
  private static boolean joinsAsMuchAs(long wanted, LogicalPlan statement) {
    Map memo = DvTable.memoOfQuery();
    List leaves = Catalyst.leavesOf(statement);
    long bytes = 0;
    for (int i = 0; i < leaves.size() && leaves.size() > 1 && bytes < wanted; i++) {
      Object leaf = leaves.get(i);
      bytes += Nodes.scanOf(leaf) == null ? sizeOf((LogicalPlan) leaf, memo) : wanted;
    }
    if (bytes >= wanted) {
      memo.put(SwapScans.class, Boolean.TRUE);
    }
    return bytes >= wanted;
  }

  private static long sizeOf(LogicalPlan node, Map memo) {
    try {
      Leaf leaf = Leaf.of(node);
      if (leaf == null || !leaf.knows(leaf.connectorVersion()) || leaf.resolve(memo) != null) {
        return 0;
      }
      if (leaf.table.has("bytes")) {
        return leaf.table.get("bytes").asLong();
      }
      ObjectNode arguments = Planner.JSON.createObjectNode();
      arguments.set("table", leaf.table);
      arguments.set("session", describeSession());
      return python.call("size", arguments, new ArrayList()).asLong();
    } catch (InterruptedException cancelled) {
      Thread.currentThread().interrupt();
    } catch (Exception failure) {
      // It is reported when that leaf has its turn.
    } catch (LinkageError changed) {
      // So is this.
    }
    return 0;
  }

  private static JsonNode describeSession() {
    ObjectNode described = Planner.JSON.createObjectNode();
    java.time.ZoneId zone = DateTimeUtils.getZoneId(SQLConf.get().sessionLocalTimeZone());
    described.put("time_zone", TimeZone.getTimeZone(zone.normalized()).getID());
    described.put("working_folder", System.getProperty("user.dir"));
    described.set("settings", Planner.settings());
    return described;
  }

  private static LogicalPlan leave(Leaf leaf, String reason) {
    ObjectNode arguments = Planner.JSON.createObjectNode();
    arguments.set("table", leaf.table);
    arguments.put("reason", reason);
    python.call("leave", arguments, new ArrayList());
    return leaf.unswapped;
  }

  private static void warnOfUnknown(String what) {
    ObjectNode arguments = Planner.JSON.createObjectNode();
    arguments.put("what", what);
    python.call("unknown", arguments, new ArrayList());
  }
}
