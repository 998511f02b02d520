"""Which table a user asks for, at which version, and with which settings."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from enum import Enum
from typing import Any

from dv_spark.errors import ConfigError, MissingFileError
from dv_spark.model import times
from dv_spark.model.user_filters import Filters
from dv_spark.storage import paths
from dv_spark.storage.settings import CatalogAccess, catalog_keys
from dv_spark.storage.store import Store


class TableFormat(Enum):
    """The values are the names of Spark's connectors."""

    DELTA = "delta"
    ICEBERG = "iceberg"


@dataclass(frozen=True, repr=False)
class Resolved:
    """What a Spark connector has settled about a table, beyond its location and version."""

    table_id: str
    schema: str | None  # In the format's own JSON.
    file_io: frozenset[tuple[str, str]]  # The settings of the connector's own client of a store.
    credentials: str = "[]"  # What its catalog has handed out: JSON of each prefix and config.


@dataclass(frozen=True, repr=False)
class TableRequest:
    table: "str | os.PathLike[str]"
    version: int | str | None = None
    timestamp: str | date | None = None
    columns: Sequence[str] | None = None
    filters: Filters | None = None
    storage_options: Mapping[str, Any] | None = None
    catalog: object = None  # A name, or a pyiceberg catalog.
    relocate: bool = False
    time_zone: str = "UTC"
    hadoop: Mapping[str, str] = field(default_factory=dict)
    spark_catalogs: Mapping[str, str] = field(default_factory=dict)
    format: TableFormat | None = None  # Set where it must not be detected.
    keeps_faults: bool = False  # For an audit, which lists what a reader would refuse.
    resolved: Resolved | None = None

    @property
    def has_numbered_version(self) -> bool:
        """Otherwise the version, if there is one, names a branch or a tag."""
        return str(self.version).removeprefix("-").isdecimal()

    def timestamp_ms(self) -> int | None:
        if self.timestamp is None:
            return None
        try:
            return times.to_micros(times.to_datetime(self.timestamp), self.time_zone) // 1000
        except (TypeError, ValueError):
            raise ConfigError(
                f"Cannot read the timestamp {self.timestamp!r}. Give a datetime, or text such as "
                "'2026-01-31 12:00:00'."
            ) from None

    def store_at(self, location: str, access: CatalogAccess | None = None) -> Store:
        options = dict(self.storage_options or {})
        access = access or CatalogAccess()
        given = options, self.hadoop, catalog_keys(access.settings)
        return Store(paths.protocol(location), *given, lender=access.lender, signer=access.signer)

    def require_same_table(self, location: str, table_id: object) -> None:
        if self.resolved and table_id is not None and table_id != self.resolved.table_id:
            raise ConfigError(f"Python finds another table at {location!r} than the JVM does.")

    def no_table_at(self, location: str) -> MissingFileError:
        if self.format:
            return MissingFileError(
                f"{location!r} is not a table in the {self.format.value} format. "
                "Give its root folder."
            )
        return MissingFileError(
            f"{location!r} is not a table: it has neither Delta's _delta_log nor Iceberg's "
            "metadata. Give a table's root folder, or its name with catalog=."
        )
