"""Which statistics a table wants of each field, by its write.metadata.metrics.* properties."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from dv_spark.formats.iceberg.metadata.schema import SchemaReader
from dv_spark.formats.iceberg.metadata.shapes import Bound, ContentFile
from dv_spark.formats.iceberg.metadata.table import TableMetadata
from dv_spark.model.column_kinds import Kind
from dv_spark.model.schema import Column, ColumnPath

_PREFIX = "write.metadata.metrics."
_MOST_INFERRED = 100
# In bytes. The first is what the default of 16 characters can take.
_USUAL_BOUND, _FULL_BOUND = 64, 1 << 16
_TRUNCATE = re.compile(r"truncate\(([1-9]\d*)\)")


class _Mode(NamedTuple):
    is_measured: bool
    longest: int | None  # None keeps values out of the metadata.


_NONE, _USUAL = _Mode(False, None), _Mode(True, _USUAL_BOUND)
_NAMED = {"none": _NONE, "counts": _Mode(True, None), "full": _Mode(True, _FULL_BOUND)}


class MetricsModes:
    def __init__(self, metadata: TableMetadata) -> None:
        properties, reader = metadata.properties, SchemaReader(metadata)
        leaves = [r for r in reader.current_references().values() if r.leaf.is_primitive]
        default = _mode(properties.get(f"{_PREFIX}default"))
        most = _most_inferred(properties)
        self._fields: dict[int | None, tuple[ColumnPath, Column, _Mode]] = {}
        for index, each in enumerate(sorted(leaves, key=lambda each: len(each.path))):
            mode = _mode(properties.get(f"{_PREFIX}column.{each}")) or default
            mode = mode or (_USUAL if index < most else _NONE)
            self._fields[each.leaf.field_id] = each.path, each.leaf, mode

    @property
    def measured(self) -> frozenset[ColumnPath]:
        return frozenset(path for path, _, mode in self._fields.values() if mode.is_measured)

    @property
    def longest_bound(self) -> int | None:
        """That of the most generous field. `limited` holds each to its own."""
        return max(filter(None, (mode.longest for *_, mode in self._fields.values())), default=None)

    def limited(self, file: ContentFile) -> ContentFile:
        """Without the bounds that say more than their own field's mode allows."""
        lower, upper = file.get("lower_bounds") or (), file.get("upper_bounds") or ()
        hidden = {bound["key"] for bound in (*lower, *upper) if not self._allows(bound)}
        return {
            **file,
            "lower_bounds": [bound for bound in lower if bound["key"] not in hidden],
            "upper_bounds": [bound for bound in upper if bound["key"] not in hidden],
        }

    def _allows(self, bound: Bound) -> bool:
        _, column, mode = self._fields[bound["key"]]
        is_cut = column.kind in (Kind.STRING, Kind.BINARY) and not column.is_uuid
        return mode.longest is not None and not (is_cut and len(bound["value"]) > mode.longest)


def _mode(text: str | None) -> _Mode | None:
    """As in Iceberg's Java library, a mode that is misspelt counts as not given."""
    text = (text or "").strip().lower()
    return _Mode(True, int(match[1])) if (match := _TRUNCATE.fullmatch(text)) else _NAMED.get(text)


def _most_inferred(properties: Mapping[str, str]) -> int:
    text = properties.get(f"{_PREFIX}max-inferred-column-defaults", "")
    return int(text) if text.isdecimal() else _MOST_INFERRED
