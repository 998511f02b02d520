"""Tables that real delta-spark wrote, read beside delta-spark."""

import json
import os
import time
from datetime import datetime, timezone
from decimal import Decimal

import pyarrow.parquet as pq
import pytest
from pyspark.ml.linalg import Vectors

import dv_spark
from dv_spark.cli.demo_table import build_demo_table
from tests.support.delta import DeltaTable, ids
from tests.support.environment import corpus_cases
from tests.support.reading import assert_same_frames, canonical, live_ids, read_all, spark_ids
from tests.support.samples import QUERIES, ROWS

pytestmark = pytest.mark.oracle


def native(spark, path, **options):
    return spark.read.format("delta").options(**options).load(str(path))


def create(spark, path, query, partition_by="", **properties):
    properties = {"enableDeletionVectors": "true", **properties}
    listed = ", ".join(f"'delta.{key}' = '{value}'" for key, value in properties.items())
    spark.sql(
        f"CREATE TABLE delta.`{path}` USING delta {partition_by} "
        f"TBLPROPERTIES ({listed}) AS {query}"
    )
    return f"delta.`{path}`"


@pytest.mark.parametrize(
    ("partition_by", "properties"),
    [
        pytest.param(
            "", {"checkpointInterval": "2", "randomizeFilePrefixes": "true"}, marks=pytest.mark.long
        ),
        ("PARTITIONED BY (part)", {"columnMapping.mode": "name", "checkpointPolicy": "v2"}),
        pytest.param(
            "PARTITIONED BY (part)",
            {"columnMapping.mode": "id", "checkpointInterval": "3"},
            marks=pytest.mark.long,
        ),
    ],
    ids=["plain", "by-name", "by-id"],
)
def test_after_delete_update_and_merge(oracle, configured, tmp_path, partition_by, properties):
    path = tmp_path / "ä b%20c" if not partition_by else tmp_path / "t"
    with configured({"parquet.block.size": "16384"}):
        table = create(
            oracle,
            path,
            ROWS.format(0, 3000),
            partition_by,
            **{"checkpointInterval": "2", **properties},
        )
        oracle.sql(f"DELETE FROM {table} WHERE id % 7 = 0 OR id BETWEEN 400 AND 1100")
        oracle.sql(f"UPDATE {table} SET text = 'updated' WHERE id % 10 = 1")
        oracle.sql(
            f"""MERGE INTO {table} t USING ({ROWS.format(2900, 3100)}) s ON t.id = s.id
            WHEN MATCHED AND s.even THEN DELETE WHEN MATCHED THEN UPDATE SET *
            WHEN NOT MATCHED THEN INSERT *"""
        )
    with_vectors = [file for file in dv_spark.plan(path).files if file.dv]
    assert max(pq.read_metadata(file.path).num_row_groups for file in with_vectors) > 2

    for version in (1, 2, 3):
        expected = native(oracle, path, versionAsOf=version)
        assert_same_frames(dv_spark.read(oracle, path, version=version), expected)
    ours = dv_spark.read(oracle, path)
    assert sorted(ours.inputFiles()) == sorted(expected.inputFiles())
    with configured({"spark.dv.taskBytes": "40k", "spark.dv.batchRows": "37"}):
        assert_same_frames(ours.select("id", "nest"), expected.select("id", "nest"))
    for query in (*QUERIES, "SELECT id, input_file_name() FROM {}"):
        assert_same_frames(
            oracle.sql(query.format(f"dv.`{path}`")), oracle.sql(query.format(table))
        )
    batches = read_all(path)
    assert canonical(batches.to_pylist()) == canonical(
        expected.toArrow().cast(batches.schema).to_pylist()
    )


def test_schema_changes_and_column_metadata(oracle, tmp_path):
    table = f"delta.`{tmp_path}`"
    oracle.sql(
        f"""CREATE TABLE {table} (id INT NOT NULL COMMENT 'key', `a.b c` FLOAT, gone STRING,
        code CHAR(4), label VARCHAR(9), day DATE, s STRUCT<n: SHORT NOT NULL, m: MAP<INT, INT>>,
        v VARIANT, tags ARRAY<STRUCT<t: INT>>) USING delta TBLPROPERTIES (
        'delta.columnMapping.mode' = 'name', 'delta.enableTypeWidening' = 'true',
        'delta.feature.timestampNtz' = 'supported',
        'delta.enableDeletionVectors' = 'true', 'delta.enableVariantShredding' = 'false')"""
    )
    oracle.sql(
        f"""INSERT INTO {table} SELECT id, id + 0.1, 'old', 'ab', 'x', DATE '2024-02-29',
        named_struct('n', id, 'm', map(id, id)), parse_json(concat('{{"k":', id, '}}')),
        array(named_struct('t', id))
        FROM range(0, 20, 1, 1)"""
    )
    for change in (
        "ALTER COLUMN id TYPE DECIMAL(12, 1)",
        "ALTER COLUMN `a.b c` TYPE DOUBLE",
        "ALTER COLUMN day TYPE TIMESTAMP_NTZ",
        "ALTER COLUMN s.m.key TYPE BIGINT",
        "RENAME COLUMN s.n TO renamed",
        "DROP COLUMN gone",
        "ADD COLUMNS (gone STRING, s.added INT)",
    ):
        oracle.sql(f"ALTER TABLE {table} {change}")
    oracle.sql(f"DELETE FROM {table} WHERE id IN (3, 4)")
    ours, expected = dv_spark.read(oracle, tmp_path), native(oracle, tmp_path)
    assert_same_frames(ours, expected)
    for condition in ("code = 'ab'", "code > 'ab '", "variant_get(v, '$.k', 'int') > 9", "id > 18"):
        assert_same_frames(ours.where(condition), expected.where(condition))
    assert ours.where("`a.b c` > 19.1").count() == 1
    assert_same_frames(ours.select("s.added", "s.renamed"), expected.select("s.added", "s.renamed"))


