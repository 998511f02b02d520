"""Checks the vectors of some files past any cache, and reports every problem."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from dv_spark.errors import (
    Check,
    CorruptVectorError,
    DvError,
    MissingFileError,
    UnsupportedTableError,
)
from dv_spark.execution.deletes.vector_loader import PendingVector, plan_vectors
from dv_spark.execution.lookahead import look_ahead
from dv_spark.execution.metrics import Metrics
from dv_spark.execution.parquet.footer import MAGIC
from dv_spark.execution.parquet.source import count_rows
from dv_spark.execution.scan import sharing_groups
from dv_spark.model.files import FileEntry
from dv_spark.planning.spec import ScanSpec
from dv_spark.storage.cache import Cache
from dv_spark.storage.store import Store

_ANY_ROW_COUNT = 1 << 63


class ProblemKind(Enum):
    """The values are what users see as a problem's `kind`."""

    MISSING_VECTOR = "missing"
    TRUNCATED_VECTOR = "truncated"
    MALFORMED_VECTOR = "malformed"
    BAD_CRC = "bad_crc"
    WRONG_CARDINALITY = "wrong_cardinality"
    POSITION_OUT_OF_RANGE = "position_out_of_range"
    DUPLICATE_VECTOR = "duplicate_vector"
    MISPLACED_VECTOR = "misplaced_vector"
    MISSING_DATA_FILE = "missing_data_file"
    DAMAGED_DATA_FILE = "damaged_data_file"
    UNREADABLE_DATA_FILE = "unreadable_data_file"
    MISSING_DELETE_FILE = "missing_delete_file"
    DAMAGED_DELETE_FILE = "damaged_delete_file"
    UNREADABLE_DELETE_FILE = "unreadable_delete_file"
    MISSING_METADATA = "missing_metadata"
    DAMAGED_METADATA = "damaged_metadata"
    UNREADABLE_METADATA = "unreadable_metadata"

    def at(self, data_file: str, vector_file: str | None, message: str) -> "Problem":
        return Problem(self.value, data_file, vector_file, message)


@dataclass(frozen=True)
class Problem:
    """`vector_file` is None for an inline vector, and for a file that has none.

    Where the kind ends in "_metadata", `data_file` is the metadata file.
    """

    kind: str
    data_file: str
    vector_file: str | None
    message: str


class _ParquetKinds(NamedTuple):
    missing: ProblemKind
    damaged: ProblemKind
    unreadable: ProblemKind

    def of(self, error: DvError) -> ProblemKind:
        """Raises an error that says nothing about the file."""
        if isinstance(error, MissingFileError):
            return self.missing
        if error._check is Check.PARQUET_STRUCTURE:
            return self.damaged
        if error._check is Check.PARQUET_DECODING:
            return self.unreadable
        raise error


_DATA_FILE_KINDS = _ParquetKinds(
    ProblemKind.MISSING_DATA_FILE, ProblemKind.DAMAGED_DATA_FILE, ProblemKind.UNREADABLE_DATA_FILE
)
_DELETE_FILE_KINDS = _ParquetKinds(
    ProblemKind.MISSING_DELETE_FILE,
    ProblemKind.DAMAGED_DELETE_FILE,
    ProblemKind.UNREADABLE_DELETE_FILE,
)
_METADATA_KINDS: dict[type[DvError], ProblemKind] = {
    MissingFileError: ProblemKind.MISSING_METADATA,
    UnsupportedTableError: ProblemKind.UNREADABLE_METADATA,
}
_VECTOR_KINDS = {
    Check.RANGE: ProblemKind.TRUNCATED_VECTOR,
    Check.CRC: ProblemKind.BAD_CRC,
    Check.CARDINALITY: ProblemKind.WRONG_CARDINALITY,
    Check.HIGHEST_POSITION: ProblemKind.POSITION_OUT_OF_RANGE,
}


class _Probe:
    """Looks at the last bytes of a Parquet file, and at its footer only if they leave a doubt."""

    def __init__(self, store: Store, path: str, size: int) -> None:
        self._store, self._path, self._size = store, path, size
        self.ending = store.fetch(path, size - 4, size + 1) if size > 4 else None

    def rows(self, recorded: int | None) -> int:
        if recorded is not None and self.ending and self.ending.result() == MAGIC:
            return recorded
        return count_rows(self._store, self._path, self._size)


def metadata_problem(path: str, error: DvError) -> Problem:
    kind = _METADATA_KINDS.get(type(error), ProblemKind.DAMAGED_METADATA)
    return kind.at(path, None, str(error))


class _FileAudit:
    def __init__(self, file: FileEntry, vector: PendingVector, store: Store) -> None:
        self._file, self._vector, self._store = file, vector, store
        self.cost = file.dv.size if file.dv else 0

    def start(self) -> None:
        self._vector.start()
        self._probe = _Probe(self._store, self._file.path, self._file.size)

    def cancel(self) -> None:
        self._vector.cancel()
        if self._probe.ending:
            self._probe.ending.cancel()

    def problems(self) -> Iterator[Problem]:
        file, num_rows = self._file, self._file.num_rows
        names = file.path, file.dv.path if file.dv else None
        try:
            num_rows = self._probe.rows(num_rows)
        except DvError as error:
            yield _DATA_FILE_KINDS.of(error).at(*names, str(error))
        try:
            self._vector.load(_ANY_ROW_COUNT if num_rows is None else num_rows)
        except MissingFileError as error:
            yield ProblemKind.MISSING_VECTOR.at(*names, str(error))
        except CorruptVectorError as error:
            kind = _VECTOR_KINDS.get(error._check, ProblemKind.MALFORMED_VECTOR)
            yield kind.at(*names, str(error))


def audit(spec: ScanSpec, files: Iterable[FileEntry]) -> Iterator[Problem]:
    """A store that cannot be reached is an error, since it says nothing about the table."""
    store, settings = spec.store, spec.settings
    for group in sharing_groups(files, settings.prefetch_bytes // 2):
        vectors = plan_vectors(group, store, Cache(), Metrics())
        checks = (_FileAudit(*pair, store) for pair in zip(group, vectors, strict=True))
        window = (settings.prefetch_bytes // 2, settings.prefetch_files, False)
        with closing(look_ahead(checks, *window)) as started:
            yield from (problem for check in started for problem in check.problems())
        yield from _delete_file_problems(store, group)


def _delete_file_problems(store: Store, files: Iterable[FileEntry]) -> Iterator[Problem]:
    scopes = {scope.digest: (scope, file) for file in files for scope in file.scopes}
    for scope, file in scopes.values():
        for path, probe in [(f.path, _Probe(store, f.path, f.size)) for f in scope.files]:
            try:
                probe.rows(0)
            except DvError as error:
                yield _DELETE_FILE_KINDS.of(error).at(file.path, path, str(error))
