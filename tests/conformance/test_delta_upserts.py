"""Our upserts and purges on tables that delta-spark made, read and then written by delta-spark."""

import json
from collections import Counter

import pytest

import dv_spark
from dv_spark import ConfigError, UnsupportedTableError
from tests.conformance.test_delta_spark import create as create_at_once
from tests.conformance.test_delta_spark import native
from tests.support.reading import assert_same_frames, canonical, spark_ids
from tests.support.samples import ROWS
from tests.support.writing import listing

pytestmark = pytest.mark.oracle

ON = "true"
FEED, TRACKED = {"enableChangeDataFeed": ON}, {"enableRowTracking": ON}
EVERYTHING = {
    **FEED,
    **TRACKED,
    "columnMapping.mode": "id",
    "enableInCommitTimestamps": ON,
    "enableTypeWidening": ON,
    "checkpointPolicy": "v2",
    "checkpointInterval": "3",
}
DEFAULTS = "spark.databricks.delta.properties.defaults."


def create(spark, path, query, layout="", **properties):
    """delta-spark fills no table as it creates it, if that has a feed and maps columns."""
    if not properties.keys() >= {"enableChangeDataFeed", "columnMapping.mode"}:
        return create_at_once(spark, path, query, layout, **properties)
    table = create_at_once(spark, path, f"SELECT * FROM ({query}) LIMIT 0", layout, **properties)
    spark.sql(f"INSERT INTO {table} {query}")
    return table


def upsert(spark, path, query, **options):
    return dv_spark.upsert(spark, str(path), spark.sql(query), **{"keys": ["id"], **options})


def rows(frame):
    return canonical(map(tuple, frame.collect()))


def feed(spark, path, version):
    return spark.sql(f"SELECT * FROM table_changes_by_path('{path}', {version}, {version})").drop(
        "_commit_version", "_commit_timestamp"
    )


def lineage(spark, path):
    found = native(spark, path).select("id", "_metadata.row_id", "_metadata.row_commit_version")
    return {key: (row_id, version) for key, row_id, version in found.collect()}


def actions(path, version, kind):
    lines = (path / "_delta_log" / f"{version:020}.json").read_text().splitlines()
    return [line[kind] for line in map(json.loads, lines) if kind in line]


def slowly(*values, id):
    return pytest.param(*values, id=id, marks=pytest.mark.long)


