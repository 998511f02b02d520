"""Reads the actions of commits and checkpoints, file actions as Arrow columns."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import cast

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import pyarrow.parquet as pq

from dv_spark.errors import DvError, MissingFileError
from dv_spark.formats.delta.metadata.json_values import to_json
from dv_spark.formats.delta.metadata.shapes import (
    ADD,
    COMMIT_INFO,
    ActionKind,
    CommitInfo,
    FileAction,
    Shape,
)
from dv_spark.formats.delta.metadata.uris import resolve_uri, resolve_uris
from dv_spark.formats.failures import Damage, blaming, parsing
from dv_spark.formats.metadata_limits import require_short_lines
from dv_spark.storage.store import Store

_DESCRIPTOR_FIELDS = {
    "storageType": pa.string(),
    "pathOrInlineDv": pa.string(),
    "offset": pa.int64(),
    "sizeInBytes": pa.int64(),
    "cardinality": pa.int64(),
}
_ADD_FIELDS = ("path", "size", "partitionValues", "deletionVector", "stats", "stats_parsed")
_TYPED_COPIES = ("stats_parsed", "partitionValues_parsed")  # Only checkpoints may have these.
_JSON_BLOCK = 4 << 20
RESTORE = "Restore it from a backup, or read an earlier version."


def reading(path: str) -> AbstractContextManager[None]:
    return parsing("Delta log", path, RESTORE)


def parse_json_lines(data: bytes | pa.Buffer, schema: pa.Schema) -> pa.Table:
    options = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
    blocks = pyarrow.json.ReadOptions(block_size=_JSON_BLOCK, use_threads=False)
    return pyarrow.json.read_json(pa.BufferReader(data), blocks, options)


class LogFile:
    """A commit, a checkpoint or a sidecar."""

    def __init__(self, path: str, data: bytes) -> None:
        self.path = path
        self._data = data
        self._parquet = None
        with reading(path):
            if not data or data.isspace():
                raise Damage("it is empty")
            if path.endswith(".json"):
                require_short_lines(path, data)
            else:
                self._parquet = pq.ParquetFile(
                    pa.BufferReader(data),
                    coerce_int96_timestamp_unit="us",
                    page_checksum_verification=True,
                    pre_buffer=False,
                )

    def actions(self, kind: ActionKind[Shape]) -> list[Shape]:
        """The actions of a kind that is rare, as dictionaries."""
        name = kind.name
        with reading(self.path):
            if self._parquet is None:
                lines = (json.loads(line) for line in self._lines_with(f'"{name}"'.encode()))
                return [line[name] for line in lines if line.get(name) is not None]
            if not self.may_hold(kind):
                return []
            column = self._parquet.read([name], use_threads=False)[name]
            return [to_json(action) for action in column.drop_null()]

    @property
    def commit_info(self) -> CommitInfo:
        """Empty where a commit has none."""
        return next(iter(self.actions(COMMIT_INFO)), CommitInfo())

    def may_hold(self, kind: ActionKind[object]) -> bool:
        return self._parquet is None or kind.name in self._parquet.schema_arrow.names

    def kinds_from_the_end(self) -> Iterator[ActionKind[object]]:
        """The kinds of a JSON file's actions."""
        end = len(self._data)
        while end > 0:
            start = self._data.rfind(b"\n", 0, end)
            line, end = self._data[start + 1 : end].strip() or b"{}", start
            with reading(self.path):
                kinds = [kind for kind, action in json.loads(line).items() if action is not None]
            yield from map(ActionKind, kinds)

    def adds_of(
        self, root: str, locations: Collection[str]
    ) -> Iterator[tuple[str, FileAction, pa.Scalar | None]]:
        """The whole add actions of some files, between their locations and `stats_parsed`."""
        if self._parquet is None:
            for add in self.actions(ADD):
                if (location := resolve_uri(root, add["path"])) in locations:
                    yield location, without(add, _TYPED_COPIES), None
            return
        wanted = pa.array(list(locations), pa.string())
        with reading(self.path):
            for batch in self._parquet.iter_batches(columns=["add"], use_threads=False):
                adds = batch["add"].drop_null()
                found = resolve_uris(root, child(adds, "path").cast(pa.string()))
                is_wanted = pc.is_in(found, wanted)
                for place, row in zip(found.filter(is_wanted), adds.filter(is_wanted), strict=True):
                    stored = {k: to_json(v) for k, v in row.items() if k not in _TYPED_COPIES}
                    present = {name: value for name, value in stored.items() if value is not None}
                    yield place.as_py(), cast(FileAction, present), row.get("stats_parsed")

    def _lines_with(self, needle: bytes) -> Iterator[bytes]:
        end = 0
        for match in re.finditer(re.escape(needle), self._data):
            if match.start() >= end:
                start = self._data.rfind(b"\n", 0, match.start()) + 1
                end = self._data.find(b"\n", match.end()) + 1 or len(self._data)
                yield self._data[start:end]

    def file_actions(self, partition_keys: Sequence[str]) -> tuple[pa.Table, pa.Array | None]:
        """Adds and removes in the file's order, and their `stats_parsed` if it has those."""
        with reading(self.path):
            if self._parquet is None:
                return self._json_file_actions(partition_keys), None
            return self._parquet_adds(self._parquet, partition_keys)

    def _json_file_actions(self, partition_keys: Sequence[str]) -> pa.Table:
        shared = {"path": pa.string(), "deletionVector": pa.struct(_DESCRIPTOR_FIELDS)}
        add = shared | {"size": pa.int64(), "stats": pa.string()}
        if partition_keys:
            add["partitionValues"] = pa.struct(dict.fromkeys(partition_keys, pa.string()))
        schema = pa.schema({"add": pa.struct(add), "remove": pa.struct(shared)})
        try:
            lines = parse_json_lines(self._data, schema)
        except pa.ArrowInvalid:
            # Arrow's parser gives up on very long lines.
            documents = [json.loads(line) for line in self._data.splitlines() if line.strip()]
            lines = pa.Table.from_struct_array(pa.array(documents, pa.struct(schema)))
        lines = lines.filter(pc.or_(lines["add"].is_valid(), lines["remove"].is_valid()))
        adds, removes = lines["add"].combine_chunks(), lines["remove"].combine_chunks()
        is_add = adds.is_valid()
        path, dv = (pc.if_else(is_add, child(adds, name), child(removes, name)) for name in shared)
        values = [child(child(adds, "partitionValues"), key) for key in partition_keys]
        return _action_table(is_add, path, dv, adds, values)

    def _parquet_adds(
        self, file: pq.ParquetFile, partition_keys: Sequence[str]
    ) -> tuple[pa.Table, pa.Array | None]:
        """A checkpoint's removes are tombstones for files that it does not add."""
        wanted = [f"add.{name}" for name in _ADD_FIELDS]
        if "add" in file.schema_arrow.names:
            batches = file.iter_batches(columns=wanted, use_threads=False)
            chunks = [batch["add"].drop_null() for batch in batches]
        else:
            chunks = []
        adds = pa.concat_arrays(chunks) if chunks else pa.nulls(0)
        maps = child(adds, "partitionValues")
        if partition_keys and maps.null_count:
            # `partitionValues_parsed` is no stand-in: a value that did not parse is null in it.
            raise Damage("an add action has no partitionValues")
        values = [
            pc.map_lookup(maps, pa.scalar(key, maps.type.key_type), "last")
            if pa.types.is_map(maps.type)
            else maps
            for key in partition_keys
        ]
        table = _action_table(
            adds.is_valid(), child(adds, "path"), child(adds, "deletionVector"), adds, values
        )
        parsed = child(adds, "stats_parsed")
        return table, parsed if table["stats"].null_count and parsed.type.num_fields else None


