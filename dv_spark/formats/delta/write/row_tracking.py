"""Row ids: the columns that keep them in rewritten rows, and fresh ones for new files."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dv_spark.errors import UnsupportedTableError
from dv_spark.formats.delta.metadata.actions import LogFile, reading
from dv_spark.formats.delta.metadata.newest_actions import NewestActions
from dv_spark.formats.delta.metadata.protocol import is_set
from dv_spark.formats.delta.metadata.shapes import DOMAIN_METADATA, Line
from dv_spark.formats.delta.write.definition import Definition
from dv_spark.model.schema import Column, Derived

ID_COLUMN = "delta.rowTracking.materializedRowIdColumnName"
VERSION_COLUMN = "delta.rowTracking.materializedRowCommitVersionColumnName"
_DOMAIN, _MARK = "delta.rowTracking", "rowIdHighWaterMark"


def assigns_row_ids(table: Definition) -> bool:
    is_suspended = is_set(table.properties, "delta.rowTrackingSuspended")
    return "rowTracking" in table.features and not is_suspended


def row_id_columns(table: Definition) -> tuple[Column, ...]:
    """Empty unless the table promises that ids are stable. Files know them only by name."""
    if not (assigns_row_ids(table) and is_set(table.properties, "delta.enableRowTracking")):
        return ()
    columns = []
    for key, derived in ((ID_COLUMN, Derived.ROW_ID), (VERSION_COLUMN, Derived.SEQUENCE_NUMBER)):
        if not (name := table.properties.get(key)):
            raise UnsupportedTableError(
                f"{table.root!r} tracks rows, but lacks the property {key}. "
                "Set delta.enableRowTracking again with delta-spark."
            )
        plain = re.sub(r"\W", "_", name)
        columns.append(Column(plain, "long", stored_names=(name,), derived=derived))
    return tuple(columns)


class FreshRowIds:
    """They depend on the commits before ours, so each try for a version assigns them anew."""

    def __init__(self, table: Definition, log: NewestActions) -> None:
        self._root, self._is_on, self._log = table.root, assigns_row_ids(table), log
        self._state: Mapping[str, Any] | None = None

    def follow(self, winners: Iterable[LogFile]) -> None:
        for winner in winners if self._is_on else ():
            with reading(winner.path):
                for action in winner.actions(DOMAIN_METADATA):
                    if action["domain"] == _DOMAIN and not action.get("removed"):
                        self._state = dict(json.loads(action["configuration"]))

    def assigned(self, actions: Sequence[Line], version: int) -> Sequence[Line]:
        """The same actions with an id for each add that has none, and the new high-water mark."""
        if not self._is_on or not any(map(_lacks_id, actions)):
            return actions
        if self._state is None:
            self._state = self._log.domain(_DOMAIN)
        with reading(f"{self._root}/_delta_log"):
            mark = int(self._state.get(_MARK, -1))
        lines: list[Line] = []
        for line in actions:
            if _lacks_id(line):
                ids = {"baseRowId": mark + 1, "defaultRowCommitVersion": version}
                mark += json.loads(str(line["add"]["stats"]))["numRecords"]
                lines.append({"add": {**line["add"], **ids}})
            else:
                lines.append(line)
        state = json.dumps({**self._state, _MARK: mark}, separators=(",", ":"))
        domain = {"domain": _DOMAIN, "configuration": state, "removed": False}
        return [*lines, {"domainMetadata": domain}]


def _lacks_id(line: Line) -> bool:
    return "add" in line and line["add"].get("baseRowId") is None