@pytest.mark.parametrize(
    ("layout", "properties"),
    [
        pytest.param("PARTITIONED BY (part)", EVERYTHING, id="everything"),
        slowly("", {}, id="plain"),
        slowly("PARTITIONED BY (even, part)", {"columnMapping.mode": "name", **FEED}, id="by-name"),
        slowly("", TRACKED, id="tracked"),
        slowly("CLUSTER BY (nest.a)", {**EVERYTHING, "columnMapping.mode": "name"}, id="clustered"),
    ],
)
def test_delta_spark_reads_and_carries_on(oracle, tmp_path, layout, properties):
    path = tmp_path / "t"
    table = create(oracle, path, ROWS.format(0, 60), layout, **properties)
    is_tracked = "enableRowTracking" in properties
    before = lineage(oracle, path) if is_tracked else {}
    stored = oracle.sql(ROWS.format(0, 60))
    # Updated rows move to another partition.
    given = oracle.sql(ROWS.format(50, 70))
    given = given.withColumn("part", (given.part + 1).cast("int"))
    new = given.where("id % 4 != 0")
    result = dv_spark.upsert(oracle, str(path), given, keys=["id"], deleted="id % 4 = 0")
    expected = stored.where("id < 50").union(new)
    assert rows(native(oracle, path)) == rows(expected)

    last = oracle.sql(f"DESCRIBE HISTORY {table} LIMIT 1").first()
    assert (last.version, last.operation) == (result.version, "MERGE")
    assert [last.operationMetrics[f"num{kind}Rows"] for kind in ("Output", "Deleted")] == [
        "15",
        "10",
    ]
    if "enableChangeDataFeed" in properties:
        old = stored.where("id >= 50")
        images = old.selectExpr("*", "IF(id % 4 = 0, 'delete', 'update_preimage')").union(
            new.selectExpr("*", "IF(id < 60, 'update_postimage', 'insert')")
        )
        assert rows(feed(oracle, path, result.version)) == rows(images)
    if is_tracked:
        after = lineage(oracle, path)
        assert all(after[key][0] == before[key][0] for key in after.keys() & before.keys())
        assert {key for key in after if after[key] != before.get(key)} == set(spark_ids(new))
        assert {after[key][1] for key in spark_ids(new)} == {result.version}
        assert len({row_id for row_id, _ in after.values()}) == len(after)

    # delta-spark gives our files vectors, and writes row ids that our purge has to copy.
    oracle.sql(f"UPDATE {table} SET text = 'theirs' WHERE id IN (1, 2, 51, 54, 61)")
    dv_spark.delete(oracle, path, "id IN (2, 54)")
    was, ids = rows(native(oracle, path)), lineage(oracle, path) if is_tracked else {}
    purged = dv_spark.purge(oracle, path).version
    assert not any(file.dv for file in dv_spark.plan(path).files)
    assert rows(native(oracle, path)) == was
    if "enableChangeDataFeed" in properties:
        assert feed(oracle, path, purged).isEmpty()

    oracle.sql(f"INSERT INTO {table} {ROWS.format(100, 102)}")
    assert_same_frames(dv_spark.read(oracle, path), native(oracle, path))
    if is_tracked:
        final = lineage(oracle, path)
        assert {key: final[key] for key in ids} == ids
        assert len({row_id for row_id, _ in final.values()}) == len(final) == len(ids) + 2
    if "enableInCommitTimestamps" in properties:
        times = [actions(path, n, "commitInfo")[0]["inCommitTimestamp"] for n in range(purged + 2)]
        assert times == sorted(set(times))


PARTITIONS = {
    "STRING": ("'a/b=%é :'", "'null'"),
    "BINARY": ("X'01C3A9'", "X'41'"),
    "BOOLEAN": ("true", "false"),
    "BYTE": ("-128", "1"),
    "LONG": ("9223372036854775807", "0"),
    "FLOAT": ("0.1", "'NaN'"),
    "DOUBLE": ("1e-9", "'-Infinity'"),
    "DECIMAL(20, 10)": ("0", "-1.5"),
    "DATE": ("'0001-01-01'", "'2020-02-29'"),
    "TIMESTAMP": ("'2021-07-07 06:30:00.000120Z'", "'1969-12-31 23:59:59'"),
    "TIMESTAMP_NTZ": ("'2021-03-14 02:30:00.5'", "'2020-01-10 00:00:00'"),
}


@pytest.mark.long
def test_partitions_of_every_type_are_delta_sparks_own(oracle, configured, tmp_path):
    def query(start):
        values = (
            f"CASE id % 3 WHEN 0 THEN CAST({a} AS {kind}) WHEN 1 THEN CAST({b} AS {kind}) END p{n}"
            for n, (kind, (a, b)) in enumerate(PARTITIONS.items())
        )
        return f"SELECT id, {', '.join(values)} FROM range({start}, 9, 1, 1)"

    path, names = tmp_path / "t", ", ".join(f"p{n}" for n in range(len(PARTITIONS)))
    with configured({"spark.sql.session.timeZone": "America/New_York"}):
        create(oracle, path, query(0) + " WHERE id < 6", f"PARTITIONED BY ({names})")
        upsert(oracle, path, query(3))
        expected = rows(oracle.sql(query(0)).selectExpr("to_json(struct(*))"))
        assert rows(native(oracle, path).selectExpr("to_json(struct(*))")) == expected
    theirs = canonical(sorted(add["partitionValues"].items()) for add in actions(path, 0, "add"))
    added = [add for add in actions(path, 1, "add") if "deletionVector" not in add]
    assert canonical(sorted(add["partitionValues"].items()) for add in added) == theirs


