"""Fast, checked PySpark scans of tables with deletion vectors.

The names in `__all__` are the whole public interface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from dv_spark.errors import (
    CommitConflictError,
    ConfigError,
    CorruptVectorError,
    DvError,
    MissingFileError,
    UnsupportedTableError,
)
from dv_spark.vectors.descriptor import DvDescriptor

if TYPE_CHECKING:
    from dv_spark.api.plan import FileScan, Plan
    from dv_spark.api.reading import changes, history, install, plan, read, verify
    from dv_spark.api.writing import delete, migrate, purge, upsert

__all__ = [
    "CommitConflictError",
    "ConfigError",
    "CorruptVectorError",
    "DvDescriptor",
    "DvError",
    "FileScan",
    "MissingFileError",
    "Plan",
    "UnsupportedTableError",
    "changes",
    "delete",
    "history",
    "install",
    "migrate",
    "plan",
    "purge",
    "read",
    "upsert",
    "verify",
]

# Every new worker imports this package, and needs neither the table formats nor the writers.
_IMPORTED_WHEN_USED = {
    **dict.fromkeys(("FileScan", "Plan"), "dv_spark.api.plan"),
    **dict.fromkeys(
        ("changes", "history", "install", "plan", "read", "verify"), "dv_spark.api.reading"
    ),
    **dict.fromkeys(("delete", "migrate", "purge", "upsert"), "dv_spark.api.writing"),
}

if not TYPE_CHECKING:  # A type checker would take every misspelt name for one of these.

    def __getattr__(name: str) -> object:
        if name not in _IMPORTED_WHEN_USED:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_IMPORTED_WHEN_USED[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
