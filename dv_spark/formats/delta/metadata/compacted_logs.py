"""Tells which compacted logs may have lost remove actions.

Writers leave out the removes that have expired, as they do in a checkpoint. But a compacted log
lies on top of older files, so what those removes had hidden would come back.
"""

import re
from collections.abc import Mapping, Sequence

from dv_spark.errors import MissingFileError
from dv_spark.formats.delta.metadata.actions import read_log_files, reading
from dv_spark.formats.delta.metadata.log import Log, Segment, compacted_versions
from dv_spark.formats.delta.metadata.shapes import MetadataAction
from dv_spark.formats.failures import blaming
from dv_spark.storage.store import Listed

_HOUR_MS = 3_600_000
_HOURS_IN = {"week": 168, "day": 24, "hour": 1}
_AMOUNT = re.compile(r"(?<!\S)(\d{1,9})\s+(week|day|hour)s?\b")
# A remove may be dated when its transaction began, and by another clock.
_MARGIN_MS = 24 * _HOUR_MS


def retention_ms(metadata: MetadataAction) -> int:
    """For how long removes are kept, at least."""
    stated = dict(metadata.get("configuration") or {}).get("delta.deletedFileRetentionDuration")
    text = "1 week" if stated is None else str(stated).lower()
    amounts = [] if "-" in text else _AMOUNT.findall(text)
    return sum(int(count) * _HOURS_IN[unit] for count, unit in amounts) * _HOUR_MS


def with_all_removes(
    log: Log, segment: Segment, files: Sequence[Listed], retention: int
) -> list[Listed]:
    """These files of a segment, with the commits in place of each compacted log in doubt."""
    # One that begins the log has nothing to hide.
    spans = {file: span for file in files if (span := compacted_versions(file)) and span[0]}
    began = _beginnings(log, segment, spans)
    following = log.commits.get(segment.version + 1)
    sure = []
    for file in files:
        if file not in spans or _is_whole(file, began[file], following, retention):
            sure.append(file)
        elif all(version in log.commits for version in spans[file]):
            sure += (log.commits[version] for version in spans[file])
        else:
            error = MissingFileError(
                f"The compacted log {log.path(file)!r} may have left out expired removes, and "
                "some of its commits are missing. Restore them, or read another version."
            )
            raise blaming(log.path(file), error)
    return sure


def _is_whole(file: Listed, began: int, following: Listed | None, retention: int) -> bool:
    written = file.modified_ms
    # Its writer may have gone by the retention of a later version, which is not read here.
    if written is None or (following and (following.modified_ms or 0) <= written):
        return False
    return max(written - began, 0) + _MARGIN_MS < retention


def _beginnings(log: Log, segment: Segment, spans: Mapping[Listed, range]) -> dict[Listed, int]:
    """When the first commit of each was made. A copy of the table has new file times."""
    firsts = {file: log.commits[span[0]] for file, span in spans.items() if span[0] in log.commits}
    began = {file: firsts.get(file, segment.files[0]).modified_ms or 0 for file in spans}
    commits = read_log_files(log.store, {log.path(first): first.size for first in firsts.values()})
    for file, commit in zip(firsts, commits, strict=True):
        with reading(commit.path):
            if type(stated := commit.commit_info.get("timestamp")) is int:
                began[file] = min(began[file], stated)
    return began
