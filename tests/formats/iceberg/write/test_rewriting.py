"""A commit keeps what other writers put into the metadata that it rewrites."""

from datetime import date
from decimal import Decimal

import pytest

from tests.support.iceberg import IcebergTable, read_avro, rewrite_avro, rows
from tests.support.reading import spark_ids
from tests.support.writing import CatalogTable

PRICE = {"type": "fixed", "name": "r102", "namespace": "theirs", "size": 4}
PRICE |= {"logicalType": "decimal", "precision": 9, "scale": 2}
DAY = {"type": "int", "logicalType": "date"}


def extend(record, *fields):
    record["fields"] += [{"field-id": i, "name": name, "type": kind} for i, name, kind in fields]


def by_id(schema, record):
    return {field["field-id"]: record[field["name"]] for field in schema["fields"]}


def first_dialect(schema, records, header):
    extend(schema, (900, "note", "string"))
    extend(
        schema["fields"][1]["type"],
        (901, "tag", ["null", PRICE]),
        (902, "again", "theirs.r102"),
        (903, "counts", {"type": "array", "logicalType": "map", "items": "k121_v122"}),
        (105, "block_size_in_bytes", "long"),
    )
    header["written-by"] = "first"
    for n, record in enumerate(records):
        record["note"] = f"note {n}"
        record["data_file"] |= {"tag": Decimal(n) / 4, "again": Decimal(-1)}
        record["data_file"] |= {"counts": [{"key": 1, "value": n}], "block_size_in_bytes": 1}


def second_dialect(schema, records, header):
    extend(schema["fields"][1]["type"], (904, "tag", DAY))
    header["written-by"] = "second"
    for record in records:
        record["data_file"]["tag"] = date(2020, 1, 2)


def list_dialect(schema, records, header):
    extend(schema, (950, "owner", "string"))
    header["written-by"] = "list"
    for record in records:
        record["owner"] = record["manifest_path"]


@pytest.mark.oracle
def test_foreign_fields_survive_with_their_ids_and_values(tmp_path, oracle):
    built = IcebergTable(tmp_path / "t", **{"their-key": {"a": 1}})
    files = [built.data(rows(id_1=[n])) for n in range(5)]
    built.commit(*files, per_manifest=2)
    built.metadata["snapshots"][0]["their-key"] = 2
    first, second, untouched = (row["manifest_path"] for row in built.save().manifests)
    rewrite_avro(first, first_dialect)
    rewrite_avro(second, second_dialect)
    rewrite_avro(built.metadata["snapshots"][0]["manifest-list"], list_dialect)
    table = CatalogTable(oracle, tmp_path).register(built)
    table.delete("id IN (0, 2)")

    metadata = table.metadata
    assert (metadata["their-key"], metadata["snapshots"][0]["their-key"]) == ({"a": 1}, 2)
    schema, listed, header = read_avro(metadata["snapshots"][-1]["manifest-list"])
    assert [by_id(schema, row)[950] for row in listed] == [None, None, untouched]
    assert (header["written-by"], header["sequence-number"]) == ("list", "2")
    found = {}
    for row in listed[:2]:
        schema, entries, header = read_avro(row["manifest_path"])
        inner = next(f["type"] for f in schema["fields"] if f["name"] == "data_file")
        for entry in entries:
            values = by_id(schema, entry) | by_id(inner, entry["data_file"])
            foreign = {i: value for i, value in values.items() if i >= 900 or i == 105}
            found[values[100]] = (header["written-by"], foreign)
    assert [found[file["file_path"]] for file in files[:4]] == [
        *(
            ("first", {900: f"note {n}", 901: n / 4, 902: -1, 903: [{"key": 1, "value": n}]})
            for n in range(2)
        ),
        *[("second", {904: date(2020, 1, 2)})] * 2,
    ]
    assert spark_ids(oracle.read.format("iceberg").load(str(table.metadata_file))) == [1, 3, 4]
