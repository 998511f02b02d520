"""Matches deletes to data files by the spec's scoping rules, in time linear in their number."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from dv_spark.errors import CorruptVectorError, DvError, UnsupportedTableError
from dv_spark.tables.delete_files import SCOPES, DeleteFile, encode_scope
from dv_spark.tables.files import FILE_SCHEMA
from dv_spark.tables.iceberg.locating import Locator
from dv_spark.tables.iceberg.manifests import (
    EQUALITY_DELETES,
    POSITION_DELETES,
    Manifest,
    lookup,
    refuse_encrypted,
)
from dv_spark.tables.iceberg.metadata import TableMetadata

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
        self._vectors: dict[str, list[tuple[Hashable, Mapping[str, Any]]]] = defaultdict(list)
        self._scopes: dict[Hashable, _Scope] = defaultdict(_Scope)
        self.equality_ids: set[int] = set()
        # An audit sets this, to have faults listed rather than raised.
        self.faults: list[tuple[str, str, str]] | None = None
        for manifest in manifests:
            is_global = all(f.transform == "void" for f in metadata.specs[manifest.spec_id])
            bounds = (lookup(manifest.entries, s, PATH_FIELD_ID) for s in _STATISTICS[2:])
            for entry, partition, lower, upper in zip(
                manifest.entries.drop_columns(_STATISTICS).to_pylist(),
                partition_keys(manifest),
                *(side.to_pylist() for side in bounds),
                strict=True,
            ):
                target = entry["referenced_data_file"]
                if (
                    entry["content"] == POSITION_DELETES
                    and entry["file_format"].lower() == "puffin"
                ):
                    self._add_vector(entry, partition)
                    continue
                if target is None and lower and lower == upper:
                    # Two bounds that were cut short can be equal without being a path.
                    bound = locator.comparable(lower.decode(errors="replace"))
                    target = bound if bound in data_paths or bound.endswith(".parquet") else None
                self._add_file(entry, partition, target, is_global)

    def _add_vector(self, entry: Mapping[str, Any], partition: Hashable) -> None:
        if entry["key_metadata"]:
            raise refuse_encrypted(entry["file_path"])
        for name in ("referenced_data_file", "content_offset", "content_size_in_bytes"):
            if entry[name] is None:
                raise CorruptVectorError(
                    f"The manifest entry of a deletion vector in {entry['file_path']!r} has no "
                    f"{name}. Read a snapshot from before it was written."
                )
        target = self._locator.comparable(entry["referenced_data_file"])
        self._vectors[target].append((partition, entry))

    def _add_file(
        self, entry: Mapping[str, Any], partition: Hashable, target: str | None, is_global: bool
    ) -> None:
        path, sequence_number = entry["file_path"], entry["sequence_number"]
        require_readable(path, entry["file_format"], entry["key_metadata"])
        ids: tuple[int, ...] = ()
        scope: Hashable
        if entry["content"] == POSITION_DELETES:
            scope = ("positions", partition, target and self._locator.comparable(target))
        elif entry["content"] == EQUALITY_DELETES and entry["equality_ids"]:
            ids = tuple(sorted(set(entry["equality_ids"])))
            scope = ("keys", None if is_global else partition)
            sequence_number -= 1
        else:
            raise DvError(
                f"The manifest entry of {path!r} does not say what it deletes. "
                "Read a snapshot from before it was written."
            )
        self.equality_ids.update(ids)
        size = entry["file_size_in_bytes"] or 0
        file = DeleteFile(self._locator.actual(path), size, sequence_number, ids)
        self._scopes[scope].add(file)

    def columns(self, files: Iterable[tuple[str, Hashable, int]]) -> dict[str, pa.Array]:
        """For each data file (path, partition, sequence number), its vector and its scopes."""
        vectors: list[Sequence[Any]] = []
        numbers: list[list[int | None]] = [[] for _ in SCOPES]
        used: list[_Scope] = []
        for path, partition, age in files:
            vector = self._vector_of(path, partition, age)
            vectors.append(vector or (None,) * len(_VECTOR_COLUMNS))
            # A vector replaces the position files, but not the equality files.
            keys = [None if vector else ("positions", partition, target) for target in (path, None)]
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

    def vectors_of(self, path: str) -> list[tuple[Hashable, Mapping[str, Any]]]:
        return self._vectors.get(path, [])

    def _vector_of(self, path: str, partition: Hashable, age: int) -> Sequence[Any] | None:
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
            self.faults.append((self._locator.actual(path), location, message))
        frame = (entry["content_offset"], entry["content_size_in_bytes"])
        return location, *frame, entry["record_count"]
