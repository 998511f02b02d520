package dvspark;

import java.time.Instant;
import java.util.Collections;
import java.util.HashMap;
import java.util.Map;
import org.apache.spark.sql.catalyst.analysis.NoSuchTableException;
import org.apache.spark.sql.connector.catalog.Identifier;
import org.apache.spark.sql.connector.catalog.Table;
import org.apache.spark.sql.connector.catalog.TableCatalog;
import org.apache.spark.sql.connector.catalog.TableChange;
import org.apache.spark.sql.connector.expressions.Transform;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;

/** Lets SQL name a table by its path: {@code dv.`/data/events`}. */
public class DvCatalog implements TableCatalog {
  private String name;

  public void initialize(String name, CaseInsensitiveStringMap options) {
    this.name = name;
  }

  public String name() {
    return name;
  }

  public Table loadTable(Identifier table) throws NoSuchTableException {
    return open(table, new HashMap());
  }

  public Table loadTable(Identifier table, String version) throws NoSuchTableException {
    return open(table, asOf(version));
  }

  public Table loadTable(Identifier table, long micros) throws NoSuchTableException {
    return open(table, asOf(micros));
  }

  static Map asOf(String version) {
    return new HashMap(Collections.singletonMap("versionAsOf", version));
  }

  static Map asOf(long micros) {
    String moment = Instant.ofEpochMilli(Math.floorDiv(micros, 1000L)).toString();
    return new HashMap(Collections.singletonMap("timestampAsOf", moment));
  }

  Table open(Identifier table, Map options) throws NoSuchTableException {
    StringBuilder path = new StringBuilder();
    for (String part : table.namespace()) {
      path.append(part).append('.');
    }
    options.put("path", path.append(table.name()).toString());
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

  RuntimeException readOnly() {
    return new UnsupportedOperationException(
        "The dv catalog only reads. Change the table through its native connector.");
  }
}
