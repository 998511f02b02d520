"""`upsert`: deletes the rows that have a changed key, and adds their new values."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import and_

from pyspark.sql import Column as SparkColumn
from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql import functions as F

from dv_spark.errors import ConfigError
from dv_spark.execution.write.data_files import Layout, with_partitions, write_files
from dv_spark.execution.write.delete_files import Destination
from dv_spark.formats.opening import find_table, open_snapshot
from dv_spark.formats.table_request import TableRequest
from dv_spark.formats.write_target import through_its_catalog
from dv_spark.model.column_kinds import FLOATS, Kind
from dv_spark.model.delete_files import DeleteKind
from dv_spark.model.pending_change import Batch, Change, NewFile
from dv_spark.model.schema import Column, find
from dv_spark.model.transaction import AbsentTable, Intent, Operation, Transaction
from dv_spark.spark.commands.commit_loop import run
from dv_spark.spark.commands.concurrent_appends import CatchUp
from dv_spark.spark.commands.positions import Positions, collected
from dv_spark.spark.commands.result import Result
from dv_spark.spark.commands.upsert.change_files import read_changes
from dv_spark.spark.commands.upsert.last_per_key import IS_DELETE, Changes, quoted
from dv_spark.spark.conf import SessionConf, session_conf
from dv_spark.spark.table_names import in_session
from dv_spark.spark.worker import Task

_BROADCAST_UP_TO = 1_000_000
_ROWS_PER_TASK = 1_000_000


@dataclass(frozen=True)
class Upsert:
    keys: Sequence[str]
    order_by: Sequence[str]
    deleted: str | None
    mode: str
    partition_by: Sequence[str] | None
    app_id: str | None
    batch_id: int | None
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

    @property
    def delete_kind(self) -> DeleteKind:
        return DeleteKind(self.mode)

    @property
    def batch(self) -> Batch | None:
        return None if self.app_id is None else Batch(self.app_id, self.batch_id or 0)

    def is_applied(self, transaction: Transaction) -> bool:
        if self.batch is None:
            return False
        last = transaction.last_batch(self.batch.app_id)
        return last is not None and last >= self.batch.batch_id

    def key_columns(self, columns: Sequence[Column]) -> list[Column]:
        keys = list(dict.fromkeys(find(columns, name).name for name in self.keys))
        for key in (find(columns, name) for name in keys):
            if not key.is_primitive or key.kind in FLOATS:
                raise ConfigError(
                    f"The {key.type_name} column {key.name!r} cannot be a key. Choose another."
                )
        return [find(columns, name) for name in keys]


def upsert_changes(
    spark: SparkSession,
    request: TableRequest,
    source: DataFrame | str | os.PathLike[str],
    job: Upsert,
) -> Result:
    conf = session_conf(spark)
    request = through_its_catalog(in_session(spark, conf, request))
    intent = Intent(Operation.UPSERT, job.delete_kind, job.upgrade, conf.sql)
    found, new_table, first = find_table(request), None, []
    if isinstance(found, AbsentTable):
        given = read_changes(spark, source, (), job.order_by, job.deleted)
        new_table = found.define(given.schema.jsonValue(), job.partition_by or (), job.delete_kind)
        columns = new_table.columns
    else:
        first.append(found.begin(intent))
        if job.is_applied(first[0]):
            return Result()
        columns = found.columns
        given = read_changes(spark, source, columns, job.order_by, job.deleted)
    changes = Changes.of(given, columns, job.key_columns(columns), job.order_by, job.deleted)
    if new_table:
        if job.dry_run:
            return Result(rows_added=changes.count - changes.deletes)
        new_table.create()

    def plan() -> tuple[Transaction, Change]:
        transaction = first.pop() if first else open_snapshot(request).begin(intent)
        if job.is_applied(transaction) or not changes.count:
            return transaction, Change()
        if _shape(transaction.snapshot.columns) != _shape(columns):
            raise transaction.conflict("its schema changed")
        return transaction, _Planner(spark, conf, transaction, changes, job).change()

    return run(spark, conf, plan, job.dry_run)


def _shape(columns: Sequence[Column]) -> list[tuple[str, str]]:
    return [(part.name, part.type_name) for column in columns for part in column.walk()]


class _Planner:
    def __init__(
        self,
        spark: SparkSession,
        conf: SessionConf,
        transaction: Transaction,
        changes: Changes,
        job: Upsert,
    ) -> None:
        self._spark, self._conf, self._transaction = spark, conf, transaction
        self._changes, self._job = changes, job
        self._columns = transaction.snapshot.columns
        self._keys = job.key_columns(self._columns)
        rules = transaction.new_file_rules(job.partition_by)
        self._layout = Layout(Destination.of(transaction, job.dry_run), self._columns, rules)

    def change(self) -> Change:
        rows, snapshot = self._changes.rows, self._transaction.snapshot
        if self._job.delete_kind is DeleteKind.EQUALITY:
            ids = tuple(key.field_id or 0 for key in self._keys)
            layout = replace(self._layout, columns=tuple(self._keys), equality_ids=ids)
            # Also on an empty table: the commit may follow another writer's.
            keys = self._write(rows.select(self._changes.keys), layout)
            return Change(files=keys + self._write_rows(rows, ()), batch=self._job.batch)
        is_switch = self._job.delete_kind is DeleteKind.VECTOR and self._job.upgrade
        absorbs = snapshot.delete_file_kinds() if is_switch else frozenset()
        lineage = self._layout.rules.row_id_columns
        positions = Positions(self._spark, self._conf, self._transaction, self._job.dry_run)
        matches = self._matches(positions, lineage[:1])
        matches = matches.localCheckpoint(eager=False) if lineage else matches
        deletions = positions.delete(matches, absorbs)
        if lineage and deletions:
            rows = self._with_row_ids(rows, matches)
        files = self._write_rows(rows, lineage if deletions else ())
        catch_up = CatchUp(positions, self._matches)
        return Change(
            files=files,
            absorbs=absorbs,
            batch=self._job.batch,
            # Only a new plan can hand an appended row's id on to the row that replaces it.
            in_appended=lambda appended: None if catch_up.matches_in(appended) else [],
        ).deleting(deletions)

    @cached_property
    def _key_ranges(self) -> Row:
        """The lowest value, the highest and the count of each key. They let the scan skip files."""
        summary = [f(name) for name in self._changes.keys for f in (F.min, F.max, F.count)]
        return self._changes.rows.select(summary).collect()[0]

    def _matches(self, positions: Positions, row_id: Sequence[Column] = ()) -> DataFrame:
        """The table's rows that have a changed key, as k0, k1 and so on. Null matches null."""
        names = self._changes.keys
        table = positions.rows([*self._keys, *row_id])
        changed = self._changes.rows.select(names)
        for index, key in enumerate(self._keys):
            low, high, count = self._key_ranges[3 * index : 3 * index + 3]
            if count == self._changes.count and key.kind in (Kind.INTEGER, Kind.LONG):
                table = table.where(quoted(key.name).between(low, high))
        table = table.toDF(
            *(f"k{n}" for n in range(len(names))), *["row_id"] * len(row_id), *positions.names
        )
        return table.join(self._small(changed), self._same_key(), "left_semi")

    def _same_key(self) -> SparkColumn:
        pairs = enumerate(self._changes.keys)
        return reduce(and_, (F.col(f"k{index}").eqNullSafe(F.col(name)) for index, name in pairs))

    def _small(self, frame: DataFrame) -> DataFrame:
        return frame.hint("broadcast") if self._changes.count <= _BROADCAST_UP_TO else frame

    def _with_row_ids(self, rows: DataFrame, matches: DataFrame) -> DataFrame:
        """An updated row keeps its id, and inherits the new sequence number."""
        keys = [f"k{index}" for index in range(len(self._keys))]
        ids = matches.groupBy(keys).agg(F.min("row_id").alias("row_id"))
        joined = rows.join(self._small(ids), self._same_key(), "left").drop(*keys)
        return joined.withColumn("sequence_number", F.lit(None).cast("long"))

    def _write_rows(self, rows: DataFrame, lineage: tuple[Column, ...]) -> list[NewFile]:
        if self._changes.count == self._changes.deletes:
            return []
        layout = replace(self._layout, columns=self._columns + lineage)
        rows = rows.where(~F.col(IS_DELETE)).drop(IS_DELETE)
        partitioner = self._transaction.partitioner()
        if partitioner is None:
            return self._write(rows, layout)
        schema = rows.withColumn("partition", F.lit(None).cast("binary")).schema
        keyed = rows.mapInArrow(Task(partial(with_partitions, partitioner)), schema)
        ordered = keyed.repartition("partition").sortWithinPartitions("partition")
        return collected(ordered, partial(write_files, layout))

    def _write(self, rows: DataFrame, layout: Layout) -> list[NewFile]:
        tasks = self._changes.count // _ROWS_PER_TASK + 1
        return collected(rows.coalesce(tasks), partial(write_files, layout))
