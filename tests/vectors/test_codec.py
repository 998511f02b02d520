import struct
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyroaring import BitMap64

from dv_spark import CorruptVectorError, DvDescriptor
from dv_spark.vectors import codec, z85
from tests.support import vectors
from tests.support.vectors import NATIVE, PORTABLE, bucket, framed, payload

MIXED = [1, 5, 9, *range(70_000, 70_500), 2**32 + 3]


def decode(frame, cardinality, size=None, num_rows=2**62):
    dv = DvDescriptor("/t/v.bin", 17, len(frame) if size is None else size, cardinality)
    positions = codec.decode_frame(frame, dv, "/t/data.parquet")
    codec.check_positions(positions, dv, "/t/data.parquet", num_rows)
    return list(positions)


def portable(count, *buckets):
    body = b"".join(struct.pack("<I", key) + data for key, data in buckets)
    return framed(struct.pack("<IQ", PORTABLE, count) + body)


runs = st.tuples(
    st.integers(0, 2**34), st.sampled_from([1, 3, 4096, 4097, 9000]), st.integers(1, 2)
)
position_sets = st.lists(runs, max_size=6).map(
    lambda found: sorted({p for at, n, step in found for p in range(at, at + n * step, step)})
)


@given(position_sets, st.sampled_from([PORTABLE, NATIVE]), st.booleans())
def test_any_set_decodes_in_either_layout(positions, layout, with_runs):
    assert decode(framed(payload(positions, layout, with_runs)), len(positions)) == positions


@given(st.sets(st.integers(0, 100_000), min_size=1))
def test_encoding_gives_the_bytes_of_the_spec(positions):
    assert codec.encode_frame(BitMap64(positions)) == framed(payload(positions))


@pytest.mark.parametrize("layout", [PORTABLE, NATIVE])
def test_every_truncation_and_every_flipped_bit_is_refused(layout):
    frame = framed(payload([*MIXED, *range(200_000, 210_000, 2)], layout))
    count = len(MIXED) + 5000
    assert len(decode(frame, count)) == count
    for length in range(len(frame)):
        for size in (len(frame), length):
            with pytest.raises(CorruptVectorError):
                decode(frame[:length], count, size)
    for bit in range(8 * len(frame)):
        damaged = bytearray(frame)
        damaged[bit // 8] ^= 1 << bit % 8
        with pytest.raises(CorruptVectorError):
            decode(damaged, count)


@given(st.sampled_from([PORTABLE, NATIVE]), st.data())
def test_damage_under_a_valid_crc_raises_nothing_else(layout, data):
    damaged = bytearray(payload(MIXED, layout))
    for _ in range(data.draw(st.integers(1, 3))):
        damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(st.integers(0, 255))
    try:
        positions = decode(framed(bytes(damaged)), len(MIXED))
    except CorruptVectorError:
        return
    assert len(positions) == len(MIXED) and positions == sorted(set(positions))


GOOD = framed(payload([2, 5]))
ONE = bucket([1])


@pytest.mark.parametrize(
    ("frame", "arguments", "message"),
    [
        (GOOD[:-1], {"size": len(GOOD)}, "range check: expected 44 bytes, found 43"),
        (GOOD, {"size": 2**40}, "range check: expected a size from"),
        (b"\0\0\0\1" + GOOD[4:], {}, "length prefix check: expected 36, found 1"),
        (GOOD[:-4] + bytes(4), {}, "CRC check: expected 0x00000000, found 0x"),
        (framed(bytes(12)), {}, "magic check: .* found 0"),
        (portable(2**60, (0, ONE)), {}, "bitmap check: expected a bucket count of at most 1"),
        (portable(2, (1, ONE), (0, ONE)), {}, "ascending bucket keys, found 0 after 1"),
        (portable(2, (0, ONE), (0, ONE)), {}, "ascending bucket keys, found 0 after 0"),
        (portable(1, (2**31, ONE)), {}, "key below 2\\^31"),
        (portable(1, (0, ONE), (1, ONE)), {}, "no bytes left over, found 22"),
        (portable(1, (0, bucket([2, 5])[:-4] + b"\5\0\2\0")), {}, "valid containers"),
        (GOOD, {"cardinality": 3}, "cardinality check: expected 3 deleted rows, found 2"),
        (GOOD, {"num_rows": 5}, "highest position check: .* row count 5, found 5"),
    ],
)
def test_each_failure_has_its_own_message(frame, arguments, message):
    with pytest.raises(CorruptVectorError, match=message) as raised:
        decode(frame, **{"cardinality": 2, **arguments})
    for fact in ("/t/data.parquet", "/t/v.bin", "offset 17", "Restore"):
        assert fact in str(raised.value)


@pytest.mark.parametrize(
    "frame",
    [
        portable(2**63, (0, ONE)),
        portable(1, (0, struct.pack("<II", 12346, 2**32 - 1))),
        portable(1, (0, struct.pack("<II", 12346, 65536))),
        framed(struct.pack("<II", NATIVE, 2**32 - 1) + bytes(40)),
        framed(struct.pack("<III", NATIVE, 1, 2**32 - 1) + ONE),
    ],
)
def test_a_false_count_allocates_nothing(frame):
    tracemalloc.start()
    with pytest.raises(CorruptVectorError, match="bitmap check"):
        decode(frame, 1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100_000


def test_z85_matches_its_specification():
    hello = bytes([0x86, 0x4F, 0xD2, 0x6F, 0xB5, 0x59, 0xF7, 0x5B])
    assert (z85.encode(hello), z85.decode(b"HelloWorld")) == ("HelloWorld", hello)
    assert z85.decode_with_short_tail(b"Hello##093") == hello[:4] + b"\x03\x00"


@pytest.mark.parametrize("text", ["Hell", "Hell~", "%%%%%", "#####", "###ZZ"])
def test_invalid_z85_is_never_wrapped(text):
    with pytest.raises(CorruptVectorError, match="inline in the log, failed the Z85 check"):
        codec.decode_inline(DvDescriptor(None, None, 4, 1, text), "f")


def test_inline_vectors():
    data = payload([3])
    assert len(data) % 4
    inline = DvDescriptor(None, None, len(data), 1, vectors.z85(data))
    assert list(codec.decode_inline(inline, "f")) == [3]
    assert list(codec.decode_inline(DvDescriptor(None, None, 0, 0, ""), "f")) == []
    with pytest.raises(CorruptVectorError, match="range check"):
        codec.decode_inline(DvDescriptor(None, None, 2**31, 1, vectors.z85(data)), "f")
