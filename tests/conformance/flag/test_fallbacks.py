"""Which scans stay with the connector, and what the flag says about them."""

import json

import pytest
from pyspark.errors import AnalysisException
from pyspark.sql import functions as F

import dv_spark
from dv_spark.spark.flag import session
from tests.support.delta import DeltaTable, ids, struct, with_vector
from tests.support.iceberg import IcebergTable, rows
from tests.support.reading import canonical, physical_plan, spark_ids

pytestmark = pytest.mark.oracle

FLAG = {"spark.dv.enabled": "true"}
SERVING_ALL = {**FLAG, "spark.dv.minScanBytes": "0"}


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
def flag(oracle, configured, caplog, said):
    """Checks that a script's rows stay the same, and who served it. Returns the log's lines."""

    def compare(script, served):
        expected = script(oracle.read)
        caplog.clear()
        with configured(SERVING_ALL):
            frame = script(oracle.read)
            assert ("DvScan" in physical_plan(frame)) == served
        assert frame.dtypes == expected.dtypes
        assert canonical(frame.collect()) == canonical(expected.collect()) != []
        lines = said()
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
    assert "change feed" in flag(lambda read: read.load(str(delta), "delta", **changes), False)
    assert "no plain table" in flag(
        lambda read: read.load(f"{iceberg}#snapshots", "iceberg"), False
    )
    key = "spark.sql.files.ignoreMissingFiles"
    with configured({key: "true"}):
        assert key in flag(lambda read: read.load(str(delta), "delta"), False)


def test_a_store_that_only_the_jvm_has_stays_with_the_connector(oracle, flag, configured, delta):
    mount = {"fs.viewfs.mounttable.lake.link./tables": delta.root.parent.as_uri()}
    plain = DeltaTable(delta.root.parent / "plain")
    plain.commit(plain.file(ids(3)))
    with configured(mount):
        reason = flag(lambda read: read.load("viewfs://lake/tables/plain", "delta"), False)
    assert "is on viewfs" in reason
    with configured(FLAG), pytest.raises(AnalysisException, match=r"PATH_(NOT_FOUND|DOES_NOT)"):
        oracle.read.format("delta").load(str(delta.root.parent / "absent"))


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_a_small_scan_is_served_only_if_its_table_has_deletes(
    oracle, configured, request, said, kind
):
    path = str(request.getfixturevalue(kind))
    if kind == "delta":
        whole = DeltaTable(f"{path}-whole")
        whole.commit(whole.file(ids(4)))
        without_deletes = lambda: oracle.read.load(str(whole), kind)  # noqa: E731
    else:
        without_deletes = lambda: oracle.read.load(path, kind, versionAsOf=1)  # noqa: E731

    def is_served(frame, **settings):
        with configured(FLAG | {f"spark.dv.{key}": value for key, value in settings.items()}):
            return "DvScan" in physical_plan(frame)

    assert is_served(oracle.read.load(path, kind).where("id = 0").limit(1))
    assert not is_served(without_deletes()) and not is_served(without_deletes().where("id > 1"))
    assert is_served(without_deletes(), minScanBytes="100")
    for answered_early in (lambda t: t.limit(1), lambda t: t.agg(F.max("id"), F.count("*"))):
        assert not is_served(answered_early(without_deletes()), minScanBytes="100")
        assert is_served(answered_early(without_deletes().where("id > 0")), minScanBytes="100")
        assert is_served(answered_early(without_deletes()), minScanBytes="0")
    (line,) = said()
    assert path in line and "spark.dv.minScanBytes=0" in line


def test_size_counts_after_pruning(oracle, configured, tmp_path):
    table = DeltaTable(tmp_path, struct(id="long", p="long"), partition_by=["p"])
    table.commit(
        table.file(ids(3), partition={"p": "0"}), table.file(ids(9000), partition={"p": "1"})
    )
    frame = oracle.read.load(str(table), "delta")
    with configured({**FLAG, "spark.dv.minScanBytes": "8k"}):
        assert ["DvScan" in physical_plan(frame.where(f"p = {p}")) for p in (0, 1)] == [False, True]


