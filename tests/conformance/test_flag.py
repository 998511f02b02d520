"""`spark.dv.enabled` beside the real connectors: the same script, with the flag on and off."""

import pytest
from pyspark.errors import AnalysisException
from pyspark.sql import functions as F

import dv_spark
from tests.support.delta import DeltaTable, ids, with_vector
from tests.support.iceberg import IcebergTable, rows
from tests.support.reading import canonical, physical_plan, spark_ids

pytestmark = pytest.mark.oracle


@pytest.fixture
def delta(tmp_path):
    table = DeltaTable(tmp_path / "d e%20f", properties={"delta.enableChangeDataFeed": "true"})
    table.protocol["writerFeatures"] = ["deletionVectors", "changeDataFeed"]
    return table.commit(table.file(ids(4), {1}, name="ä b.parquet")).commit(table.file(ids(7, 9)))


@pytest.fixture
def iceberg(tmp_path):
    table = IcebergTable(tmp_path / "i c")
    file = table.data(rows(id_1=[0, 1, 2]))
    return table.commit(file).commit(*table.vectors((file, {1})))


@pytest.fixture
def flag(oracle, configured, caplog):
    """Checks that a script's rows stay the same, and who served it. Returns the log's lines."""

    def compare(script, served):
        expected = script(oracle.read)
        caplog.clear()
        with configured({"spark.dv.enabled": "true"}):
            frame = script(oracle.read)
        assert ("DvScan" in physical_plan(frame)) == served
        assert frame.dtypes == expected.dtypes
        assert canonical(frame.collect()) == canonical(expected.collect()) != []
        lines = [record.getMessage() for record in caplog.records if record.name == "dv_spark"]
        assert len(lines) == (not served) and "\n" not in "".join(lines)
        return "".join(lines)

    return compare


def test_reads_with_the_usual_options_are_served(flag, delta, iceberg):
    flag(lambda read: read.format("delta").option("VersionAsOf", 0).load(str(delta)), True)
    flag(lambda read: read.load(f"{delta}@v0", "DELTA", mergeSchema=True), True)
    flag(lambda read: read.format("delta").option("path", str(delta)).load(), True)
    flag(lambda read: read.option("split-size", 9).load(str(iceberg), "iceberg"), True)
    flag(lambda read: read.format("iceberg").option("versionAsOf", 1).load(str(iceberg)), True)


def test_a_rows_place_matches_the_connector_or_raises(oracle, flag, delta, iceberg):
    fields = [f"_metadata.{name}" for name in ("file_path", "file_name", "file_size", "row_index")]
    name = F.input_file_name()
    flag(lambda read: read.load(str(delta), "delta").select("id", *fields), True)
    flag(lambda read: read.load(str(delta), "delta").select("id", name), True)
    flag(lambda read: read.load(str(delta), "delta").where("_metadata.row_index = 2"), True)
    flag(lambda read: read.load(str(iceberg), "iceberg").select("id", "_file", "_pos", name), True)
    with pytest.raises(Exception, match="does not have the metadata field 'file_block_start'"):
        dv_spark.read(oracle, delta).select("_metadata").collect()


def test_the_rest_goes_to_the_connector(flag, configured, delta, iceberg):
    changes = {"readChangeFeed": "true", "startingVersion": "1"}
    assert "no option" in flag(lambda read: read.load(str(delta), "delta", **changes), False)
    assert "no option" in flag(lambda read: read.load(str(delta), "delta", tag="x"), False)
    assert "not a table" in flag(lambda read: read.load(f"{iceberg}#snapshots", "iceberg"), False)
    for key, value in (("spark.wap.id", "7"), ("spark.sql.files.ignoreMissingFiles", "true")):
        with configured({key: value}):
            assert key in flag(lambda read: read.load(str(iceberg), "iceberg"), False)


