package dvspark;

import java.util.HashMap;
import java.util.Map;
import org.apache.spark.sql.catalyst.analysis.NoSuchTableException;
import org.apache.spark.sql.connector.catalog.Identifier;
import org.apache.spark.sql.connector.catalog.Table;

/** Takes the place of Iceberg's SparkSessionCatalog, which looks for an Iceberg table first. */
public final class IcebergSessionStandIn extends SessionStandIn {
  Table find(Identifier name, Map options) throws NoSuchTableException {
    boolean mayBeIceberg = StandInSource.isFlagOn() && !name.name().contains("/");
    Table iceberg =
        mayBeIceberg ? IcebergCatalogStandIn.find(name(), name, new HashMap(options)) : null;
    return iceberg != null ? iceberg : super.find(name, options);
  }
}
