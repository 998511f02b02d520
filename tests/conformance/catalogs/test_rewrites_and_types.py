"""Purges, and the types that Spark has no word for, beside the Iceberg runtime."""

import datetime
import uuid

import pytest

import dv_spark
from dv_spark.model.transaction import Conflict
from tests.conformance.test_iceberg_spark import create, delete_keys, delete_kinds, java_table
from tests.support.iceberg import rows
from tests.support.iceberg_changes import as_in
from tests.support.reading import spark_ids

pytestmark = [pytest.mark.oracle, pytest.mark.usefixtures("hadoop")]

IDS = "SELECT id, int(id % 2) AS p FROM range(0, 20, 1, 1)"
UUIDS = [str(uuid.UUID(int=n)) for n in (0xAB, 2**63, 2**127 + 0xCD, 2**128 - 1)]


def by_java(spark, name, *columns):
    java_table(spark, name).refresh()
    return sorted(map(tuple, spark.table(name).select(*columns).collect()))


def compact(spark, name, where):
    options = f"options => map('rewrite-all', 'true'), where => '{where}'"
    spark.sql(f"CALL by_hadoop.system.rewrite_data_files(table => '{name}', {options})")


@pytest.mark.parametrize("version", [2, 3])
def test_java_sees_the_same_rows_after_a_purge_and_writes_on(oracle, version):
    granularity = {"write.delete.granularity": "partition"}
    name = create(oracle, IDS, "", version, "by_hadoop", **granularity)
    oracle.sql(f"ALTER TABLE {name} ADD PARTITION FIELD p")
    oracle.sql(f"UPDATE {name} SET id = id + 20 WHERE id < 6")
    oracle.sql(f"DELETE FROM {name} WHERE id IN (7, 20)")
    delete_keys(oracle, name, rows(id_1=[8]))
    columns = ["id", "_spec_id", *["_row_id", "_last_updated_sequence_number"] * (version == 3)]
    before, purge = by_java(oracle, name, *columns), as_in(oracle, name).purge()
    delete_keys(oracle, name, rows(id_1=[9]))
    purge.lands()
    assert by_java(oracle, name, *columns) == [row for row in before if row[0] != 9]
    assert oracle.table(f"{name}.delete_files").select("record_count").collect() == [(1,)]
    oracle.sql(f"DELETE FROM {name} WHERE id = 10")
    compact(oracle, name, "id >= 0")
    assert by_java(oracle, name, *columns[:1]) == [r[:1] for r in before if r[0] not in (9, 10)]


def test_a_delete_by_positions_passes_javas_compaction_of_other_files(oracle):
    name = create(oracle, IDS, "p", 2, "by_hadoop")
    table = as_in(oracle, name, "pos")
    elsewhere, moved, by_key = table.delete(1), table.delete(2), table.append([4], keys=["id"])
    compact(oracle, name, "p = 0")
    elsewhere.lands()
    by_key.lands()
    assert isinstance(moved.commit(), Conflict)
    assert by_java(oracle, name, "id") == [(n,) for n in range(20) if n != 1]


def test_delete_keeps_a_table_at_version_2(oracle):
    name = create(oracle, IDS, "p", 2, "by_hadoop")
    oracle.sql(f"DELETE FROM {name} WHERE id = 0")
    with pytest.raises(dv_spark.ConfigError, match='delete_mode="pos"'):
        dv_spark.delete(oracle, name, "id < 4")
    assert dv_spark.delete(oracle, name, "id < 4", delete_mode="pos").rows_deleted == 3
    assert java_table(oracle, name).operations().current().formatVersion() == 2
    assert delete_kinds(oracle, name) == {(1, "PARQUET")}
    oracle.sql(f"DELETE FROM {name} WHERE id = 4")
    assert spark_ids(oracle.table(name)) == list(range(5, 20))


def with_columns(spark, version=3, **kinds):
    name = create(spark, "SELECT id FROM range(0)", "", version, "by_hadoop")
    update = java_table(spark, name).updateSchema()
    for column, kind in kinds.items():
        update.addColumn(
            column, spark._jvm.org.apache.iceberg.types.Types.fromPrimitiveString(kind)
        )
    update.commit()
    return name


