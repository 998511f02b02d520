"""Picks the live files that may match: by partition values first, and then by statistics."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import UnsupportedTableError
from dv_spark.formats.delta.metadata.action_columns import partition_column
from dv_spark.formats.delta.metadata.live_files import LiveFiles
from dv_spark.formats.delta.metadata.stats import has_bounds
from dv_spark.formats.delta.metadata.uris import resolve_uris
from dv_spark.formats.delta.scan.descriptors import descriptor_columns, require_known_storage
from dv_spark.formats.delta.scan.partitions import parse_partition_values
from dv_spark.model.bounds import Bounds, may_hold
from dv_spark.model.files import FILE_SCHEMA, as_constants, constant_column, origins_of
from dv_spark.model.predicates import Condition, Mask, Predicate, evaluate, fold
from dv_spark.model.schema import Column, Reference

# The values of the partition columns, by their constant keys.
Constants = Mapping[str | None, pa.Array]


class Partitioning:
    def __init__(self, columns: tuple[Column, ...], time_zone: str) -> None:
        self._columns = {c.constant_key: c for c in columns if c.constant_key is not None}
        self.keys, self._time_zone = list(self._columns), time_zone

    def values(self, adds: pa.Table) -> dict[str | None, pa.Array]:
        return {
            key: parse_partition_values(
                adds[partition_column(index)].combine_chunks(), column, self._time_zone
            )
            for index, (key, column) in enumerate(self._columns.items())
        }

    def may_match(self, predicate: Predicate, adds: pa.Table) -> Mask:
        return _may_match(predicate, len(adds), self.values(adds), {})


class FilePicker:
    def __init__(self, live: LiveFiles, partitioning: Partitioning) -> None:
        self.live, self._partitioning = live, partitioning
        self._rows = np.flatnonzero(live.is_live)
        names = list(map(partition_column, range(len(partitioning.keys))))
        self._constants = partitioning.values(live.actions.select(names).filter(live.is_live))
        require_known_storage(live.root, live.column("storageType"))

    def files(self, predicate: Predicate, with_row_ids: bool = False) -> pa.Table:
        places = self._in_partitions(predicate)
        references = [
            reference
            for reference in _tested(predicate)
            if reference.leaf.constant_key not in self._constants and has_bounds(reference)
        ]
        rows = self._rows[places]
        if references and len(rows):
            bounds = dict(zip(references, self.live.bounds(references, rows), strict=True))
            constants = {key: values.take(places) for key, values in self._constants.items()}
            rows = rows[_may_match(predicate, len(rows), constants, bounds)]
        wanted = np.zeros_like(self.live.is_live)
        wanted[rows] = True
        files = files_of(self.live, self._partitioning, wanted)
        return _with_row_ids(files, self.live, wanted) if with_row_ids else files

    def partition_texts(self, data_files: pa.Array) -> list[tuple[str | None, ...]]:
        """The partition values of these live files, as the log spells them."""
        names = list(map(partition_column, range(len(self._partitioning.keys))))
        batches = self.live.adds(self.live.is_live)
        adds = pa.concat_tables(each.select(["path", *names]) for each in batches)
        own = adds.take(pc.index_in(data_files, adds["path"].combine_chunks()))
        return [tuple(row[name] or None for name in names) for row in own.to_pylist()]

    def bounds(self, reference: Reference, predicate: Predicate) -> Bounds | None:
        """For an estimate, which is not worth reading the log again."""
        rows = self._rows[self._in_partitions(predicate)]
        if len(rows) and has_bounds(reference) and self.live.can_tell(reference, rows):
            return self.live.bounds([reference], rows)[0]
        return None

    def _in_partitions(self, predicate: Predicate) -> np.ndarray:
        count = len(self._rows)
        return np.flatnonzero(_may_match(predicate, count, self._constants, {}) if count else [])

    @cached_property
    def origins(self) -> frozenset[str]:
        live = self.live
        is_by_uri = pc.equal(live.column("storageType"), "p")
        uris = live.column("pathOrInlineDv").filter(is_by_uri).combine_chunks()
        places = [pa.array([f"{live.root}/"]), resolve_uris(live.root, uris)]
        return origins_of(pa.chunked_array([*places, *live.column("location").chunks]))


def files_of(live: LiveFiles, partitioning: Partitioning, wanted: Mask) -> pa.Table:
    """In the columns of a `FileSet`."""
    tables = []
    for adds in live.adds(wanted):
        columns = {name: adds[name] for name in ("path", "num_rows")}
        columns |= {"size": adds["size"].fill_null(0), **descriptor_columns(live.root, adds)}
        table = pa.table(columns, FILE_SCHEMA)
        for key, values in zip(partitioning.keys, partitioning.values(adds).values(), strict=True):
            table = table.append_column(constant_column(key), as_constants(values))
        tables.append(table)
    return pa.concat_tables(tables)


def _with_row_ids(files: pa.Table, live: LiveFiles, wanted: Mask) -> pa.Table:
    first_ids, versions = live.row_ids(wanted).columns
    if first_ids.null_count or versions.null_count:
        raise UnsupportedTableError(
            f"{live.root!r} sets delta.enableRowTracking, but some of its files have no row ids. "
            "Unset it and set it again with delta-spark, which assigns them."
        )
    return files.append_column("first_row_id", first_ids).append_column("sequence_number", versions)


def _tested(predicate: Predicate) -> list[Reference]:
    """The columns of its conditions. Statistics say nothing of an expression."""
    found: dict[Reference, None] = {}

    def note(condition: Condition) -> Mask:
        found[condition.reference] = None
        return np.ones(0, np.bool_)

    fold(predicate, 0, note)
    return list(found)


def _may_match(
    predicate: Predicate, count: int, constants: Constants, bounds: Mapping[Reference, Bounds]
) -> Mask:
    def test(condition: Condition) -> Mask:
        values = constants.get(condition.reference.leaf.constant_key)
        if values is not None:
            return evaluate(condition, count, lambda _: values)
        return may_hold(condition, bounds.get(condition.reference), count)

    return fold(predicate, count, test)
