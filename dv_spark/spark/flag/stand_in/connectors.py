"""The native connectors that the flag stands in for, and how they differ."""

from dataclasses import dataclass

from dv_spark.formats.table_request import TableFormat

_SHARED_OPTIONS = ("path", "versionAsOf", "timestampAsOf")


@dataclass(frozen=True)
class Connector:
    format: TableFormat
    options: tuple[str, ...]  # Those of its reader options that dv_spark follows.
    takes_store_options: bool
    loads_names: bool  # To it, a path without a slash is a table's name.

    @property
    def stand_in(self) -> str:
        return f"dvspark.StandInSource${self.name.capitalize()}"

    @property
    def name(self) -> str:
        return self.format.value


# By the name that a user gives to `format(...)`.
CONNECTORS = {
    connector.name: connector
    for connector in (
        Connector(TableFormat.DELTA, _SHARED_OPTIONS, takes_store_options=True, loads_names=False),
        Connector(
            TableFormat.ICEBERG,
            (*_SHARED_OPTIONS, "branch", "tag", "snapshot-id", "as-of-timestamp"),
            takes_store_options=False,
            loads_names=True,
        ),
    )
}
