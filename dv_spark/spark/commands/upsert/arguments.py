"""What the caller of `upsert` asked for."""

from collections.abc import Sequence
from dataclasses import dataclass

from dv_spark.errors import ConfigError
from dv_spark.formats.table_request import TableFormat
from dv_spark.model.column_kinds import FLOATS, Kind
from dv_spark.model.delete_files import DeleteKind
from dv_spark.model.pending_change import Batch
from dv_spark.model.schema import Column, find
from dv_spark.model.transaction import Transaction

_FORMATS = {each.value: each for each in TableFormat}


@dataclass(frozen=True)
class Upsert:
    keys: Sequence[str]
    order_by: Sequence[str]
    deleted: str | None
    mode: str
    partition_by: Sequence[str] | None
    app_id: str | None
    batch_id: int | None
    merge_schema: bool
    only_newer: bool
    format: str | None
    upgrade: bool
    dry_run: bool

    def __post_init__(self) -> None:
        if self.mode not in [kind.value for kind in DeleteKind]:
            raise ConfigError(f'Unknown delete_mode {self.mode!r}. Choose "dv", "pos" or "eq".')
        if not self.keys:
            raise ConfigError('Give at least one key, such as keys=["id"].')
        if (self.app_id is None) != (self.batch_id is None) or not isinstance(
            self.batch_id or 0, int
        ):
            raise ConfigError("Give app_id together with batch_id, which is a whole number.")
        if not isinstance(self.app_id, str | None):
            raise ConfigError(f"app_id must be text, and is {self.app_id!r}. Pass str() of it.")
        if self.only_newer and not self.order_by:
            raise ConfigError("only_newer needs order_by, to tell which of two rows is newer.")
        if self.format is not None and str(self.format).lower() not in _FORMATS:
            raise ConfigError(f'Unknown format {self.format!r}. Choose "delta" or "iceberg".')

    @property
    def new_format(self) -> TableFormat | None:
        return _FORMATS.get(str(self.format).lower())

    @property
    def delete_kind(self) -> DeleteKind:
        return DeleteKind(self.mode)

    @property
    def reads_rows(self) -> bool:
        return self.delete_kind is not DeleteKind.EQUALITY or self.only_newer

    @property
    def batch(self) -> Batch | None:
        return None if self.app_id is None else Batch(self.app_id, int(self.batch_id or 0))

    def is_applied(self, transaction: Transaction) -> bool:
        if self.batch is None:
            return False
        last = transaction.last_batch(self.batch.app_id)
        return last is not None and last >= self.batch.batch_id

    def key_columns(self, columns: Sequence[Column]) -> list[Column]:
        keys = list(dict.fromkeys(find(columns, name).name for name in self.keys))
        for key in (find(columns, name) for name in keys):
            if not key.is_primitive or key.kind in FLOATS or key.collated:
                raise ConfigError(
                    f"The {key.type_name} column {key.name!r} cannot be a key. Choose another."
                )
            if self.reads_rows and key.kind is Kind.TIME:
                raise ConfigError(
                    f"Spark cannot read the time column {key.name!r}, so it cannot be a key here. "
                    'Choose another, or use delete_mode="eq" without only_newer.'
                )
        return [find(columns, name) for name in keys]

    def compared_columns(self, columns: Sequence[Column]) -> list[Column]:
        """Those by which a change must be above the stored row."""
        if not self.only_newer:
            return []
        known = {column.name.lower() for column in columns}
        for name in (name for name in self.order_by if name.lower() not in known):
            raise ConfigError(
                f"only_newer compares {name!r} with the stored rows, and the table has no such "
                "column. Pass merge_schema=True (--merge-schema) to add it."
            )
        compared = [find(columns, name) for name in self.order_by]
        for column in compared:
            if any(part.kind is Kind.TIME for part in column.walk()):
                raise ConfigError(
                    f"Spark cannot read the time of day in {column.name!r}, so only_newer cannot "
                    "compare it with the stored rows. Order by another column."
                )
        return compared
