package dvspark;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.Map;
import java.util.function.BiFunction;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.connector.catalog.Table;
import org.apache.spark.sql.connector.catalog.TableProvider;
import org.apache.spark.sql.connector.expressions.Transform;
import org.apache.spark.sql.internal.SQLConf;
import org.apache.spark.sql.sources.DataSourceRegister;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;

/**
 * Takes a load that the connector could not, and is called by its class's name. If it answered to
 * the connector's name, Spark would drop a table to replace it before finding that it cannot write.
 */
public abstract class StandInSource implements TableProvider {
  private static final ThreadLocal IS_NAMING = new ThreadLocal();
  private static volatile Planner python;

  private final String connector;
  private DvTable table;

  public static final class Delta extends StandInSource implements DataSourceRegister {
    public Delta() {
      super("delta");
    }

    public String shortName() {
      return isNaming() ? "delta" : getClass().getName();
    }
  }

  public static final class Iceberg extends StandInSource {
    public Iceberg() {
      super("iceberg");
    }
  }

  StandInSource(String connector) {
    this.connector = connector;
  }

  public static void setPython(BiFunction opener) {
    python = new Planner(opener);
  }

  /** Runs a CREATE TABLE, for which alone Spark finds a source called delta. */
  public static Object name(SparkSession session, String statement) {
    IS_NAMING.set(Boolean.TRUE);
    try {
      return session.sql(statement);
    } finally {
      IS_NAMING.remove();
    }
  }

  static boolean isNaming() {
    return IS_NAMING.get() != null;
  }

  static boolean isFlagOn() {
    return Planner.isFlagOn((SQLConf) SparkSession.active().sessionState().conf());
  }

  static DvTable open(String connector, Map options, boolean mayBeAbsent) {
    ObjectNode arguments = Planner.JSON.createObjectNode();
    arguments.put("connector", connector);
    arguments.put("working_folder", System.getProperty("user.dir"));
    arguments.put("may_be_absent", mayBeAbsent);
    return DvTable.open(python, arguments, options);
  }

  static RuntimeException onlyReads(String connector) {
    return new UnsupportedOperationException(
        "spark.dv.enabled serves only reads. Add the "
            + connector
            + " connector's jar to the session.");
  }

  public StructType inferSchema(CaseInsensitiveStringMap options) {
    table = open(connector, options.asCaseSensitiveMap(), false);
    return table.schema();
  }

  public Table getTable(StructType schema, Transform[] partitioning, Map options) {
    return table == null ? open(connector, options, false) : table;
  }
}
