"""Decides whether a commit is followed by a checkpoint."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from dv_spark.formats.delta.checkpoints.policy import Policy
from dv_spark.formats.delta.checkpoints.writer import write_checkpoint
from dv_spark.formats.delta.metadata.log import Log

if TYPE_CHECKING:
    from dv_spark.formats.delta.snapshot import DeltaSnapshot

_log = logging.getLogger("dv_spark")
_MOST_REMEMBERED = 1024
# For each table, the version at which this process last saw to a checkpoint. A snapshot that
# advances still names the checkpoint that it began from.
_seen_to: dict[tuple[str, str | None], int] = {}


def after_commit(snapshot: DeltaSnapshot, version: int) -> None:
    """`snapshot` is where the transaction that committed `version` began. Never raises."""
    if not version:
        return
    try:
        _write_if_due(snapshot, version)
    except Exception as error:
        _log.warning(
            "Version %d of %r is committed, but its checkpoint was not completed. The next is due "
            "after delta.checkpointInterval commits. %s",
            version,
            snapshot.store.without_secrets(snapshot.location),
            snapshot.store.without_secrets(f"{type(error).__name__}: {error}"),
        )


def _write_if_due(snapshot: DeltaSnapshot, version: int) -> None:
    """A multiple of the interval is due, and stays so if its writer died before the checkpoint."""
    replay = snapshot.replay
    table = snapshot.location, replay.metadata.get("id")
    due = version - version % Policy(replay.properties).interval
    if due <= max(replay.segment.base, _seen_to.get(table, 0)):
        return
    try:
        log = Log(snapshot.store, snapshot.location, replay.segment.base)
        if not log.has_checkpoint_between(due - 1, log.latest_version):
            write_checkpoint(snapshot, log, version)
    except Exception:
        _remember(table, version)  # A fault that lasts must not slow every commit.
        raise
    _remember(table, version)


def _remember(table: tuple[str, str | None], version: int) -> None:
    if len(_seen_to) >= _MOST_REMEMBERED:
        _seen_to.clear()
    _seen_to[table] = version