@pytest.mark.long
def test_a_partition_keeps_the_hour_that_a_clock_repeats(oracle, configured, tmp_path):
    query = "SELECT id, timestamp_seconds(1636263000 + id * 3600) p FROM range(2)"
    with configured({"spark.sql.session.timeZone": "America/New_York"}):
        upsert(oracle, tmp_path, query, partition_by=["p"])
    found = native(oracle, tmp_path).selectExpr("id", "unix_seconds(p)")
    assert rows(found) == canonical([(0, 1636263000), (1, 1636266600)])


@pytest.mark.long
def test_an_empty_partition_value_is_null(oracle, tmp_path):
    path = tmp_path / "t"
    create(oracle, path, "SELECT 1 id, '' p, 0 v", "PARTITIONED BY (p)")
    upsert(oracle, path, "SELECT 1 id, '' p, 2 v")
    assert rows(native(oracle, path)) == canonical([(1, None, 2)])


@pytest.mark.long
def test_delta_spark_skips_by_our_statistics_and_loses_no_row(oracle, tmp_path):
    def query(start, end):
        long_text = "concat(repeat('é', 20), id + 1000) AS long_text"
        cut = "concat(id + 1000, repeat('z', 50)) AS cut"
        return f"SELECT *, {long_text}, {cut} FROM ({ROWS.format(start, end)})"

    path = tmp_path / "t"
    table = create(oracle, path, query(0, 0), **{"columnMapping.mode": "name"})
    for start in (1, 105):
        upsert(oracle, path, query(start, start + 12))
    model = oracle.sql(query(1, 13)).union(oracle.sql(query(105, 117)))
    skipping = ["id", "small_money", "huge", "single", "day", "moment", "wall", "nest.b.d", "cut"]
    for name in [*skipping, "text", "ratio", "long_text"]:
        values = model.selectExpr(f"string(min({name}))", f"string(max({name}))").first()
        kind = model.select(name).dtypes[0][1]
        for sign, value in zip(("<=", ">="), values, strict=True):
            condition = f"{name} {sign} CAST('{value}' AS {kind})"
            found = native(oracle, path).where(condition)
            assert spark_ids(found) == spark_ids(model.where(condition)) != [], condition
            assert name not in skipping or len(found.inputFiles()) == 1, condition
    # delta-spark answers these from the statistics alone.
    extremes = [
        "count(*)",
        *(f"{f}({c})" for f in ("min", "max") for c in ("single", "ratio", "day")),
    ]
    assert rows(oracle.sql(f"SELECT {', '.join(extremes)} FROM {table}")) == rows(
        model.selectExpr(*extremes)
    )


@pytest.mark.long
def test_batches_are_shared_with_delta_spark_on_a_table_that_we_create(
    oracle, configured, tmp_path
):
    def ours(batch):
        query = f"SELECT {batch}L id, TIMESTAMP_NTZ '2020-01-01' `made at`, 'x' p"
        return upsert(oracle, path, query, app_id="app", batch_id=batch, partition_by=["p"]).version

    def theirs(batch):
        frame = oracle.sql(f"SELECT {batch + 100}L id, 'y' p").write.format("delta").mode("append")
        frame.options(txnAppId="app", txnVersion=batch).save(str(path))

    path = tmp_path / "t"
    defaults = {key: value for key, value in EVERYTHING.items() if key != "columnMapping.mode"}
    with configured({DEFAULTS + key: value for key, value in defaults.items()}):
        assert ours(1) == 0
    theirs(1)
    theirs(2)
    assert (ours(2), ours(3)) == (None, 2)
    found = lineage(oracle, path)
    assert found == {1: (0, 0), 102: (1, 1), 3: (2, 2)}
    assert Counter(row._change_type for row in feed(oracle, path, 0).collect()) == {"insert": 1}