def test_partition_values_of_every_type(oracle, configured, tmp_path):
    values = """SELECT * FROM VALUES
      (1, true, 1Y, 2S, 3L, 1.5F, double('-inf'), 12.30BD, 'a/b=c%20 +', X'414243',
       DATE '0001-01-01',
       TIMESTAMP '2021-11-07 01:30:00.000001', TIMESTAMP_NTZ '1969-12-31 23:59:59.5'),
      (2, false, -1Y, 0S, 0L, float('nan'), 1e-300D, 0.00BD, 'null', X'78', DATE '9999-12-31',
       TIMESTAMP '1970-01-01 00:00:00', TIMESTAMP_NTZ '2021-03-14 02:30:00'),
      (3, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)
      AS t(id, a, b, c, d, e, f, g, h, i, j, k, l)"""
    with configured({"spark.sql.session.timeZone": "PST"}):
        create(oracle, tmp_path, values, "PARTITIONED BY (a, b, c, d, e, f, g, h, i, j, k, l)")
        ours, expected = dv_spark.read(oracle, tmp_path), native(oracle, tmp_path)
        assert_same_frames(ours, expected)
        for condition in ("e > 100", "h IS NULL", "k > '2000-01-01'", "NOT a", "g <=> 12.3"):
            assert_same_frames(ours.where(condition), expected.where(condition))


@pytest.mark.parametrize("in_commit", ["true", pytest.param("false", marks=pytest.mark.long)])
def test_time_travel_by_timestamp(oracle, tmp_path, in_commit):
    table = create(oracle, tmp_path, "SELECT id FROM range(9)", enableInCommitTimestamps=in_commit)
    oracle.sql(f"DELETE FROM {table} WHERE id = 1")
    oracle.sql(f"DELETE FROM {table} WHERE id = 2")
    recently = int(time.time()) - 5000
    for version, seconds in enumerate((2000, 1000, 3000)):
        os.utime(tmp_path / "_delta_log" / f"{version:020}.json", (recently + seconds,) * 2)
    history = oracle.sql(f"DESCRIBE HISTORY {table}").selectExpr("unix_millis(timestamp)").collect()
    millis = sorted(row[0] for row in history)
    for moment in (*millis, millis[2] - 1):
        text = datetime.fromtimestamp(moment / 1000, timezone.utc).isoformat()
        expected = native(oracle, tmp_path, timestampAsOf=text)
        assert_same_frames(dv_spark.read(oracle, tmp_path, timestamp=text), expected)


def added_stats(path, version):
    lines = (path / "_delta_log" / f"{version:020}.json").read_text().splitlines()
    adds = [action["add"] for action in map(json.loads, lines) if "add" in action]
    return {add["path"]: json.loads(add["stats"], parse_float=Decimal) for add in adds}


def files_planned(frame):
    scan = frame._jdf.queryExecution().sparkPlan().collectLeaves().head()
    return len(scan.relation().location().inputFiles())


