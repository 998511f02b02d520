"""Metadata files, for the catalogs that leave it to a writer to make them."""

import gzip
import json
import re
import uuid

from dv_spark.errors import UnsupportedTableError
from dv_spark.formats.iceberg.catalogs.catalog import Catalog, Listing
from dv_spark.formats.iceberg.catalogs.updates import Definition
from dv_spark.formats.iceberg.metadata.table import TableMetadata
from dv_spark.storage import paths, writing
from dv_spark.storage.settings import CatalogAccess
from dv_spark.storage.store import Store


def staged(catalog: Catalog, definition: Definition, location: str) -> Listing:
    content = definition.applied(location) | {"properties": first_properties(catalog, definition)}
    return Listing(location, CatalogAccess(catalog.settings), content)


def first_properties(catalog: Catalog, definition: Definition) -> dict[str, str]:
    """Those that the catalog gives every new table."""
    properties = {}
    for prefix in ("table-default.", "table-override."):
        for key in (key for key in catalog.settings if key.startswith(prefix)):
            name, value = key.removeprefix(prefix), str(catalog.settings[key])
            is_other_version = key == "table-override.format-version" and value != str(
                definition.format_version
            )
            if is_other_version or name.startswith("encryption."):
                raise UnsupportedTableError(
                    f"The catalog {catalog.name!r} sets {key}, which this new table would not "
                    "follow. Create the table with the Iceberg Spark runtime."
                )
            properties[name] = value
    properties.pop("format-version", None)
    return properties


def encoded(metadata: TableMetadata) -> tuple[str, bytes]:
    """How the file's name ends, and its content."""
    data = json.dumps(metadata.content).encode()
    if metadata.properties.get("write.metadata.compression-codec", "").lower() == "gzip":
        return ".gz.metadata.json", gzip.compress(data, 6, mtime=0)
    return ".metadata.json", data


def write_unique(store: Store, metadata: TableMetadata) -> str:
    """Its number follows that of `metadata.path`. It counts once a catalog points at it."""
    previous = re.match(r"(\d+)-.*\.metadata\.json", metadata.path.rpartition("/")[2])
    ending, data = encoded(metadata)
    name = f"{int(previous[1]) + 1 if previous else 0:05}-{uuid.uuid4()}{ending}"
    location = f"{metadata.folder('metadata')}/{name}"
    writing.write(store, paths.without_file_scheme(location), data)
    return location


def discard(store: Store, location: str) -> None:
    writing.remove(store, [paths.without_file_scheme(location)])