def test_a_small_table_is_served_beside_a_large_one(oracle, configured, tmp_path):
    def loaded(name, rows):
        table = DeltaTable(tmp_path / name)
        return oracle.read.load(str(table.commit(table.file(ids(rows)))), "delta")

    small, other, large = loaded("small", 3), loaded("other", 5), loaded("large", 9000)
    with configured({**FLAG, "spark.dv.minScanBytes": "8k"}):
        joins = [small.join(each, "id") for each in (other, large)]
        assert [physical_plan(join).count("DvScan") for join in joins] == [0, 2]
        assert [sorted(row.id for row in join.collect()) for join in joins] == [[0, 1, 2]] * 2


def test_an_unknown_spark_gets_one_warning(oracle, monkeypatch, said):
    monkeypatch.setattr(oracle, "version", "9.0.0")
    for _ in range(2):
        session.switch_on(oracle)
    assert said() == [
        "dv_spark does not know Spark 9.0.0, so its scans stay with the connector. "
        "Upgrade dv_spark."
    ]
    session.switch_off(oracle)


def test_an_unknown_connector_gets_one_warning(oracle, iceberg, flag):
    build = oracle._jvm.org.apache.iceberg.IcebergBuild
    real = build.version()
    version = build._java_lang_class.getDeclaredField("version")
    version.setAccessible(True)

    def twice(read):
        return read.load(str(iceberg), "iceberg").union(read.load(str(iceberg), "iceberg"))

    version.set(None, "1.99.0")
    try:
        assert "does not know iceberg 1.99.0" in flag(twice, served=False)
    finally:
        version.set(None, real)


def test_the_flag_takes_effect_at_the_next_query_however_it_is_set(oracle, delta):
    other = oracle.newSession()
    frame = other.read.load(str(delta), "delta")
    seen = []
    for switch in (
        lambda: other.sql("SET spark.dv.enabled = TRUE"),
        lambda: other.conf.set("spark.dv.enabled", False),
        lambda: other.conf.set("spark.dv.enabled", True),
        lambda: other.sql("RESET spark.dv.enabled"),
    ):
        switch()
        seen.append("DvScan" in physical_plan(frame.select("id")))
        assert "DvScan" not in physical_plan(oracle.read.load(str(delta), "delta"))
    type(oracle)(oracle.sparkContext, oracle._jsparkSession)  # Makes it the active one again.
    assert seen == [True, False, True, False]


@pytest.mark.parametrize("query", ["FROM {t}", "FROM range(9) WHERE id IN (SELECT id FROM {t})"])
@pytest.mark.parametrize("verb", ["INTO", "OVERWRITE"])
def test_a_write_conflicts_over_what_it_read_of_its_own_table(
    oracle, configured, tmp_path, verb, query
):
    table = DeltaTable(tmp_path, struct(id="long", p="long"), partition_by=["p"])
    add = table.file(ids(4), {1}, partition={"p": "0"})
    table.commit(add)
    removal = {"remove": {**add["add"], "deletionTimestamp": 1, "dataChange": True}}
    commit = tmp_path / "_delta_log" / f"{1:020}.json"

    def after_a_rivals_commit(number):
        commit.write_text(json.dumps(removal))
        return number

    oracle.udf.register("rival", after_a_rivals_commit, "long")
    name = f"delta.`{table}`"
    dynamic = {"spark.sql.sources.partitionOverwriteMode": "dynamic"}
    with configured(FLAG | dynamic), pytest.raises(Exception, match="ConcurrentDeleteRead"):
        oracle.sql(f"INSERT {verb} {name} SELECT rival(id), 5 {query.format(t=name)}")


