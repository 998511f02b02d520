"""A version of a Delta table."""

import copy
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property, partial

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import DvError, MissingFileError, UnsupportedTableError
from dv_spark.formats.delta.changes.replaying import changed_files
from dv_spark.formats.delta.metadata.action_runs import ActionRun, Reading
from dv_spark.formats.delta.metadata.actions import LogFile, reading
from dv_spark.formats.delta.metadata.checkpoint_fallback import build_version
from dv_spark.formats.delta.metadata.history import commits_up_to
from dv_spark.formats.delta.metadata.kept_replays import Kept
from dv_spark.formats.delta.metadata.live_files import LiveFiles
from dv_spark.formats.delta.metadata.log import Log
from dv_spark.formats.delta.metadata.protocol import ColumnMapping, column_mapping_mode
from dv_spark.formats.delta.metadata.replay import Replay
from dv_spark.formats.delta.metadata.schema import metadata_column, table_columns
from dv_spark.formats.delta.metadata.shapes import FileAction
from dv_spark.formats.delta.metadata.tallies import tallies_up_to
from dv_spark.formats.delta.scan.picking import FilePicker, Partitioning, files_of
from dv_spark.formats.delta.write.transaction import DeltaTransaction
from dv_spark.formats.failures import blaming
from dv_spark.model.bounds import Bounds
from dv_spark.model.changes import ChangedFiles
from dv_spark.model.predicates import (
    TRUE,
    Predicate,
    all_of,
    conjuncts,
    describe,
    references,
    to_mask,
)
from dv_spark.model.schema import Matching, Reference
from dv_spark.model.snapshot import Commit, Protocol, Snapshot
from dv_spark.model.tallies import Tally
from dv_spark.model.transaction import Intent, Transaction


