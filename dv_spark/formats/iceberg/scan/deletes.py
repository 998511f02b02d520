"""Matches deletes to data files as Iceberg's Java library does, in columns.

A position file that names its one data file applies to it whatever its own spec and partition.
"""

import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import CorruptVectorError
from dv_spark.formats.iceberg.metadata.locating import Locator
from dv_spark.formats.iceberg.metadata.manifests import Manifest, entries_of
from dv_spark.formats.iceberg.metadata.shapes import Content
from dv_spark.formats.iceberg.metadata.table import TableMetadata
from dv_spark.formats.iceberg.metadata.transforms import VOID
from dv_spark.formats.iceberg.scan import locations
from dv_spark.formats.iceberg.scan.entry_checks import is_vector, require_all_readable
from dv_spark.model.delete_files import SCOPES, encode_scopes
from dv_spark.model.snapshot import MisplacedVector

_NONE = -1
_VECTORS = pa.schema(
    {
        "file_path": pa.string(),
        **dict.fromkeys(("content_offset", "content_size_in_bytes", "record_count"), pa.int64()),
        **dict.fromkeys(("sequence_number", "partition", "data_file"), pa.int64()),
    }
)


def names_one_file(entries: pa.Table) -> np.ndarray:
    """Which entries are vectors or position files that name their data file."""
    is_named = pc.or_(*(entries[n].is_valid() for n in ("referenced_data_file", "bounded_path")))
    return np.asarray(pc.and_(pc.equal(entries["content"], Content.POSITION_DELETES), is_named))