def read_log_files(store: Store, sizes: Mapping[str, int | None]) -> Iterator[LogFile]:
    """Takes each file's path, and the size that a listing or a checkpoint gave for it."""
    contents = store.read_each(sizes)
    for path, expected in sizes.items():
        try:
            data = next(contents)
        except MissingFileError as error:
            # Reads run ahead, but their results and errors come in order.
            raise blaming(path, error) from None
        if len(data) < (expected or 0) and len(data) < (size := store.size(path)):
            raise DvError(
                f"The store delivered {len(data)} of the {size} bytes of {path!r}. "
                "Check that the store is reachable, then retry."
            )
        yield LogFile(path, data)


def without(action: FileAction, unwanted: Collection[str]) -> FileAction:
    return cast(FileAction, {name: v for name, v in action.items() if name not in unwanted})


def child(struct: pa.Array, name: str) -> pa.Array:
    """A field of a struct, or nulls where it has none: checkpoints differ in their columns."""
    if pa.types.is_struct(struct.type) and (index := struct.type.get_field_index(name)) >= 0:
        return pc.struct_field(struct, [index])
    return pa.nulls(len(struct))


def _action_table(
    is_add: pa.Array, path: pa.Array, dv: pa.Array, adds: pa.Array, partition: Sequence[pa.Array]
) -> pa.Table:
    columns = {
        "is_add": is_add,
        "path": path.cast(pa.string()),
        "size": child(adds, "size").cast(pa.int64()),
        "stats": child(adds, "stats").cast(pa.large_string()),
        **{name: child(dv, name).cast(kind) for name, kind in _DESCRIPTOR_FIELDS.items()},
        **{f"partition{index}": text.cast(pa.string()) for index, text in enumerate(partition)},
    }
    if path.null_count:
        raise Damage("a file action has no path")
    if dv.null_count < len(dv):
        for name in _DESCRIPTOR_FIELDS:
            lacking = pc.and_(pc.and_(is_add, dv.is_valid()), columns[name].is_null())
            if name != "offset" and pc.any(lacking).as_py():
                raise Damage(f"a deletion vector has no {name}")
    return pa.table(columns)
