package dvspark;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.Map;
import java.util.function.BiFunction;
import org.apache.spark.sql.SQLContext;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.connector.catalog.Table;
import org.apache.spark.sql.connector.catalog.TableProvider;
import org.apache.spark.sql.connector.expressions.Transform;
import org.apache.spark.sql.internal.SQLConf;
import org.apache.spark.sql.sources.DataSourceRegister;
import org.apache.spark.sql.sources.StreamSourceProvider;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;

/** {@code format("delta")} and {@code format("iceberg")}. Spark makes one for each load. */
public abstract class StandInSource
    implements TableProvider, DataSourceRegister, StreamSourceProvider {
  /** Set while the session catalog makes an entry, for which Spark 4 asks the source. */
  static final ThreadLocal IS_BEING_NAMED = new ThreadLocal();

  private static volatile Planner python;

  private final String connector;
  private final String connectorsClass;
  private DvTable table;

  public static final class Delta extends StandInSource {
    public Delta() {
      super("delta", "org/apache/spark/sql/delta/sources/DeltaDataSource.class");
    }
  }

  public static final class Iceberg extends StandInSource {
    public Iceberg() {
      super("iceberg", "org/apache/iceberg/spark/source/IcebergSource.class");
    }
  }

  StandInSource(String connector, String connectorsClass) {
    this.connector = connector;
    this.connectorsClass = connectorsClass;
  }

  public static void setPython(BiFunction opener) {
    python = new Planner(opener);
  }

  static boolean isFlagOn() {
    scala.Option active = SparkSession.getActiveSession();
    scala.Option session = active.isDefined() ? active : SparkSession.getDefaultSession();
    return session.isDefined()
        && Planner.isFlagOn((SQLConf) ((SparkSession) session.get()).sessionState().conf());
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
        "spark.dv.enabled serves only batch reads, with the table's own schema. Add the "
            + connector
            + " connector's jar to the session.");
  }

  /** Spark asks at each use, so the name is given up when the flag goes off or the jar comes. */
  public String shortName() {
    return standsIn() ? connector : getClass().getName();
  }

  boolean standsIn() {
    ClassLoader loader = Thread.currentThread().getContextClassLoader();
    return isFlagOn() && loader.getResource(connectorsClass) == null;
  }

  public StructType inferSchema(CaseInsensitiveStringMap options) {
    if (IS_BEING_NAMED.get() != null) {
      return new StructType(); // As with delta-spark, the log alone has the schema.
    }
    table = open(connector, options.asCaseSensitiveMap(), false);
    return table.schema();
  }

  /** So that a write, or a read with {@code schema()}, comes to getTable with no table open. */
  public boolean supportsExternalMetadata() {
    return true;
  }

  public Table getTable(StructType schema, Transform[] partitioning, Map options) {
    if (table == null) {
      throw onlyReads(connector);
    }
    return table;
  }

  public scala.Tuple2 sourceSchema(
      SQLContext context, scala.Option schema, String name, scala.collection.immutable.Map options) {
    throw onlyReads(connector);
  }

  public org.apache.spark.sql.execution.streaming.Source createSource(
      SQLContext context,
      String checkpoint,
      scala.Option schema,
      String name,
      scala.collection.immutable.Map options) {
    throw onlyReads(connector);
  }
}