def test_what_only_the_jvm_can_reach_goes_to_the_connector(oracle, configured, caplog, tmp_path):
    keys = {"fs.s3a.aws.credentials.provider": "com.example.Provider"}
    keys["fs.s3a.endpoint"] = "http://127.0.0.1:9"
    with configured({"spark.dv.enabled": "true", **keys}):
        for path, error, reason in [
            ("s3a://bucket/t", "S3AFileSystem", "only inside the JVM"),
            ("unheard://t/t", "No FileSystem for scheme", "is on unheard"),
        ]:
            with pytest.raises(Exception, match=error):
                oracle.read.format("delta").load(path)
            assert reason in caplog.text
        with pytest.raises(AnalysisException, match=r"PATH_NOT_FOUND|DELTA_PATH_DOES_NOT_EXIST"):
            oracle.read.format("delta").load(str(tmp_path / "absent"))


def test_what_a_query_would_refuse_is_found_at_load(oracle, flag, configured, tmp_path):
    oracle.sql("SELECT parse_json('1') AS v").write.format("delta").save(str(tmp_path / "v"))
    script = lambda read: read.load(str(tmp_path / "v"), "delta").selectExpr("to_json(v)")  # noqa: E731
    assert "variant" in flag(script, False)
    path = str(tmp_path / "orc")
    table = IcebergTable(path, properties={"write.format.default": "orc"})
    oracle.range(3).write.format("iceberg").mode("append").save(str(table))
    assert "ORC" in flag(lambda read: read.load(path, "iceberg"), False)


def test_each_format_reads_its_own_side_of_a_folder(flag, iceberg):
    delta = DeltaTable(iceberg.root)
    delta.commit(delta.file(ids(50, 52)))
    for kind in ("delta", "iceberg"):
        flag(lambda read, kind=kind: read.load(str(iceberg), kind), True)


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_a_dataframe_sees_later_commits_as_the_connectors_does(oracle, configured, request, kind):
    path = str(request.getfixturevalue(kind))
    native = oracle.read.load(path, kind)
    with configured({"spark.dv.enabled": "true"}):
        ours, before = oracle.read.load(path, kind), native.count()
        pinned = oracle.read.load(path, kind, versionAsOf=1 if kind == "delta" else 2)
        oracle.range(20, 22).write.save(path, kind, "append")
    assert ours.count() == native.count() == before + 2
    assert spark_ids(ours.exceptAll(pinned)) == [20, 21]
    assert spark_ids(ours.union(ours)) == spark_ids(native.union(native))


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_the_connectors_writes_refresh_a_cache(oracle, configured, tmp_path, kind):
    def script(enabled):
        path = str(tmp_path / enabled)
        if kind == "iceberg":
            IcebergTable(path)
        oracle.range(5).write.save(path, kind, "append")
        with configured({"spark.dv.enabled": enabled}):
            frame = oracle.read.load(path, kind).orderBy(F.desc("id")).cache()
            oracle.read.load(path, kind).where("id > 0").createOrReplaceTempView("cached")
            oracle.sql("CACHE TABLE cached")
            seen = [[row.id for row in frame.collect()], oracle.table("cached").count()]
            assert ("DvScan" in physical_plan(frame)) == (enabled == "true")
            assert "Join" not in physical_plan(frame)
            oracle.range(3).write.save(path, kind, "overwrite")
            seen += [spark_ids(frame.select("id")), oracle.table("cached").count()]
            frame.createOrReplaceTempView("sorted")
            seen += [oracle.catalog.isCached("sorted"), frame.unpersist().storageLevel.useMemory]
        oracle.catalog.clearCache()
        return seen

    assert script("true") == script("false") == [[4, 3, 2, 1, 0], 4, [0, 1, 2], 2, True, False]


def test_damage_and_misspelt_settings_are_never_handed_on(oracle, configured, tmp_path):
    table = DeltaTable(tmp_path)
    add = table.file(ids(3))
    table.commit(*(with_vector(add, dv) for dv in table.vectors({0}, {1})))
    with configured({"spark.dv.enabled": "true"}):
        with pytest.raises(dv_spark.CorruptVectorError, match="two live entries"):
            oracle.read.load(str(table), "delta")
        misspelt = pytest.raises(dv_spark.ConfigError, match=r"Did you mean 'spark\.dv\.enabled'")
        with configured({"spark.dv.enable": "true"}), misspelt:
            oracle.read.load(str(table), "delta")
