"""What dv_spark writes, in the hands of the real connectors and of pyiceberg."""

import fastavro
import pytest
from pyiceberg.catalog import load_catalog
from pyiceberg.table import StaticTable
from pyspark.sql.types import AtomicType

import dv_spark
from tests.conformance.test_delta_spark import create, native
from tests.conformance.test_iceberg_spark import MERGE_ON_READ, add_catalog
from tests.support.proxy import Proxy
from tests.support.reading import assert_same_frames, canonical, spark_ids
from tests.support.rest_catalog import rest_catalog, s3_properties
from tests.support.samples import ROWS
from tests.support.writing import sql_catalog

pytestmark = pytest.mark.oracle


@pytest.mark.parametrize("style", ["modern", pytest.param("legacy", marks=pytest.mark.long)])
def test_delta_spark_carries_on_from_our_deletes(oracle, tmp_path, style):
    path, query = (
        tmp_path / "t",
        "SELECT id, id % 2 AS part, id * 2 AS twice FROM range(0, 200, 1, 2)",
    )
    table = f"delta.`{path}`"
    if style == "modern":
        features = ("enableRowTracking", "enableInCommitTimestamps", "enableChangeDataFeed")
        properties = {
            "checkpointPolicy": "v2",
            "checkpointInterval": "1",
            **dict.fromkeys(features, "true"),
        }
        create(oracle, path, query, "CLUSTER BY (id)", **properties)
    else:
        builder = oracle._jvm.io.delta.tables.DeltaTable
        twice = builder.columnBuilder("twice").dataType("long").generatedAlwaysAs("id * 2").build()
        made = builder.create(oracle._jsparkSession).location(str(path))
        made = made.addColumn("id", "long").addColumn("part", "long").addColumn(twice)
        for key, value in {
            "columnMapping.mode": "name",
            "enableChangeDataFeed": "true",
            "checkpointInterval": "2",
        }.items():
            made = made.property(f"delta.{key}", value)
        made.execute()
        oracle.sql(f"INSERT INTO {table} {query}")
        oracle.sql(f"ALTER TABLE {table} ADD CONSTRAINT positive CHECK (id >= 0)")
        with pytest.raises(dv_spark.ConfigError, match="upgrade=True"):
            dv_spark.delete(oracle, path, "id = 0")
    lineage = "SELECT id, _metadata.row_id, _metadata.row_commit_version FROM " + table
    before = oracle.sql(lineage).collect() if style == "modern" else []

    first = dv_spark.delete(oracle, path, "id % 7 = 0", upgrade=True).version
    dv_spark.delete(oracle, path, "twice < 20 OR id >= 100")
    live = [id for id in range(10, 100) if id % 7]
    assert spark_ids(native(oracle, path)) == live
    feed = native(oracle, path, readChangeFeed=True, startingVersion=first)
    assert canonical(map(tuple, feed.select("id", "_change_type").collect())) == canonical(
        (id, "delete") for id in range(200) if id not in live
    )
    if before:
        assert canonical(oracle.sql(lineage).collect()) == canonical(
            r for r in before if r.id in live
        )
    else:
        with pytest.raises(Exception, match="CHECK constraint"):
            oracle.sql(f"INSERT INTO {table} VALUES (-1, 0, -2)")
    oracle.sql(f"DELETE FROM {table} WHERE id % 5 = 0")
    dv_spark.delete(oracle, path, "id = 11")
    assert spark_ids(dv_spark.read(oracle, path)) == [id for id in live[1:] if id % 5 and id != 11]
    oracle.sql(f"REORG TABLE {table} APPLY (PURGE)")
    assert not any(file.dv for file in dv_spark.plan(path).files)
    assert spark_ids(dv_spark.read(oracle, path)) == [id for id in live if id % 5 and id != 11]


