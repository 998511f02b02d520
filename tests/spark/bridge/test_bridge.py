import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from decimal import Decimal
from functools import reduce
from operator import or_

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.errors import IllegalArgumentException
from pyspark.sql import functions as F

import dv_spark
from dv_spark.spark.bridge.data_source import _LoadFailure
from dv_spark.spark.bridge.query_metrics import scan_metrics
from tests.support.delta import DeltaTable, flip_bit, ids, remove, struct
from tests.support.reading import physical_plan, spark_ids

LIVE = [0, 1, 3, 4, 6, 7, 8, 9]


@pytest.fixture
def table(tmp_path):
    table = DeltaTable(tmp_path / "t", struct(id="long", p="string"), ["p"])
    return table.commit(table.file(ids(10), {2, 5}, {"p": "a"}, row_group_size=2))


def test_columns_and_filters_are_pushed_into_a_columnar_scan(spark, table):
    frame = dv_spark.read(spark, table).where("id >= 4").select("p")
    assert [row.p for row in frame.collect()] == ["a"] * 5
    plan = physical_plan(frame)
    assert "ColumnarToRow" in plan and "id >= 4" in plan and "struct<p:string>" in plan
    assert "Filter (" not in plan
    assert scan_metrics(frame)["row_groups_skipped"] == 2


@pytest.mark.parametrize("task_bytes", ["512m", "20k"])
def test_positions_survive_filters_limits_and_splits(spark, configured, tmp_path, task_bytes):
    table = DeltaTable(tmp_path)
    add = table.file(ids(6), {0, 1}, row_group_size=2)
    add["add"]["size"] = 100_000
    with configured({"spark.dv.taskBytes": task_bytes}):
        frame = dv_spark.read(spark, table.commit(add))
        assert (frame.rdd.getNumPartitions() > 1) == (task_bytes == "20k")
        assert (
            spark_ids(frame.where("id >= 4"))
            == spark_ids(frame.where("id >= 4").limit(2))
            == [4, 5]
        )
        assert spark_ids(frame.limit(9)) == [2, 3, 4, 5]


def test_fields_bind_by_name_and_every_arrow_type_is_conformed(spark, tmp_path):
    array = {"type": "array", "elementType": "decimal(5,1)", "containsNull": True}
    kinds = {"d": "string", "t": "timestamp_ntz", "l": array, "v": "string", "m": "decimal(12,2)"}
    table = DeltaTable(
        tmp_path,
        struct(c=struct(a="long", b="long"), **kinds, i="interval day to second", n="void"),
    )
    rows = {
        "m": pa.array([Decimal("-1.25")] * 3, getattr(pa, "decimal64", pa.decimal128)(12, 2)),
        "c": [{"b": 0, "a": 0}, {"b": 2, "a": 1}, None],
        "d": pa.array(["x", "y", "x"]).dictionary_encode(),
        "t": pa.array([0, 1500, 0], pa.timestamp("ms")),
        "l": pa.array([[], [Decimal("-0.5"), None], None], pa.large_list(pa.decimal128(5, 1))),
        "v": pa.array(["", "é", None], pa.string_view()),
        "i": [0, 5, None],
    }
    frame = dv_spark.read(spark, table.commit(table.file(pa.table(rows), {0})))
    assert [row.b for row in frame.select("c.b").collect()] == [2, None]
    assert "struct<c:struct<b:bigint>>" in physical_plan(frame.select("c.b"))
    assert tuple(frame.first()) == (
        *((1, 2), "y", datetime(1970, 1, 1, 0, 0, 1, 500_000), [Decimal("-0.5"), None], "é"),
        *(Decimal("-1.25"), timedelta(microseconds=5), None),
    )


def test_a_batch_that_crosses_in_many_frames(spark, tmp_path):
    values = {
        "flag": "id % 3 = 0",
        "text": "repeat(string(id), int(id % 5))",
        "money": "CAST(id / 100 AS DECIMAL(7, 2))",
        "wide": "CAST(id / 7 AS DECIMAL(30, 4))",
        "list": "transform(sequence(0, id % 4), n -> IF(n = 2, NULL, array(string(id + n))))",
        "lookup": "map(string(id), named_struct('odd', IF(id % 5 = 0, NULL, id % 2 = 1)))",
        "record": "named_struct('a', IF(id % 13 = 0, NULL, id), 'b', binary(string(id)))",
    }
    rows = spark.range(0, 50_001, 1, 1).selectExpr(
        "id", *(f"IF(hash(id, '{n}') % 9 = 0, NULL, {v}) AS {n}" for n, v in values.items())
    )
    rows.write.parquet(str(tmp_path / "plain"))
    plain = spark.read.parquet(str(tmp_path / "plain"))
    table = DeltaTable(tmp_path / "t", plain.schema.jsonValue())
    # The run covers whole frames, yet leaves too many rows for the batch to be compacted.
    deleted = {*range(0, 50_001, 17), *range(20_000, 31_000)}
    table.commit(table.file(pq.read_table(tmp_path / "plain"), deleted))
    expected = plain.where("id % 17 != 0 AND id NOT BETWEEN 20000 AND 30999")
    assert dv_spark.read(spark, table).collect() == expected.collect()


