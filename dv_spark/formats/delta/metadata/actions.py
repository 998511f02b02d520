"""Reads the actions of commits and checkpoints, file actions a batch at a time."""

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import cast

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import MissingFileError
from dv_spark.formats.delta.metadata import large_file
from dv_spark.formats.delta.metadata.action_columns import (
    ActionBatch,
    child,
    from_json_lines,
    from_parquet_adds,
)
from dv_spark.formats.delta.metadata.json_values import to_json
from dv_spark.formats.delta.metadata.large_file import LargeFile, undelivered
from dv_spark.formats.delta.metadata.parquet_log import ParquetLog
from dv_spark.formats.delta.metadata.parsed_stats import stats_texts
from dv_spark.formats.delta.metadata.shapes import (
    ADD,
    CHECKPOINT_METADATA,
    COMMIT_INFO,
    METADATA,
    PROTOCOL,
    REMOVE,
    SIDECAR,
    ActionKind,
    CommitInfo,
    FileAction,
    Shape,
)
from dv_spark.formats.delta.metadata.uris import resolve_uri, resolve_uris
from dv_spark.formats.failures import Damage, blaming, parsing
from dv_spark.formats.metadata_limits import require_short_lines
from dv_spark.model.schema import Column
from dv_spark.storage.store import Store

_TYPED_COPIES = ("stats_parsed", "partitionValues_parsed")  # Only checkpoints may have these.
_OF_THE_TABLE = (PROTOCOL, METADATA, SIDECAR, CHECKPOINT_METADATA)
_SAMPLE_BYTES = 64 << 10
RESTORE = "Restore it from a backup, or read an earlier version."

# Each file's path, and the size that a listing or a checkpoint gave for it.
Sizes = Mapping[str, int | None]


def reading(path: str) -> AbstractContextManager[None]:
    return parsing("Delta log", path, RESTORE)


