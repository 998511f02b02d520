"""Why metadata could not be read, for the errors that the parsers really raise."""

import errno
import gzip
import io
import json

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dv_spark
from dv_spark import DvError, UnsupportedTableError
from dv_spark.formats.failures import parsing
from tests.support.delta import DeltaTable, ids

DAMAGED, BEYOND_US = (DvError, "is damaged"), (UnsupportedTableError, "dv_spark cannot read")
NO_MEMORY, UNDELIVERED = (DvError, "ran out of memory"), (DvError, "store failed to deliver")


def parquet(**options):
    pq.write_table(ids(3), sink := io.BytesIO())
    return pq.ParquetFile(sink, **options)


def avro(old, new):
    fastavro.writer(sink := io.BytesIO(), "int", [1], codec="null")
    return list(fastavro.reader(io.BytesIO(sink.getvalue().replace(old, new))))


def throw(error):
    raise error


@pytest.mark.parametrize(
    ("parse", "expected"),
    [
        (lambda: json.loads("{"), DAMAGED),
        (lambda: json.loads("{}")["required"], DAMAGED),
        (lambda: gzip.decompress(gzip.compress(b"a")[:-8] + bytes(8)), DAMAGED),
        (lambda: pq.ParquetFile(io.BytesIO(b"PAR1" + bytes(20))), DAMAGED),
        (lambda: avro(b"avro.schema", b""), DAMAGED),
        (lambda: avro(b"null", b"next"), BEYOND_US),
        (lambda: parquet(thrift_string_size_limit=1), BEYOND_US),
        (lambda: pa.array([[1]]).cast(pa.int8()), BEYOND_US),
        (lambda: json.loads("[" * 200_000), BEYOND_US),
        (lambda: pa.allocate_buffer(1 << 62), NO_MEMORY),
        (lambda: bytes(1 << 62), NO_MEMORY),
        (lambda: throw(OSError(errno.EIO, "Input/output error")), UNDELIVERED),
        (lambda: throw(TimeoutError()), UNDELIVERED),
    ],
)
def test_each_cause_is_told_apart(parse, expected):
    with pytest.raises(DvError, match=expected[1]) as raised, parsing("log", "f", "Restore it."):
        parse()
    assert raised.type is expected[0]
    assert ("Restore" in str(raised.value)) == (expected is DAMAGED)


def test_a_checkpoint_is_not_passed_over_for_a_lack_of_memory(tmp_path, monkeypatch):
    table = DeltaTable(tmp_path).commit()
    table.checkpoint(*table.state)
    monkeypatch.setattr(pq.ParquetFile, "read", lambda *_, **__: pa.allocate_buffer(1 << 62))
    with pytest.raises(DvError, match=r"ran out of memory.*checkpoint"):
        dv_spark.plan(table)
