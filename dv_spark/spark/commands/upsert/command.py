"""`upsert`: deletes the rows that have a changed key, and adds their new values."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import and_
from typing import Any

from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql import functions as F

from dv_spark.errors import ConfigError, MissingFileError, UnsupportedTableError
from dv_spark.execution.write.data_files import Layout, with_partitions, write_files
from dv_spark.execution.write.delete_files import Destination
from dv_spark.formats.iceberg.catalogs.committers import committer_for
from dv_spark.formats.iceberg.metadata.schema import LINEAGE_COLUMNS, SchemaReader
from dv_spark.formats.iceberg.metadata.table import TableMetadata
from dv_spark.formats.iceberg.write.definition import partition_fields, table_definition
from dv_spark.formats.iceberg.write.transaction import IcebergTransaction
from dv_spark.formats.opening import catalog_of, store_in
from dv_spark.formats.request import TableRequest
from dv_spark.model.schema import Column, find
from dv_spark.model.transaction import Change, NewFile, Transaction
from dv_spark.spark.commands.appended import CatchUp
from dv_spark.spark.commands.commit_loop import Result, begin_on_iceberg, run
from dv_spark.spark.commands.positions import Positions, collected
from dv_spark.spark.commands.upsert.change_files import read_changes
from dv_spark.spark.commands.upsert.last_per_key import IS_DELETE, Changes, quoted
from dv_spark.spark.conf import SessionConf, session_conf
from dv_spark.spark.worker import Task

_BROADCAST_UP_TO = 1_000_000
_ROWS_PER_TASK = 1_000_000
_BATCH_PROPERTY = "dv-spark.batch-id."
_UNWRITABLE = re.compile(
    r'"(?:type|element|key|value)": "(uuid|fixed|time\b|timestamp\w*_ns|variant|unknown|geo\w+)'
)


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
        if self.mode not in ("dv", "pos", "eq"):
            raise ConfigError(f'Unknown delete_mode {self.mode!r}. Choose "dv", "pos" or "eq".')
        if not self.keys:
            raise ConfigError('Give at least one key, such as keys=["id"].')
        if (self.app_id is None) != (self.batch_id is None) or not isinstance(
            self.batch_id or 0, int
        ):
            raise ConfigError("Give app_id together with batch_id, which is a whole number.")

    @property
    def properties(self) -> dict[str, str]:
        """A table property, unlike a snapshot's summary, outlives the snapshot."""
        return {} if self.app_id is None else {_BATCH_PROPERTY + self.app_id: str(self.batch_id)}

    def is_applied(self, metadata: TableMetadata) -> bool:
        last = [metadata.properties.get(key) for key in self.properties]
        return any(text is not None and int(text) >= (self.batch_id or 0) for text in last)

    def key_columns(self, columns: Sequence[Column]) -> list[Column]:
        keys = list(dict.fromkeys(find(columns, name).name for name in self.keys))
        for key in (find(columns, name) for name in keys):
            if not key.is_primitive or key.kind in ("float", "double"):
                raise ConfigError(
                    f"The {key.kind} column {key.name!r} cannot be a key. Choose another."
                )
        return [find(columns, name) for name in keys]


def upsert_changes(spark: SparkSession, request: TableRequest, source: Any, job: Upsert) -> Result:
    conf = session_conf(spark)
    request = conf.applied_to(request)
    begin = partial(begin_on_iceberg, request, conf, job.mode, job.upgrade)
    definition, first = None, []
    try:
        first.append(begin())
    except MissingFileError as error:
        if not error._is_unlisted:
            raise
    if first:
        if job.is_applied(first[0].metadata):
            return Result()
        columns = first[0].snapshot.columns
        given = read_changes(spark, source, columns, job.order_by, job.deleted)
    else:
        given = read_changes(spark, source, (), job.order_by, job.deleted)
        version = 3 if job.mode == "dv" else 2
        definition = table_definition(given.schema.jsonValue(), job.partition_by or (), version)
        columns = SchemaReader.columns_of(definition["schema"])
    changes = Changes.of(given, columns, job.key_columns(columns), job.order_by, job.deleted)
    if definition:
        catalog, name = catalog_of(request)
        committer = committer_for(catalog, name)
        if job.dry_run:
            return Result(rows_added=changes.count - changes.deletes)
        committer.create(partial(store_in, request, catalog.properties), definition)

    def plan() -> tuple[Transaction, Change]:
        transaction = first.pop() if first else begin()
        if job.is_applied(transaction.metadata) or not changes.count:
            return transaction, Change("upsert")
        _require_fit(transaction, columns, job)
        return transaction, _Planner(spark, conf, transaction, changes, job).change()

    return run(spark, conf, plan, job.dry_run)


def _require_fit(transaction: IcebergTransaction, columns: Sequence[Column], job: Upsert) -> None:
    def shape(of: Sequence[Column]) -> list[tuple[str, str]]:
        return [(part.name, part.kind) for column in of for part in column.walk()]

    metadata = transaction.metadata
    if shape(transaction.snapshot.columns) != shape(columns):
        raise transaction.conflict("its schema changed")
    if kind := _UNWRITABLE.search(json.dumps(metadata.schema)):
        raise UnsupportedTableError(
            f"{metadata.location!r} has a column of the type {kind[1]}, which upsert cannot write. "
            "Use the Iceberg Spark runtime."
        )
    if job.partition_by is not None:
        wanted = partition_fields(metadata.schema, job.partition_by)
        spec = metadata.specs[metadata.content["default-spec-id"]]
        if [(f["source-id"], f["transform"]) for f in wanted] != [
            (f.source_id, f.transform) for f in spec
        ]:
            raise ConfigError(
                f"{metadata.location!r} has other partitions than partition_by. Leave it out."
            )