class DeltaSnapshot(Snapshot):
    version: int  # -1 in a table that its first commit has yet to create.
    rebases_dates = lists_input_files = True
    _gives_row_ids = False

    def __init__(
        self,
        log: Log,
        time_zone: str,
        reopen: "Callable[[Kept | None, int | None], DeltaSnapshot]",
        replay: Replay,
    ) -> None:
        self.location, self.version, self.store = log.root, replay.segment.version, log.store
        self.was_current = self.version < 0 or self.version == log.latest_version
        self.replay, self._reopen, self.properties = replay, reopen, replay.properties
        self._newest_file = log.commits.get(self.version) or replay.segment.files[-1]
        with reading(replay.metadata_file):
            self.identity = repr((log.root, replay.metadata.get("id"), self._newest_file))
            self._read_schema()
        self._hide([metadata_column()])
        self._partitioning = Partitioning(self.columns, time_zone)
        self.time_zone = time_zone
        replay.hold_files(self._partitioning.keys)
        # The files that are held, after the terms that they were pruned by, as text.
        self._held: tuple[frozenset[str], FilePicker] | None = None
        self.file_count = 0
        if replay.live:
            if replay.keeps_faults:
                self._blame_bad_values(replay.live)
            self._hold(replay.live)

    def _blame_bad_values(self, live: LiveFiles) -> None:
        """An audit goes on without the log file that holds a bad value."""
        try:
            files_of(live, self._partitioning, live.is_live)
        except DvError:
            for path, own in live.by_source():
                try:
                    files_of(live, self._partitioning, own)
                except DvError as error:
                    raise blaming(path, error) from None
            raise

    def _hold(self, live: LiveFiles, pruned_by: frozenset[str] = frozenset()) -> FilePicker:
        picker = FilePicker(live, self._partitioning)
        self._held, self.file_count = (pruned_by, picker), live.count
        return picker

    def _picker(self, predicate: Predicate) -> FilePicker:
        """Where the table is too large to hold, this reads the partitions that may match."""
        held, keys = self._held, self._partitioning.keys
        if held and not held[0]:
            return held[1]
        terms = {
            describe(term): term
            for term in conjuncts(predicate)
            if any(each.leaf.constant_key in keys for each in references(term))
        }
        if held and held[0] <= terms.keys():
            return held[1]
        keep = partial(self._partitioning.may_match, all_of(terms.values())) if terms else None
        log = Log(self.store, self.location, self.replay.segment.base)
        gone = MissingFileError(
            f"The log of {self.location!r} was cleaned up or rewritten after version "
            f"{self.version} was opened. Load the table again."
        )
        if log.files.get(self._newest_file.name) != self._newest_file:
            raise gone

        def read(replay: Replay) -> LiveFiles:
            # Where times are whole seconds, a table that was made again can list the same.
            if replay.metadata.get("id") != self.replay.metadata.get("id"):
                raise gone
            return replay.read_files(keys, keep)

        with reading(log.folder):
            live = build_version(log, self.version, read)
        return self._hold(live, frozenset(terms))

    @property
    def kept(self) -> Kept | None:
        """What a later version can be built on."""
        replay = self.replay
        is_dated = all(file.modified_ms is not None for file in replay.segment.files)
        is_sure = is_dated and not (replay.is_in_doubt or replay.keeps_faults)
        return Kept(replay, self.was_current) if is_sure else None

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
        later = self._reopen(self.kept, None)
        return self if later.replay is self.replay else later

    def commits(self) -> Iterator[Commit]:
        return commits_up_to(Log(self.store, self.location), self.version, self.properties)

    def tallies(self) -> Sequence[tuple[Commit, Tally]]:
        return tallies_up_to(Log(self.store, self.location), self.version, self.properties)

    def at_version(self, version: int) -> "DeltaSnapshot":
        return self if version == self.version else self._reopen(None, version)

    def changed_files(self, since: int | str | None) -> ChangedFiles:
        return changed_files(self, since)

    def live_files(self) -> LiveFiles:
        return self._picker(TRUE).live

    def begin(self, intent: Intent) -> Transaction:
        return DeltaTransaction(self, intent)

    def with_row_ids(self) -> "DeltaSnapshot":
        """A view whose files tell their first row id and their commit version."""
        view = copy.copy(self)
        view.identity, view._gives_row_ids = repr((self.identity, "row ids")), True
        return view

    def partition_texts(self, data_files: pa.Array) -> list[tuple[str | None, ...]]:
        return self._picker(TRUE).partition_texts(data_files)

    def added_by(self, commits: Sequence[LogFile]) -> "DeltaSnapshot":
        """A view of every add in these later commits, which must not have changed the schema."""
        view = copy.copy(self)
        view.identity = repr((self.identity, [commit.path for commit in commits]))
        how = Reading(self.store, self.location, self._partitioning.keys)
        run = ActionRun(how, commits, stats_room=sum(commit.size for commit in commits) * 2)
        view._hold(LiveFiles(self.location, [run], to_mask(run.actions["is_add"])))
        for cached in ("has_deletes", "file_bytes"):
            vars(view).pop(cached, None)
        return view

    def add_actions(self, data_files: Collection[str]) -> dict[str, FileAction]:
        return self.replay.add_actions(data_files, self.live_files())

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
        return self._picker(predicate).bounds(reference, predicate)

    def candidate_files(self, predicate: Predicate) -> pa.Table:
        return self._picker(predicate).files(predicate, self._gives_row_ids)

    def readable_origins(self, predicate: Predicate) -> frozenset[str]:
        return self._picker(predicate).origins

    @cached_property
    def has_deletes(self) -> bool:
        """Of a table that is too large to hold, it tells only whether there may be any."""
        held = self._held
        if held is None or held[0]:
            return "deletionVectors" in self.protocol.reader_features
        kinds = held[1].live.column("storageType")
        return bool(kinds.null_count < len(kinds))

    @cached_property
    def file_bytes(self) -> int:
        return int(pc.sum(self._picker(TRUE).live.column("size"), min_count=0).as_py())

    @property
    def held_bytes(self) -> int:
        return self._held[1].live.held_bytes if self._held else 0
