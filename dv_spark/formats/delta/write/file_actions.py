"""The actions that add a file, replace its vector, or remove it."""

import json
import uuid
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any
from urllib.parse import quote

from dv_spark.formats.delta.metadata.json_values import dumps
from dv_spark.formats.delta.metadata.shapes import ROW_ID_FIELDS, FileAction, Line
from dv_spark.model.pending_change import Deletion, NewDeletes, NewFile, RemovedFile
from dv_spark.vectors import z85
from dv_spark.vectors.codec import FRAME_OVERHEAD

_SHARED_FIELDS = ("path", "size", *ROW_ID_FIELDS)
_DESCRIPTOR_FIELDS = ("storageType", "pathOrInlineDv", "offset", "sizeInBytes", "cardinality")


def naming(root: str, file: NewFile, partition: Mapping[str, object]) -> dict[str, object]:
    """The fields that the add of a data file shares with the action of a change data file."""
    path = quote(file.path.removeprefix(f"{root}/"), safe="/=")
    return {"path": path, "partitionValues": partition, "size": file.size}


def replacing(
    add: FileAction, deletes: Deletion, now_ms: int, changes_data: bool = True
) -> list[Line]:
    """The remove has the very path and descriptor of the add, or both files would stay live."""
    shared = _picked(add, _SHARED_FIELDS) | {"dataChange": changes_data}
    shared["partitionValues"] = dict(add.get("partitionValues") or {})
    if tags := add.get("tags"):
        shared["tags"] = dict(tags)
    remove = {**shared, "deletionTimestamp": now_ms, "extendedFileMetadata": True}
    if old := add.get("deletionVector"):
        remove["deletionVector"] = _picked(old, old)
    if isinstance(deletes, RemovedFile):
        return [{"remove": remove}]
    return [{"remove": remove}, {"add": with_vector({**_picked(add, add), **shared}, deletes)}]


def with_vector(add: Mapping[str, Any], deletes: NewDeletes) -> dict[str, object]:
    name = uuid.UUID(deletes.path.removesuffix(".bin").rpartition("_")[2])
    frame = (deletes.offset, deletes.size - FRAME_OVERHEAD, deletes.cardinality)
    vector = dict(zip(_DESCRIPTOR_FIELDS, ("u", z85.encode(name.bytes), *frame), strict=True))
    old = add.get("deletionVector")
    stats = _widened(add.get("stats"), deletes.num_rows, old["cardinality"] if old else 0)
    return {**add, "deletionVector": vector, "stats": stats}


def _picked(action: Mapping[str, object], names: Iterable[str]) -> dict[str, object]:
    return {name: action[name] for name in names if action.get(name) is not None}


def _widened(text: str | None, num_rows: int, deleted_before: int) -> str:
    """Bounds that still hold but may no longer be reached. Decimals keep all their digits."""
    try:
        stats = dict(json.loads(text or "{}", parse_float=Decimal))
    except (ValueError, TypeError):
        stats = {}
    if stats.get("tightBounds", True) and "nullCount" in stats:
        stats["nullCount"] = _all_null_as(stats["nullCount"], num_rows - deleted_before, num_rows)
    return dumps({"numRecords": num_rows} | stats | {"numRecords": num_rows, "tightBounds": False})


def _all_null_as(counts: Any, live: int, physical: int) -> Any:
    if isinstance(counts, dict):
        return {name: _all_null_as(count, live, physical) for name, count in counts.items()}
    return physical if counts == live else counts
