"""A Hadoop catalog, which is only a folder of tables."""

from dv_spark.formats.iceberg.catalogs.catalog import Catalog, Listing
from dv_spark.storage import paths


class HadoopCatalog(Catalog):
    def _load(self, table: str) -> Listing:
        warehouse = paths.from_user(self.settings.get("warehouse", ""))
        return Listing("/".join([warehouse, *table.split(".")]), self.settings)
