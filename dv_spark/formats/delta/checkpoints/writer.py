"""Writes a checkpoint to the local disk, checks it, and only then gives it its name."""

from __future__ import annotations

import json
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import chain
from typing import IO, TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from dv_spark.errors import DvError
from dv_spark.formats.delta.checkpoints.layout import (
    FILE_ACTIONS,
    TABLE_ACTIONS,
    V2_ACTIONS,
    rows_of,
    with_fields,
)
from dv_spark.formats.delta.checkpoints.state import State
from dv_spark.formats.delta.checkpoints.totals import Totals, replayed_totals
from dv_spark.formats.delta.checkpoints.typed_copies import typed_copies
from dv_spark.formats.delta.metadata.checkpoint_fallback import build_version
from dv_spark.formats.delta.metadata.log import Log, read_hint
from dv_spark.formats.delta.metadata.replay import Replay
from dv_spark.formats.delta.metadata.shapes import Line
from dv_spark.storage import writing

if TYPE_CHECKING:
    from dv_spark.formats.delta.snapshot import DeltaSnapshot

SIDECAR_ACTIONS = 50_000


def write_checkpoint(snapshot: DeltaSnapshot, log: Log, version: int) -> None:
    """`snapshot` is an earlier version of the table, and `log` was listed after the commit."""
    build_version(log, version, partial(_write, snapshot, log))


def _write(snapshot: DeltaSnapshot, log: Log, replay: Replay) -> None:
    if replay.is_in_doubt or snapshot.replay.is_in_doubt:
        raise DvError(
            "Nothing shows that the JSON checkpoint before it is whole. "
            "Write one checkpoint with the engine that wrote that one."
        )
    if replay.metadata.get("id") != snapshot.replay.metadata.get("id"):
        raise DvError("Another table has taken the place of this one.")
    state = State(log, replay, _now_ms())
    if state.policy.is_protected(replay.protocol, replay.segment.version):
        return
    expected = replayed_totals(snapshot, log, replay)
    writer = _Writer(log, replay.segment.version, state, expected, snapshot.time_zone)
    if state.policy.is_v2(replay.protocol):
        writer.write_v2()
    else:
        writer.write_classic()


class _Writer:
    def __init__(
        self, log: Log, version: int, state: State, expected: Totals, time_zone: str
    ) -> None:
        self._log, self._version, self._state = log, version, state
        self._expected, self._time_zone = expected, time_zone
        self._written, self._actions, self._bytes = Totals(), 0, 0
        self._file_schema = self._as_stored(FILE_ACTIONS.empty_table()).schema

    def write_classic(self) -> None:
        """In one file, since the parts of two writers would share names and could be mixed."""
        schema = pa.schema([*self._file_schema, *TABLE_ACTIONS])
        with self._published(f"{self._version:020}.checkpoint.parquet") as file:
            with self._parquet(file, schema) as parquet:
                for actions in map(self._as_stored, self._state.file_actions()):
                    columns = {name: actions[name] for name in actions.column_names}
                    parquet.write_table(rows_of(columns, schema))
                parquet.write_table(pa.Table.from_pylist(self._state.table_actions(), schema))
            self._written.require(self._expected)
        self._point_at_it()

    def write_v2(self) -> None:
        schema = pa.schema([*self._file_schema, *TABLE_ACTIONS, *V2_ACTIONS])
        lines: list[Line] = [{"checkpointMetadata": {"version": self._version}}]
        sidecars: list[str] = []
        try:
            batches = self._state.file_actions()
            for first in batches:
                name = f"{self._version:020}.checkpoint.{uuid.uuid4()}.parquet"
                sidecars.append(f"{self._log.folder}/_sidecars/{name}")
                size = self._write_sidecar(sidecars[-1], chain([first], batches))
                lines.append({"sidecar": _file_entry(name, size)})
            self._written.require(self._expected)
        except Exception:
            writing.remove(self._log.store, sidecars)
            raise
        # From here on the sidecars stay, as an upload that seemed to fail may have arrived.
        name = f"{self._version:020}.checkpoint.{uuid.uuid4()}.parquet"
        with self._published(name) as file:
            with self._parquet(file, schema) as parquet:
                lines += self._state.table_actions()
                parquet.write_table(pa.Table.from_pylist(lines, schema))
            size = file.tell()
        self._point_at_it(v2Checkpoint=_file_entry(name, size))

    def _write_sidecar(self, path: str, batches: Iterable[pa.Table]) -> int:
        """Takes batches until it is full, and returns its size."""
        count = 0
        with writing.new_file(self._log.store, path) as file:
            with self._parquet(file, self._file_schema) as parquet:
                for actions in batches:
                    parquet.write_table(self._as_stored(actions))
                    if (count := count + len(actions)) >= SIDECAR_ACTIONS:
                        break
            return file.tell()

    def _as_stored(self, actions: pa.Table) -> pa.Table:
        adds, removes = (actions[name].combine_chunks() for name in FILE_ACTIONS.names)
        policy, unchanged = self._state.policy, pa.repeat(False, len(actions))
        fields: dict[str, pa.Array | None] = {} if policy.stats_as_json else {"stats": None}
        if policy.stats_as_struct:
            columns = self._state.columns
            fields |= typed_copies(adds, columns, policy.indexed_columns, self._time_zone)
        return pa.table(
            {
                "add": with_fields(adds, dataChange=unchanged, **fields),
                "remove": with_fields(removes, dataChange=unchanged),
            }
        )

    @contextmanager
    def _parquet(self, file: IO[bytes], schema: pa.Schema) -> Iterator[pq.ParquetWriter]:
        """Afterwards it counts what the file really holds."""
        with pq.ParquetWriter(file, schema, store_schema=False, write_page_checksum=True) as writer:
            yield writer
        file.flush()
        self._written.count_written(self._log.root, file.name)
        self._actions += pq.read_metadata(file.name).num_rows
        self._bytes += file.tell()

    def _published(self, name: str) -> AbstractContextManager[IO[bytes]]:
        return writing.published_file(self._log.store, f"{self._log.folder}/{name}")

    def _point_at_it(self, **more: object) -> None:
        """No store can compare and swap here. A hint that loses a race costs a longer listing."""
        hinted = read_hint(self._log.store, f"{self._log.folder}/_last_checkpoint").get("version")
        if type(hinted) is int and hinted >= self._version:
            return
        hint = {"version": self._version, "size": self._actions, "sizeInBytes": self._bytes}
        with self._published("_last_checkpoint") as file:
            line = json.dumps({**hint, "numOfAddFiles": self._written.files, **more})
            file.write(f"{line}\n".encode())


def _file_entry(name: str, size: int) -> dict[str, object]:
    return {"path": name, "sizeInBytes": size, "modificationTime": _now_ms()}


def _now_ms() -> int:
    return int(time.time() * 1000)