class _Planner:
    def __init__(
        self,
        spark: SparkSession,
        conf: SessionConf,
        transaction: IcebergTransaction,
        changes: Changes,
        job: Upsert,
    ) -> None:
        self._spark, self._conf, self._transaction = spark, conf, transaction
        self._changes, self._job = changes, job
        self._columns = transaction.snapshot.columns
        self._keys = job.key_columns(self._columns)
        properties = transaction.metadata.properties
        metrics = [v for k, v in properties.items() if k.startswith("write.metadata.metrics.")]
        self._layout = Layout(
            Destination(
                transaction.snapshot.store, transaction.data_folder, "parquet", job.dry_run
            ),
            self._columns,
            max(1, int(properties.get("write.target-file-size-bytes", 512 << 20))),
            has_bounds=not {"none", "counts"} & set(metrics),
        )

    def change(self) -> Change:
        rows, snapshot = self._changes.rows, self._transaction.snapshot
        isolation = self._transaction.isolation_of("upsert")
        change = Change("upsert", properties=self._job.properties, isolation=isolation)
        if self._job.mode == "eq":
            ids = tuple(key.field_id or 0 for key in self._keys)
            layout = replace(self._layout, columns=tuple(self._keys), equality_ids=ids)
            # Also on an empty table: the commit may follow another writer's.
            keys = self._write(rows.select(self._changes.keys), layout)
            return replace(change, files=keys + self._write_rows(rows, ()))
        is_switch = self._job.mode == "dv" and self._job.upgrade
        absorbs = snapshot.delete_file_kinds() if is_switch else ()
        has_ids = LINEAGE_COLUMNS[0] in snapshot.hidden_columns
        positions = Positions(self._spark, self._conf, self._transaction, self._job.dry_run)
        matches = self._matches(positions, has_ids)
        matches = matches.localCheckpoint(eager=False) if has_ids else matches
        deletes = positions.delete(matches, absorbs)
        if has_ids and deletes:
            rows = self._with_row_ids(rows, matches)
        files = self._write_rows(rows, LINEAGE_COLUMNS if has_ids and deletes else ())
        catch_up = CatchUp(positions, partial(self._matches, has_ids=False))
        return replace(
            change,
            deletes=deletes,
            files=files,
            absorbs=absorbs,
            # Only a new plan can hand an appended row's id on to the row that replaces it.
            in_appended=lambda appended: None if catch_up.matches_in(appended) else [],
        )

    @cached_property
    def _key_ranges(self) -> Row:
        """The lowest value, the highest and the count of each key. They let the scan skip files."""
        summary = [f(name) for name in self._changes.keys for f in (F.min, F.max, F.count)]
        return self._changes.rows.select(summary).collect()[0]

    def _matches(self, positions: Positions, has_ids: bool) -> DataFrame:
        """The table's rows that have a changed key, as k0, k1 and so on. Null matches null."""
        names, row_id = self._changes.keys, LINEAGE_COLUMNS[:has_ids]
        table = positions.rows([*self._keys, *row_id])
        changed = self._changes.rows.select(names)
        for index, key in enumerate(self._keys):
            low, high, count = self._key_ranges[3 * index : 3 * index + 3]
            if count == self._changes.count and key.kind in ("integer", "long"):
                table = table.where(quoted(key.name).between(low, high))
        table = table.toDF(
            *(f"k{n}" for n in range(len(names))), *["row_id"] * has_ids, *positions.names
        )
        return table.join(self._small(changed), self._same_key(), "left_semi")

    def _same_key(self) -> Any:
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
        metadata, layout = (
            self._transaction.metadata,
            replace(self._layout, columns=self._columns + lineage),
        )
        rows = rows.where(~F.col(IS_DELETE)).drop(IS_DELETE)
        spec = metadata.specs[metadata.content["default-spec-id"]]
        if not spec:
            return self._write(rows, layout)
        fields = self._transaction.snapshot.delete_rules.fields
        sources = []
        for field in spec:
            if field.source_id is None or field.source_id not in fields:
                raise UnsupportedTableError(
                    f"Cannot compute {field.transform!r}. Use the Iceberg Spark runtime."
                )
            path = fields[field.source_id].path
            is_void = field.transform == "void"
            top = 0 if is_void else [column.name for column in self._columns].index(path[0])
            sources.append((top, () if is_void else path[1:], field.transform))
        schema = rows.withColumn("partition", F.lit(None).cast("binary")).schema
        keyed = rows.mapInArrow(Task(partial(with_partitions, sources)), schema)
        ordered = keyed.repartition("partition").sortWithinPartitions("partition")
        return collected(ordered, partial(write_files, layout))

    def _write(self, rows: DataFrame, layout: Layout) -> list[NewFile]:
        tasks = self._changes.count // _ROWS_PER_TASK + 1
        return collected(rows.coalesce(tasks), partial(write_files, layout))
