"""The schema and partition spec of a new table."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any

from dv_spark.errors import ConfigError, suggestion
from dv_spark.formats.iceberg.catalogs.updates import Definition
from dv_spark.formats.iceberg.metadata.shapes import FieldType, SchemaField, SpecField, TableSchema
from dv_spark.formats.iceberg.metadata.table import FIRST_PARTITION_FIELD_ID
from dv_spark.formats.iceberg.metadata.transforms import Transform, TransformKind

_TYPES = {
    **{kind: kind for kind in ("boolean", "long", "float", "double", "string", "binary", "date")},
    **dict.fromkeys(("byte", "short", "integer"), "int"),
    "timestamp": "timestamptz",
    "timestamp_ntz": "timestamp",
}
_TIME_TRANSFORM = re.compile(r"(year|month|day|hour)s?\(\s*(.+?)\s*\)", re.I)
_SIZED_TRANSFORM = re.compile(r"(bucket|truncate)\(\s*([1-9]\d{0,8})\s*,\s*(.+?)\s*\)", re.I)
_SOURCES = {
    TransformKind.IDENTITY: r"[a-z]+|(decimal|fixed).*",
    TransformKind.BUCKET: r"int|long|string|binary|date|time(stamp(tz)?)?|uuid|(decimal|fixed).*",
    TransformKind.TRUNCATE: r"int|long|string|binary|decimal.*",
    TransformKind.HOUR: r"timestamp(tz)?",
    **dict.fromkeys(
        (TransformKind.YEAR, TransformKind.MONTH, TransformKind.DAY), r"date|timestamp(tz)?"
    ),
}


def table_definition(
    spark_struct: Mapping[str, object], partition_by: Sequence[str], version: int
) -> Definition:
    """Every column is optional."""
    schema: TableSchema = {**_struct(spark_struct, count(1)), "schema-id": 0}
    return Definition(schema, partition_fields(schema, partition_by), version)


def partition_fields(schema: TableSchema, partition_by: Sequence[str]) -> list[SpecField]:
    columns = {field["name"].lower(): field for field in schema["fields"]}
    fields: list[SpecField] = []
    for text in partition_by:
        transform, name = "identity", text
        if text.lower() not in columns and (match := _TIME_TRANSFORM.fullmatch(text.strip())):
            transform, name = match[1].lower(), match[2]
        elif text.lower() not in columns and (match := _SIZED_TRANSFORM.fullmatch(text.strip())):
            transform, name = f"{match[1].lower()}[{match[2]}]", match[3]
        source, kind = columns.get(name.lower()), Transform.parse(transform).kind
        if source is None:
            raise ConfigError(
                f"partition_by names no column in {text!r}. {suggestion(name, columns)}"
            )
        if not isinstance(source["type"], str) or not re.fullmatch(_SOURCES[kind], source["type"]):
            raise ConfigError(f"{text!r} does not fit the column's type. Choose another transform.")
        name = source["name"] + ("" if kind is TransformKind.IDENTITY else f"_{kind.value}")
        if name in (field["name"] for field in fields) or (
            kind is not TransformKind.IDENTITY and name.lower() in columns
        ):
            raise ConfigError(f"{text!r} would be a second field called {name!r}. Leave it out.")
        fields.append(
            {
                "source-id": source["id"],
                "field-id": FIRST_PARTITION_FIELD_ID + len(fields),
                "name": name,
                "transform": transform,
            }
        )
    return fields


def _struct(struct: Mapping[str, Any], ids: Iterator[int]) -> TableSchema:
    numbered = [(next(ids), field) for field in struct["fields"]]
    fields: list[SchemaField] = [
        {"id": n, "name": f["name"], "required": False, "type": iceberg_type(f["type"], ids)}
        for n, f in numbered
    ]
    return {"type": "struct", "fields": fields}


def iceberg_type(kind: Any, ids: Iterator[int]) -> FieldType:
    """From Spark's JSON form. Its parts are optional, and take their ids from `ids`."""
    name = kind if isinstance(kind, str) else kind["type"]
    if name == "struct":
        return _struct(kind, ids)
    if name == "array":
        element = {"element-id": next(ids), "element": iceberg_type(kind["elementType"], ids)}
        return {"type": "list", **element, "element-required": False}
    if name == "map":
        numbers = {"key-id": next(ids), "value-id": next(ids), "value-required": False}
        return {
            "type": "map",
            **numbers,
            **{p: iceberg_type(kind[f"{p}Type"], ids) for p in ("key", "value")},
        }
    if name not in _TYPES and not name.startswith("decimal("):
        raise ConfigError(f"Iceberg cannot have the type {name}. Cast the column to another.")
    return _TYPES.get(name, name)
