"""Tables that the real Iceberg Spark runtime wrote, read beside it."""

import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dv_spark
from dv_spark.spark.bridge.query_metrics import scan_metrics
from dv_spark.storage.store import Store
from tests.support.iceberg import IcebergTable, rows
from tests.support.reading import assert_same_frames, spark_ids
from tests.support.rest_catalog import rest_catalog, s3_properties
from tests.support.samples import QUERIES, ROWS

pytestmark = pytest.mark.oracle

MERGE_ON_READ = {f"write.{verb}.mode": "merge-on-read" for verb in ("delete", "update", "merge")}


def add_catalog(spark, name, settings):
    spark.conf.set(f"spark.sql.catalog.{name}", "org.apache.iceberg.spark.SparkCatalog")
    for key, value in settings.items():
        spark.conf.set(f"spark.sql.catalog.{name}.{key}", value)


@pytest.fixture(scope="module")
def warehouse(oracle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("iceberg")
    add_catalog(oracle, "local", {"type": "hadoop", "warehouse": str(folder)})
    return folder


def create(spark, query, partition_by="", version=3, catalog="local", **properties):
    name = f"{catalog}.db.t{uuid.uuid4().hex[:8]}"
    properties |= {**MERGE_ON_READ, "format-version": version}
    properties |= {"write.parquet.row-group-size-bytes": 16384}
    listed = ", ".join(f"'{key}' = '{value}'" for key, value in properties.items())
    partitioning = f"PARTITIONED BY ({partition_by})" if partition_by else ""
    spark.sql(
        f"CREATE TABLE {name} USING iceberg {partitioning} TBLPROPERTIES ({listed}) AS {query}"
    )
    return name


def java_table(spark, name):
    return spark._jvm.org.apache.iceberg.spark.Spark3Util.loadIcebergTable(
        spark._jsparkSession, name
    )


def delete_keys(spark, name, content, partition=None):
    """Spark writes no equality deletes, so the file is pyarrow's and the commit Iceberg's."""
    table, iceberg = java_table(spark, name), spark._jvm.org.apache.iceberg
    path = f"{table.location()}/data/{uuid.uuid4()}.parquet"
    pq.write_table(content, path)
    ids = spark.sparkContext._gateway.new_array(spark._jvm.int, content.num_columns)
    for index, field in enumerate(content.schema):
        ids[index] = int(field.metadata[b"PARQUET:field_id"])
    file = iceberg.FileMetadata.deleteFileBuilder(table.spec() if partition else table.specs()[0])
    file = file.ofEqualityDeletes(ids).withInputFile(table.io().newInputFile(path))
    file = file.withPartitionPath(partition) if partition else file
    table.newRowDelta().addDeletes(file.withRecordCount(content.num_rows).build()).commit()


def assert_history_agrees(spark, name):
    for (snapshot,) in spark.table(f"{name}.snapshots").select("snapshot_id").collect():
        expected = spark.sql(f"SELECT * FROM {name} VERSION AS OF {snapshot}")
        assert_same_frames(dv_spark.read(spark, name, version=snapshot), expected)


def delete_kinds(spark, name):
    return set(
        map(tuple, spark.table(f"{name}.delete_files").select("content", "file_format").collect())
    )


def test_repeated_delete_update_and_merge_on_v3(oracle, warehouse):
    name = create(oracle, ROWS.format(0, 3000), "part")
    for modulus in (7, 5):
        oracle.sql(f"DELETE FROM {name} WHERE id % {modulus} = 0 OR id BETWEEN 400 AND 1100")
        oracle.sql(f"UPDATE {name} SET text = 'updated' WHERE id % {modulus + 4} = 1")
        oracle.sql(
            f"""MERGE INTO {name} t USING ({ROWS.format(2900, 3100)}) s ON t.id = s.id
            WHEN MATCHED AND s.even THEN DELETE WHEN MATCHED THEN UPDATE SET *
            WHEN NOT MATCHED THEN INSERT *"""
        )
    folder = warehouse.joinpath(*name.split(".")[1:])
    assert (
        max(pq.read_metadata(f.path).num_row_groups for f in dv_spark.plan(folder).files if f.dv)
        > 2
    )
    assert_history_agrees(oracle, name)
    # Iceberg's own pruning loses NaN from `>`, so Spark filters a copy of Iceberg's rows.
    oracle.table(name).localCheckpoint().createOrReplaceTempView("copied")
    lineage = "SELECT id, _row_id + 0, _last_updated_sequence_number + 0 FROM {}"
    for query, theirs in [*((query, "copied") for query in QUERIES), (lineage, name)]:
        assert_same_frames(
            oracle.sql(query.format(f"dv.`{folder}`")), oracle.sql(query.format(theirs))
        )


@pytest.mark.parametrize("granularity", ["file", "partition"])
def test_position_deletes_then_an_upgrade_then_vectors(oracle, warehouse, granularity):
    query = "SELECT id, string(id) AS s FROM range(0, 9000, 1, 3)"
    name = create(oracle, query, version=2, **{"write.delete.granularity": granularity})
    oracle.sql(f"DELETE FROM {name} WHERE id % 3 = 0")
    oracle.sql(f"UPDATE {name} SET s = 'x' WHERE id % 1000 = 1")
    oracle.sql(f"ALTER TABLE {name} SET TBLPROPERTIES ('format-version' = 3)")
    oracle.sql(f"DELETE FROM {name} WHERE id % 5 = 0 AND id < 2000")
    assert delete_kinds(oracle, name) == {(1, "PARQUET"), (1, "PUFFIN")}
    assert_history_agrees(oracle, name)


@pytest.fixture
def no_delete_cache(configured):
    """Iceberg's cache keeps equality keys in the type of their first read, and then misses them."""
    with configured({"spark.sql.iceberg.executor-cache.delete-files.enabled": "false"}):
        yield


@pytest.mark.usefixtures("no_delete_cache")
def test_vectors_and_equality_deletes_across_schema_and_partition_changes(oracle, warehouse):
    def source(start, extra=""):
        return f"""SELECT int(id) AS id, int(id % 3) AS p,
            IF(id % 9 = 0, NULL, string(id % 20)) AS k,
            named_struct('a', float(id), 'b', id{extra}) AS s
            FROM range({start}, {start + 600}, 1, 1)"""

    name = create(oracle, source(0))
    oracle.sql(f"DELETE FROM {name} WHERE id % 7 = 0")
    delete_keys(oracle, name, rows(id_1=pa.array([1, 2, 700], pa.int32())))
    for change in (
        "ADD PARTITION FIELD p",
        "ALTER COLUMN id TYPE BIGINT",
        "ALTER COLUMN s.a TYPE DOUBLE",
        "RENAME COLUMN k TO key",
        "ADD COLUMN s.c STRING COMMENT 'late'",
    ):
        oracle.sql(f"ALTER TABLE {name} {change}")
    oracle.sql(f"INSERT INTO {name} {source(600, ', ' + repr('c') + ', string(id)')}")
    delete_keys(oracle, name, rows(k_3=["4", None]), "p=0")
    delete_keys(oracle, name, rows(id_1=[5, 605, 606], k_3=["5", "5", "other"]))
    oracle.sql(f"ALTER TABLE {name} REPLACE PARTITION FIELD p WITH bucket(4, id)")
    oracle.sql(f"UPDATE {name} SET key = '4' WHERE id % 11 = 0")
    assert delete_kinds(oracle, name) == {(2, "PARQUET"), (1, "PUFFIN")}
    assert_history_agrees(oracle, name)
    for condition in ("p = 0", "id IN (11, 700, 704)", "key IS NULL", "s.c > '9'"):
        frames = dv_spark.read(oracle, name), oracle.table(name)
        assert_same_frames(*(frame.where(condition).select("s.a") for frame in frames))


@pytest.mark.parametrize(
    ("partition_by", "conditions"),
    [
        ("hours(moment)", ["moment >= '1970-01-01 00:00:00'", "moment < '1969-12-31 21:59:59'"]),
        ("months(day), bucket(3, text)", ["day = '1969-12-01'", "text IN ('é5')", "text IS NULL"]),
        ("truncate(2, text), truncate(500, money)", ["text LIKE 'é1%'", "money <= -5.01"]),
        ("bucket(4, money), bucket(2, moment)", ["money = -1.28", "moment = '1970-01-01'"]),
        ("money, flag", ["money > 0", "NOT flag"]),
    ],
)
def test_pruning_by_transform(oracle, warehouse, partition_by, conditions):
    query = """SELECT id, timestamp_seconds(id * 1800) AS moment,
        date_from_unix_date(int(id * 31)) AS day, IF(id = 3, NULL, concat('é', id)) AS text,
        CAST(id * 1.28 AS DECIMAL(9, 2)) AS money, id > 4 AS flag
        FROM range({}, {})"""
    name = create(
        oracle, query.format(-8, 0), partition_by, **{"write.metadata.metrics.default": "none"}
    )
    oracle.sql(f"INSERT INTO {name} {query.format(0, 12)}")
    everything = oracle.table(name).collect()
    reference = oracle.createDataFrame(everything, oracle.table(name).schema)
    for condition in conditions:
        ours = dv_spark.read(oracle, name).where(condition)
        assert spark_ids(ours) == spark_ids(reference.where(condition)) != []
        assert 0 < scan_metrics(ours)["files_read"] < len(ours.inputFiles())


def test_manifests_are_pruned_by_their_summaries(oracle, warehouse, monkeypatch):
    name = create(oracle, "SELECT id, id AS p FROM range(3)", "p")
    oracle.sql(f"INSERT INTO {name} VALUES (7, 7)")
    fetched, fetch = [], Store.fetch
    monkeypatch.setattr(
        Store, "fetch", lambda self, path, *span: fetched.append(path) or fetch(self, path, *span)
    )
    assert spark_ids(dv_spark.read(oracle, name).where("p > 5")) == [7]
    assert len([path for path in fetched if path.endswith("-m0.avro")]) == 1


def test_uuid_variant_and_required_columns(oracle, warehouse):
    name = "local.db.special"
    oracle.sql(
        f"CREATE TABLE {name} (id INT NOT NULL, v VARIANT) USING iceberg "
        "TBLPROPERTIES ('format-version' = 3)"
    )
    uuid_type = getattr(oracle._jvm.org.apache.iceberg.types, "Types$UUIDType").get()
    java_table(oracle, name).updateSchema().addColumn("u", uuid_type).commit()
    high = uuid.UUID(int=2**127 + 5)
    oracle.sql(f"INSERT INTO {name} VALUES (1, parse_json('[1]'), '{high}'), (2, NULL, NULL)")
    assert_same_frames(dv_spark.read(oracle, name), oracle.table(name))
    assert spark_ids(dv_spark.read(oracle, name).where("u > '7'")) == [1]


def test_iceberg_agrees_with_the_tests_own_builder(oracle, tmp_path):
    table = IcebergTable(tmp_path)
    first, second = table.data(rows(id_1=[0, 1, 2])), table.data(rows(id_1=[3, 4]))
    table.commit(first, second)
    table.commit(
        *table.vectors((first, {1})), table.positions((second, 0)), table.keys(rows(id_1=[2]), [1])
    )
    assert spark_ids(oracle.read.format("iceberg").load(str(table))) == [0, 4]


def test_from_s3_through_a_rest_catalog(oracle, real_s3, proxy, tmp_path):
    with rest_catalog(real_s3, tmp_path) as url:
        # No credentials here: the catalog hands them out.
        settings = {"type": "rest", "uri": url, "io-impl": "org.apache.iceberg.aws.s3.S3FileIO"}
        add_catalog(oracle, "rest", settings | s3_properties(proxy.url))
        oracle.sql("CREATE NAMESPACE rest.db")
        name = create(oracle, "SELECT id, id % 6 AS p FROM range(6000)", "p", catalog="rest")
        oracle.sql(f"DELETE FROM {name} WHERE id % 7 = 0")
        oracle.sql(f"UPDATE {name} SET id = -id WHERE id % 5 = 0")
        expected = oracle.table(name).cache()
        assert expected.count() == 6000 - len(range(0, 6000, 7))
        puffin_files = oracle.table(f"{name}.delete_files").select("file_path").collect()

        proxy.reset()
        ours = dv_spark.read(oracle, name.removeprefix("rest."), catalog="rest")
        assert ours.count() == expected.count()
        assert ours.rdd.getNumPartitions() == 1 and not proxy.requests_for(".puffin")
        assert_same_frames(ours, expected)
        assert len(proxy.requests_for(".puffin")) == len(set(puffin_files)) < len(puffin_files) == 6
        expected.unpersist()
