"""Frames and checks a deletion vector. Delta and Iceberg store the same bytes:

u32 BE length | payload: u32 LE magic, bitmap | u32 BE CRC-32 of the payload
"""

import struct
import zlib

from pyroaring import BitMap64

from dv_spark.errors import Check, CorruptVectorError, DvError, failing
from dv_spark.vectors import z85
from dv_spark.vectors.bitmap import decode_native, decode_portable
from dv_spark.vectors.descriptor import DvDescriptor

FRAME_OVERHEAD = 8
_PORTABLE_MAGIC = 1681511377
_NATIVE_MAGIC = 1681511376
_SMALLEST_FRAME = FRAME_OVERHEAD + 4
# Twice the densest vector of a file with 2^31 rows.
_LARGEST_FRAME = 512 << 20


def encode_frame(positions: BitMap64) -> bytes:
    compact = positions.copy()
    compact.run_optimize()
    payload = struct.pack("<I", _PORTABLE_MAGIC) + compact.serialize()
    return struct.pack(">I", len(payload)) + payload + struct.pack(">I", zlib.crc32(payload))


def check_range(dv: DvDescriptor, data_file: str) -> None:
    """Refuses a range that no frame can have, before anything is fetched for it."""
    if not _SMALLEST_FRAME <= dv.size <= _LARGEST_FRAME:
        detail = f"expected a size from {_SMALLEST_FRAME} to {_LARGEST_FRAME}, found {dv.size}"
        raise _damage(dv, data_file, Check.RANGE, detail)
    if dv.offset is None or not 0 <= dv.offset < 1 << 62:
        raise _damage(
            dv, data_file, Check.RANGE, f"expected an offset in a file, found {dv.offset}"
        )


def decode_frame(frame: bytes | memoryview, dv: DvDescriptor, data_file: str) -> BitMap64:
    """Runs the checks that depend on the bytes alone. `check_positions` must follow."""
    check_range(dv, data_file)
    if len(frame) != dv.size:
        raise _damage(dv, data_file, Check.RANGE, f"expected {dv.size} bytes, found {len(frame)}")
    payload = memoryview(frame)[4:-4]
    length = int.from_bytes(frame[:4], "big")
    if length != len(payload):
        raise _damage(
            dv, data_file, Check.LENGTH_PREFIX, f"expected {len(payload)}, found {length}"
        )
    stored, computed = int.from_bytes(frame[-4:], "big"), zlib.crc32(payload)
    if stored != computed:
        raise _damage(dv, data_file, Check.CRC, f"expected {stored:#010x}, found {computed:#010x}")
    return _decode_payload(payload, dv, data_file)


def decode_inline(dv: DvDescriptor, data_file: str) -> BitMap64:
    """As `decode_frame`, for a vector held in the Delta log, which has no length word or CRC."""
    try:
        padded = z85.decode_with_short_tail((dv._inline or "").encode())
    except ValueError as reason:
        raise _damage(dv, data_file, Check.Z85, str(reason)) from None
    if dv.size < 0 or not 0 <= len(padded) - dv.size < 4:
        raise _damage(dv, data_file, Check.RANGE, f"expected {dv.size} bytes, found {len(padded)}")
    if not padded:
        return BitMap64()
    return _decode_payload(memoryview(padded)[: dv.size], dv, data_file)


def check_positions(positions: BitMap64, dv: DvDescriptor, data_file: str, num_rows: int) -> None:
    """Runs the checks that tie a bitmap to one data file. A cached bitmap needs them each time."""
    if len(positions) != dv.cardinality:
        detail = f"expected {dv.cardinality} deleted rows, found {len(positions)}"
        raise _damage(dv, data_file, Check.CARDINALITY, detail)
    if positions and positions.max() >= num_rows:
        detail = f"expected positions below the row count {num_rows}, found {positions.max()}"
        raise _damage(dv, data_file, Check.HIGHEST_POSITION, detail)


def _decode_payload(payload: memoryview, dv: DvDescriptor, data_file: str) -> BitMap64:
    magic = int.from_bytes(payload[:4], "little")
    if magic not in (_PORTABLE_MAGIC, _NATIVE_MAGIC):
        detail = f"expected {_PORTABLE_MAGIC} or {_NATIVE_MAGIC}, found {magic}"
        raise _damage(dv, data_file, Check.MAGIC, detail)
    try:
        return (decode_portable if magic == _PORTABLE_MAGIC else decode_native)(payload[4:])
    except ValueError as reason:
        raise _damage(dv, data_file, Check.BITMAP, str(reason)) from None


def _damage(dv: DvDescriptor, data_file: str, check: Check, detail: str) -> DvError:
    where = f"in {dv.path!r} at offset {dv.offset}" if dv.path else "inline in the log"
    message = (
        f"The deletion vector of {data_file!r}, {where}, failed the {check.value} check: {detail}. "
        "Restore the vector from a backup, or read a version of the table from before it."
    )
    return failing(check, CorruptVectorError(message))
