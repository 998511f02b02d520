package dvspark;

import java.lang.ref.WeakReference;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.apache.spark.sql.ExperimentalMethods;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Subquery;
import org.apache.spark.sql.catalyst.rules.Rule;
import org.apache.spark.sql.catalyst.trees.TreeNode;
import org.apache.spark.sql.internal.SQLConf;

/**
 * Runs after all of Spark's own rules, when scans are built and subqueries have become joins. So
 * no later rule can misread what it has done.
 */
public final class RefineScans extends Rule {
  private static final RefineScans RULE = new RefineScans();
  // Spark repeats the rule until nothing changes.
  private static final ThreadLocal LAST_RESULT = new ThreadLocal();

  public static synchronized void install(SparkSession session) throws Exception {
    Catalyst.inject(session, ConjunctOrder.BUILDER);
    ExperimentalMethods methods = session.experimental();
    List rules = Catalyst.list(methods.extraOptimizations());
    if (!rules.contains(RULE)) {
      rules.add(RULE);
      methods.extraOptimizations_$eq(Catalyst.seq(rules));
    }
  }

  public TreeNode apply(TreeNode root) {
    WeakReference last = (WeakReference) LAST_RESULT.get();
    if (last != null && last.get() == root) {
      return root;
    }
    root = (TreeNode) new ConjunctOrder.Restorer().rewrite(root);
    // A subquery is optimised by itself first. Its turn for the rest comes with its statement's.
    if (root instanceof Subquery) {
      return root;
    }
    TreeNode refined = (TreeNode) refine((LogicalPlan) root, true);
    LAST_RESULT.set(new WeakReference(refined));
    return refined;
  }

  static LogicalPlan refine(LogicalPlan plan, boolean addsKeys) {
    Subqueries subqueries = new Subqueries();
    plan = (LogicalPlan) subqueries.rewrite(plan);
    if (scansOf(plan).isEmpty()) {
      return plan;
    }
    Comet.acceptScans(SQLConf.get());
    plan = (LogicalPlan) new ComputedFilters().rewrite(plan);
    plan = (LogicalPlan) new PartialAggregates(subqueries.copiedScans).rewrite(plan);
    return addsKeys ? JoinKeyFilters.addTo(plan, subqueries.copiedScans) : plan;
  }

  static Set scansOf(LogicalPlan plan) {
    Set scans = new HashSet();
    for (Object node : Trees.nodes(plan)) {
      scans.add(Nodes.scanOf(node));
    }
    scans.remove(null);
    return scans;
  }
}
