"""What a table's schema lacks to take rows of another shape.

A path names the parts of `Column.children`, so it passes "element", "key" and "value" on its way
through arrays and maps.
"""

from dataclasses import dataclass
from typing import Any

from dv_spark.model.schema import ColumnPath


@dataclass(frozen=True)
class AddedField:
    """It goes last in its struct. It and all its parts are optional."""

    parent: ColumnPath  # Empty at the top level.
    name: str
    spark_type: Any  # In Spark's JSON form.


@dataclass(frozen=True)
class Widened:
    path: ColumnPath
    type_name: str


SchemaChange = AddedField | Widened