def test_a_scan_without_columns_keeps_its_rows(spark, table):
    assert len(dv_spark.read(spark, table).select(F.lit(1)).collect()) == 8
    assert dv_spark.read(spark, table, columns=[], filters=[("id", ">", 3)]).count() == 5


def test_count_comes_from_metadata_where_the_log_allows(spark, table):
    table.commit(table.file(ids(3), partition={"p": "b"}, stats=None))
    frame = dv_spark.read(spark, table)
    assert (frame.count(), frame.where("id > 0").count()) == (11, 9)
    for file in [*table.root.glob("*.parquet"), table.last_vector_file]:
        file.unlink()
    assert frame.where("p = 'a'").count() == 8
    assert frame.where("p = 'none'").count() == 0


def test_without_adaptive_execution(spark, configured, table):
    with configured({"spark.sql.adaptive.enabled": "false"}):
        assert spark_ids(dv_spark.read(spark, table).repartition(2)) == LIVE


def test_input_files(spark, table):
    frame, uri = dv_spark.read(spark, table), f"file:{table}/part-00001.parquet"
    assert frame.select("id").where("id > 1").inputFiles() == [uri]
    assert {row[0] for row in frame.select(F.input_file_name()).collect()} == {uri}


def test_a_python_udf_over_the_scan(spark, table):
    doubled = dv_spark.read(spark, table).select(F.udf(lambda id: 2 * id, "long")("id").alias("id"))
    assert spark_ids(doubled) == [2 * id for id in LIVE]


def test_several_threads_and_a_new_session(spark, table):
    def query(lowest):
        frame = (
            spark.read.format("dv").load(str(table)) if lowest % 2 else dv_spark.read(spark, table)
        )
        return spark_ids(frame.where(F.col("id") >= lowest))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(query, range(8))) == [[i for i in LIVE if i >= n] for n in range(8)]
    other = spark.newSession()
    dv_spark.install(other)
    assert spark_ids(other.sql(f"SELECT * FROM dv.`{table}`")) == LIVE


def test_equal_reads_share_caches_and_exchanges(spark, configured, table, tmp_path):
    cached = dv_spark.read(spark, table).cache()
    try:
        assert spark_ids(cached) == LIVE
        cached.write.parquet(str(tmp_path / "copy"))
        assert "InMemory" in physical_plan(dv_spark.read(spark, table))
        assert spark_ids(dv_spark.read(spark, table, filters=[("id", ">", 7)])) == [8, 9]
        shutil.rmtree(table.root)
        again = DeltaTable(table.root, struct(id="long", p="string"), ["p"])
        again.commit(again.file(ids(2), partition={"p": "a"}))
        assert spark_ids(dv_spark.read(spark, again)) == [0, 1]
    finally:
        cached.unpersist()
    plain = {"spark.sql.adaptive.enabled": "false", "spark.sql.autoBroadcastJoinThreshold": "-1"}
    with configured(plain):
        joined = dv_spark.read(spark, again).join(dv_spark.read(spark, again), "id")
        assert "ReusedExchange" in physical_plan(joined)
        halves = [dv_spark.read(spark, again).where(f"id = {n}").repartition(2) for n in (0, 1)]
        assert spark_ids(halves[0].union(halves[1])) == [0, 1]


def test_a_dataframe_stays_on_its_snapshot(spark, tmp_path):
    table = DeltaTable(tmp_path)
    add = table.file(ids(3))
    table.commit(add)
    frames = [dv_spark.read(spark, table), spark.read.format("dv").load(str(table))]
    table.commit(remove(add), table.file(ids(7, 8)))
    assert [spark_ids(frame.where("id >= 0")) for frame in frames] == [[0, 1, 2]] * 2
    assert spark_ids(dv_spark.read(spark, table)) == [7]
    for old in (
        spark.read.format("dv").option("VERSIONASOF", 0).load(str(table)),
        spark.read.format("dv").load(f"{table}@v0"),
        spark.sql(f"SELECT * FROM dv.`{table}` VERSION AS OF 0"),
    ):
        assert spark_ids(old) == [0, 1, 2]


