"""From rows that are to go, to new vectors. The table's positions pass between executors."""

import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import TypeVar, cast

import numpy as np
import pyarrow as pa
from pyroaring import BitMap64
from pyspark.sql import DataFrame, SparkSession

from dv_spark.errors import DvError
from dv_spark.execution.write.delete_files import Destination
from dv_spark.execution.write.merged_deletes import Merge, merge, to_bitmaps
from dv_spark.formats.table_request import TableRequest
from dv_spark.model.delete_files import DeleteKind
from dv_spark.model.files import FileEntry
from dv_spark.model.pending_change import Deletion
from dv_spark.model.predicates import TRUE, Predicate, all_of
from dv_spark.model.schema import Column
from dv_spark.model.snapshot import Snapshot
from dv_spark.model.transaction import Transaction
from dv_spark.planning.query import Query
from dv_spark.planning.row_addresses import NumberedSnapshot
from dv_spark.planning.table_view import TableView
from dv_spark.planning.tasks import unpack_tasks
from dv_spark.spark.batches import slots_of
from dv_spark.spark.bridge.data_source import read_view
from dv_spark.spark.conf import SessionConf
from dv_spark.spark.worker import Task

Batches = Iterable[pa.RecordBatch]
Made = TypeVar("Made")

_FILES_PER_TASK = 500
_SCHEMA = "file long, payload binary"


def collected(rows: DataFrame, function: Callable[[Batches], Iterable[Made]]) -> list[Made]:
    """What `function` makes of each partition. Spark keeps one attempt's output for each."""
    pickled = rows.mapInArrow(Task(partial(_pickled, function)), "pickled binary")
    return [pickle.loads(row[0]) for row in pickled.collect()]


def _pickled(
    function: Callable[[Batches], Iterable[object]], batches: Batches
) -> Iterator[pa.RecordBatch]:
    made = [pickle.dumps(each) for each in function(batches)]
    yield pa.record_batch({"pickled": pa.array(made, pa.binary())})


class Positions:
    def __init__(
        self, spark: SparkSession, conf: SessionConf, transaction: Transaction, dry_run: bool
    ) -> None:
        self._spark, self._conf, snapshot = spark, conf, transaction.snapshot
        self.location, self.columns = snapshot.location, snapshot.columns
        self._snapshot, self._predicate = NumberedSnapshot(snapshot), cast(Predicate, TRUE)
        self._destination = Destination.of(transaction, dry_run)

    def among(self, snapshot: Snapshot, predicate: Predicate) -> "Positions":
        """The same for other files of the table, and only for the rows that pass a filter."""
        other = self.where(predicate)
        other._snapshot = NumberedSnapshot(snapshot, self._snapshot)
        return other

    def where(self, predicate: Predicate) -> "Positions":
        """The same, for only the rows that also pass a filter."""
        other = copy(self)
        other._predicate = all_of([self._predicate, predicate])
        return other

    @property
    def has_files(self) -> bool:
        return len(self._snapshot.numbered) > 0

    @property
    def names(self) -> list[str]:
        return [self._snapshot.number.name, self._snapshot.position.name]

    @property
    def all_columns(self) -> tuple[Column, ...]:
        return self._view(self.columns).all_columns

    def query(self) -> Query:
        """The scan of the two columns that `names` gives."""
        query = Query.of(self._view(()), self._conf.settings)
        return query.with_calendar_rules(self._conf.calendar_rules)

    def rows(self, columns: Sequence[Column]) -> DataFrame:
        """The live rows, with the two columns that `names` gives."""
        return read_view(self._spark, self._view(columns), self._conf)

    def _view(self, columns: Sequence[Column]) -> TableView:
        snapshot = self._snapshot
        shown = (*columns, snapshot.number, snapshot.position)
        request = TableRequest(snapshot.location)
        return TableView(snapshot, shown, self._predicate, self._conf.time_zone, request)

    def delete(
        self, rows: DataFrame | None, absorbs: Set[DeleteKind] = frozenset()
    ) -> list[Deletion]:
        """Writes new deletes for these rows' files, and those that absorbed files apply to."""
        touched = set(np.flatnonzero(self._snapshot.numbered.has_deletes(absorbs)).tolist())
        if rows is None:
            return self._merge(None, touched, absorbs)
        bitmaps = rows.select(self.names).mapInArrow(Task(_bitmap_batches), _SCHEMA).persist()
        try:
            touched |= {row[0] for row in bitmaps.select("file").distinct().collect()}
            return self._merge(bitmaps, touched, absorbs)
        finally:
            bitmaps.unpersist()

    def delete_on_driver(self, found: Iterable[pa.RecordBatch]) -> list[Deletion]:
        """Saves Spark's jobs for a few rows of files that have no deletes yet."""
        bitmaps: dict[int, BitMap64] = defaultdict(BitMap64)
        for number, payload in to_bitmaps(found):
            bitmaps[number] |= BitMap64.deserialize(payload)
        files = self._snapshot.numbered.take(list(bitmaps))
        return list(merge(self._job(frozenset()), zip(files, bitmaps.values(), strict=True)))

    def _job(self, absorbs: Set[DeleteKind]) -> Merge:
        return Merge(replace(self.query().spec, predicate=TRUE), self._destination, absorbs)

    def _merge(
        self, bitmaps: DataFrame | None, touched: set[int], absorbs: Set[DeleteKind]
    ) -> list[Deletion]:
        if not touched:
            return []
        count = max(
            min(slots_of(self._spark), len(touched) // 8 + 1), len(touched) // _FILES_PER_TASK
        )
        numbers = np.array(sorted(touched))
        # A task's own row has a negative number, so it is sorted ahead of its files' bitmaps.
        own = ((task, numbers[numbers % count == task]) for task in range(count))
        tasks = [(task - count, self._task(mine)) for task, mine in own if len(mine)]
        work = self._spark.createDataFrame(tasks, _SCHEMA).coalesce(1)
        work = work if bitmaps is None else work.union(bitmaps)
        work = work.selectExpr(f"pmod(file, {count}) AS task", "*").repartition(count, "task")
        job = self._job(absorbs)
        return collected(work.sortWithinPartitions("task", "file"), partial(_merge_tasks, job))

    def _task(self, numbers: np.ndarray) -> bytes:
        files = self._snapshot.numbered.take(numbers)
        return pickle.dumps((numbers.tolist(), files.to_bytes()))


def _bitmap_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for number, bitmap in to_bitmaps(batches):
        yield pa.record_batch({"file": [number], "payload": [bitmap]})


def _merge_tasks(job: Merge, batches: Iterable[pa.RecordBatch]) -> Iterator[Deletion]:
    return merge(job, _new_positions(batches))


def _new_positions(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[FileEntry, BitMap64]]:
    rows = (row for batch in batches for row in batch.to_pylist())
    waiting: dict[int, FileEntry] = {}
    for number, parts in groupby(rows, lambda row: row["file"]):
        if number < 0:
            yield from ((file, BitMap64()) for file in waiting.values())
            numbers, task = pickle.loads(next(parts)["payload"])
            waiting = dict(zip(numbers, unpack_tasks([task]), strict=True))
        elif number in waiting:
            positions = BitMap64()
            for part in parts:
                positions |= BitMap64.deserialize(part["payload"])
            yield waiting.pop(number), positions
        else:
            raise DvError("The rows to delete changed when a task was retried. Run it again.")
    yield from ((file, BitMap64()) for file in waiting.values())