def test_a_file_readded_from_stats_parsed_is_still_pruned(oracle, configured, tmp_path):
    rows = """SELECT id, CAST(id DIV 4 AS INT) AS part, CAST(id AS BYTE) AS tiny,
      concat('é', id) AS text, CAST(id + 0.1 AS FLOAT) AS f, IF(id = 7, double('nan'), id) AS d,
      CAST(concat(id, '.123456789012345678901234567891') AS DECIMAL(38, 30)) AS exact,
      date_add(DATE '2020-01-01', CAST(id AS INT)) AS day, CAST(NULL AS INT) AS nothing,
      timestamp_micros(id * 1000000 + 999) AS moment,
      named_struct('a.b', id, 'local', TIMESTAMP_NTZ '2020-01-01 00:00:00.0005'
        + make_dt_interval(0, 0, 0, id), 'list', array(id)) AS s FROM range(0, 8, 1, 1)"""
    properties = {"columnMapping.mode": "name", "checkpointPolicy": "v2", "checkpointInterval": 1}
    properties |= {"checkpoint.writeStatsAsJson": "false", "checkpoint.writeStatsAsStruct": "true"}
    table = create(oracle, tmp_path, rows, "PARTITIONED BY (part)", **properties)
    oracle.sql(f"ALTER TABLE {table} SET TBLPROPERTIES ('owned.by' = 'me')")
    (sidecar,) = (tmp_path / "_delta_log" / "_sidecars").glob("*.parquet")
    stored = pq.read_schema(sidecar).field("add").type
    assert stored.get_field_index("stats") < 0 <= stored.get_field_index("stats_parsed")

    with configured({"spark.sql.session.timeZone": "Asia/Tokyo"}):
        version = dv_spark.delete(oracle, tmp_path, "id IN (1, 5)").version
        written, kept = added_stats(tmp_path, 0), added_stats(tmp_path, version)
        assert kept.keys() == written.keys()
        for path, stats in written.items():
            assert kept[path]["nullCount"] == stats["nullCount"]
            for side in ("minValues", "maxValues"):
                assert kept[path][side].keys() == stats[side].keys()
                differing = [v for k, v in stats[side].items() if kept[path][side][k] != v]
                # Only the float, which is now written in full.
                assert len(differing) == 1 and differing[0] % 1 == Decimal("0.1")
        # Each value is the highest of the first file, so one bad bound spoils one of the checks.
        conditions = [
            *("text = 'é3'", "f = 3.1F", "d = 3D", "exact = 3.123456789012345678901234567891"),
            *("day = DATE '2020-01-04'", "moment = TIMESTAMP '1970-01-01 00:00:03.000999Z'"),
            *("s.local = TIMESTAMP_NTZ '2020-01-01 00:00:03.0005'", "s.`a.b` = 3"),
        ]
        theirs = native(oracle, tmp_path)
        assert files_planned(theirs.where(" OR ".join(conditions))) == 1
        for frame in (theirs, dv_spark.read(oracle, tmp_path)):
            assert spark_ids(frame.where(" AND ".join(conditions))) == [3]
    assert len(dv_spark.plan(tmp_path, filters=[("tiny", ">", 3)]).files) == 1

    sidecar.write_bytes(sidecar.read_bytes()[:-9])
    assert live_ids(tmp_path) == [0, 2, 3, 4, 6, 7]


@pytest.mark.long
def test_delta_spark_reads_an_upgraded_table_that_outran_its_protocol(oracle, tmp_path):
    table = DeltaTable(tmp_path, properties={"delta.enableChangeDataFeed": "true"})
    table.protocol = {"minReaderVersion": 1, "minWriterVersion": 2}
    dv_spark.delete(oracle, table.commit(table.file(ids(3))), "id = 1", upgrade=True)
    assert spark_ids(native(oracle, table)) == [0, 2]


def test_legacy_calendar(oracle, configured, tmp_path):
    rows = """SELECT id, date_add(DATE '0001-01-01', CAST(id * 97 AS INT)) AS day,
      IF(id = 5, TIMESTAMP '1800-01-01', TIMESTAMP '1900-01-01') AS moment
      FROM range(0, 8000, 1, 1)"""
    modes = {
        f"spark.sql.parquet.{kind}RebaseModeInWrite": "LEGACY" for kind in ("datetime", "int96")
    }
    with configured(modes):
        table = create(oracle, tmp_path, rows)
    ours, expected = dv_spark.read(oracle, tmp_path), native(oracle, tmp_path)
    for condition in ("true", "day = DATE '0001-04-08'", "day < DATE '1000-01-03'"):
        assert_same_frames(*(f.where(condition).select("id", "day") for f in (ours, expected)))
    with pytest.raises(dv_spark.UnsupportedTableError, match="before 1900"):
        read_all(tmp_path)
    oracle.sql(f"DELETE FROM {table} WHERE id = 5")
    assert_same_frames(dv_spark.read(oracle, tmp_path), native(oracle, tmp_path))


def test_user_defined_types(oracle, tmp_path):
    vectors = [(0, Vectors.dense(1.0)), (1, Vectors.sparse(3, [1], [2.0])), (2, None)]
    oracle.createDataFrame(vectors, ["id", "v"]).coalesce(1).createOrReplaceTempView("features")
    table = create(oracle, tmp_path, "SELECT * FROM features", **{"columnMapping.mode": "name"})
    oracle.sql(f"DELETE FROM {table} WHERE id = 0")
    assert_same_frames(dv_spark.read(oracle, tmp_path), native(oracle, tmp_path))


def test_delta_spark_reads_the_demo_table(oracle, tmp_path):
    build_demo_table(tmp_path / "t")
    dv_spark.delete(oracle, tmp_path / "t", "status = 'cancelled'")
    assert sorted(row.id for row in native(oracle, tmp_path / "t").collect()) == [
        id for id in range(10_000) if id % 7
    ]


WITHOUT_UPSTREAM_ROWS = ("type-widening", "type-widening-nested", "unshredded-variant")


@pytest.mark.parametrize(
    ("path", "expected"),
    [case for case in corpus_cases("delta") if case.id is None or case.id in WITHOUT_UPSTREAM_ROWS],
)
def test_corpus_tables_whose_rows_are_not_recorded(oracle, path, expected):
    assert_same_frames(dv_spark.read(oracle, path), native(oracle, path))
