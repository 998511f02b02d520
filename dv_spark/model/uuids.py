"""UUIDs as text, many at a time."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import ConfigError

_TEXT = "^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"
_ZERO = "00000000-0000-0000-0000-000000000000"


def format_uuids(data: bytes | memoryview) -> pa.Array:
    """One string for every 16 bytes."""
    digits = np.frombuffer(data.hex().encode(), np.uint8).reshape(-1, 32)
    dashed = np.ascontiguousarray(np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1))
    return pa.array(dashed.view("S36").ravel(), pa.binary()).cast(pa.string())


def parse_uuids(texts: pa.Array, column_name: str) -> pa.Array:
    """16 bytes for every string, in either letter case."""
    texts = texts.cast(pa.string())
    if len(wrong := texts.filter(pc.invert(pc.match_substring_regex(texts, _TEXT)))):
        raise ConfigError(
            f"{wrong[0].as_py()[:60]!r} is no uuid, which the column {column_name!r} needs. "
            f"Write it like {_ZERO}."
        )
    whole = pa.ListArray.from_arrays([0, len(texts)], texts.fill_null(_ZERO))
    data = bytes.fromhex(pc.binary_join(whole, "")[0].as_py().replace("-", ""))
    parsed = pa.Array.from_buffers(pa.binary(16), len(texts), [None, pa.py_buffer(data)])
    return pc.if_else(texts.is_valid(), parsed, None)
