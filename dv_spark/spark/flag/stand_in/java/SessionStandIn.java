package dvspark;

import java.util.HashMap;
import java.util.Map;
import org.apache.hadoop.fs.Path;
import org.apache.spark.sql.catalyst.analysis.NoSuchNamespaceException;
import org.apache.spark.sql.catalyst.analysis.NoSuchTableException;
import org.apache.spark.sql.catalyst.analysis.TableAlreadyExistsException;
import org.apache.spark.sql.connector.catalog.Column;
import org.apache.spark.sql.connector.catalog.DelegatingCatalogExtension;
import org.apache.spark.sql.connector.catalog.Identifier;
import org.apache.spark.sql.connector.catalog.Table;
import org.apache.spark.sql.connector.catalog.TableCatalog;
import org.apache.spark.sql.connector.catalog.V1Table;
import org.apache.spark.sql.connector.expressions.Transform;
import org.apache.spark.sql.internal.SQLConf;

/** Spark's own session catalog, with its Delta tables opened by dv_spark. */
public class SessionStandIn extends DelegatingCatalogExtension {
  public Table loadTable(Identifier name) throws NoSuchTableException {
    Table ours = find(name, new HashMap());
    Table found = ours != null ? ours : asBuiltIn(name);
    return found != null ? found : super.loadTable(name);
  }

  public Table loadTable(Identifier name, String version) throws NoSuchTableException {
    Table ours = find(name, DvCatalog.asOf(version));
    return ours != null ? ours : super.loadTable(name, version);
  }

  public Table loadTable(Identifier name, long micros) throws NoSuchTableException {
    Table ours = find(name, DvCatalog.asOf(micros));
    return ours != null ? ours : super.loadTable(name, micros);
  }

  /** Null for a table of another kind. */
  Table find(Identifier name, Map options) throws NoSuchTableException {
    boolean isDelta = StandInSource.isFlagOn() && locateDelta(name, options);
    return isDelta ? StandInSource.open("delta", options, false) : null;
  }

  /** Adds a Delta table's path to the options, with the storage settings that it was named with. */
  private boolean locateDelta(Identifier name, Map options) throws NoSuchTableException {
    String[] namespace = name.namespace();
    if (namespace.length == 1
        && namespace[0].equalsIgnoreCase("delta")
        && name.name().contains("/")) {
      options.put("path", name.name());
      return true;
    }
    Table listed = super.loadTable(name);
    if (!(listed instanceof V1Table)
        || !"delta".equalsIgnoreCase((String) listed.properties().get("provider"))) {
      return false;
    }
    options.put("path", new Path(((V1Table) listed).v1Table().location()).toString());
    for (Object key : listed.properties().keySet()) {
      if (((String) key).startsWith("option.fs.")) {
        options.put(((String) key).substring("option.".length()), listed.properties().get(key));
      }
    }
    return true;
  }

  /** Spark 4 asks a table's provider for the table only while no catalog wraps its own. */
  private Table asBuiltIn(final Identifier name) {
    SQLConf builtIn = (SQLConf) ((Object) SQLConf.get().clone());
    builtIn.unsetConf("spark.sql.catalog.spark_catalog");
    final TableCatalog sparks = (TableCatalog) delegate;
    return (Table)
        SQLConf.withExistingConf(
            builtIn,
            new scala.runtime.AbstractFunction0() {
              public Object apply() {
                try {
                  return sparks.loadTable(name);
                } catch (NoSuchTableException absent) {
                  return null;
                }
              }
            });
  }

  /** A name can be given to a Delta table that exists. Making one is the connector's work. */
  public Table createTable(
      Identifier name, Column[] columns, Transform[] partitioning, Map properties)
      throws TableAlreadyExistsException, NoSuchNamespaceException {
    if (StandInSource.isNaming()) {
      if (columns.length > 0 || !properties.containsKey("location")) {
        throw StandInSource.onlyReads("delta");
      }
      Map options = new HashMap();
      options.put("path", properties.get("location"));
      StandInSource.open("delta", options, false);
    }
    return super.createTable(name, columns, partitioning, properties);
  }

  /** REPLACE TABLE drops first, and its query may be about to read the table's files. */
  public boolean dropTable(Identifier name) {
    try {
      if (isReplacing() && find(name, new HashMap()) != null) {
        throw StandInSource.onlyReads("delta or iceberg");
      }
    } catch (NoSuchTableException absent) {
      return false;
    }
    return super.dropTable(name);
  }

  private static boolean isReplacing() {
    for (StackTraceElement frame : new Throwable().getStackTrace()) {
      if (frame.getClassName().contains(".ReplaceTable")) {
        return true;
      }
    }
    return false;
  }
}
