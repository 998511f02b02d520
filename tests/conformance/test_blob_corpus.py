import struct

import pytest

from dv_spark import CorruptVectorError, DvDescriptor
from dv_spark.vectors.codec import decode_frame
from tests.support.environment import corpus_cases
from tests.support.vectors import NATIVE, PORTABLE, framed


def decode(data, offset=0, size=None):
    size = size or len(data)
    return decode_frame(data[offset : offset + size], DvDescriptor("blob", offset, size, 0), "data")


@pytest.mark.parametrize(("path", "vectors"), corpus_cases("blobs/delta", "files"))
def test_delta_blob(path, vectors):
    for expected in vectors:
        found = decode(path.read_bytes(), expected["offset"], expected["sizeInBytes"] + 8)
        assert (len(found), found.max()) == (expected["cardinality"], expected["max"])


@pytest.mark.parametrize(("path", "expected"), corpus_cases("blobs/iceberg"))
def test_iceberg_blob(path, expected):
    data, kind = path.read_bytes(), expected["kind"]
    if "no DVs" in kind:
        with pytest.raises(CorruptVectorError):
            decode(data, 4, len(data) - 4)
        return
    if kind.startswith("bare portable"):
        data = framed(struct.pack("<I", PORTABLE) + data)
    elif kind.startswith("bare 32-bit"):
        data = framed(struct.pack("<III", NATIVE, 1, len(data)) + data)
    for blob in expected.get("blobs", [expected]):
        ranges = blob.get("position_ranges_start_stop_step", [])
        positions = blob.get("positions") or [p for bounds in ranges for p in range(*bounds)]
        assert list(decode(data, blob.get("offset", 0), blob.get("length"))) == positions
        assert len(positions) == blob["cardinality"]
