"""Replays the actions that only writers need: applications' transactions and domain metadata."""

import json
from collections.abc import Callable
from typing import Any

from dv_spark.formats.delta.metadata.actions import LogFile, read_log_files, reading
from dv_spark.formats.delta.metadata.log import Segment
from dv_spark.formats.delta.metadata.shapes import (
    DOMAIN_METADATA,
    TXN,
    ActionKind,
    SetTransaction,
    Shape,
)
from dv_spark.storage.store import Store


class NewestActions:
    """Reads from the newest commit back, since what a stream asks for is usually in its last."""

    def __init__(self, store: Store, root: str, segment: Segment) -> None:
        self._store, self._folder = store, f"{root}/_delta_log"
        files = segment.files if segment.version >= 0 else []
        self._sizes = [(f"{self._folder}/{file.name}", file.size) for file in reversed(files)]

    def transaction(self, app_id: str) -> SetTransaction | None:
        return self._find(TXN, lambda action: action["appId"] == app_id)

    def domain(self, name: str) -> dict[str, Any]:
        """The configuration of one of Delta's own domains. Empty if the table has none."""
        found = self._find(DOMAIN_METADATA, lambda action: action["domain"] == name)
        with reading(self._folder):
            is_live = found and not found.get("removed")
            return dict(json.loads(found["configuration"])) if found and is_live else {}

    def _find(self, kind: ActionKind[Shape], is_wanted: Callable[[Shape], bool]) -> Shape | None:
        start = 0
        while sizes := dict(self._sizes[start : 4 * start + 1]):
            for file in read_log_files(self._store, sizes):
                if (found := _last_in(file, kind, is_wanted)) is not None:
                    return found
            start += len(sizes)
        return None


def _last_in(
    file: LogFile, kind: ActionKind[Shape], is_wanted: Callable[[Shape], bool]
) -> Shape | None:
    with reading(file.path):
        return next(filter(is_wanted, reversed(file.actions(kind))), None)
