"""Reads the commits of a range, as far back as the log can still give them."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from typing import TYPE_CHECKING, NamedTuple

from dv_spark.errors import ConfigError, MissingFileError
from dv_spark.formats.delta.changes.schemas import Epoch
from dv_spark.formats.delta.metadata.actions import LogFile, reading
from dv_spark.formats.delta.metadata.history import read_commits
from dv_spark.formats.delta.metadata.log import Log
from dv_spark.formats.delta.metadata.protocol import (
    check_protocol,
    column_mapping_mode,
    properties_of,
)
from dv_spark.formats.delta.metadata.schema import table_columns
from dv_spark.formats.delta.metadata.shapes import (
    CHANGE_DATA,
    METADATA,
    PROTOCOL,
    FileAction,
    MetadataAction,
    ProtocolAction,
)
from dv_spark.model.snapshot import Commit

if TYPE_CHECKING:
    from dv_spark.formats.delta.snapshot import DeltaSnapshot

BEGINNING = -1
# Commits are searched before they are parsed. Any beyond this are fetched twice.
_HELD_BYTES = 128 << 20


class LoggedCommit(NamedTuple):
    commit: Commit
    path: str
    size: int
    held: LogFile | None
    epoch: Epoch
    changes_data: bool
    change_data: list[FileAction]


def earliest_start(log: Log, lowest: int, until: int) -> int:
    """The first version from `lowest` on that can be built, and has every later commit."""
    unbroken = sum(1 for _ in takewhile(log.commits.__contains__, range(until, lowest, -1)))
    for version in range(until - unbroken, until):
        with suppress(ConfigError, MissingFileError):
            if version == BEGINNING or log.segment(version):
                return version
    return until


def epoch_of(snapshot: "DeltaSnapshot") -> Epoch:
    replay = snapshot.replay
    return _epoch(snapshot.location, snapshot.version, replay.protocol, replay.metadata)


def commits_after(
    log: Log, start: "DeltaSnapshot | None", end: "DeltaSnapshot"
) -> Iterator[LoggedCommit]:
    protocol = start.replay.protocol if start else ProtocolAction()
    metadata = start.replay.metadata if start else MetadataAction()
    epoch, room = epoch_of(start) if start else None, _HELD_BYTES
    versions = range((start.version if start else BEGINNING) + 1, end.version + 1)
    for commit, file in read_commits(log, list(versions), end.properties):
        with reading(file.path):
            protocols, definitions = file.actions(PROTOCOL), file.actions(METADATA)
            if protocols or definitions or epoch is None:
                protocol, metadata = [protocol, *protocols][-1], [metadata, *definitions][-1]
                check_protocol(log.root, protocol)
                stated = _epoch(log.root, commit.version, protocol, metadata)
                epoch = epoch if epoch and epoch[1:] == stated[1:] else stated
        room -= file.held_bytes
        held = file if room >= 0 else None
        yield LoggedCommit(
            commit, file.path, file.size, held, epoch, file.changes_data, file.actions(CHANGE_DATA)
        )


def _epoch(root: str, version: int, protocol: ProtocolAction, metadata: MetadataAction) -> Epoch:
    properties = properties_of(metadata)
    mapping = column_mapping_mode(root, protocol, properties)
    return Epoch(version, mapping, table_columns(root, protocol, metadata, properties))