class LogFile:
    """A commit, a compacted log, a checkpoint or a sidecar."""

    def __init__(self, path: str, content: bytes | LargeFile) -> None:
        self.path = path
        self._content = content
        self._parquet = None
        self.size = content.size if isinstance(content, LargeFile) else len(content)
        self.held_bytes = 0 if isinstance(content, LargeFile) else self.size
        with reading(path):
            if not self.size or (isinstance(content, bytes) and content.isspace()):
                raise Damage("it is empty")
            if not path.endswith(".json"):
                self._parquet = ParquetLog(content)
            elif isinstance(content, bytes):
                require_short_lines(path, content)

    @property
    def stated_rows(self) -> int:
        """Of all kinds of actions. Only Parquet states it."""
        return self._parquet.num_rows if self._parquet else 0

    def actions(self, kind: ActionKind[Shape]) -> list[Shape]:
        """The actions of a kind that is rare, as dictionaries."""
        with reading(self.path):
            if self._parquet:
                return [to_json(action) for action in self._parquet.rare(kind.name)]
            is_gathered = isinstance(self._content, LargeFile) and kind in _OF_THE_TABLE
            return list(_actions_in([self._table_lines] if is_gathered else self._blocks(), kind))

    @property
    def commit_info(self) -> CommitInfo:
        """Empty where a commit has none."""
        with reading(self.path):
            return next(_actions_in(self._blocks(), COMMIT_INFO), CommitInfo())

    @property
    def changes_data(self) -> bool:
        """False for a commit that has no file actions, or says that they only move rows."""
        with reading(self.path):
            actions = (a for kind in (ADD, REMOVE) for a in _actions_in(self._blocks(), kind))
            return any(action.get("dataChange") is not False for action in actions)

    def may_hold(self, kind: ActionKind[object]) -> bool:
        return self._parquet is None or kind.name in self._parquet.kinds

    def sample(self) -> bytes:
        return hashlib.sha256(self._ending(_SAMPLE_BYTES)).digest()

    def _ending(self, length: int) -> bytes:
        if isinstance(self._content, bytes):
            return self._content[-length:]
        return self._content.between(max(self.size - length, 0), self.size)

    def kinds_from_the_end(self) -> Iterator[ActionKind[object]]:
        """The kinds of a JSON file's actions, as far back as its last block goes."""
        data = self._ending(self.held_bytes or large_file.BLOCK_BYTES)
        data = data if len(data) == self.size else data.partition(b"\n")[2]
        end = len(data)
        while end > 0:
            start = data.rfind(b"\n", 0, end)
            line, end = data[start + 1 : end].strip() or b"{}", start
            with reading(self.path):
                kinds = [kind for kind, action in json.loads(line).items() if action is not None]
            yield from map(ActionKind, kinds)

    def adds_of(
        self, root: str, locations: Collection[str], columns: Sequence[Column]
    ) -> Iterator[tuple[str, FileAction]]:
        """The whole add actions of some files, as a commit holds them, after their locations."""
        with reading(self.path):
            if self._parquet is None:
                for add in _actions_in(self._blocks(), ADD):
                    if (location := resolve_uri(root, add["path"])) in locations:
                        yield location, without(add, _TYPED_COPIES)
                return
            wanted = pa.array(list(locations), pa.string())
            for adds in self._parquet.whole_adds():
                found = resolve_uris(root, child(adds, "path").cast(pa.string()))
                is_wanted = pc.is_in(found, wanted)
                own = adds.filter(is_wanted)
                texts = stats_texts(own, columns).to_pylist()
                for place, row, text in zip(found.filter(is_wanted), own, texts, strict=True):
                    stored = {k: to_json(v) for k, v in row.items() if k not in _TYPED_COPIES}
                    present = {k: v for k, v in (stored | {"stats": text}).items() if v is not None}
                    yield place.as_py(), cast(FileAction, present)

    def file_actions(
        self,
        partition_keys: Sequence[str],
        stats_of: Collection[str] | None = None,
        numbers: Sequence[str] = (),
    ) -> Iterator[ActionBatch]:
        """Adds and removes. Those of Parquet are tombstones for other files, and are left out.

        `stats_of` names the top-level columns whose `stats_parsed` are needed, if not all.
        `numbers` names further fields of an add, which hold whole numbers.
        """
        with reading(self.path):
            if self._parquet is None:
                for block in self._blocks():
                    yield from_json_lines(block, partition_keys, numbers)
            else:
                for adds in self._parquet.adds(stats_of, numbers):
                    yield from_parquet_adds(adds, partition_keys, numbers)

    def whole_file_actions(self, types: pa.Schema) -> Iterator[tuple[str, pa.Array]]:
        """Batches of each kind that `types` names. Those of Parquet keep the file's own types."""
        with reading(self.path):
            if self._parquet:
                for kind in types:
                    batches = self._parquet.fields_of(kind.name, [f.name for f in kind.type])
                    yield from ((kind.name, actions) for actions in batches)
                return
            # Arrow's parser cannot read an object with unknown keys as a map.
            for block in self._blocks():
                lines = [json.loads(line) for line in block.split(b"\n") if line.strip()]
                for kind in types:
                    actions = [a for line in lines if (a := line.get(kind.name)) is not None]
                    if actions:
                        yield kind.name, pa.array(actions, kind.type)

    def parsed_stats_bytes(self) -> int:
        """About what all of `stats_parsed` would take in memory."""
        with reading(self.path):
            return self._parquet.parsed_stats_bytes() if self._parquet else 0

    def _blocks(self) -> Iterable[bytes]:
        return [self._content] if isinstance(self._content, bytes) else self._content.lines()

    @cached_property
    def _table_lines(self) -> bytes:
        """One pass over a large file finds them all."""
        lines: list[bytes] = []
        for block in self._blocks():
            spans = {span for kind in _OF_THE_TABLE for span in _lines_with(block, kind)}
            lines += (block[start:end] for start, end in sorted(spans))
        return b"".join(lines)


def _actions_in(blocks: Iterable[bytes], kind: ActionKind[Shape]) -> Iterator[Shape]:
    for block in blocks:
        for start, end in _lines_with(block, kind):
            if (action := json.loads(block[start:end]).get(kind.name)) is not None:
                yield action


def _lines_with(data: bytes, kind: ActionKind[object]) -> Iterator[tuple[int, int]]:
    needle, end = f'"{kind.name}"'.encode(), 0
    while (found := data.find(needle, end)) >= 0:
        end = data.find(b"\n", found) + 1 or len(data)
        yield data.rfind(b"\n", 0, found) + 1, end


def read_log_files(
    store: Store, sizes: Sizes, held: Mapping[str, LogFile] | None = None
) -> Iterator[LogFile]:
    """Those in `held` are not fetched again."""
    held = {path: held[path] for path in sizes if held and path in held}
    small = {p: n for p, n in sizes.items() if (n or 0) <= large_file.BLOCK_BYTES and p not in held}
    contents = store.read_each(small)
    for path, expected in sizes.items():
        if path not in small:
            yield held.get(path) or LogFile(path, LargeFile(store, path))
            continue
        try:
            data = next(contents)
        except MissingFileError as error:
            # Reads run ahead, but their results and errors come in order.
            raise blaming(path, error) from None
        if len(data) < (expected or 0) and len(data) < (size := store.size(path)):
            raise undelivered(path, len(data), size)
        yield LogFile(path, data)


def fetch_sample(store: Store, path: str, size: int) -> bytes:
    """As `LogFile.sample` gives it."""
    return hashlib.sha256(store.fetch(path, max(size - _SAMPLE_BYTES, 0), size).result()).digest()


def without(action: FileAction, unwanted: Collection[str]) -> FileAction:
    return cast(FileAction, {name: v for name, v in action.items() if name not in unwanted})