class DeleteIndex:
    """Keeps the deletes that may apply to some data files, and drops the others as they come.

    Data files go by their number, and so do the partitions that they are in.
    """

    def __init__(self, data: Sequence[Manifest], metadata: TableMetadata, locator: Locator) -> None:
        self._specs, self._locator = metadata.specs, locator
        entries = entries_of(data)
        self._paths = locations.comparable(locator, entries["file_path"])
        self.repeated_paths = locations.repeated(self._paths)
        self._ages = np.asarray(entries["sequence_number"])
        self._partition_numbers: dict[tuple[int, str], int] = {}
        for manifest in data:
            for number in manifest.entries["partition"].unique().to_pylist():
                key = manifest.spec_id, repr(manifest.partitions[number])
                self._partition_numbers.setdefault(key, len(self._partition_numbers))
        self._partitions = np.concatenate([np.zeros(0, np.int64), *map(self._partitions_of, data)])
        self._vectors = [_VECTORS.empty_table()]
        self._files: dict[str, list[pa.Table]] = {scope: [] for scope in SCOPES}

    def add(self, deletes: Manifest) -> None:
        entries = deletes.entries
        if not entries.num_rows:
            return
        partitions = self._partitions_of(deletes)
        vectors = np.asarray(is_vector(entries))
        keys = np.asarray(entries["content"]) == Content.EQUALITY_DELETES
        is_named, data_files = self._data_files_of(entries)
        is_named &= ~keys
        require_all_readable(entries, among=vectors | ~is_named | (data_files != _NONE))
        placed = entries.select(_VECTORS.names[:-2])
        placed = pa.table([*placed.columns, partitions, data_files], _VECTORS.names)
        self._vectors.append(_filtered(placed, vectors & (data_files != _NONE)))
        is_global = all(field.transform == VOID for field in self._specs[deletes.spec_id])
        keys_scope = "table_keys" if is_global else "partition_keys"
        for scope, is_in_scope, groups in (
            ("own_positions", is_named & ~vectors, data_files),
            ("partition_positions", ~is_named & ~keys, partitions),
            (keys_scope, keys, np.zeros_like(partitions) if is_global else partitions),
        ):
            if (kept := is_in_scope & (groups != _NONE)).any():
                self._files[scope].append(self._delete_files(entries.filter(kept), groups[kept]))

    def reached(self) -> np.ndarray:
        """Which of the data files the deletes name or have in their scope, whatever their age."""

        def groups(*scopes: str) -> np.ndarray:
            found = (np.asarray(t["group"]) for scope in scopes for t in self._files[scope])
            return np.concatenate([np.zeros(0, np.int64), *found])

        reached = np.isin(self._partitions, groups("partition_positions", "partition_keys"))
        reached[groups("own_positions")] = True
        reached[np.asarray(pa.concat_tables(self._vectors)["data_file"])] = True
        return reached | bool(self._files["table_keys"])

    def attached_to(self, files: pa.Table, faults: list[MisplacedVector] | None = None) -> pa.Table:
        """Adds each data file's vector and scopes.

        An audit gives `faults`, to have them listed rather than raised. A file with several vectors
        is then listed once for each.
        """
        vectors = pa.concat_tables(self._vectors)
        owners = np.asarray(vectors["data_file"])
        self._check(vectors, owners, faults)
        rows = np.arange(files.num_rows)
        if faults is None:
            chosen = np.full(len(rows), _NONE)
            chosen[owners] = np.arange(len(owners))
        else:
            rows = np.unique(np.asarray(pc.index_in(self._paths, self._paths)))
            bare = np.setdiff1d(rows, owners)
            rows = np.append(owners, bare)
            order = np.argsort(rows, kind="stable")
            chosen = np.append(np.arange(len(owners)), np.full(len(bare), _NONE))[order]
            rows, files = rows[order], files.take(rows[order])
        own = vectors.take(pa.array(chosen, mask=chosen == _NONE))
        columns = {
            "dv_path": locations.actual(self._locator, own["file_path"]),
            "dv_offset": own["content_offset"],
            "dv_size": own["content_size_in_bytes"],
            "dv_cardinality": own["record_count"],
        }
        partitions = self._partitions[rows]
        # A vector replaces the position files, but not the equality files.
        for scope, groups in (
            ("own_positions", np.where(chosen == _NONE, rows, _NONE)),
            ("partition_positions", np.where(chosen == _NONE, partitions, _NONE)),
            ("partition_keys", partitions),
            ("table_keys", np.zeros_like(rows)),
        ):
            if self._files[scope]:
                column = _scopes(pa.concat_tables(self._files[scope]), groups, self._ages[rows])
                columns |= {scope: column} if column.null_count < len(column) else {}
        for name, column in columns.items():
            files = files.append_column(name, column)
        return files

    def _partitions_of(self, manifest: Manifest) -> np.ndarray:
        """Equal for two entries of data files' partitions exactly when spec and values are."""
        own = np.asarray(manifest.entries["partition"])
        numbers = np.full(len(manifest.partitions), _NONE)
        used = np.flatnonzero(np.bincount(own)).tolist()
        keys = ((manifest.spec_id, repr(manifest.partitions[number])) for number in used)
        numbers[used] = [self._partition_numbers.get(key, _NONE) for key in keys]
        return np.asarray(numbers[own])

    def _data_files_of(self, entries: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """Which entries name a data file, and its number if it is among ours."""
        stated = entries["referenced_data_file"]
        paths = locations.comparable(self._locator, pc.coalesce(stated, entries["bounded_path"]))
        numbers = np.asarray(pc.index_in(paths, self._paths).fill_null(_NONE)).astype(np.int64)
        # Two bounds that were cut short can be equal without being a path.
        is_path = pc.or_(stated.is_valid(), pc.ends_with(paths, ".parquet").fill_null(False))
        return np.asarray(is_path) | (numbers != _NONE), numbers

    def _delete_files(self, entries: pa.Table, groups: np.ndarray) -> pa.Table:
        """The entries are all of positions, or all of keys."""
        reach, ids = entries["sequence_number"], pa.repeat("[]", entries.num_rows)
        if entries["content"][0].as_py() == Content.EQUALITY_DELETES:
            reach = pc.subtract(reach, 1)
            as_text = entries["equality_ids"].combine_chunks().cast(pa.list_(pa.string()))
            stored = pc.binary_join(as_text, ",").dictionary_encode()
            distinct = (set(map(int, each.split(","))) for each in stored.dictionary.to_pylist())
            ids = pa.array([json.dumps(sorted(each)) for each in distinct]).take(stored.indices)
        return pa.table(
            {
                "group": groups,
                "path": locations.actual(self._locator, entries["file_path"]),
                "size": entries["file_size_in_bytes"].fill_null(0),
                "reach": reach,
                "equality_ids": ids,
            }
        )

    def _check(
        self, vectors: pa.Table, owners: np.ndarray, faults: list[MisplacedVector] | None
    ) -> None:
        is_shared = (np.bincount(owners)[owners] > 1) & (faults is None)
        is_older = np.asarray(vectors["sequence_number"]) < self._ages[owners]
        is_elsewhere = np.asarray(vectors["partition"]) != self._partitions[owners]
        for number in np.flatnonzero(is_shared | is_older | is_elsewhere):
            path, own = self._paths[owners[number]].as_py(), vectors["file_path"][number].as_py()
            if is_shared[number]:
                found = vectors.filter(owners == owners[number]).to_pylist()
                places = (f"{e['file_path']!r} at offset {e['content_offset']}" for e in found)
                problem = f"{len(found)} live deletion vectors: {', '.join(places)}"
            elif is_older[number]:
                problem = f"a deletion vector older than itself, in {own!r}"
            else:
                problem = f"a deletion vector of another partition, in {own!r}"
            message = (
                f"The data file {path!r} has {problem}. Read, or roll back to, a snapshot from "
                "before the commit that caused this."
            )
            if faults is None:
                raise CorruptVectorError(message)
            actual = self._locator.actual
            faults.append(MisplacedVector(actual(path), actual(own), message))


def _filtered(table: pa.Table, keep: np.ndarray) -> pa.Table:
    return table if keep.all() else table.filter(keep)


def _scopes(files: pa.Table, groups: np.ndarray, ages: np.ndarray) -> pa.DictionaryArray:
    """For each data file, the delete files of its group, unless it is newer than them all.

    Each list is stored once, however many data files it applies to.
    """
    own, reach = np.asarray(files["group"]), np.asarray(files["reach"])
    count, limits = max(own.max(), groups.max(initial=0)) + 1, np.iinfo(np.int64)
    furthest, oldest = np.full(count, limits.min), np.full(count, limits.max)
    np.maximum.at(furthest, own, reach)
    applies = (groups != _NONE) & np.isin(groups, own) & (furthest[groups] >= ages)
    np.minimum.at(oldest, groups[applies], ages[applies])
    is_used = np.bincount(groups[applies], minlength=count) > 0
    numbers, is_needed = np.cumsum(is_used) - 1, is_used[own] & (reach >= oldest[own])
    lists = encode_scopes(files.append_column("scope", pa.array(numbers[own])).filter(is_needed))
    indices = pa.array(numbers[groups], pa.int32(), mask=~applies)
    return pa.DictionaryArray.from_arrays(indices, lists)
