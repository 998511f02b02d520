"""Partition values of the type fixed, as Avro wants them and as Java writes them."""

import io
import json

import fastavro
import pyarrow as pa
import pytest

from tests.support.iceberg import IcebergTable, column, read_avro, rows
from tests.support.reading import live_ids, read_all

FIXED = {"type": "fixed", "name": "fixed_2", "size": 2}


def misdeclare(path):
    """The header then says fixed, where the records have bytes."""
    schema, entries, header = read_avro(path)
    body = io.BytesIO()
    fastavro.schemaless_writer(body, "long", len(entries))
    records = io.BytesIO()
    for entry in entries:
        fastavro.schemaless_writer(records, schema, entry)
    fastavro.schemaless_writer(body, "bytes", records.getvalue())
    schema["fields"][1]["type"]["fields"][3]["type"]["fields"][0]["type"] = ["null", FIXED]
    header = {**header, "avro.schema": json.dumps(schema), "avro.codec": "null"}
    with open(path, "wb") as file:
        file.write(b"Obj\x01")
        fastavro.schemaless_writer(file, {"type": "map", "values": "string"}, header)
        file.write(bytes(16) + body.getvalue() + bytes(16))


# Each way of reading can stay in step on the other's records: with a last byte from 0x80, or
# with a first byte that looks like the length and a count that takes two bytes.
@pytest.mark.parametrize("value", [b"\x01\x02", b"\xab\xee", b"\x04\x01", None])
@pytest.mark.parametrize("by_java", [False, True])
def test_both_encodings_are_read(tmp_path, by_java, value):
    columns = [column(1, "id", "long"), column(2, "f", "fixed[2]")]
    table = IcebergTable(tmp_path, columns, (2, "identity", "bytes" if by_java else FIXED))
    content = rows(id_1=range(100), f_2=pa.array([value] * 100, pa.binary(2)))
    table.commit(table.data(content, partition={"p": value}))
    if by_java:
        misdeclare(table.manifests[0]["manifest_path"])
    assert read_all(table)["f"].to_pylist() == [value] * 100
    assert live_ids(table, filters=[("f", "=", value)] if value else None) == list(range(100))
