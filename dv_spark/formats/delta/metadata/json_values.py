"""Gives the values of a Parquet checkpoint the form that they have in a JSON commit."""

import base64
import json
import math
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa


def to_json(value: pa.Scalar) -> Any:
    """A struct's null field is an absent one, but a map or a list keeps its nulls."""
    kind = value.type
    if not value.is_valid:
        return None
    if pa.types.is_struct(kind):
        return {name: to_json(field) for name, field in value.items() if field.is_valid}
    if pa.types.is_map(kind):
        return {str(to_json(pair[0])): to_json(pair[1]) for pair in value.values}
    if isinstance(value, pa.ListScalar):
        return [to_json(element) for element in value.values]
    if pa.types.is_timestamp(kind):
        return f"{np.datetime64(value.value, kind.unit)}{'Z' if kind.tz else ''}"
    plain = value.as_py()
    if isinstance(plain, bytes):
        return base64.b64encode(plain).decode()
    if isinstance(plain, Decimal):
        return int(plain) if plain == int(plain) else float(plain)
    if isinstance(plain, float) and not math.isfinite(plain):
        return "NaN" if math.isnan(plain) else "Infinity" if plain > 0 else "-Infinity"
    return plain if isinstance(plain, str | int | float) else str(plain)


def dumps(value: Any) -> str:
    """Compact JSON in which a decimal keeps all its digits."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(k)}:{dumps(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(dumps, value)) + "]"
    return str(value) if isinstance(value, Decimal) else json.dumps(value)
