"""Fast, checked PySpark scans of tables with deletion vectors.

The names in `__all__` are the whole public interface. Every submodule is private.
"""

from dv_spark.api.plan import FileScan, Plan
from dv_spark.api.reading import install, plan, read, verify
from dv_spark.api.writing import delete, migrate, upsert
from dv_spark.errors import (
    CommitConflictError,
    ConfigError,
    CorruptVectorError,
    DvError,
    MissingFileError,
    UnsupportedTableError,
)
from dv_spark.vectors.descriptor import DvDescriptor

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
    "delete",
    "install",
    "migrate",
    "plan",
    "read",
    "upsert",
    "verify",
]
