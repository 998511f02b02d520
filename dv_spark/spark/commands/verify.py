"""Runs the audit of a snapshot on executors."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, fields, replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession

from dv_spark.errors import DvError
from dv_spark.execution.audit import Problem, ProblemKind, audit, metadata_problem
from dv_spark.formats.table_request import TableRequest
from dv_spark.model.delete_files import DeleteKind
from dv_spark.model.files import FileEntry, FileSet
from dv_spark.planning.query import Query
from dv_spark.planning.spec import ScanSpec
from dv_spark.planning.table_view import open_table
from dv_spark.spark.batches import map_files
from dv_spark.spark.conf import session_conf
from dv_spark.spark.table_names import in_session

_NAMES = [each.name for each in fields(Problem)]
# About 500 files to a task, so that progress can be seen.
_TASK_BYTES = 128 << 20


@dataclass(frozen=True)
class Report:
    problems: list[Problem]
    _counts: dict[str, int | None] = field(repr=False)

    @property
    def ok(self) -> bool:
        return not self.problems


def verify_table(spark: SparkSession, request: TableRequest) -> Report:
    conf = session_conf(spark)
    try:
        view = open_table(replace(in_session(spark, conf, request), keeps_faults=True))
        query = Query.of(view, replace(conf.settings, task_bytes=_TASK_BYTES)).with_columns(())
    except DvError as error:
        if error._file is None:
            raise
        nothing = {"version": None, "files": 0, "vectors": 0}
        return Report([metadata_problem(error._file, error)], nothing)
    schema = ", ".join(f"{name} string" for name in _NAMES)
    found = map_files(spark, query, partial(_audit_batches, query.spec), schema).collect()
    problems = [Problem(*row) for row in found] + list(_duplicates(query.files))
    problems += [
        ProblemKind.MISPLACED_VECTOR.at(*fault) for fault in view.snapshot.misplaced_vectors
    ]
    problems += [metadata_problem(*fault) for fault in view.snapshot.metadata_faults]
    vectors = int(query.files.has_deletes({DeleteKind.VECTOR}).sum())
    files = pc.count_distinct(query.files.paths).as_py()
    return Report(
        sorted(
            set(problems), key=lambda problem: (problem.data_file, problem.kind, problem.message)
        ),
        {"version": view.snapshot.version, "files": files, "vectors": vectors},
    )


def _audit_batches(spec: ScanSpec, files: Iterable[FileEntry]) -> Iterator[pa.RecordBatch]:
    schema = pa.schema(dict.fromkeys(_NAMES, pa.string()))
    yield pa.RecordBatch.from_pylist(list(map(asdict, audit(spec, files))), schema)


def _duplicates(files: FileSet) -> Iterator[Problem]:
    counts = pc.value_counts(files.paths)
    repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    members = defaultdict(list)
    for file in files.filter(pc.is_in(files.paths, repeated)):
        members[file.path].append(file)
    for twins in members.values():
        vectors = [twin.dv for twin in twins if twin.dv]
        places = ", ".join(f"{dv.path!r} at offset {dv.offset}" for dv in vectors)
        yield ProblemKind.DUPLICATE_VECTOR.at(
            twins[0].path,
            vectors[-1].path if vectors else None,
            f"{twins[0].path!r} is live {len(twins)} times, with the vectors {places}. Read or "
            "restore a version from before the commit that added the second.",
        )
