package dvspark;

import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.plans.logical.Filter;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.types.StructType;

/**
 * Gives a scan the expressions of the filter above it. One that may raise a doubt stays in the
 * filter too, so that Spark gives its own answer or error for the rows in question.
 */
final class ComputedFilters extends Trees.Rewriter {
  Object replace(Object node) {
    if (!(node instanceof Project) || !isOverAScan(((Project) node).child())) {
      return isOverAScan(node) ? push((Filter) node, Trees.idsOf(Trees.output(node))) : null;
    }
    Set wanted = Trees.idsOf(Catalyst.list(((LogicalPlan) node).references()));
    Object filter = ((Project) node).child();
    Object pushed = push((Filter) filter, wanted);
    return pushed == filter ? node : Nodes.withChild(node, pushed);
  }

  private static boolean isOverAScan(Object node) {
    DvScan scan = node instanceof Filter ? Nodes.scanOf(((Filter) node).child()) : null;
    return scan != null
        && scan.givesRows()
        && !scan.pushed.has("computed")
        && Trees.isDeterministic(node);
  }

  private static Object push(Filter filter, Set wanted) {
    LogicalPlan relation = filter.child();
    Offers offers = new Offers(relation);
    List conjuncts = Trees.conjuncts(filter.condition());
    List verdicts = offers.verdicts("conditions", conjuncts);
    DvScan scan = Nodes.scanOf(relation);
    ObjectNode pushed = (ObjectNode) scan.pushed.deepCopy();
    ArrayNode computed = pushed.putArray("computed");
    List shown = new ArrayList();
    List left = new ArrayList();
    Set needed = new HashSet(wanted);
    for (int i = 0; i < conjuncts.size(); i++) {
      Expression conjunct = (Expression) conjuncts.get(i);
      if (!verdicts.get(i).equals(Offers.REFUSED)) {
        computed.add(offers.toJson(conjunct));
        shown.add(conjunct.sql());
      }
      if (!verdicts.get(i).equals(Offers.EXACT)) {
        left.add(conjunct);
        needed.addAll(Trees.references(conjunct));
      }
    }
    if (shown.isEmpty()) {
      return filter;
    }
    List output = new ArrayList();
    StructType schema = new StructType();
    List columns = Trees.output(relation);
    for (int i = 0; i < columns.size(); i++) {
      if (needed.contains(Trees.idOf(columns.get(i)))) {
        output.add(columns.get(i));
        schema = schema.add(scan.readSchema().fields()[i]);
      }
    }
    pushed.set("schema", Planner.parse(schema.json()));
    DvScan filtered = scan.refined(pushed, schema, "PushedExpressions: " + shown);
    LogicalPlan below = Nodes.withScan(relation, filtered, output);
    return left.isEmpty() ? below : (LogicalPlan) new Filter(Trees.allOf(left), below);
  }
}