def test_planning_errors_are_one_line(spark, configured, table, tmp_path):
    with pytest.raises(dv_spark.MissingFileError):
        dv_spark.read(spark, tmp_path / "absent")
    for options, path, message in [
        ({}, tmp_path / "absent", "MissingFileError: .* is not a table"),
        ({"versionAsOff": "0"}, table, "Did you mean 'versionAsOf'"),
        ({"readChangeFeed": "true"}, table, "only snapshots"),
    ]:
        with pytest.raises(IllegalArgumentException, match=message) as raised:
            spark.read.format("dv").options(**options).load(str(path))
        assert "\n" not in str(raised.value)
    frame = dv_spark.read(spark, table)
    misspelt = pytest.raises(IllegalArgumentException, match=r"Did you mean 'spark\.dv\.batchRows'")
    with configured({"spark.dv.batchRow": "1"}), misspelt:
        frame.collect()


def test_a_flipped_bit_fails_the_query(spark, configured, table):
    flip_bit(table.last_vector_file, -5)
    lenient = {f"spark.sql.files.ignore{kind}Files": "true" for kind in ("Corrupt", "Missing")}
    with (
        configured(lenient),
        pytest.raises(Exception, match=r"CorruptVectorError: .*part-00001.*CRC"),
    ):
        dv_spark.read(spark, table).collect()


def test_nothing_writes_through_the_source(spark, table):
    before = sorted(table.root.rglob("*"))
    dv_spark.read(spark, table).createOrReplaceTempView("target")
    for target in ("target", f"dv.`{table}`"):
        for verb in ("INTO", "OVERWRITE"):
            with pytest.raises(Exception, match=r"only reads|does not support"):
                spark.sql(f"INSERT {verb} {target} VALUES (1, 'a')")
    with pytest.raises(Exception, match=r"only reads|does not (support|allow)|cannot be written"):
        spark.range(1).write.format("dv").mode("overwrite").save(str(table))
    assert sorted(table.root.rglob("*")) == before


def test_rdd_and_map_batches(spark, table):
    plan = dv_spark.plan(table, columns=["id"], filters=[("p", "=", "a")])
    assert (
        sorted(plan.to_rdd(spark).flatMap(lambda batch: batch["id"].to_pylist()).collect()) == LIVE
    )

    def total(batches):
        yield pa.record_batch({"total": [sum(sum(batch["id"].to_pylist()) for batch in batches)]})

    assert [row.total for row in plan.map_batches(spark, total, "total long").collect()] == [38]
    nothing = dv_spark.plan(table, filters=[("p", "=", "none")])
    assert nothing.to_rdd(spark).count() == 0
    assert nothing.map_batches(spark, iter, "id long, p string").count() == 0


def test_where_the_bridge_cannot_load_read_warns_once(spark, table, monkeypatch):
    monkeypatch.setattr(
        "dv_spark.spark.bridge.data_source._bridge_in", lambda gateway: _LoadFailure("no compiler")
    )
    with pytest.warns(RuntimeWarning, match="without automatic pushdown") as warned:
        frames = [dv_spark.read(spark, table, filters=[("id", ">", n)]) for n in (3, 7)]
    assert len([w for w in warned if "pushdown" in str(w.message)]) == 1
    assert [spark_ids(frame) for frame in frames] == [[4, 6, 7, 8, 9], [8, 9]]
    with pytest.raises(dv_spark.ConfigError, match="no compiler"):
        dv_spark.install(spark)


def test_very_long_and_very_deep_filters(spark, table):
    tests = [F.col("id") == 3 * n for n in range(300)]
    frame = dv_spark.read(spark, table)
    assert spark_ids(frame.where(reduce(or_, tests))) == [0, 3, 6, 9]
    deep = reduce(lambda below, n: (below | tests[n]) & (F.col("id") != -n), range(1, 30), tests[0])
    assert spark_ids(frame.where(deep)) == [0, 3, 6, 9]


def test_the_ui_shows_what_the_scan_did(spark, table):
    table.commit(table.file(ids(3), partition={"p": "b"}))
    dv_spark.read(spark, table).where("p = 'a' AND id >= 4").collect()
    spark.sparkContext._jsc.sc().listenerBus().waitUntilEmpty()
    store = spark._jsparkSession.sharedState().statusStore()
    execution = store.executionsList().last()
    values, shown = store.executionMetrics(execution.executionId()), {}
    as_java = spark._jvm.scala.collection.JavaConverters.mapAsJavaMap(values)
    values = json.loads(
        spark._jvm.com.fasterxml.jackson.databind.ObjectMapper().writeValueAsString(as_java)
    )
    for metric in map(execution.metrics().apply, range(execution.metrics().size())):
        shown[metric.name()] = values.get(str(metric.accumulatorId()))
    counts = (
        "vectors read",
        "rows deleted",
        "data files read",
        "data files skipped",
        "row groups skipped",
    )
    assert [shown[name] for name in counts] == ["1", "2", "1", "1", "2"]
    others = ("bytes fetched", "range requests", "cache hits", "time waiting for storage (ms)")
    assert all(shown[name].replace(",", "").isdecimal() for name in others)