@pytest.mark.parametrize(
    ("mode", "keys", "partitions"),
    [
        ("dv", ["u", "f"], ["u", "bucket(4, f)"]),
        ("eq", ["u"], ["bucket(4, u)", "f"]),
        pytest.param("eq", ["u"], [], marks=pytest.mark.long),
    ],
)
def test_uuid_and_fixed_as_keys_and_partitions(oracle, mode, keys, partitions):
    name = with_columns(oracle, u="uuid", f="fixed[2]")
    for field in partitions:
        oracle.sql(f"ALTER TABLE {name} ADD PARTITION FIELD {field}")
    first = [(n, each, bytes([n * 80, 0])) for n, each in enumerate(UUIDS)]
    second = [(n + 10, each.upper(), fixed) for n, each, fixed in first[1:3]]
    for changes in (first, second):
        frame = oracle.createDataFrame(changes, "id long, u string, f binary").coalesce(1)
        dv_spark.upsert(oracle, name, frame, keys=keys, delete_mode=mode)
    expected = [first[0], first[3], *((n + 10, *rest) for n, *rest in first[1:3])]
    assert by_java(oracle, name, "id", "u", "f") == expected
    for number, text, fixed in expected[::3]:
        found = oracle.table(name).where(f"u = '{text}' AND f = X'{fixed.hex()}'")
        assert spark_ids(found) == [number]
    as_in(oracle, name).purge().lands()
    assert by_java(oracle, name, "id", "u", "f") == expected
    oracle.sql(f"DELETE FROM {name} WHERE id = 0")
    assert by_java(oracle, name, "id", "u", "f") == expected[1:]


@pytest.mark.long
def test_partitions_by_fixed_that_java_wrote(oracle):
    name = with_columns(oracle, f="fixed[2]", g="fixed[2]")
    for field in "fg":
        java_table(oracle, name).updateSpec().addField(field).commit()
    values = "IF(id < 6, X'ABEF', NULL), IF(id < 3, X'0102', X'04EE')"
    oracle.sql(f"INSERT INTO {name} SELECT id, {values} FROM range(0, 9, 1, 1)")
    oracle.sql(f"DELETE FROM {name} WHERE id IN (0, 8)")
    expected = by_java(oracle, name, "id", "f", "g")
    assert as_in(oracle, name).rows() == expected
    as_in(oracle, name).purge().lands()
    assert by_java(oracle, name, "id", "f", "g") == expected
    assert spark_ids(oracle.table(name).where("f = X'ABEF' AND g = X'04EE'")) == [3, 4, 5]


def test_time_as_javas_library_reads_it(oracle):
    name, iceberg = with_columns(oracle, 2, t="time"), oracle._jvm.org.apache.iceberg
    java = java_table(oracle, name)
    java.updateSpec().addField("t").commit()
    for changes in ([(1, "00:00:00"), (2, "12:30:01.5")], [(3, "12:30:01.500")]):
        frame = oracle.createDataFrame(changes, "id long, t string").coalesce(1)
        dv_spark.upsert(oracle, name, frame, keys="t", delete_mode="eq")
    java.refresh()
    records = iceberg.data.IcebergGenerics.read(java).build().iterator()
    found = sorted((each.getField("id"), each.getField("t").toString()) for each in records)
    assert found == [(1, "00:00"), (3, "12:30:01.500")]
    assert as_in(oracle, name).rows()[1] == (3, datetime.time(12, 30, 1, 500_000))


def test_time_beside_positions(oracle):
    name = with_columns(oracle, t="time")
    for ids, text in (("1, 2", "01:00:00"), ("2", "02:00:00")):
        dv_spark.upsert(
            oracle, name, oracle.sql(f"SELECT explode(array({ids})) id, '{text}' t"), keys="id"
        )
    dv_spark.purge(oracle, name)
    assert as_in(oracle, name).rows() == [(1, datetime.time(1)), (2, datetime.time(2))]
