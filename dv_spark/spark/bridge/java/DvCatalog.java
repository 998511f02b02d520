package dvspark;

import java.time.Instant;
import java.util.HashMap;
import java.util.Map;
import org.apache.spark.sql.connector.catalog.Identifier;
import org.apache.spark.sql.connector.catalog.Table;
import org.apache.spark.sql.connector.catalog.TableCatalog;
import org.apache.spark.sql.connector.catalog.TableChange;
import org.apache.spark.sql.connector.expressions.Transform;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;

/** Lets SQL name a table by its path: {@code dv.`/data/events`}. */
public final class DvCatalog implements TableCatalog {
  private String name;

  public void initialize(String name, CaseInsensitiveStringMap options) {
    this.name = name;
  }

  public String name() {
    return name;
  }

  public Table loadTable(Identifier table) {
    return open(table, null, null);
  }

  public Table loadTable(Identifier table, String version) {
    return open(table, "versionAsOf", version);
  }

  public Table loadTable(Identifier table, long micros) {
    String moment = Instant.ofEpochMilli(Math.floorDiv(micros, 1000L)).toString();
    return open(table, "timestampAsOf", moment);
  }

  private Table open(Identifier table, String option, String value) {
    StringBuilder path = new StringBuilder();
    for (String part : table.namespace()) {
      path.append(part).append('.');
    }
    Map options = new HashMap();
    options.put("path", path.append(table.name()).toString());
    if (option != null) {
      options.put(option, value);
    }
    return DvTable.open(options);
  }

  public Identifier[] listTables(String[] namespace) {
    return new Identifier[0];
  }

  public Table createTable(Identifier table, StructType schema, Transform[] by, Map properties) {
    throw readOnly();
  }

  public Table alterTable(Identifier table, TableChange[] changes) {
    throw readOnly();
  }

  public boolean dropTable(Identifier table) {
    throw readOnly();
  }

  public void renameTable(Identifier from, Identifier to) {
    throw readOnly();
  }

  private static RuntimeException readOnly() {
    return new UnsupportedOperationException(
        "The dv catalog only reads. Change the table through its native connector.");
  }
}
