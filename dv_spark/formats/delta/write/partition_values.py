"""Spells the partition values of new rows as the log holds them."""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import ConfigError
from dv_spark.formats.delta.write.definition import Definition
from dv_spark.model.column_kinds import FLOATS, Kind
from dv_spark.model.schema import Column
from dv_spark.model.transaction import Partitioner

_EPOCH = datetime(1970, 1, 1)


def partitioner(table: Definition) -> Partitioner | None:
    places = [(table.columns.index(column), column) for column in table.partition_columns]
    return partial(_partition_values, places) if places else None


def _partition_values(
    places: Sequence[tuple[int, Column]], rows: pa.RecordBatch
) -> list[list[str | None]]:
    return [_texts(rows[place].cast(column.arrow_type), column) for place, column in places]


def _texts(values: pa.Array, column: Column) -> list[str | None]:
    """Each distinct value is spelt once. The log cannot tell an empty text from null."""
    if column.kind is Kind.VOID:
        return [None] * len(values)
    is_float = column.kind in FLOATS
    # Floats are told apart by their bits, which keeps the sign of a zero.
    plain = values.view(f"int{values.type.bit_width}") if is_float else values
    coded = pc.dictionary_encode(plain)
    distinct = coded.dictionary.view(values.type) if is_float else coded.dictionary
    try:
        spelt = [text or None for text in _spelt(distinct, column.kind)]
    except (OverflowError, UnicodeError):
        allowed = "years 1 to 9999" if pa.types.is_temporal(values.type) else "valid UTF-8"
        raise ConfigError(
            f"The partition column {column.name!r} has a value that a Delta log cannot hold. "
            f"Give it only {allowed}."
        ) from None
    if None in spelt and not column.nullable:
        raise ConfigError(
            f"The partition column {column.name!r} is required, and Delta reads an empty "
            "partition value as null. Give it no empty values."
        )
    return list(np.array([*spelt, None], object)[np.asarray(coded.indices.fill_null(-1))])


def _spelt(values: pa.Array, kind: Kind) -> list[str]:
    if kind in (Kind.STRING, Kind.BINARY):
        return [each.decode() for each in values.cast(pa.binary()).to_pylist()]
    if kind in FLOATS:
        return list(map(_float_text, values.to_numpy()))
    if kind is Kind.DECIMAL:
        return [f"{each:f}" for each in values.to_pylist()]
    if kind is Kind.DATE:
        days = values.view(pa.int32()).to_pylist()
        return [(_EPOCH + timedelta(days=each)).date().isoformat() for each in days]
    if kind in (Kind.TIMESTAMP, Kind.TIMESTAMP_NTZ):
        times = [_EPOCH + timedelta(microseconds=n) for n in values.view(pa.int64()).to_pylist()]
        if kind is Kind.TIMESTAMP:
            return [f"{each.isoformat('T', 'microseconds')}Z" for each in times]
        return [each.isoformat(" ", "microseconds").rstrip("0").rstrip(".") for each in times]
    return [str(each).lower() for each in values.to_pylist()]


def _float_text(value: np.floating) -> str:
    """As Java prints it, so that delta-spark takes our partitions for its own."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if value == 0 or 1e-3 <= abs(value) < 1e7:
        return np.format_float_positional(value, trim="0")
    digits, _, exponent = np.format_float_scientific(value, trim="0").partition("e")
    return f"{digits}E{int(exponent)}"
