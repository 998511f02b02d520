"""Finds the table's rows that have a changed key. Null matches null."""

from collections.abc import Sequence
from functools import partial, reduce
from operator import and_

from pyspark.sql import Column as SparkColumn
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from dv_spark.execution.changed_keys import filter_for, summarise
from dv_spark.model.column_kinds import INTEGERS, Kind
from dv_spark.model.predicates import TRUE, Predicate, all_of
from dv_spark.model.schema import Column
from dv_spark.spark.commands.positions import Positions, collected
from dv_spark.spark.commands.upsert.bounded_text import at_its_length
from dv_spark.spark.commands.upsert.last_per_key import Changes
from dv_spark.spark.commands.upsert.table_shape import RANK, quoted, rank_of

ROW_ID = "row_id"

_KEYS_PER_TASK = 2_000_000
_FILTERED = (*INTEGERS, Kind.DATE, Kind.STRING, Kind.DECIMAL, Kind.TIMESTAMP, Kind.TIMESTAMP_NTZ)


def key_filter(changes: Changes, stored_columns: Sequence[Column]) -> Predicate:
    """A key that this very commit adds or widens is left out, as no statistics are of its type."""
    stored = {(column.name, column.type_name): column for column in stored_columns}
    found = (stored.get((key.name, key.type_name)) for key in changes.key_columns)
    keys = [k for k in found if k and k.kind in _FILTERED and not (k.char_length or k.udt)]
    if not keys:
        return TRUE
    tasks = changes.count // _KEYS_PER_TASK + 1
    rows = changes.rows.select(*map(changes.name_of, keys)).coalesce(tasks)
    summaries = collected(rows, partial(summarise, keys, 1 / tasks))
    return all_of(filter_for(key, [each[n] for each in summaries]) for n, key in enumerate(keys))


class StoredRows:
    """A stored value's name is that of the change's with "old_" before it."""

    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self.keys = list(map(self.name_of, changes.key_columns))

    def name_of(self, column: Column) -> str:
        return f"old_{self._changes.name_of(column)}"

    def same_key(self) -> SparkColumn:
        pairs = zip(self.keys, self._changes.keys, strict=True)
        return reduce(and_, (F.col(old).eqNullSafe(F.col(new)) for old, new in pairs))

    def find(
        self, positions: Positions, more: Sequence[Column] = (), row_id: Sequence[Column] = ()
    ) -> DataFrame:
        """Their keys and `more` columns, then `ROW_ID` if it is given, and the rows' addresses."""
        columns = list({c.name: c for c in (*self._changes.key_columns, *more)}.values())
        rows = positions.rows([*columns, *row_id]).select(
            *(at_its_length(quoted(c.name), c).alias(self.name_of(c)) for c in columns),
            *(quoted(column.name).alias(ROW_ID) for column in row_id),
            *positions.names,
        )
        return self.changed_by(self._changes, rows)

    def changed_by(self, changes: Changes, stored: DataFrame) -> DataFrame:
        keys = changes.small(changes.rows.select(changes.keys))
        return stored.join(keys, self.same_key(), "left_semi")

    def beside(self, rows: DataFrame, stored: DataFrame, summary: SparkColumn) -> DataFrame:
        """Adds an aggregate of each key's stored rows, which is null where there are none."""
        by_key = self._changes.small(stored.groupBy(self.keys).agg(summary))
        return rows.join(by_key, self.same_key(), "left").drop(*self.keys)

    def newer(self, stored: DataFrame, order_by: Sequence[Column]) -> Changes:
        """The changes that are above all their key's rows. A stored null is below every value."""
        newest = F.max(rank_of([F.col(self.name_of(column)) for column in order_by]))
        rows = self.beside(self._changes.rows, stored, newest.alias("newest"))
        is_newer = F.col("newest").isNull() | (F.col(RANK) > F.col("newest"))
        return self._changes.only(rows.where(is_newer))
