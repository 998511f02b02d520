package dvspark;

import java.util.ArrayList;
import java.util.List;
import org.apache.spark.SparkContext;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.QueryPlanningTracker$;
import org.apache.spark.sql.catalyst.plans.logical.Command;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.RowLevelWrite;
import org.apache.spark.sql.catalyst.plans.logical.V2WriteCommand;
import org.apache.spark.sql.catalyst.trees.TreeNode;
import org.apache.spark.sql.connector.catalog.Table;
import org.apache.spark.sql.connector.catalog.TableCapability;
import org.apache.spark.sql.execution.QueryExecution;
import org.apache.spark.sql.execution.SQLExecution;
import org.apache.spark.sql.execution.command.DataWritingCommand;
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation;
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Strategy$;

/** What the swap needs of Spark's optimizer. */
final class Catalyst {
  /**
   * Adds a rule to those that run once, after columns and filters have been pushed towards the
   * leaves and before scans are built. It goes first, as Delta's own rule there runs Spark jobs.
   */
  static synchronized void inject(SparkSession session, Object ruleBuilder) throws Exception {
    scala.collection.mutable.Buffer builders =
        (scala.collection.mutable.Buffer)
            Reflect.field(Reflect.get(session, "extensions"), "preCBORules");
    if (!list(builders).contains(ruleBuilder)) {
      Reflect.call(builders, "$plus$eq$colon", new Object[] {ruleBuilder});
    }
  }

  /** The whole statement. A subquery is optimised first and by itself, and does not know it. */
  static Object statementOf(LogicalPlan plan, SparkSession session) {
    String id = ((SparkContext) session.sparkContext()).getLocalProperty("spark.sql.execution.id");
    QueryExecution running = id == null ? null : SQLExecution.getQueryExecution(Long.parseLong(id));
    scala.Option optimised = QueryPlanningTracker$.MODULE$.get();
    boolean isThis =
        running != null && optimised.isDefined() && running.tracker() == optimised.get();
    return isThis ? running.analyzed() : plan;
  }

  /** Below any other command, a relation may be what it changes. */
  static boolean onlyReadsItsLeaves(Object statement) {
    boolean isInsert =
        statement instanceof DataWritingCommand
            || (statement instanceof V2WriteCommand && !(statement instanceof RowLevelWrite));
    boolean setsVariable = statement.getClass().getSimpleName().equals("SetVariable");
    return isInsert || setsVariable || !(statement instanceof Command);
  }

  /** Such a write plans its query once more, inside its transaction. Only that plan counts. */
  static boolean isPlannedAgain(Object statement) {
    if (Reflect.isFrom(statement, DeltaLeaf.PACKAGE)) {
      return true;
    }
    Object target =
        statement instanceof V2WriteCommand ? ((V2WriteCommand) statement).table() : null;
    Table table =
        target instanceof DataSourceV2Relation ? ((DataSourceV2Relation) target).table() : null;
    return table != null && table.capabilities().contains(TableCapability.V1_BATCH_WRITE);
  }

  /** A relation whose columns are these very attributes, so that the plan above need not change. */
  static LogicalPlan relation(Table table, List output) {
    Object created = DataSourceV2Relation.create(table, scala.Option.empty(), scala.Option.empty());
    Object[] arguments = argumentsOf(created);
    arguments[1] = seq(output);
    return (LogicalPlan) ((TreeNode) created).makeCopy(arguments);
  }

  /** The predicate that Spark will offer a scan for this condition, or null. */
  static Object offered(Object condition) {
    scala.Option predicate =
        DataSourceV2Strategy$.MODULE$.translateFilterV2(
            (org.apache.spark.sql.catalyst.expressions.Expression) condition);
    return predicate.isDefined() ? predicate.get() : null;
  }

  /** Those of its subqueries too. */
  static List leavesOf(LogicalPlan plan) {
    List leaves = list(plan.collectLeaves());
    for (Object subquery : list(plan.subqueriesAll())) {
      leaves.addAll(list(((LogicalPlan) subquery).collectLeaves()));
    }
    return leaves;
  }

  /** The roots of these trees, and everything below them. */
  static List nodes(List roots) {
    List all = new ArrayList(roots);
    for (int i = 0; i < all.size(); i++) {
      all.addAll(list(((TreeNode) all.get(i)).children()));
    }
    return all;
  }

  static Object[] argumentsOf(Object caseClass) {
    return list(((scala.Product) caseClass).productIterator()).toArray();
  }

  static List list(Object collection) {
    scala.collection.Iterator items =
        collection instanceof scala.collection.Iterator
            ? (scala.collection.Iterator) collection
            : (scala.collection.Iterator) ((scala.collection.Iterable) collection).iterator();
    List all = new ArrayList();
    while (items.hasNext()) {
      all.add(items.next());
    }
    return all;
  }

  static ScalaSeq seq(List items) {
    scala.collection.immutable.List all = scala.collection.immutable.Nil$.MODULE$;
    for (int i = items.size() - 1; i >= 0; i--) {
      all = new scala.collection.immutable.$colon$colon(items.get(i), all);
    }
    return (ScalaSeq) (Object) all;
  }
}
