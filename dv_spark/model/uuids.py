"""UUIDs as text, many at a time."""

import numpy as np
import pyarrow as pa


def format_uuids(data: bytes | memoryview) -> pa.Array:
    """One string for every 16 bytes."""
    digits = np.frombuffer(data.hex().encode(), np.uint8).reshape(-1, 32)
    dashed = np.ascontiguousarray(np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1))
    return pa.array(dashed.view("S36").ravel(), pa.binary()).cast(pa.string())
