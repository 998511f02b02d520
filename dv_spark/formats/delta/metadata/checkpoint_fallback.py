"""Builds a version from the newest checkpoint that can be used, or from none."""

from collections.abc import Callable
from typing import TypeVar

from dv_spark.errors import DvError
from dv_spark.formats.delta.metadata.actions import LogFile, read_log_files
from dv_spark.formats.delta.metadata.log import Log, Segment
from dv_spark.formats.delta.metadata.replay import Replay

Built = TypeVar("Built")
Faults = dict[str, DvError]


def build_version(
    log: Log, version: int, build: Callable[[Replay], Built], faults: Faults | None = None
) -> Built:
    """Never passes over a commit that it needs, nor a file that the store failed to deliver.

    An audit gives `faults`, and finds there the files that were passed over.
    """
    passed_over = {} if faults is None else faults
    fetched: dict[str, LogFile] = {}
    first_error: DvError | None = None
    in_doubt: list[Segment] = []
    # One JSON checkpoint may be in doubt because it was cut. Two show their writer's habit.
    for segment in log.segments(version, lambda c: len(in_doubt) > 1 and c.name.endswith(".json")):
        try:
            replay = Replay(log, segment, faults is not None, fetched)
            if not replay.is_in_doubt:
                return build(replay)
            if not in_doubt or segment.checkpoint != in_doubt[-1].checkpoint:
                in_doubt.append(segment)
        except DvError as error:
            commit = log.version_of(error._file)
            is_covered = commit is None or (in_doubt and commit <= in_doubt[0].base)
            if error._file is None or not is_covered:
                raise
            passed_over.setdefault(error._file, error)
            first_error = first_error or error
            if commit is not None:
                break
    if in_doubt:
        return build(Replay(log, in_doubt[0], faults is not None, fetched))
    assert first_error is not None
    raise _noted(first_error, f"Nothing else in the log gives version {version}.")


def build_for_audit(
    log: Log, version: int, build: Callable[[Replay], Built]
) -> tuple[Built, list[tuple[str, DvError]]]:
    """The newest version up to this one that can be built, and the files in the way."""
    faults: Faults = {}
    first_error, reached = None, version
    while True:
        try:
            built = build_version(log, reached, build, faults)
            break
        except DvError as error:
            if error._file is None:
                raise
            faults.setdefault(error._file, error)
            first_error, commit = first_error or error, log.version_of(error._file)
            below = log.reachable_below(log.segment(reached).base if commit is None else commit)
            if below is None:
                raise first_error from None
            reached = below
    if reached == version:
        return built, list(faults.items())
    for later in (v for v in log.commits if reached < v <= version):
        _check_commit(log, later, faults)
    note = f"Version {version} cannot be built, so version {reached} was audited."
    return built, [(path, _noted(error, note)) for path, error in faults.items()]


def _check_commit(log: Log, version: int, faults: Faults) -> None:
    file = log.commits[version]
    try:
        for _ in next(read_log_files(log.store, {log.path(file): file.size})).file_actions(()):
            pass
    except DvError as error:
        if error._file is None:
            raise
        faults.setdefault(error._file, error)


def _noted(error: DvError, note: str) -> DvError:
    noted = type(error)(f"{error} {note}")
    noted._file = error._file
    return noted
