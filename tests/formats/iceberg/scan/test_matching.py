"""Deletes that are filed under another spec, partition or type than their data file."""

import uuid
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

import dv_spark
from tests.support.iceberg import PATH_ID, IcebergTable, bounds, column, rewrite_avro, rows
from tests.support.reading import live_ids, spark_ids
from tests.support.writing import CatalogTable

PLACES = {
    "an unpartitioned spec": ({"p": 1}, {}),
    "a later spec": ({}, {"p": 2}),
    "another partition": ({"p": 1}, {"p": 2}),
}


def partitioned(root, version=2):
    columns = [column(1, "id", "long"), column(2, "p", "int")]
    table = IcebergTable(root, columns, (2, "identity", "int"), **{"format-version": version})
    table.summarises = True
    return table


def four_rows(table, partition, first=0):
    content = rows(id_1=range(first, first + 4), p_2=pa.array([1] * 4, pa.int32()))
    return table.data(content, partition=partition)


def naming(data, how):
    path = data["file_path"]
    named = {"reference": {"referenced_data_file": path}, "nothing": {}}
    return named.get(how, bounds(PATH_ID, path.encode(), path.encode()))


@pytest.mark.parametrize("how", ["reference", "bounds", "nothing"])
@pytest.mark.parametrize("place", PLACES)
def test_a_position_file_follows_the_path_that_it_names(tmp_path, place, how):
    table, (own, other) = partitioned(tmp_path), PLACES[place]
    data, late = four_rows(table, own), four_rows(table, own, 4)
    deletes = (table.positions((f, 1), partition=other, **naming(f, how)) for f in (data, late))
    table.commit(data, *deletes).commit(late)
    live = [n for n in range(8) if n != 1 or how == "nothing"]
    assert live_ids(table) == live
    assert live_ids(table, filters=[("p", "=", 1)]) == live


@pytest.mark.parametrize("version", [2, 3])
def test_a_filter_skips_delete_manifests_that_cannot_name_its_files(tmp_path, version):
    table = partitioned(tmp_path, version)
    other, wanted = four_rows(table, {"p": 2}), four_rows(table, {"p": 1}, 4)
    if version == 2:
        table.commit(other, table.positions((other, 0), partition={"p": 2})).commit(wanted)
    else:
        table.commit(wanted).commit(other, *table.vectors((other, {0})))
    for row in table.manifests:
        if row["content"]:
            Path(row["manifest_path"]).unlink()
    assert live_ids(table, filters=[("p", "=", 1)]) == [4, 5, 6, 7]


def _decimal(size, precision):
    digits = {"logicalType": "decimal", "precision": precision, "scale": 1}
    return {"type": "fixed", "name": "fixed", "size": size, **digits}


_UUID = uuid.UUID(int=5)
_FIXED_UUID = {"type": "fixed", "name": "fixed", "size": 16, "logicalType": "uuid"}


@pytest.mark.parametrize(
    ("kind", "before", "after"),
    [
        ("long", ("int", -5), ("long", -5)),
        ("double", ("float", 0.1), ("double", 0.10000000149011612)),
        ("double", ("float", float("nan")), ("double", float("nan"))),
        ("decimal(20,1)", (_decimal(2, 4), Decimal("-0.5")), (_decimal(9, 20), Decimal("-0.5"))),
        ("date", ("int", 3), ({"type": "int", "logicalType": "date"}, 3)),
        ("uuid", (_FIXED_UUID, _UUID.bytes), ({"type": "string", "logicalType": "uuid"}, _UUID)),
    ],
)
def test_partitions_are_equal_whatever_type_they_were_written_in(tmp_path, kind, before, after):
    columns = [column(1, "id", "long"), column(2, "p", kind)]
    table = IcebergTable(tmp_path, columns, (2, "identity", before[0]))
    data = table.data(rows(id_1=range(3)), partition={"p": before[1]})
    table.commit(data)
    table._partition_fields[1] = [(1000, "p", after[0])]
    place = {"partition": {"p": after[1]}}
    table.commit(table.positions((data, 0), **place), table.keys(rows(id_1=[1]), [1], **place))
    assert live_ids(table, columns=["id"]) == [2]


def test_the_fields_of_a_manifest_are_found_by_id(tmp_path):
    table = partitioned(tmp_path)
    data = four_rows(table, {})
    table.commit(data, table.positions((data, 1), partition={"p": 2}, **naming(data, "reference")))

    def rename(schema, records, _):
        (field,) = (f for f in schema["fields"][1]["type"]["fields"] if f["field-id"] == 143)
        field["name"] = "target"
        records[0]["data_file"]["target"] = data["file_path"]

    rewrite_avro(table.manifests[1]["manifest_path"], rename)
    assert live_ids(table) == [0, 2, 3]


@pytest.mark.oracle
def test_writers_take_over_misfiled_positions_and_java_agrees(tmp_path, oracle):
    built = partitioned(tmp_path / "t")
    files = [four_rows(built, own, 4 * n) for n, (own, _) in enumerate(PLACES.values())]
    misfiled = (
        built.positions((data, 1), partition=other, **naming(data, "bounds"))
        for data, (_, other) in zip(files, PLACES.values(), strict=True)
    )
    table = CatalogTable(oracle, tmp_path).register(built.commit(*files).commit(*misfiled))
    assert table.delete("id IN (0, 1, 4)", upgrade=True).rows_deleted == 2
    assert table.live_files() == {"data": 3, "dv": 2, "pos": 1}
    table.migrate()
    assert table.live_files() == {"data": 3, "dv": 3}
    for source in (
        oracle.read.format("iceberg").load(str(table.metadata_file)),
        dv_spark.read(oracle, table.metadata_file),
    ):
        assert spark_ids(source) == [2, 3, 6, 7, 8, 10, 11]
