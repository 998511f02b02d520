package dvspark;

import java.util.Map;
import org.apache.spark.sql.connector.catalog.Table;
import org.apache.spark.sql.connector.catalog.TableProvider;
import org.apache.spark.sql.connector.expressions.Transform;
import org.apache.spark.sql.sources.DataSourceRegister;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;

/** {@code format("dv")}. Spark makes one for each load. */
public final class DvSource implements TableProvider, DataSourceRegister {
  // Opened once, so that the schema and the rows come from one snapshot.
  private DvTable table;

  public String shortName() {
    return "dv";
  }

  public StructType inferSchema(CaseInsensitiveStringMap options) {
    table = DvTable.open(options.asCaseSensitiveMap());
    return table.schema();
  }

  public Table getTable(StructType schema, Transform[] partitioning, Map options) {
    return table == null ? DvTable.open(options) : table;
  }
}
