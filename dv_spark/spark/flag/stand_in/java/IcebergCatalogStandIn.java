package dvspark;

import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.spark.sql.catalyst.analysis.NoSuchTableException;
import org.apache.spark.sql.connector.catalog.Identifier;
import org.apache.spark.sql.connector.catalog.Table;

/** Takes the place of Iceberg's SparkCatalog. Python connects by the catalog's own settings. */
public final class IcebergCatalogStandIn extends DvCatalog {
  private static final Pattern SELECTOR =
      Pattern.compile("(branch|tag|snapshot_id|at_timestamp)_(.+)");

  Table open(Identifier table, Map options) throws NoSuchTableException {
    if (!StandInSource.isFlagOn()) {
      throw StandInSource.onlyReads("iceberg");
    }
    Table found = find(name(), table, options);
    if (found == null) {
      throw new NoSuchTableException(table);
    }
    return found;
  }

  /** As in Iceberg, the last part of a name that is no table's may choose a snapshot. */
  static Table find(String catalog, Identifier table, Map options) {
    String parent = catalog;
    for (String part : table.namespace()) {
      parent += "." + plain(part);
    }
    options.put("path", parent + "." + plain(table.name()));
    Table found = StandInSource.open("iceberg", options, true);
    Matcher selector = SELECTOR.matcher(table.name());
    if (found != null || !selector.matches() || table.namespace().length == 0) {
      return found;
    }
    String kind = selector.group(1);
    options.put("path", parent);
    options.put(
        kind.equals("at_timestamp") ? "as-of-timestamp" : kind.replace('_', '-'),
        selector.group(2));
    return StandInSource.open("iceberg", options, true);
  }

  private static String plain(String part) {
    if (part.contains(".") || part.contains("/")) {
      throw new UnsupportedOperationException(
          "dv_spark cannot look up a name with a dot or a slash inside one of its parts. "
              + "Add the iceberg connector's jar to the session.");
    }
    return part;
  }

  public Identifier[] listTables(String[] namespace) {
    throw readOnly();
  }

  RuntimeException readOnly() {
    return StandInSource.onlyReads("iceberg");
  }
}
