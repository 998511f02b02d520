"""The two layouts of a 64-bit Roaring bitmap. All numbers are little-endian.

    portable   u64 bucket count | per bucket: u32 key, 32-bit Roaring
    native     u32 bucket count | per bucket: u32 length, 32-bit Roaring (its index is its key)

pyroaring checks the containers, but accepts bytes left over and so a bucket count that is too
low. Walking the headers here closes that gap, and bounds each count before it is acted on.
"""

import struct

from pyroaring import BitMap64

CONTAINER_ROWS = 1 << 16
_COOKIE_WITHOUT_RUNS = 12346
_COOKIE_WITH_RUNS = 12347
_SMALLEST_BUCKET = 12
_LARGEST_ARRAY = 4096
_BITSET_BYTES = 8192
_OFFSETS_FROM_CONTAINERS = 4


def decode_portable(data: memoryview) -> BitMap64:
    """Raises ValueError with the reason where `data` is not exactly one valid bitmap."""
    position, cardinality, previous_key = 8, 0, -1
    for _ in range(_bucket_count("<Q", data)):
        (key,) = _unpack("<I", data, position)
        if key <= previous_key:
            raise ValueError(f"expected ascending bucket keys, found {key} after {previous_key}")
        if key >= 1 << 31:
            raise ValueError(f"expected a bucket key below 2^31, found {key}")
        previous_key = key
        position, bucket_cardinality = _walk_bucket(data, position + 4)
        cardinality += bucket_cardinality
    _require_end(data, position)
    try:
        bitmap = BitMap64.deserialize(data)  # type: ignore[arg-type]
    except ValueError as reason:
        raise ValueError(f"expected valid containers, found otherwise ({reason})") from None
    if len(bitmap) != cardinality:
        raise ValueError(f"expected {cardinality} values by its headers, found {len(bitmap)}")
    return bitmap


def decode_native(data: memoryview) -> BitMap64:
    count = _bucket_count("<I", data)
    portable = bytearray(struct.pack("<Q", count))
    position = 4
    for key in range(count):
        (length,) = _unpack("<I", data, position)
        start = position + 4
        position, _ = _walk_bucket(data, start)
        if position - start != length:
            raise ValueError(f"expected a bucket of {length} bytes, found {position - start}")
        portable += struct.pack("<I", key) + data[start:position]
    _require_end(data, position)
    return decode_portable(memoryview(portable))


def container_bits(bitmap: BitMap64, base: int) -> memoryview | None:
    """The container at `base`, if it is a bitset. That is quicker to read than its positions."""
    if bitmap.range_cardinality(base, base + CONTAINER_ROWS) <= _LARGEST_ARRAY:
        return None
    window = BitMap64()
    window.add_range(base, base + CONTAINER_ROWS)
    data = memoryview((bitmap & window).serialize())
    # Bucket count, key, then cookie, container count, container key and size, and offset.
    is_bitset = len(data) == 28 + _BITSET_BYTES and _unpack("<I", data, 12) == (
        _COOKIE_WITHOUT_RUNS,
    )
    return data[28:] if is_bitset else None


def _bucket_count(layout: str, data: memoryview) -> int:
    (count,) = _unpack(layout, data, 0)
    most = (len(data) - struct.calcsize(layout)) // _SMALLEST_BUCKET
    if count > most:
        raise ValueError(f"expected a bucket count of at most {most}, found {count}")
    return count


def _walk_bucket(data: memoryview, position: int) -> tuple[int, int]:
    """Where the 32-bit bitmap at `position` ends, and how many values its header claims."""
    (cookie,) = _unpack("<I", data, position)
    position += 4
    run_flags: tuple[int, ...] = ()
    if cookie == _COOKIE_WITHOUT_RUNS:
        (containers,) = _unpack("<I", data, position)
        position += 4
    elif cookie & 0xFFFF == _COOKIE_WITH_RUNS:
        containers = (cookie >> 16) + 1
        run_flags = _unpack(f"{(containers + 7) // 8}B", data, position)
        position += len(run_flags)
    else:
        raise ValueError(f"expected a Roaring cookie, found {cookie}")
    if containers > 1 << 16:
        raise ValueError(f"expected at most 65536 containers, found {containers}")
    sizes_less_one = _unpack(f"<{2 * containers}H", data, position)[1::2]
    position += 4 * containers
    if not run_flags or containers >= _OFFSETS_FROM_CONTAINERS:
        position += 4 * containers
    for index, size_less_one in enumerate(sizes_less_one):
        if run_flags and run_flags[index >> 3] >> (index & 7) & 1:
            position += 2 + 4 * _unpack("<H", data, position)[0]
        elif size_less_one >= _LARGEST_ARRAY:
            position += _BITSET_BYTES
        else:
            position += 2 * (size_less_one + 1)
    _require_length(data, position)
    return position, sum(sizes_less_one) + containers


def _unpack(layout: str, data: memoryview, position: int) -> tuple[int, ...]:
    _require_length(data, position + struct.calcsize(layout))
    return struct.unpack_from(layout, data, position)


def _require_length(data: memoryview, length: int) -> None:
    if length > len(data):
        raise ValueError(f"expected at least {length} bytes, found {len(data)}")


def _require_end(data: memoryview, position: int) -> None:
    if position != len(data):
        raise ValueError(f"expected no bytes left over, found {len(data) - position}")
