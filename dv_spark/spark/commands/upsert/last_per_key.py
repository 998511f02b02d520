"""Evaluates an upsert's changes once, and keeps each key's last one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_

from pyspark.sql import Column as SparkColumn
from pyspark.sql import DataFrame, Row, Window
from pyspark.sql import functions as F

from dv_spark.errors import ConfigError
from dv_spark.model.column_kinds import Kind
from dv_spark.model.schema import Column
from dv_spark.spark.commands.upsert.arguments import Upsert
from dv_spark.spark.commands.upsert.table_shape import IS_DELETE, RANK, value_names

_BROADCAST_UP_TO = 1_000_000


@dataclass(frozen=True)
class Changes:
    """One row for each key, with the columns that `in_table_shape` gives."""

    rows: DataFrame
    columns: Sequence[Column]
    key_columns: Sequence[Column]
    count: int = 0
    deletes: int = 0

    @classmethod
    def of(
        cls, rows: DataFrame, columns: Sequence[Column], keys: Sequence[Column], job: Upsert
    ) -> "Changes":
        changes = cls(rows, columns, keys)
        lacks_rank = reduce(
            or_, (F.col(f"{RANK}.r{n}").isNull() for n in range(len(job.order_by))), F.lit(False)
        )
        window = Window.partitionBy(*changes.keys).orderBy(F.desc(RANK))
        whole = window.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing)
        may_be_last = (F.rank().over(window) == 1) | F.max(lacks_rank).over(whole)
        rows = rows.withColumns({"may_be_last": may_be_last, "nth": F.row_number().over(window)})
        # A checkpoint, unlike a cache, fails rather than evaluate the changes a second time.
        rows = rows.where("may_be_last").drop("may_be_last").localCheckpoint(eager=False)
        is_first = F.col("nth") == 1
        count, deletes, repeats, unranked = rows.select(
            F.count_if(is_first),
            F.count_if(is_first & F.col(IS_DELETE)),
            F.count_if(~is_first),
            F.first(F.when(lacks_rank, F.struct(*changes.keys)), ignorenulls=True),
        ).collect()[0]
        if repeats:
            changes._require_identical(rows.drop("nth"), bool(job.order_by))
        if job.only_newer and unranked is not None:
            raise ConfigError(
                f"The change of {changes.describe(unranked)} has a null in order_by, so only_newer "
                "cannot tell whether it is newer. Give it a value."
            )
        return cls(rows.where(is_first).drop("nth"), columns, keys, count, deletes)

    @property
    def keys(self) -> list[str]:
        return [self.name_of(key) for key in self.key_columns]

    def name_of(self, column: Column) -> str:
        return value_names(self.columns)[[each.name for each in self.columns].index(column.name)]

    def new_rows(self) -> DataFrame:
        return self.rows.where(~F.col(IS_DELETE)).select(value_names(self.columns))

    def only(self, rows: DataFrame) -> "Changes":
        rows = rows.select(self.rows.columns).localCheckpoint(eager=False)
        count, deletes = rows.select(F.count("*"), F.count_if(IS_DELETE)).collect()[0]
        return replace(self, rows=rows, count=count, deletes=deletes)

    def small(self, frame: DataFrame) -> DataFrame:
        """For a frame that has at most one row for each change."""
        return frame.hint("broadcast") if self.count <= _BROADCAST_UP_TO else frame

    def describe(self, key: Row) -> str:
        pairs = zip(self.key_columns, key, strict=True)
        return ", ".join(f"{column.name}={value!r}" for column, value in pairs)

    def _require_identical(self, candidates: DataFrame, is_ordered: bool) -> None:
        values = map(_comparable, map(F.col, value_names(self.columns)), self.columns)
        whole = F.struct(*values, RANK, IS_DELETE)
        differing = candidates.groupBy(self.keys).agg(
            (F.min(whole) != F.max(whole)).alias("differ")
        )
        for key in differing.where("differ").select(self.keys).take(1):
            advice = (
                "Make order_by unique and not null for each key" if is_ordered else "Give order_by"
            )
            raise ConfigError(
                f"The key {self.describe(key)} changes more than once, in different ways, and no "
                f"change is the last. {advice}."
            )


def _comparable(value: SparkColumn, column: Column) -> SparkColumn:
    """Spark compares no maps or variants, and may take different text for equal."""
    is_plain = not any(p.kind is Kind.MAP or p.holds_variant or p.collated for p in column.walk())
    if is_plain:
        return value
    if column.kind is Kind.ARRAY:
        return F.transform(value, lambda item: _comparable(item, column.children[0]))
    if column.kind is Kind.MAP:
        entries = F.transform(F.map_entries(value), lambda entry: _fields(entry, column))
        return F.sort_array(entries)
    if column.kind is Kind.STRUCT:
        return F.when(value.isNotNull(), _fields(value, column))
    return F.to_json(value) if column.kind is Kind.VARIANT else value.cast("binary")


def _fields(value: SparkColumn, column: Column) -> SparkColumn:
    return F.struct(*(_comparable(value[child.name], child) for child in column.children))