def test_what_a_task_would_refuse_is_found_before(oracle, flag, configured, tmp_path):
    oracle.sql("SELECT parse_json('1') AS v").write.format("delta").save(str(tmp_path / "v"))
    script = lambda read: read.load(str(tmp_path / "v"), "delta").selectExpr("to_json(v)")  # noqa: E731
    assert "column 'v'" in flag(script, False)
    flag(lambda read: read.load(str(tmp_path / "v"), "delta").selectExpr("1"), True)
    path = str(tmp_path / "orc")
    table = IcebergTable(path, properties={"write.format.default": "orc"})
    oracle.range(3).write.format("iceberg").mode("append").save(str(table))
    assert "ORC" in flag(lambda read: read.load(path, "iceberg"), False)


def test_a_file_that_is_listed_twice_is_the_connectors_to_read(flag, tmp_path):
    table = IcebergTable(tmp_path)
    file = table.data(rows(id_1=[0, 1]))
    table.commit(file).commit(file)
    assert "twice" in flag(lambda read: read.load(str(table), "iceberg"), False)


def test_a_file_that_is_listed_in_two_spellings_is_the_connectors_to_read(flag, tmp_path):
    table = IcebergTable(tmp_path)
    file = table.data(rows(id_1=[0, 1]))
    table.commit(file).commit({**file, "file_path": "file:" + file["file_path"]})
    assert "twice" in flag(lambda read: read.load(str(table), "iceberg"), False)


def test_a_files_letter_case_counts_as_for_the_connector(flag, configured, tmp_path):
    table = DeltaTable(tmp_path)
    table.commit(table.file(ids(3).rename_columns(["Id"]), {1}), table.file(ids(5, 7)))
    for is_sensitive in ("true", "false"):
        with configured({"spark.sql.caseSensitive": is_sensitive}):
            flag(lambda read: read.load(str(table), "delta"), True)


def test_each_format_reads_its_own_side_of_a_folder(flag, iceberg):
    delta = DeltaTable(iceberg.root)
    delta.commit(delta.file(ids(50, 52)))
    for kind in ("delta", "iceberg"):
        flag(lambda read, kind=kind: read.load(str(iceberg), kind), True)


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_a_dataframe_sees_later_commits_as_the_connectors_does(oracle, configured, request, kind):
    path = str(request.getfixturevalue(kind))
    frame = oracle.read.load(path, kind)
    pinned = oracle.read.load(path, kind, versionAsOf=1 if kind == "delta" else 2)
    before = frame.count()
    with configured(FLAG):
        oracle.range(20, 22).write.save(path, kind, "append")
        assert "DvScan" in physical_plan(frame.select("id"))
        assert frame.count() == before + 2
        assert spark_ids(frame.exceptAll(pinned)) == [20, 21]


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_the_connectors_writes_refresh_a_cache(oracle, configured, tmp_path, kind):
    def script(enabled):
        path = str(tmp_path / enabled)
        if kind == "iceberg":
            IcebergTable(path)
        oracle.range(5).write.save(path, kind, "append")
        with configured({**SERVING_ALL, "spark.dv.enabled": enabled}):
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
    with configured(FLAG):
        with pytest.raises(Exception, match=r"CorruptVectorError: .*two live entries"):
            oracle.read.load(str(table), "delta").collect()
        misspelt = pytest.raises(Exception, match=r"ConfigError.*Did you mean 'spark\.dv\.enabled'")
        with configured({"spark.dv.enable": "true"}), misspelt:
            oracle.read.load(str(table), "delta").collect()


def test_a_flipped_bit_is_an_error_in_both_formats(oracle, configured, delta, iceberg):
    for table, kind, pattern in ((delta, "delta", "*.bin"), (iceberg, "iceberg", "*.puffin")):
        (file,) = table.root.rglob(pattern)
        data = bytearray(file.read_bytes())
        data[data.index(bytes.fromhex("d1d33964")) + 32] ^= 2
        file.write_bytes(data)
        with configured(FLAG), pytest.raises(Exception, match=r"CorruptVectorError: .*CRC"):
            oracle.read.load(str(table), kind).collect()
