"""A version of a Delta table."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import pyarrow as pa

from dv_spark.errors import DvError, UnsupportedTableError
from dv_spark.formats.delta.metadata.actions import LogFile, reading
from dv_spark.formats.delta.metadata.history import commits_up_to
from dv_spark.formats.delta.metadata.log import Log
from dv_spark.formats.delta.metadata.protocol import ColumnMapping, column_mapping_mode
from dv_spark.formats.delta.metadata.replay import Replay
from dv_spark.formats.delta.metadata.schema import metadata_column, table_columns
from dv_spark.formats.delta.metadata.uris import resolve_uris
from dv_spark.formats.delta.scan.descriptors import descriptor_columns
from dv_spark.formats.delta.scan.partitions import parse_partition_values
from dv_spark.formats.delta.scan.stats import FileStats
from dv_spark.formats.delta.write.transaction import DeltaTransaction
from dv_spark.formats.failures import blaming
from dv_spark.model.bounds import Bounds, may_hold
from dv_spark.model.files import FILE_SCHEMA, FileSet, as_constants, constant_column
from dv_spark.model.predicates import Condition, Mask, Predicate, evaluate, fold
from dv_spark.model.schema import Matching, Reference
from dv_spark.model.snapshot import Commit, Protocol, Snapshot
from dv_spark.model.transaction import Intent, Transaction


class DeltaSnapshot(Snapshot):
    version: int
    rebases_dates = lists_input_files = True

    def __init__(
        self,
        log: Log,
        time_zone: str,
        reopen: "Callable[[], DeltaSnapshot]",
        version: int,
        replay: Replay,
    ) -> None:
        self.location, self.version, self.store = log.root, version, log.store
        self.replay, self._time_zone = replay, time_zone
        self.was_current = version == log.latest_version
        self._reopen, self.properties = reopen, replay.properties
        self._newest_file = log.segment(version).newest_file
        with reading(replay.metadata_file):
            self.identity = repr((log.root, replay.metadata.get("id"), self._newest_file))
            self._read_schema()
        self._hide([metadata_column()])
        self._partitions = {c.constant_key: c for c in self.columns if c.constant_key is not None}
        adds, parsed_stats = replay.live_files(list(self._partitions))
        try:
            self._hold(adds, parsed_stats)
        except DvError:
            # An audit goes on without the log file that holds the bad value.
            for path, some in replay.by_source(adds) if replay.keeps_faults else ():
                try:
                    self._hold(some, parsed_stats)
                except DvError as error:
                    raise blaming(path, error) from None
            raise

    @property
    def protocol(self) -> Protocol:
        stated = self.replay.protocol
        with reading(self.replay.metadata_file):
            return Protocol(
                stated["minReaderVersion"],
                stated["minWriterVersion"],
                frozenset(stated.get("readerFeatures") or ()),
                frozenset(stated.get("writerFeatures") or ()),
            )

    def advance(self) -> "DeltaSnapshot":
        log = Log(self.store, self.location)
        is_latest = log.exists and log.segment(log.latest_version).newest_file == self._newest_file
        return self if is_latest else self._reopen()

    def commits(self) -> Iterator[Commit]:
        return commits_up_to(Log(self.store, self.location), self.version, self.properties)

    def begin(self, intent: Intent) -> Transaction:
        return DeltaTransaction(self, intent)

    def added_by(self, commits: Sequence[LogFile]) -> "DeltaSnapshot":
        """A view of every add in these later commits, which must not have changed the schema."""
        view = copy.copy(self)
        view.identity = repr((self.identity, [commit.path for commit in commits]))
        if not commits:
            view._files, view.file_count = self._files.slice(0, 0), 0
            return view
        with reading(f"{self.location}/_delta_log"):
            adds = pa.concat_tables(c.file_actions(list(self._partitions))[0] for c in commits)
            adds = adds.filter(adds["is_add"])
            paths = resolve_uris(self.location, adds["path"].combine_chunks())
            adds = adds.drop_columns("path").append_column("path", paths)
            view._hold(adds.append_column("parsed_row", pa.nulls(len(adds), pa.int64())), [])
        return view

    def _hold(self, adds: pa.Table, parsed_stats: Sequence[pa.Array]) -> None:
        self._stats = FileStats(
            adds["stats"].combine_chunks(), adds["parsed_row"].combine_chunks(), parsed_stats
        )
        files = {"path": adds["path"], "size": adds["size"].fill_null(0)}
        files |= {"num_rows": self._stats.num_rows, **descriptor_columns(self.location, adds)}
        self._files, self.file_count = pa.table(files, FILE_SCHEMA), adds.num_rows
        for index, (key, column) in enumerate(self._partitions.items()):
            texts = adds[f"partition{index}"].combine_chunks()
            values = parse_partition_values(texts, column, self._time_zone)
            self._files = self._files.append_column(constant_column(key), as_constants(values))

    def _read_schema(self) -> None:
        replay, metadata = self.replay, self.replay.metadata
        provider = (metadata.get("format") or {}).get("provider", "parquet")
        if provider != "parquet":
            raise UnsupportedTableError(
                f"{self.location!r} holds {provider!r} files, and dv_spark reads only Parquet. "
                "Read it with the engine that wrote it."
            )
        mode = column_mapping_mode(self.location, replay.protocol, replay.properties)
        self.matching = Matching.ID if mode is ColumnMapping.ID else Matching.NAME
        self.columns = table_columns(self.location, replay.protocol, metadata, replay.properties)
        self.partitioned_by = {c.name for c in self.columns if c.constant_key is not None}

    def bounds(self, reference: Reference, predicate: Predicate) -> Bounds | None:
        return self._stats.bounds(reference) if self._files.num_rows else None

    def candidate_files(self, predicate: Predicate) -> pa.Table:
        count, bounds_of = self._files.num_rows, cache(self._stats.bounds)

        def test(condition: Condition) -> Mask:
            values = FileSet(self._files).constants(condition.reference.leaf.constant_key)
            if values is not None:
                return evaluate(condition, count, lambda _: values)
            return may_hold(condition, bounds_of(condition.reference), count)

        return self._files.filter(fold(predicate, count, test)) if count else self._files
