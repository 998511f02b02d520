"""Lists a table's commits, and finds the version that was current at a time."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from itertools import takewhile

from dv_spark.errors import ConfigError, UnsupportedTableError
from dv_spark.formats.delta.metadata.actions import LogFile, read_log_files, reading
from dv_spark.formats.delta.metadata.log import Log
from dv_spark.model.snapshot import Commit
from dv_spark.model.times import format_millis


def commits_up_to(log: Log, version: int, properties: Mapping[str, str]) -> Iterator[Commit]:
    """Newest first, down to the first gap in the log."""
    return (commit for commit, _ in read_commits(log, kept_versions(log, version), properties))


def kept_versions(log: Log, version: int) -> list[int]:
    return list(takewhile(log.commits.__contains__, range(version, -1, -1)))


def read_commits(
    log: Log, versions: list[int], properties: Mapping[str, str]
) -> Iterator[tuple[Commit, LogFile]]:
    """Any of `kept_versions`, in any order. A commit's time may depend on all those before it."""
    file_times = _file_times(log, kept_versions(log, max(versions, default=-1))[::-1])
    dated_from = _first_with_in_commit_time(properties)
    sizes = {log.path(file): file.size for file in map(log.commits.__getitem__, versions)}
    for number, file in zip(versions, read_log_files(log.store, sizes), strict=True):
        with reading(file.path):
            info = file.commit_info
            is_dated = dated_from is not None and number >= dated_from
            timestamp_ms = int(info["inCommitTimestamp"]) if is_dated else file_times[number]
        yield Commit(number, timestamp_ms, info.get("operation") or ""), file


def version_at(log: Log, latest_properties: Mapping[str, str], timestamp_ms: int) -> int:
    """As in delta-spark, a time outside the table's history is an error."""
    oldest = log.oldest_readable_version
    versions = sorted(v for v in log.commits if v >= oldest)
    time_of: Callable[[int], int] | None = None
    if (since_version := _first_with_in_commit_time(latest_properties)) is not None:
        since_ms = int(latest_properties.get("delta.inCommitTimestampEnablementTimestamp", 0))
        earlier = [version for version in versions if version < since_version]
        if timestamp_ms >= since_ms or not earlier:
            versions, time_of = versions[len(earlier) :], cache(partial(_in_commit_time, log))
        else:
            versions = earlier
    if not versions:
        raise ConfigError(f"{log.root!r} has no commits left to date. Read it by version.")
    time_of = time_of or _file_times(log, versions).__getitem__

    index = bisect_right(versions, timestamp_ms, key=time_of) - 1
    if index < 0:
        problem, nearest = "before the oldest readable", versions[0]
    elif versions[index] == log.latest_version and timestamp_ms > time_of(versions[index]):
        problem, nearest = "after the latest", versions[index]
    else:
        if versions[index] < log.latest_version and versions[index] + 1 not in log.commits:
            raise ConfigError(
                f"The commit after version {versions[index]} of {log.root!r} is gone, and with it "
                "the time when that version ended. Read the table by version."
            )
        return versions[index]
    raise ConfigError(
        f"{format_millis(timestamp_ms)} is {problem} commit of {log.root!r}, made at "
        f"{format_millis(time_of(nearest))}. Give that time, or version {nearest}."
    )


def _first_with_in_commit_time(properties: Mapping[str, str]) -> int | None:
    if properties.get("delta.enableInCommitTimestamps", "").lower() != "true":
        return None
    return int(properties.get("delta.inCommitTimestampEnablementVersion", 0))


def _file_times(log: Log, versions: list[int]) -> dict[int, int]:
    """Modification times, raised where needed so that they increase with the version."""
    adjusted, previous = {}, -1
    for version in versions:
        modified = log.commits[version].modified_ms
        if modified is None:
            raise UnsupportedTableError(
                f"The store of {log.root!r} gives no modification times. Read it by version."
            )
        adjusted[version] = previous = max(modified, previous + 1)
    return adjusted


def _in_commit_time(log: Log, version: int) -> int:
    listed = log.commits[version]
    file = next(read_log_files(log.store, {log.path(listed): listed.size}))
    with reading(file.path):
        return int(file.commit_info["inCommitTimestamp"])
