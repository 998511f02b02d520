"""Bounds on metadata, well above real use, so that hostile or broken input is refused quickly."""

import zlib
from typing import Any

import pyarrow as pa

from dv_spark.errors import UnsupportedTableError

# What a parser may raise when it meets a value of the wrong shape, type or size.
MALFORMED = (
    *(pa.ArrowException, ArithmeticError, AttributeError, LookupError),
    *(EOFError, OSError, RecursionError, TypeError, ValueError, zlib.error),
)
LONGEST_LOG_LINE = 64 << 20
DEEPEST_SCHEMA = 100
_NESTING_KEYS = (
    "type",
    "elementType",
    "keyType",
    "valueType",
    "sqlType",
    "element",
    "key",
    "value",
)


def require_short_lines(path: str, data: bytes) -> None:
    start = 0
    while len(data) - start > LONGEST_LOG_LINE:
        start = data.rfind(b"\n", start, start + LONGEST_LOG_LINE + 1) + 1
        if not start:
            raise UnsupportedTableError(
                f"The log file {path!r} has a line of more than {LONGEST_LOG_LINE >> 20} MiB, "
                "which is dv_spark's limit. Restore the file, or read an earlier version."
            )


def require_shallow(struct: Any) -> None:
    """Takes a schema in Delta's or Iceberg's JSON form."""
    level = [struct]
    for _ in range(DEEPEST_SCHEMA):
        holders = [part for kind in level for part in (kind, *(kind.get("fields") or ()))]
        level = [h[key] for h in holders for key in _NESTING_KEYS if isinstance(h.get(key), dict)]
        if not level:
            return
    raise too_deep()


def too_deep() -> UnsupportedTableError:
    return UnsupportedTableError(
        f"The schema is nested more than {DEEPEST_SCHEMA} levels deep, which is dv_spark's limit. "
        "Read the table with its native connector."
    )
