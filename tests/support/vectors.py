"""Writes vectors from the specs alone, sharing no code with the package."""

import struct
import zlib

from pyroaring import BitMap

PORTABLE, NATIVE = 1681511377, 1681511376
Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


def z85(data):
    data += bytes(-len(data) % 4)
    words = struct.unpack(f">{len(data) // 4}I", data)
    return "".join(Z85[word // 85**power % 85] for word in words for power in range(4, -1, -1))


def bucket(values, runs=True):
    bitmap = BitMap(values, optimize=False)
    if runs:
        bitmap.run_optimize()
    return bitmap.serialize()


def payload(positions, layout=PORTABLE, runs=True):
    """Like the Java writers, this emits empty buckets too."""
    by_key = {}
    for position in positions:
        by_key.setdefault(position >> 32, []).append(position & 0xFFFFFFFF)
    buckets = [bucket(by_key.get(key, []), runs) for key in range(max(by_key, default=-1) + 1)]
    if layout == NATIVE:
        body = b"".join(struct.pack("<I", len(data)) + data for data in buckets)
        return struct.pack("<II", NATIVE, len(buckets)) + body
    body = b"".join(struct.pack("<I", key) + data for key, data in enumerate(buckets))
    return struct.pack("<IQ", PORTABLE, len(buckets)) + body


def framed(data):
    return struct.pack(">I", len(data)) + data + struct.pack(">I", zlib.crc32(data))
