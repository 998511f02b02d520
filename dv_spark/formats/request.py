"""Which table a user asks for, at which version, and with which settings."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from enum import Enum
from typing import Any

from dv_spark.model.filters import Filters


class TableFormat(Enum):
    """The values are the names of Spark's connectors."""

    DELTA = "delta"
    ICEBERG = "iceberg"


@dataclass(frozen=True, repr=False)
class TableRequest:
    table: "str | os.PathLike[str]"
    version: int | str | None = None
    timestamp: str | date | None = None
    columns: Sequence[str] | None = None
    filters: Filters | None = None
    storage_options: Mapping[str, Any] | None = None
    catalog: Any = None
    relocate: bool = False
    time_zone: str = "UTC"
    s3a: Mapping[str, str] = field(default_factory=dict)
    spark_catalogs: Mapping[str, str] = field(default_factory=dict)
    format: TableFormat | None = None  # Set where it must not be detected.
    keeps_faults: bool = False  # For an audit, which lists what a reader would refuse.
