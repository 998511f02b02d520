package dvspark;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.apache.spark.sql.catalyst.expressions.And;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.GetStructField;
import org.apache.spark.sql.catalyst.expressions.InputFileBlockLength;
import org.apache.spark.sql.catalyst.expressions.InputFileBlockStart;
import org.apache.spark.sql.catalyst.expressions.aggregate.AggregateExpression;
import org.apache.spark.sql.catalyst.expressions.aggregate.AggregateFunction;
import org.apache.spark.sql.catalyst.plans.logical.Aggregate;
import org.apache.spark.sql.catalyst.plans.logical.Filter;
import org.apache.spark.sql.catalyst.plans.logical.LocalLimit;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.connector.expressions.filter.Predicate;
import org.apache.spark.sql.internal.SQLConf;
import org.apache.spark.sql.types.StructField;
import org.apache.spark.sql.types.StructType;

/** What a plan wants of a leaf. It fills in the `ScanUse` of messages.py. */
final class ScanUse {
  final ObjectNode described = Planner.JSON.createObjectNode();
  /** The leaf's attributes that the plan needs. */
  final List columns = new ArrayList();

  /** By now Spark has put one filter and one projection above the leaf, if it needs them. */
  ScanUse(LogicalPlan leaf, List ancestors) {
    int above = ancestors.size() - 1;
    Filter filter = at(ancestors, above) instanceof Filter ? (Filter) ancestors.get(above--) : null;
    Project project =
        at(ancestors, above) instanceof Project ? (Project) ancestors.get(above--) : null;
    List expressions =
        Catalyst.list(project == null ? (Object) leaf.output() : project.projectList());
    if (filter != null) {
      expressions.add(filter.condition());
    }
    boolean isPushed = filter != null && filter.condition().deterministic();
    boolean prunesFields =
        (filter == null || isPushed) && SQLConf.get().nestedSchemaPruningEnabled();
    describeColumns(leaf, expressions, prunesFields);
    List offered = new ArrayList();
    if (isPushed) {
      addConjuncts(filter.condition(), offered);
    }
    described.set("filters", Expressions.toJson((Predicate[]) offered.toArray(new Predicate[0])));
    described.put("is_limited", at(ancestors, above) instanceof LocalLimit);
    described.put("wants_only_statistics", asksOnlyForStatistics(at(ancestors, above)));
    described.put("wants_file_blocks", asksForFileBlocks(ancestors));
  }

  private static Object at(List nodes, int index) {
    return index < 0 ? null : nodes.get(index);
  }

  private void describeColumns(LogicalPlan leaf, List expressions, boolean prunesFields) {
    Set referenced = new HashSet();
    for (Object expression : expressions) {
      Object references =
          ((org.apache.spark.sql.catalyst.expressions.Expression) expression).references();
      for (Object attribute : Catalyst.list(references)) {
        referenced.add(((Attribute) attribute).exprId());
      }
    }
    List fields = new ArrayList();
    for (Object each : Catalyst.list(leaf.output())) {
      Attribute column = (Attribute) each;
      if (referenced.contains(column.exprId())) {
        columns.add(column);
        // Some of its fields are the connector's alone, so it matters which ones are used.
        boolean isNarrowed = prunesFields && column.name().equals("_metadata");
        fields.add(
            new StructField(
                column.name(),
                isNarrowed ? usedPart(column, expressions) : column.dataType(),
                column.nullable(),
                org.apache.spark.sql.types.Metadata.empty()));
      }
    }
    StructType struct = new StructType((StructField[]) fields.toArray(new StructField[0]));
    described.set("columns", Planner.parse(struct.json()));
  }

  private static org.apache.spark.sql.types.DataType usedPart(Attribute column, List expressions) {
    Set ordinals = new HashSet();
    int usesOfTheWhole = 0;
    for (Object node : Catalyst.nodes(expressions)) {
      if (is(node, column)) {
        usesOfTheWhole++;
      } else if (node instanceof GetStructField && is(((GetStructField) node).child(), column)) {
        usesOfTheWhole--;
        ordinals.add(((GetStructField) node).ordinal());
      }
    }
    if (usesOfTheWhole > 0 || ordinals.isEmpty()) {
      return column.dataType();
    }
    StructType used = new StructType();
    for (Object ordinal : ordinals) {
      used = used.add(((StructType) column.dataType()).fields()[(Integer) ordinal]);
    }
    return used;
  }

  private static boolean is(Object node, Attribute column) {
    return node instanceof Attribute && ((Attribute) node).exprId().equals(column.exprId());
  }

  private static void addConjuncts(Object condition, List offered) {
    if (condition instanceof And) {
      addConjuncts(((And) condition).left(), offered);
      addConjuncts(((And) condition).right(), offered);
    } else if (Catalyst.offered(condition) != null) {
      offered.add(Catalyst.offered(condition));
    }
  }

  private static boolean asksOnlyForStatistics(Object node) {
    if (!(node instanceof Aggregate)
        || !Catalyst.list(((Aggregate) node).groupingExpressions()).isEmpty()) {
      return false;
    }
    for (Object each : Catalyst.nodes(Catalyst.list(((Aggregate) node).aggregateExpressions()))) {
      boolean isDistinct =
          each instanceof AggregateExpression && ((AggregateExpression) each).isDistinct();
      boolean needsRows =
          each instanceof AggregateFunction
              && !each.getClass().getSimpleName().matches("Min|Max|Count");
      if (isDistinct || needsRows) {
        return false;
      }
    }
    return true;
  }

  private static boolean asksForFileBlocks(List ancestors) {
    for (Object ancestor : ancestors) {
      for (Object each : Catalyst.nodes(Catalyst.list(((LogicalPlan) ancestor).expressions()))) {
        if (each instanceof InputFileBlockStart || each instanceof InputFileBlockLength) {
          return true;
        }
      }
    }
    return false;
  }
}
