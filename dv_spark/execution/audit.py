"""Checks the vectors of some files past any cache, and reports every problem."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass

from dv_spark.errors import CorruptVectorError, DvError, MissingFileError, UnsupportedTableError
from dv_spark.execution.deletes.vector_loader import PendingVector, plan_vectors
from dv_spark.execution.lookahead import look_ahead
from dv_spark.execution.metrics import Metrics
from dv_spark.execution.parquet.source import count_rows
from dv_spark.execution.scan import sharing_groups
from dv_spark.model.files import FileEntry
from dv_spark.planning.spec import ScanSpec
from dv_spark.storage.cache import Cache
from dv_spark.storage.store import Store

_KINDS = {
    "range": "truncated",
    "CRC": "bad_crc",
    "cardinality": "wrong_cardinality",
    "highest position": "position_out_of_range",
}
_ANY_ROW_COUNT = 1 << 63


@dataclass(frozen=True)
class Problem:
    """`vector_file` is None for an inline vector, and for a file that has none.

    Where the kind ends in "_metadata", `data_file` is the metadata file.
    """

    kind: str
    data_file: str
    vector_file: str | None
    message: str


class _Probe:
    """Looks at the last bytes of a Parquet file, and at its footer only if they leave a doubt."""

    def __init__(self, store: Store, path: str, size: int) -> None:
        self._store, self._path, self._size = store, path, size
        self.ending = store.fetch(path, size - 4, size + 1) if size > 4 else None

    def rows(self, recorded: int | None) -> int:
        if recorded is not None and self.ending and self.ending.result() == b"PAR1":
            return recorded
        return count_rows(self._store, self._path, self._size)


def _kind_of(error: DvError, file_kind: str) -> str:
    if isinstance(error, MissingFileError):
        return f"missing_{file_kind}"
    if error._check == "Parquet":
        return f"damaged_{file_kind}"
    if error._check == "unreadable":
        return f"unreadable_{file_kind}"
    raise error


def metadata_problem(path: str, error: DvError) -> Problem:
    states = {MissingFileError: "missing", UnsupportedTableError: "unreadable"}
    return Problem(f"{states.get(type(error), 'damaged')}_metadata", path, None, str(error))


class _Check:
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
            yield Problem(_kind_of(error, "data_file"), *names, str(error))
        try:
            self._vector.load(_ANY_ROW_COUNT if num_rows is None else num_rows)
        except MissingFileError as error:
            yield Problem("missing", *names, str(error))
        except CorruptVectorError as error:
            yield Problem(_KINDS.get(error._check, "malformed"), *names, str(error))


def audit(spec: ScanSpec, files: Iterable[FileEntry]) -> Iterator[Problem]:
    """A store that cannot be reached is an error, since it says nothing about the table."""
    store, settings = spec.store, spec.settings
    for group in sharing_groups(files, settings.prefetch_bytes // 2):
        vectors = plan_vectors(group, store, Cache(), Metrics())
        checks = (_Check(*pair, store) for pair in zip(group, vectors, strict=True))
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
                yield Problem(_kind_of(error, "delete_file"), file.path, path, str(error))
