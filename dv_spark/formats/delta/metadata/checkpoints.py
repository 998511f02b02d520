"""A checkpoint, and the checks that it is whole."""

from collections.abc import Iterator, Mapping
from typing import Any

from dv_spark.formats.delta.metadata.actions import LogFile, read_log_files, reading
from dv_spark.formats.delta.metadata.log import Log, Segment, read_hint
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
# Parts are searched for the schema before their adds are read. Any beyond this are fetched twice.
_HELD_BYTES = 64 << 20


class Checkpoint:
    def __init__(self, log: Log, segment: Segment) -> None:
        self._log, self._version = log, segment.base
        self._sizes = {log.path(file): file.size for file in segment.checkpoint}
        self._held: dict[str, LogFile] = {}
        self._sidecars: dict[str, int | None] = {}
        self._add_count: int | None = None
        self.is_in_doubt = False  # Nothing shows that it is whole, and nothing that it is not.
        self.path = next(iter(self._sizes))
        protocol = metadata = None
        room = _HELD_BYTES
        for part in read_log_files(log.store, self._sizes):
            if (room := room - part.held_bytes) >= 0:
                self._held[part.path] = part
            protocol = _last(part, PROTOCOL) or protocol
            metadata = _last(part, METADATA) or metadata
            with reading(part.path):
                for one in part.actions(SIDECAR):
                    path = resolve_uri(f"{log.folder}/_sidecars", one["path"])
                    self._sidecars[path] = one.get("sizeInBytes")
        self.sample = part.sample()
        with reading(self.path):
            self.protocol = _required(protocol, PROTOCOL)
            self.metadata = _required(metadata, METADATA)
            if self.path.endswith(".json"):
                self._check_ending(part)

    def _check_ending(self, file: LogFile) -> None:
        """JSON that was cut at a line end still parses.

        Writers keep file actions together, so a required action behind them shows that all are
        there. Otherwise only a count from elsewhere can.
        """
        mark = _required(_last(file, CHECKPOINT_METADATA), CHECKPOINT_METADATA)[1]
        tags = mark.get("tags") or {}
        is_closed = False
        for kind in file.kinds_from_the_end():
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
        return read_hint(self._log.store, f"{self._log.folder}/{name}")

    def files(self) -> Iterator[LogFile]:
        """Its parts, and then its sidecars."""
        store = self._log.store
        yield from read_log_files(store, self._sizes, self._held)
        for sidecar in read_log_files(store, self._sidecars):
            with reading(sidecar.path):
                if not sidecar.may_hold(ADD) and not sidecar.may_hold(REMOVE):
                    raise Damage("the sidecar has no column of file actions")
            yield sidecar

    def require_all_adds(self, count: int) -> None:
        with reading(self.path):
            if count < (self._add_count or 0):
                raise Damage(f"expected {self._add_count} add actions, found {count}")


def _last(part: LogFile, kind: ActionKind[Shape]) -> tuple[str, Shape] | None:
    """An action, after the path of the part that holds it."""
    found = part.actions(kind)
    return (part.path, found[-1]) if found else None


def _required(found: tuple[str, Shape] | None, kind: ActionKind[Shape]) -> tuple[str, Shape]:
    if found is None:
        raise Damage(f"the checkpoint has no {kind.name} action")
    return found