@pytest.mark.long
@pytest.mark.parametrize("mapping", ["none", "name", "id"])
def test_merge_schema(oracle, tmp_path, mapping):
    path = tmp_path / "t"
    first = (
        "SELECT int(id) id, int(id % 2) p, float(0.5) f, CAST(1.5 AS DECIMAL(4, 1)) d, "
        "DATE '2020-01-01' day, array(named_struct('a', 1)) items FROM range(3)"
    )
    properties = {"columnMapping.mode": mapping, "enableTypeWidening": ON, **FEED, **TRACKED}
    table = create(oracle, path, first, "PARTITIONED BY (p)", **properties)
    wide = (
        "SELECT id, 5000000000 p, 0.1D f, CAST(1.125 AS DECIMAL(20, 3)) d, "
        "TIMESTAMP_NTZ '2020-01-01 12:00:00' day, "
        "array(named_struct('a', 5000000000, 'b', 'new')) items, "
        "map('k', named_struct('x', 1)) more FROM range(2, 4)"
    )
    before = listing(path)
    with pytest.raises(ConfigError, match="timestampNtz"):
        upsert(oracle, path, wide, merge_schema=True)
    assert listing(path) == before
    version = upsert(oracle, path, wide, merge_schema=True, upgrade=True).version
    old = oracle.sql(first).selectExpr(
        "* EXCEPT (items)", "array(named_struct('a', 1, 'b', null)) items", "null more"
    )
    expected = old.where("id < 2").union(oracle.sql(wide))
    assert native(oracle, path).dtypes == oracle.sql(wide).dtypes
    assert rows(native(oracle, path)) == rows(expected)
    changed = feed(oracle, path, version).select("id", "p", "_change_type")
    assert rows(changed) == canonical(
        [(2, 0, "update_preimage"), (2, 5 * 10**9, "update_postimage"), (3, 5 * 10**9, "insert")]
    )
    oracle.sql(f"ALTER TABLE {table} ADD COLUMN theirs INT")
    oracle.sql(f"UPDATE {table} SET theirs = 1 WHERE id IN (0, 3)")
    assert_same_frames(dv_spark.read(oracle, path), native(oracle, path))


@pytest.mark.long
def test_variants_on_a_table_that_gets_vectors_in_the_same_commit(oracle, tmp_path):
    path = tmp_path / "t"
    value = "parse_json(to_json(named_struct('a', id * {})))"
    query = f"SELECT id, IF(id = 3, NULL, {value}) v FROM range({{}})"
    create(oracle, path, query.format(1, "0, 3, 1, 1"), enableDeletionVectors="false", **FEED)
    with pytest.raises(ConfigError, match="upgrade=True"):
        upsert(oracle, path, query.format(10, "2, 4"))
    upsert(oracle, path, query.format(10, "2, 4"), upgrade=True)
    dv_spark.purge(oracle, path)
    found = native(oracle, path).selectExpr("id", "variant_get(v, '$.a', 'int')")
    assert rows(found) == canonical([(0, 0), (1, 1), (2, 20), (3, None)])
    assert feed(oracle, path, 1).count() == 3


@pytest.mark.long
def test_refusals_leave_the_folder_untouched(oracle, tmp_path):
    query = "SELECT id, 'a' v FROM range(3)"
    builder = oracle._jvm.io.delta.tables.DeltaTable
    identity = builder.columnBuilder("id").dataType("long").generatedByDefaultAsIdentity().build()
    made = builder.create(oracle._jsparkSession).location(str(tmp_path / "identity"))
    made.addColumn(identity).addColumn("v", "string").execute()
    create(oracle, tmp_path / "append", query, appendOnly=ON)
    create(oracle, tmp_path / "plain", query)
    compatible = {"enableIcebergCompatV2": ON, "enableDeletionVectors": "false"}
    create(oracle, tmp_path / "iceberg", query, **compatible)
    oracle.sql(query).write.partitionBy("v").parquet(str(tmp_path / "parquet"))
    before = listing(tmp_path)
    for name, options, error, message in [
        ("identity", {}, UnsupportedTableError, "identity column"),
        ("append", {}, ConfigError, "append-only"),
        ("iceberg", {}, UnsupportedTableError, "icebergCompatV2"),
        ("plain", {"delete_mode": "eq"}, UnsupportedTableError, "needs Iceberg"),
        ("plain", {"partition_by": ["v"]}, ConfigError, "other partitions"),
        ("parquet", {}, ConfigError, "holds 'v=a'"),
    ]:
        with pytest.raises(error, match=message):
            upsert(oracle, tmp_path / name, query, upgrade=True, **options)
    assert listing(tmp_path) == before
