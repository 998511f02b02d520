"""`history` of what the real connectors commit. Each table begins as two files of 100 rows."""

import pytest

import dv_spark
from tests.support.history import counts

pytestmark = [pytest.mark.oracle, pytest.mark.long]

ROWS = "SELECT id, 0L AS v FROM range(0, 200, 1, 2)"
# Each statement touches only the first file, and the rows that it adds and deletes follow it.
STATEMENTS = [
    ("DELETE FROM {} WHERE id < 10", 0, 10),
    ("DELETE FROM {} WHERE id < 15", 0, 5),
    ("UPDATE {} SET v = 1 WHERE id BETWEEN 20 AND 22", 3, 3),
    (
        """MERGE INTO {} t USING (SELECT id, 2L AS v FROM range(0, 17, 1, 1) WHERE id > 10) s
        ON t.id = s.id WHEN MATCHED AND s.id = 15 THEN DELETE WHEN MATCHED THEN UPDATE SET *
        WHEN NOT MATCHED THEN INSERT *""",
        5,
        2,
    ),
]
MEANT = [(200, 0), *((added, deleted) for _, added, deleted in STATEMENTS)]
ROWS_LEFT = 188


def change(spark, table):
    for statement, *_ in STATEMENTS:
        spark.sql(statement.format(table))


def rows_of(found):
    return [each[:2] for each in found]


@pytest.mark.parametrize("vectors", ["true", "false"])
def test_delta(oracle, tmp_path, vectors):
    table = f"delta.`{tmp_path}`"
    properties = f"'delta.enableDeletionVectors' = '{vectors}'"
    oracle.sql(f"CREATE TABLE {table} USING delta TBLPROPERTIES ({properties}) AS {ROWS}")
    change(oracle, table)
    oracle.sql(f"OPTIMIZE {table}")
    oracle.sql(f"INSERT OVERWRITE {table} SELECT 1, 1")
    found = counts(tmp_path)
    assert rows_of(found) == [*MEANT, (0, 0), (1, ROWS_LEFT)]
    if vectors == "true":
        assert [each[2:] for each in found] == [(0, 0), (1, 0), *[(1, 1)] * 3, (0, 1), (0, 0)]
    theirs = oracle.sql(f"DESCRIBE HISTORY {table}").select("version", "timestamp", "operation")
    assert dv_spark.history(tmp_path).select(theirs.columns).to_pylist() == (
        theirs.toArrow().to_pylist()
    )


@pytest.mark.parametrize("vectors", ["true", "false"])
def test_delta_replace_where(oracle, tmp_path, vectors):
    properties = f"'delta.enableDeletionVectors' = '{vectors}'"
    oracle.sql(
        f"CREATE TABLE delta.`{tmp_path}` USING delta TBLPROPERTIES ({properties}) AS {ROWS}"
    )
    writer = oracle.sql("SELECT id, 1L AS v FROM range(100, 107)").write.format("delta")
    writer.mode("overwrite").option("replaceWhere", "id >= 90").save(str(tmp_path))
    assert rows_of(counts(tmp_path))[-1] == (7, 110)


def test_delta_restore(oracle, tmp_path):
    table = f"delta.`{tmp_path}`"
    properties = "'delta.enableDeletionVectors' = 'true'"
    oracle.sql(f"CREATE TABLE {table} USING delta TBLPROPERTIES ({properties}) AS {ROWS}")
    oracle.sql(f"DELETE FROM {table} WHERE id < 10")
    oracle.sql(f"DELETE FROM {table} WHERE id < 15 OR id >= 100")
    oracle.sql(f"RESTORE {table} TO VERSION AS OF 1")
    assert counts(tmp_path)[2:] == [(0, 105, 1, 1), (105, 0, 1, 1)]


@pytest.fixture(scope="module")
def warehouse(oracle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("history")
    oracle.conf.set("spark.sql.catalog.past", "org.apache.iceberg.spark.SparkCatalog")
    oracle.conf.set("spark.sql.catalog.past.type", "hadoop")
    oracle.conf.set("spark.sql.catalog.past.warehouse", str(folder))
    return folder


def iceberg_table(spark, warehouse, version, mode):
    name = f"{mode.replace('-', '_')}_{version}"
    modes = "".join(f", 'write.{verb}.mode' = '{mode}'" for verb in ("delete", "update", "merge"))
    spark.sql(
        f"CREATE TABLE past.db.{name} USING iceberg "
        f"TBLPROPERTIES ('format-version' = '{version}'{modes}) AS {ROWS}"
    )
    change(spark, f"past.db.{name}")
    return f"past.db.{name}", warehouse / "db" / name


@pytest.mark.parametrize("version", [2, 3])
def test_iceberg_merge_on_read(oracle, warehouse, version):
    table, path = iceberg_table(oracle, warehouse, version, "merge-on-read")
    oracle.sql(f"DELETE FROM {table} WHERE id < 100")
    oracle.sql(f"DELETE FROM {table} WHERE id = 100")
    oracle.sql(
        f"CALL past.system.rewrite_data_files('{table}', options => map('rewrite-all', 'true'))"
    )
    found = counts(path)
    assert rows_of(found) == [*MEANT, (0, ROWS_LEFT - 100), (0, 1), (0, 0)]
    if version == 3:
        assert [each[2:] for each in found[:5]] == [(0, 0), (1, 0), *[(1, 1)] * 3]
    assert sum(each[2] for each in found) == sum(each[3] for each in found)
    theirs = oracle.sql(f"SELECT snapshot_id FROM {table}.snapshots ORDER BY committed_at DESC")
    assert dv_spark.history(path)["version"].to_pylist() == [row[0] for row in theirs.collect()]

    oracle.sql(f"CALL past.system.expire_snapshots('{table}', TIMESTAMP '9999-01-01', 3)")
    assert counts(path) == [(0, None, *found[-3][2:]), *found[-2:]]


def test_iceberg_copy_on_write(oracle, warehouse):
    """Only of a MERGE does this Iceberg say how many rows it has copied."""
    table, path = iceberg_table(oracle, warehouse, 2, "copy-on-write")
    assert rows_of(counts(path)) == [(200, 0), *[(None, None)] * 3, (5, 2)]
    oracle.sql("SELECT 1 AS id, 1 AS v").writeTo(table).overwritePartitions()
    oracle.sql(f"DELETE FROM {table}")
    assert rows_of(counts(path))[-2:] == [(1, ROWS_LEFT), (0, 1)]
