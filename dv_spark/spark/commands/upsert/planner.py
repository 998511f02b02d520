"""Writes the files of one attempt at an upsert."""

from dataclasses import replace
from functools import partial

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from dv_spark.execution.write.data_files import Layout, with_partitions, write_files
from dv_spark.execution.write.delete_files import Destination
from dv_spark.model.delete_files import DeleteKind
from dv_spark.model.pending_change import Change, NewFile
from dv_spark.model.transaction import Transaction
from dv_spark.spark.commands.concurrent_appends import CatchUp
from dv_spark.spark.commands.positions import Positions, collected
from dv_spark.spark.commands.upsert.arguments import Upsert
from dv_spark.spark.commands.upsert.change_feed import CHANGE_TYPE, feed_rows
from dv_spark.spark.commands.upsert.last_per_key import Changes
from dv_spark.spark.commands.upsert.stored_rows import ROW_ID, StoredRows, key_filter
from dv_spark.spark.commands.upsert.table_checks import require_allowed
from dv_spark.spark.conf import SessionConf
from dv_spark.spark.worker import Task

_ROWS_PER_TASK = 1_000_000


class Planner:
    def __init__(
        self, spark: SparkSession, conf: SessionConf, transaction: Transaction, job: Upsert
    ) -> None:
        self._spark, self._conf, self._transaction, self._job = spark, conf, transaction, job
        self._columns, self._rules = (
            transaction.columns,
            transaction.new_file_rules(job.partition_by),
        )
        self._layout = Layout(Destination.of(transaction, job.dry_run), self._columns, self._rules)
        self._by_key = job.delete_kind is DeleteKind.EQUALITY

    def change(self, given: Changes) -> Change:
        job, transaction = self._job, self._transaction
        # A later attempt's columns have the same shape, but may have other ids and stored names.
        given = replace(given, columns=self._columns, key_columns=job.key_columns(self._columns))
        if not job.reads_rows:
            require_allowed(given, self._columns, transaction.row_rules())
            return Change(files=self._keys_and_rows(given), batch=job.batch, is_blind=True)
        positions = Positions(self._spark, self._conf, transaction, job.dry_run)
        changes, stored = given, None
        if positions.has_files:
            positions = positions.where(key_filter(given, transaction.snapshot.columns))
            changes, stored = self._with_stored_rows(given, positions)
        require_allowed(changes, self._columns, transaction.row_rules())
        if self._by_key:
            change = Change(files=self._keys_and_rows(changes))
        else:
            change = self._by_position(changes, stored, positions)
        catch_up = CatchUp(positions, StoredRows(given).find)
        return replace(
            change,
            batch=job.batch,
            skipped=given.count - changes.count,
            # Only a new plan can hand an appended row's id on to the row that replaces it.
            in_appended=lambda appended: None if catch_up.matches_in(appended) else [],
        )

    def _with_stored_rows(
        self, changes: Changes, positions: Positions
    ) -> tuple[Changes, DataFrame | None]:
        """The changes that are to be applied, and the rows that they replace."""
        old, order_by = StoredRows(changes), self._job.compared_columns(self._columns)
        adds_rows = changes.count > changes.deletes and not self._by_key
        row_id = self._rules.row_id_columns[:1] if adds_rows else ()
        more = self._columns if adds_rows and self._rules.change_data_folder else order_by
        stored = old.find(positions, more, row_id)
        if more or row_id:
            stored = stored.localCheckpoint(eager=False)
        if not order_by:
            return changes, stored
        newer = old.newer(stored, order_by)
        return newer, old.changed_by(newer, stored) if newer.count else None

    def _keys_and_rows(self, changes: Changes) -> list[NewFile]:
        """Also on an empty table: the commit may follow another writer's."""
        if not changes.count:
            return []
        keys = tuple(changes.key_columns)
        ids = tuple(key.field_id or 0 for key in keys)
        layout = replace(self._layout, columns=keys, equality_ids=ids)
        key_files = _write(changes.rows.select(changes.keys), layout, changes.count)
        return key_files + self._write_rows(changes, None)

    def _by_position(
        self, changes: Changes, stored: DataFrame | None, positions: Positions
    ) -> Change:
        is_switch = self._job.delete_kind is DeleteKind.VECTOR and self._job.upgrade
        absorbs = self._transaction.snapshot.delete_file_kinds() if is_switch else frozenset()
        deletions = positions.delete(stored, absorbs)
        replaced = stored if any(each.rows_deleted for each in deletions) else None
        files = self._write_rows(changes, replaced)
        change = Change(files=files, absorbs=absorbs).deleting(deletions)
        folder = self._rules.change_data_folder
        # A feed derives a commit that only adds, or only deletes, from its files and vectors.
        if folder is None or replaced is None or not files:
            return change
        layout = Layout(
            replace(self._layout.destination, folder=folder),
            (*self._columns, CHANGE_TYPE),
            replace(self._rules, measured=frozenset()),
        )
        rows = feed_rows(changes, replaced, positions.names)
        return replace(change, change_data=self._write_partitioned(rows, layout, 2 * changes.count))

    def _write_rows(self, changes: Changes, replaced: DataFrame | None) -> list[NewFile]:
        if changes.count == changes.deletes:
            return []
        rows, layout, lineage = changes.new_rows(), self._layout, self._rules.row_id_columns
        if lineage and replaced is not None:
            # An updated row keeps its id, and inherits the commit's number.
            rows = StoredRows(changes).beside(rows, replaced, F.min(ROW_ID).alias(ROW_ID))
            rows = rows.withColumn("last_changed", F.lit(None).cast("long"))
            layout = replace(layout, columns=self._columns + lineage)
        return self._write_partitioned(rows, layout, changes.count)

    def _write_partitioned(self, rows: DataFrame, layout: Layout, count: int) -> list[NewFile]:
        partitioner = self._transaction.partitioner()
        if partitioner is None:
            return _write(rows, layout, count)
        schema = rows.withColumn("partition", F.lit(None).cast("binary")).schema
        keyed = rows.mapInArrow(Task(partial(with_partitions, partitioner)), schema)
        ordered = keyed.repartition("partition").sortWithinPartitions("partition")
        return collected(ordered, partial(write_files, layout))


def _write(rows: DataFrame, layout: Layout, count: int) -> list[NewFile]:
    return collected(rows.coalesce(count // _ROWS_PER_TASK + 1), partial(write_files, layout))
