"""`upsert`: deletes the rows that have a changed key, and adds their new values."""

import os
from collections.abc import Sequence
from dataclasses import replace

from pyspark.sql import DataFrame, SparkSession

from dv_spark.formats.table_request import TableRequest
from dv_spark.formats.write_target import table_or_place_for_one
from dv_spark.model.pending_change import Change
from dv_spark.model.schema import Column
from dv_spark.model.schema_changes import changes_to_hold
from dv_spark.model.transaction import AbsentTable, Intent, Operation, RowRules, Transaction
from dv_spark.spark.commands.commit_loop import run
from dv_spark.spark.commands.result import Result
from dv_spark.spark.commands.upsert.arguments import Upsert
from dv_spark.spark.commands.upsert.change_files import read_changes
from dv_spark.spark.commands.upsert.last_per_key import Changes
from dv_spark.spark.commands.upsert.planner import Planner
from dv_spark.spark.commands.upsert.table_shape import fields_to_store, in_table_shape
from dv_spark.spark.compat.connectors import with_public_log_stores
from dv_spark.spark.conf import session_conf
from dv_spark.spark.table_names import in_session

Source = DataFrame | str | os.PathLike[str]


def upsert_changes(
    spark: SparkSession, request: TableRequest, source: Source, job: Upsert
) -> Result:
    attempts = _Attempts(spark, request, source, job)
    return run(spark, attempts.conf, attempts.plan, job.dry_run)


class _Attempts:
    """The first plan reads and evaluates the changes, and later ones use them again."""

    def __init__(
        self, spark: SparkSession, request: TableRequest, source: Source, job: Upsert
    ) -> None:
        self._spark, self._source, self._job = spark, source, job
        self.conf = session_conf(spark)
        self._request = in_session(spark, self.conf, request)
        settings = with_public_log_stores(self.conf.sql)
        self._intent = Intent(Operation.UPSERT, job.delete_kind, job.upgrade, settings, job.dry_run)
        self._given: DataFrame | None = None
        self._changes: Changes | None = None
        self._shape: object = None

    def plan(self) -> tuple[Transaction, Change]:
        job = self._job
        found = table_or_place_for_one(self._request, job.new_format)
        if isinstance(found, AbsentTable):
            struct = self._read(()).schema.jsonValue()
            transaction = found.begin(struct, job.partition_by or (), self._intent)
        else:
            transaction = found.begin(self._intent)
            if job.is_applied(transaction):
                return transaction, Change()
            if job.merge_schema:
                self._merge_schema(transaction)
        if job.batch:
            transaction.require_recordable(job.batch)
        changes, change = self._evaluated(transaction), Change()
        if changes.count:
            change = Planner(self._spark, self.conf, transaction, job).change(changes)
        return transaction, replace(change, creates_table=isinstance(found, AbsentTable))

    def _read(self, columns: Sequence[Column]) -> DataFrame:
        if self._given is None:
            job = self._job
            self._given = read_changes(
                self._spark,
                self._source,
                columns,
                job.order_by,
                job.deleted,
                job.keys,
                job.merge_schema,
            )
        return self._given

    def _merge_schema(self, transaction: Transaction) -> None:
        columns = transaction.columns
        fields = fields_to_store(self._read(columns), columns, self._job)
        if needed := list(changes_to_hold(columns, fields, transaction.can_widen)):
            transaction.alter(needed)

    def _evaluated(self, transaction: Transaction) -> Changes:
        columns, rules, job = transaction.columns, transaction.row_rules(), self._job
        if self._changes is None:
            keys = job.key_columns(columns)
            job.compared_columns(columns)
            rows = in_table_shape(self._read(columns), columns, rules, job)
            self._changes, self._shape = (
                Changes.of(rows, columns, keys, job),
                _shape(columns, rules),
            )
        elif _shape(columns, rules) != self._shape:
            raise transaction.conflict("its schema changed")
        return self._changes


def _shape(columns: Sequence[Column], rules: RowRules) -> object:
    """What has decided the values of the evaluated changes."""
    parts = (part for column in columns for part in column.walk())
    return [(p.name, p.type_name, p.is_uuid, p.char_length) for p in parts], rules.never_empty