@pytest.fixture(scope="module")
def jdbc(oracle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("jdbc")
    sql_catalog(folder)
    settings = {"type": "jdbc", "uri": f"jdbc:sqlite:{folder}/catalog.db", "warehouse": str(folder)}
    add_catalog(oracle, "written", {**settings, "jdbc.schema-version": "V1"})
    return "written"


def carry_on(spark, name, expected):
    """Iceberg reads the rows, deletes from them and compacts them, and we read its result."""
    assert_same_frames(dv_spark.read(spark, name), spark.table(name))
    assert canonical(spark.table(name).collect()) == canonical(expected.collect())
    catalog, _, table = name.partition(".")
    listed = ", ".join(f"'{key}' = '{value}'" for key, value in MERGE_ON_READ.items())
    spark.sql(f"ALTER TABLE {name} SET TBLPROPERTIES ({listed})")
    spark.sql(f"DELETE FROM {name} WHERE id % 4 = 1")
    left = canonical(expected.where("id % 4 != 1").collect())
    assert canonical(dv_spark.read(spark, name).collect()) == left
    spark.sql(
        f"CALL {catalog}.system.rewrite_data_files("
        f"'{table}', options => map('rewrite-all', 'true'))"
    )
    assert canonical(dv_spark.read(spark, name).collect()) == left


@pytest.mark.parametrize(
    ("mode", "partition_by"),
    [
        ("dv", ["part", "days(moment)", "truncate(5000, small_money)"]),
        ("pos", ["bucket(2, text)", "even", "years(day)"]),
        ("eq", ["truncate(2, text)", "hours(wall)"]),
    ],
)
def test_iceberg_carries_on_from_our_upserts(oracle, jdbc, mode, partition_by):
    name, options = f"{jdbc}.db.{mode}", {"keys": ["id", "text"], "delete_mode": mode}
    rows = oracle.sql(ROWS.format(0, 60)).drop("tiny")
    dv_spark.upsert(oracle, name, rows.where("id < 40"), partition_by=partition_by, **options)
    changes = rows.where("id >= 20 AND id % 3 < 2").withColumn("part", rows.part + 1)
    dv_spark.upsert(oracle, name, changes, deleted="id % 5 = 0", **options)
    expected = rows.where("id < 20 OR (id < 40 AND id % 3 = 2)").union(changes.where("id % 5 > 0"))
    # Iceberg prunes by our partitions, summaries and bounds.
    for condition in (
        "text = 'é22'",
        "text IS NULL",
        "money < -3e7",
        "day > '2020-02-10'",
        "NOT even",
        "moment < '1970-01-01 00:00:09'",
    ):
        assert spark_ids(oracle.table(name).where(condition)) == spark_ids(
            expected.where(condition)
        )
    if mode == "eq":
        dv_spark.migrate(oracle, name, to="pos")
        assert spark_ids(oracle.table(name)) == spark_ids(expected)
        dv_spark.migrate(oracle, name, upgrade=True)
    carry_on(oracle, name, expected)


def test_icebergs_vectorised_reader_on_a_flat_table_with_equality_deletes(oracle, jdbc):
    name, rows = f"{jdbc}.db.flat", oracle.sql(ROWS.format(0, 40)).drop("tiny")
    rows = rows.select([f.name for f in rows.schema if isinstance(f.dataType, AtomicType)])
    rows = rows.withColumnRenamed("part", "1 part")
    options = {"keys": "id", "delete_mode": "eq", "partition_by": "1 part"}
    dv_spark.upsert(oracle, name, rows, **options)
    dv_spark.upsert(oracle, name, rows.where("id < 9"), deleted="id < 4", **options)
    manifest = oracle.table(f"{name}.manifests").where("content = 0").first().path
    with open(manifest.removeprefix("file://"), "rb") as file:
        assert list(next(fastavro.reader(file))["data_file"]["partition"]) == ["_1_x20part"]
    carry_on(oracle, name, rows.where("id >= 4"))


def test_row_lineage_puffin_footers_and_pyiceberg(oracle, jdbc):
    name = f"{jdbc}.db.lineage"
    oracle.sql(f"CREATE TABLE {name} USING iceberg AS SELECT id, 0 AS v FROM range(0, 30, 1, 3)")
    lineage = f"SELECT id, _row_id, _last_updated_sequence_number FROM {name}"
    dv_spark.delete(oracle, name, "id IN (1, 11, 21)", upgrade=True)
    before = {id: rest for id, *rest in oracle.sql(lineage).collect()}
    assert len({row_id for row_id, _ in before.values()} - {None}) == 27

    (location,) = {
        file.dv.path
        for file in dv_spark.plan(
            oracle.table(f"{name}.metadata_log_entries").tail(1)[0].file
        ).files
    }
    iceberg = oracle._jvm.org.apache.iceberg
    blobs = (
        iceberg.puffin.Puffin.read(iceberg.Files.localInput(location))
        .build()
        .fileMetadata()
        .blobs()
    )
    found = {
        (b.type(), b.properties()["referenced-data-file"], b.offset(), b.length()) for b in blobs
    }
    listed = oracle.table(f"{name}.delete_files").selectExpr(
        "'deletion-vector-v1'", "referenced_data_file", "content_offset", "content_size_in_bytes"
    )
    assert found == set(map(tuple, listed.collect())) and len(found) == 3

    dv_spark.delete(oracle, name, "id < 10")
    dv_spark.upsert(
        oracle, name, oracle.sql("SELECT * FROM VALUES (12, 1), (99, 1) t(id, v)"), keys="id"
    )
    after = {id: rest for id, *rest in oracle.sql(lineage).collect()}
    assert after.pop(12) == [before[12][0], 4]
    assert after.pop(99)[0] not in {row_id for row_id, _ in before.values()}
    assert after == {id: rest for id, rest in before.items() if id >= 10 and id != 12}
    latest = oracle.table(f"{name}.metadata_log_entries").tail(1)[0].file
    theirs = StaticTable.from_metadata(latest).scan().to_arrow()
    assert sorted(theirs["id"].to_pylist()) == sorted([*after, 12, 99])


@pytest.fixture(scope="module")
def rest(oracle, s3, tmp_path_factory):
    with rest_catalog(s3, tmp_path_factory.mktemp("rest")) as url:
        yield url


def test_through_a_rest_catalog_on_s3(oracle, real_s3, rest):
    settings = {"type": "rest", "uri": rest, "io-impl": "org.apache.iceberg.aws.s3.S3FileIO"}
    add_catalog(oracle, "served", settings | s3_properties(f"http://127.0.0.1:{real_s3.port}"))
    name, rows = "served.db.t", oracle.range(40).selectExpr("id", "id % 2 AS p")
    batch = {"keys": "id", "app_id": "sink", "delete_mode": "eq"}
    dv_spark.upsert(oracle, name, rows, partition_by="p", batch_id=0, **batch)
    moved = rows.where("id < 10").withColumn("p", rows.p + 1)
    dv_spark.upsert(oracle, name, moved, batch_id=1, **batch)
    assert dv_spark.upsert(oracle, name, rows, batch_id=1, **batch).version is None
    dv_spark.delete(oracle, name, "id = 39", upgrade=True)
    dv_spark.migrate(oracle, name)
    assert {row.file_format for row in oracle.table(f"{name}.delete_files").collect()} == {"PUFFIN"}
    carry_on(oracle, name, rows.where("id BETWEEN 10 AND 38").union(moved))


def test_a_rest_catalog_that_misbehaves(oracle, real_s3, rest):
    with Proxy(int(rest.rpartition(":")[2])) as proxy:
        endpoint = {"s3.endpoint": f"http://127.0.0.1:{real_s3.port}"}
        options = {"catalog": load_catalog("proxied", uri=proxy.url, **endpoint)}
        dv_spark.upsert(oracle, "db.faults", oracle.range(9), keys="id", **options)

        def delete(key, status, lands):
            def once(request, handler):
                if request.method == "POST":
                    proxy.reset()
                    if lands:
                        handler.forward()
                    handler.respond(status, [("Location", proxy.url + request.path)], b"{}")
                    return True

            proxy.intercept = once
            return dv_spark.delete(oracle, "db.faults", f"id = {key}", **options)

        faults = [(409, False), (429, False), (500, False), (504, True), (409, True), (200, False)]
        for key, fault in enumerate(faults):
            assert delete(key, *fault).rows_deleted == 1
        with pytest.raises(dv_spark.ConfigError, match="HTTP 302"):
            delete(8, 302, False)
        assert spark_ids(dv_spark.read(oracle, "db.faults", **options)) == [6, 7, 8]
        proxy.shutdown()
