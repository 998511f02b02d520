"""Plans changes to an Iceberg table without Spark, so that a test chooses when each commits."""

from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap64

from dv_spark.execution.metrics import Metrics
from dv_spark.execution.scan import scan
from dv_spark.execution.write.data_files import Layout, with_partitions, write_files
from dv_spark.execution.write.delete_files import Destination
from dv_spark.execution.write.merged_deletes import Merge, merge
from dv_spark.formats.opening import find_table
from dv_spark.formats.table_request import TableRequest
from dv_spark.model.delete_files import DeleteKind
from dv_spark.model.pending_change import Change, RemovedFile
from dv_spark.model.schema import arrow_schema, find
from dv_spark.model.transaction import AbsentTable, Committed, Intent, Operation, Transaction
from dv_spark.options import Settings
from dv_spark.planning.query import Query
from dv_spark.planning.table_view import open_table
from tests.support.delta import struct


@dataclass
class Planned:
    transaction: Transaction
    change: Change

    def commit(self):
        return self.transaction.commit(self.change)

    def lands(self):
        outcome = self.commit()
        assert isinstance(outcome, Committed), outcome
        return outcome


class Writer:
    """For a table with a column `id`. `options` say where its catalog is."""

    def __init__(self, name, mode="dv", **options):
        self.name, self.kind, self.options = name, DeleteKind(mode), options

    def find(self):
        return find_table(TableRequest(self.name, **self.options))

    def rows(self, *columns):
        snapshot = self.find()
        spec = self._spec(*columns or (column.name for column in snapshot.columns))
        found = (row for file in snapshot.files() for row in _live(spec, file).to_pylist())
        return sorted((tuple(row.values()) for row in found), key=lambda row: row[0])

    def ids(self):
        return [row[0] for row in self.rows("id")]

    def begin(self, partition_by=(), columns=None, dry_run=False):
        found, intent = self.find(), Intent(Operation.UPSERT, self.kind, dry_run=dry_run)
        if isinstance(found, AbsentTable):
            return found.begin(columns or struct(id="long", p="integer"), partition_by, intent)
        return found.begin(intent)

    def append(self, rows, changes=(), keys=(), **new_table):
        """Rows are dictionaries, or ids. With `keys`, older rows with the same ones are deleted."""
        transaction = self.begin(**new_table)
        transaction.alter(changes)
        rows = [{"id": row, "p": row % 2} if isinstance(row, int) else row for row in rows]
        batch = pa.RecordBatch.from_pylist(rows, arrow_schema(transaction.columns))
        layout, files = _layout(transaction, transaction.columns), []
        if keys:
            columns = tuple(find(transaction.columns, name) for name in keys)
            ids = tuple(column.field_id for column in columns)
            of_keys = replace(layout, columns=columns, equality_ids=ids)
            files += write_files(of_keys, [batch.select(list(keys))])
        if partitioner := transaction.partitioner():
            (batch,) = with_partitions(partitioner, [batch])
            batch = batch.take(pc.sort_indices(batch.columns[-1]))
        files += write_files(layout, [batch])
        change = Change(files=files, is_blind=bool(keys), in_appended=lambda appended: [])
        return Planned(transaction, change)

    def delete(self, *ids):
        transaction = self.find().begin(Intent(Operation.DELETE, self.kind))
        spec = self._spec("id", "_pos")

        def deletions(snapshot):
            job = Merge(spec, Destination.of(transaction, False), frozenset())
            found = []
            for file in snapshot.files():
                rows = _live(spec, file).to_pylist()
                found.append((file, BitMap64(row["_pos"] for row in rows if row["id"] in ids)))
            return list(merge(job, found))

        change = Change(in_appended=deletions).deleting(deletions(transaction.snapshot))
        return Planned(transaction, change)

    def purge(self, holding=None):
        """Of the files with deleted rows, or else of the one that holds this id."""
        transaction = self.find().begin(Intent(Operation.PURGE))
        columns = transaction.columns + transaction.new_file_rules().row_id_columns
        spec, files = self._spec(*(c.name for c in columns)), transaction.snapshot.files()
        groups, removed, intact = {}, [], set()
        for file, partition in zip(files, transaction.partitions_of(files), strict=True):
            live = _live(spec, file)
            is_intact = live.num_rows == file.num_rows
            if not is_intact if holding is None else holding in live["id"].to_pylist():
                groups.setdefault(partition, (file.path, []))[1].extend(live.to_batches())
                removed.append(RemovedFile(file.path, file.recorded_path, 0, bool(file.dv)))
            elif is_intact and file.scopes:
                intact.add(file.path)
        written = [
            replace(file, beside=path)
            for path, batches in groups.values()
            for file in write_files(_layout(transaction, columns), batches)
        ]
        return Planned(transaction, Change(removed=removed, files=written, intact=intact))

    def _spec(self, *names):
        view = open_table(TableRequest(self.name, **self.options))
        columns = tuple(find(view.snapshot.all_columns, name) for name in names)
        return replace(Query.of(view, Settings()).spec, columns=columns)


def _layout(transaction, columns):
    return Layout(Destination.of(transaction, False), columns, transaction.new_file_rules())


def _live(spec, file):
    schema = arrow_schema(spec.columns)
    batches = [rows.to_batch(schema) for rows in scan(spec, [file], Metrics())]
    return pa.Table.from_batches(batches, schema)


def as_in(spark, name, mode="dv"):
    """A `Writer` for a table of one of the session's catalogs."""
    conf = {k: v for k, v in spark.conf.getAll.items() if k.startswith("spark.sql.catalog.")}
    return Writer(name, mode, spark_catalogs=conf)


def in_hadoop(warehouse, **settings):
    """The options of a `Writer` for the catalog `c`."""
    own = {"type": "hadoop", "warehouse": str(warehouse), **settings}
    conf = {f"spark.sql.catalog.c.{key}": value for key, value in own.items()}
    conf["spark.sql.catalog.c"] = "org.apache.iceberg.spark.SparkCatalog"
    return {"catalog": "c", "spark_catalogs": conf}
