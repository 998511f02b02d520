"""Matches deletes to data files as Iceberg's Java library does, in time linear in their number.

A position file that names its one data file applies to it whatever its own spec and partition.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import CorruptVectorError, UnsupportedTableError
from dv_spark.formats.failures import Damage, blaming
from dv_spark.formats.iceberg.metadata.locating import Locator
from dv_spark.formats.iceberg.metadata.manifests import Manifest, lookup, refuse_encrypted
from dv_spark.formats.iceberg.metadata.shapes import Content, LiveFile, is_puffin
from dv_spark.formats.iceberg.metadata.table import TableMetadata
from dv_spark.formats.iceberg.metadata.transforms import VOID
from dv_spark.model.delete_files import SCOPES, DeleteFile, encode_scope
from dv_spark.model.files import FILE_SCHEMA
from dv_spark.model.snapshot import MisplacedVector

PATH_FIELD_ID = 2147483546
_STATISTICS = ["null_value_counts", "nan_value_counts", "lower_bounds", "upper_bounds"]
_VECTOR_COLUMNS = ("dv_path", "dv_offset", "dv_size", "dv_cardinality")


def partition_keys(manifest: Manifest) -> list[Hashable]:
    """Equal for two entries exactly when their spec and partition values are."""
    keys = [(manifest.spec_id, repr(values)) for values in manifest.partitions]
    return [keys[number] for number in manifest.entries["partition"].to_pylist()]


def require_readable(path: str, file_format: str, key_metadata: bytes | None) -> None:
    if key_metadata:
        raise refuse_encrypted(path)
    if file_format.lower() != "parquet":
        raise UnsupportedTableError(
            f"{path!r} is in the {file_format.upper()} format, and dv_spark reads only Parquet. "
            "Rewrite the table's files as Parquet, or use the Iceberg Spark runtime."
        )


def require_all_readable(entries: pa.Table) -> None:
    is_encrypted = pc.greater(pc.binary_length(entries["key_metadata"]), 0).fill_null(False)
    is_known = pc.or_(
        pc.equal(pc.utf8_lower(entries["file_format"]), "parquet"), is_vector(entries)
    )
    refused = entries.select(["file_path", "file_format", "key_metadata"])
    for entry in refused.filter(pc.or_(is_encrypted, pc.invert(is_known))).slice(0, 1).to_pylist():
        require_readable(*entry.values())


def is_vector(entries: pa.Table) -> pa.ChunkedArray:
    is_puffin = pc.equal(pc.utf8_lower(entries["file_format"]), "puffin")
    return pc.and_(pc.equal(entries["content"], Content.POSITION_DELETES), is_puffin)


def names_one_file(entries: pa.Table) -> pa.ChunkedArray:
    """Which entries are vectors or position files that name their data file."""
    lower, upper = (lookup(entries, side, PATH_FIELD_ID) for side in _STATISTICS[2:])
    is_named = pc.or_(
        entries["referenced_data_file"].is_valid(), pc.equal(lower, upper).fill_null(False)
    )
    return pc.and_(pc.equal(entries["content"], Content.POSITION_DELETES), is_named)


def require_complete(path: str, entries: pa.Table, field_ids: Collection[int]) -> None:
    """Checks that each delete entry of the manifest at `path` says what it deletes."""
    contents = set(entries["content"].unique().to_pylist())
    if contents <= {Content.DATA}:
        return
    if unknown := contents - set(Content):
        raise NotImplementedError(f"an entry has the content {min(unknown)}")
    for name in ("referenced_data_file", "content_offset", "content_size_in_bytes"):
        lacking = entries["file_path"].filter(pc.and_(is_vector(entries), entries[name].is_null()))
        if len(lacking):
            message = (
                f"The entry in {path!r} of a deletion vector in {lacking[0].as_py()!r} has no "
                f"{name}. Read a snapshot from before it was written."
            )
            raise blaming(path, CorruptVectorError(message))
    keys = entries.filter(pc.equal(entries["content"], Content.EQUALITY_DELETES))
    for entry in keys.select(["file_path", "equality_ids"]).to_pylist():
        if not entry["equality_ids"]:
            raise Damage(f"the entry of {entry['file_path']!r} does not say what it deletes")
        for field_id in entry["equality_ids"]:
            if field_id not in field_ids:
                raise Damage(f"an equality delete has the key {field_id}, which no schema has")


@dataclass
class _Scope:
    """Delete files that share a data file, a partition or the whole table."""

    files: list[DeleteFile] = field(default_factory=list)
    reach: int = -1  # The highest data sequence number that any of them applies to.
    oldest_data: int | None = None
    number: int | None = None

    def add(self, file: DeleteFile) -> None:
        self.files.append(file)
        self.reach = max(self.reach, file.reach)


class DeleteIndex:
    def __init__(
        self,
        manifests: Iterable[Manifest],
        metadata: TableMetadata,
        locator: Locator,
        data_paths: Collection[str],
    ) -> None:
        self._locator = locator
        self._vectors: dict[str, list[tuple[Hashable, LiveFile]]] = defaultdict(list)
        self._scopes: dict[Hashable, _Scope] = defaultdict(_Scope)
        # An audit sets this, to have faults listed rather than raised.
        self.faults: list[MisplacedVector] | None = None
        for manifest in manifests:
            is_global = all(f.transform == VOID for f in metadata.specs[manifest.spec_id])
            bounds = (lookup(manifest.entries, s, PATH_FIELD_ID) for s in _STATISTICS[2:])
            for entry, partition, lower, upper in zip(
                manifest.entries.drop_columns(_STATISTICS).to_pylist(),
                partition_keys(manifest),
                *(side.to_pylist() for side in bounds),
                strict=True,
            ):
                target = entry["referenced_data_file"]
                if entry["content"] == Content.POSITION_DELETES and is_puffin(entry):
                    self._add_vector(entry, partition)
                    continue
                if target is None and lower and lower == upper:
                    # Two bounds that were cut short can be equal without being a path.
                    bound = locator.comparable(lower.decode(errors="replace"))
                    target = bound if bound in data_paths or bound.endswith(".parquet") else None
                if entry["content"] == Content.EQUALITY_DELETES:
                    self._add_file(entry, ("keys", None if is_global else partition))
                elif target is None:
                    self._add_file(entry, ("positions", partition))
                elif locator.comparable(target) in data_paths:
                    self._add_file(entry, ("path", locator.comparable(target)))

    def _add_vector(self, entry: LiveFile, partition: Hashable) -> None:
        if entry["key_metadata"]:
            raise refuse_encrypted(entry["file_path"])
        target = self._locator.comparable(entry["referenced_data_file"])
        self._vectors[target].append((partition, entry))

    def _add_file(self, entry: LiveFile, scope: Hashable) -> None:
        path, sequence_number = entry["file_path"], entry["sequence_number"]
        require_readable(path, entry["file_format"], entry["key_metadata"])
        ids: tuple[int, ...] = ()
        if entry["content"] == Content.EQUALITY_DELETES:
            ids = tuple(sorted(set(entry["equality_ids"] or ())))
            sequence_number -= 1
        size = entry["file_size_in_bytes"] or 0
        file = DeleteFile(self._locator.actual(path), size, sequence_number, ids)
        self._scopes[scope].add(file)

    def columns(self, files: Iterable[tuple[str, Hashable, int]]) -> dict[str, pa.Array]:
        """For each data file (path, partition, sequence number), its vector and its scopes."""
        vectors: list[Sequence[str | int | None]] = []
        numbers: list[list[int | None]] = [[] for _ in SCOPES]
        used: list[_Scope] = []
        for path, partition, age in files:
            vector = self._vector_of(path, partition, age)
            vectors.append(vector or (None,) * len(_VECTOR_COLUMNS))
            # A vector replaces the position files, but not the equality files.
            keys = [None, None] if vector else [("path", path), ("positions", partition)]
            for column, key in zip(
                numbers, [*keys, ("keys", partition), ("keys", None)], strict=True
            ):
                scope = self._scopes.get(key)
                if scope is None or scope.reach < age:
                    column.append(None)
                    continue
                if scope.oldest_data is None:
                    scope.number, scope.oldest_data = len(used), age
                    used.append(scope)
                scope.oldest_data = min(scope.oldest_data, age)
                column.append(scope.number)
        # Each list is stored once, however many data files it applies to.
        lists = pa.array(
            [encode_scope(f for f in s.files if f.reach >= (s.oldest_data or 0)) for s in used],
            pa.large_binary(),
        )
        columns = {
            name: pa.array([vector[index] for vector in vectors], FILE_SCHEMA.field(name).type)
            for index, name in enumerate(_VECTOR_COLUMNS)
        }
        for name, column in zip(SCOPES, numbers, strict=True):
            if any(number is not None for number in column):
                columns[name] = pa.DictionaryArray.from_arrays(pa.array(column, pa.int32()), lists)
        return columns

    def vectors_of(self, path: str) -> list[tuple[Hashable, LiveFile]]:
        return self._vectors.get(path, [])

    def _vector_of(
        self, path: str, partition: Hashable, age: int
    ) -> Sequence[str | int | None] | None:
        found = self.vectors_of(path)
        if not found:
            return None
        own_partition, entry = found[0] if self.faults is None else found.pop()
        location, problem = self._locator.actual(entry["file_path"]), None
        if len(found) > 1 and self.faults is None:
            places = (f"{e['file_path']!r} at offset {e['content_offset']}" for _, e in found)
            problem = f"{len(found)} live deletion vectors: {', '.join(places)}"
        elif entry["sequence_number"] < age:
            problem = f"a deletion vector older than itself, in {entry['file_path']!r}"
        elif own_partition != partition:
            problem = f"a deletion vector of another partition, in {entry['file_path']!r}"
        if problem:
            message = (
                f"The data file {path!r} has {problem}. Read, or roll back to, a snapshot from "
                "before the commit that caused this."
            )
            if self.faults is None:
                raise CorruptVectorError(message)
            self.faults.append(MisplacedVector(self._locator.actual(path), location, message))
        frame = (entry["content_offset"], entry["content_size_in_bytes"])
        return location, *frame, entry["record_count"]
