"""A checkpoint, and the checks that it is whole."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from dv_spark.errors import MissingFileError
from dv_spark.formats.delta.metadata.actions import LogFile, read_log_files, reading
from dv_spark.formats.delta.metadata.log import Log
from dv_spark.formats.delta.metadata.shapes import (
    ADD,
    CHECKPOINT_METADATA,
    METADATA,
    PROTOCOL,
    REMOVE,
    SIDECAR,
    ActionKind,
    Shape,
)
from dv_spark.formats.delta.metadata.uris import resolve_uri
from dv_spark.formats.failures import Damage

_FILE_KINDS = (ADD, REMOVE, SIDECAR)
_REQUIRED_KINDS = (PROTOCOL, METADATA, CHECKPOINT_METADATA)


class Checkpoint:
    def __init__(self, log: Log, version: int, parts: Sequence[LogFile]) -> None:
        self._log, self._version, self._parts = log, version, parts
        self._add_count: int | None = None
        self.is_in_doubt = False  # Nothing shows that it is whole, and nothing that it is not.
        self.path = parts[0].path
        with reading(self.path):
            self.protocol, self.metadata = self._required(PROTOCOL), self._required(METADATA)
            if self.path.endswith(".json"):
                self._check_ending()

    def _required(self, kind: ActionKind[Shape]) -> tuple[str, Shape]:
        """An action, after the path of the part that holds it."""
        for part in reversed(self._parts):
            if found := part.actions(kind):
                return part.path, found[-1]
        raise Damage(f"the checkpoint has no {kind.name} action")

    def _check_ending(self) -> None:
        """JSON that was cut at a line end still parses.

        Writers keep file actions together, so a required action behind them shows that all are
        there. Otherwise only a count from elsewhere can.
        """
        tags = self._required(CHECKPOINT_METADATA)[1].get("tags") or {}
        is_closed = False
        for kind in self._parts[0].kinds_from_the_end():
            if kind in _FILE_KINDS:
                if is_closed:
                    return
                break
            is_closed |= kind in _REQUIRED_KINDS
        stated = (int(n) for n in self._stated_add_counts(tags) if str(n).isdecimal())
        self._add_count = next(stated, None)
        self.is_in_doubt = self._add_count is None

    def _stated_add_counts(self, tags: Mapping[str, str]) -> Iterator[Any]:
        yield tags.get("numOfAddFiles")
        yield self._hint(f"{self._version:020}.crc").get("numFiles")
        if (last := self._hint("_last_checkpoint")).get("version") == self._version:
            yield last.get("numOfAddFiles")

    def _hint(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads(self._log.store.read(f"{self._log.folder}/{name}")))
        except (MissingFileError, ValueError, TypeError):
            return {}

    def adds(self, partition_keys: Sequence[str]) -> list[tuple[str, pa.Table, pa.Array | None]]:
        """For each part and sidecar: its path, its adds and their `stats_parsed`."""
        with reading(self.path):
            sizes = {
                resolve_uri(f"{self._log.folder}/_sidecars", one["path"]): one.get("sizeInBytes")
                for part in self._parts
                for one in part.actions(SIDECAR)
            }
            found = [(part.path, *part.file_actions(partition_keys)) for part in self._parts]
            for sidecar in read_log_files(self._log.store, sizes):
                with reading(sidecar.path):
                    if not sidecar.may_hold(ADD) and not sidecar.may_hold(REMOVE):
                        raise Damage("the sidecar has no column of file actions")
                found.append((sidecar.path, *sidecar.file_actions(partition_keys)))
            found = [(path, rows.filter(rows["is_add"]), stats) for path, rows, stats in found]
            count = sum(rows.num_rows for _, rows, _ in found)
            if count < (self._add_count or 0):
                raise Damage(f"expected {self._add_count} add actions, found {count}")
        return found
