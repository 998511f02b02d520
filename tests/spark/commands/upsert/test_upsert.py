import json
import random
from datetime import date, datetime
from decimal import Decimal
from functools import partial

import pytest
from pyspark.sql import functions as F

import dv_spark
from dv_spark import ConfigError
from tests.support.iceberg import IcebergTable, column
from tests.support.writing import CHANGES, CatalogTable, listing

MODES = ["dv", "pos", "eq"]


@pytest.fixture
def table(spark, tmp_path):
    return CatalogTable(spark, tmp_path)


@pytest.mark.parametrize("mode", MODES)
def test_chained_changes_with_null_keys_across_partitions(table, mode):
    first = [(1, "a", 1, 1, "I"), (2, "a", 1, 1, "I"), (3, "b", 1, 1, "I"), (None, None, 1, 1, "I")]
    result = table.upsert(
        [*first, (4, "a", 1, 1, "I"), (4, "a", 0, 2, "D")], mode, partition_by=["part"]
    )
    assert (result.rows_added, result.files_added) == (4, 3)
    assert table.metadata["format-version"] == (3 if mode == "dv" else 2)
    moved = [
        (1, "b", 3, 3, "U"),
        (1, "c", 2, 2, "U"),
        (None, "a", 2, 2, "U"),
        (3, None, None, 2, "D"),
    ]
    assert table.upsert(moved, mode).rows_deleted == (None if mode == "eq" else 3)
    assert table.rows("id", "part", "v") == dict.fromkeys(
        [(1, "b", 3), (2, "a", 1), (None, "a", 2)], 1
    )
    assert set(table.live_files()) == {"data", mode}
    table.upsert([(3, "a", 4, 4, "I"), (1, "a", 0, 4, "D")], mode)
    assert table.values() == {2: 1, 3: 4, None: 2}
    assert table.values(filters=[("part", "=", "a"), ("id", ">=", 3)]) == {3: 4}


@pytest.mark.parametrize("mode", MODES)
def test_a_thousand_keys_changed_ten_times_in_files_that_roll(spark, table, tmp_path, mode):
    columns = [column(1, "id", "long"), column(2, "v", "long")]
    properties = {"write.target-file-size-bytes": "2000"}
    version = {"format-version": 3 if mode == "dv" else 2}
    table.register(IcebergTable(tmp_path / "t", columns, properties=properties, **version))
    changes = spark.range(10_000).selectExpr(
        "id % 1000 AS id", "xxhash64(id) AS v", "id AS lsn", "'U' AS op"
    )
    assert table.upsert(changes, mode).files_added > 2
    table.upsert(changes.withColumn("v", F.col("lsn")), mode)
    assert table.values() == {key: 9000 + key for key in range(1000)}


@pytest.mark.parametrize("mode", MODES)
def test_a_batch_is_applied_once_even_after_its_snapshot_expires(table, mode):
    batch = {"app_id": "sink", "mode": mode}
    assert table.upsert([(1, "a", 1, 1, "I")], batch_id=0, **batch).version
    assert table.upsert([(1, "a", 2, 1, "U")], batch_id=0, app_id="other", mode=mode).version
    metadata = table.metadata
    metadata["snapshots"], metadata["snapshot-log"] = (
        metadata["snapshots"][1:],
        metadata["snapshot-log"][1:],
    )
    table.metadata_file.write_text(json.dumps(metadata))
    assert table.upsert([(1, "a", 1, 1, "I")], batch_id=0, **batch).version is None
    assert table.values() == {1: 2}


@pytest.mark.parametrize("mode", MODES)
def test_no_change_is_the_last(table, mode):
    twice = [(1, "a", 1, 5, "U"), (1, "a", 2, 5, "U")]
    for changes, order_by in (
        (twice, "lsn"),
        (twice, None),
        ([twice[0], (1, "a", 2, None, "U")], "lsn"),
    ):
        with pytest.raises(ConfigError, match="The key id=1 changes more than once"):
            table.upsert(changes, mode, order_by=order_by)
    assert not table.catalog.list_namespaces()


def test_the_changes_are_evaluated_once(spark, table):
    table.upsert([(0, "a", 0, 0, "I"), (1, "a", 0, 0, "I")], partition_by="part")
    seen = spark.sparkContext.accumulator(0)
    counted = F.udf(lambda id: seen.add(1) or id, "long").asNondeterministic()
    changes = spark.range(5).select(counted("id").alias("id"))
    table.upsert(changes.selectExpr("id", "'a' part", "7L v", "1L lsn", "'U' op"))
    assert (seen.value, table.values()) == (5, dict.fromkeys(range(5), 7))


def test_nothing_is_lost_on_the_way_into_the_table(table, tmp_path):
    nest = {"type": "struct", "fields": [column(4, "a", "long"), column(5, "b", "long")]}
    columns = [
        column(1, "id", "int", required=True),
        column(2, "v", "decimal(5,1)"),
        column(3, "s", nest),
    ]
    table.register(IcebergTable(tmp_path / "t", columns))
    plain = {"order_by": None, "deleted": None}
    table.upsert([((1, 2), "0.50", 7)], schema="s struct<B int, a int>, V string, id long", **plain)
    found = dv_spark.plan("db.t", catalog=table.catalog).batches().read_all().to_pylist()
    assert found == [{"id": 7, "v": Decimal("0.5"), "s": {"a": 2, "b": 1}}]
    before, s = table.metadata, "s struct<a int, b int>"
    for row, schema, message in [
        (
            (2**40, None, None),
            f"id long, v int, {s}",
            "value 1099511627776 does not fit the column 'id'",
        ),
        ((7.5, None, None), f"id double, v int, {s}", "value 7.5 does not fit"),
        ((7, "0.55", None), f"id int, v string, {s}", "value 0.55 does not fit"),
        ((None, None, None), f"id int, v int, {s}", "'id' is required"),
        ((7, None), "id int, v int", "needs the column 's'"),
        ((7, None, None), "id int, v int, s struct<a int>", "hold 's' as struct<a:int>"),
        ((7, None, None, 1), f"id int, v int, {s}, extra int", "no column 'extra'"),
    ]:
        with pytest.raises(Exception, match=message):
            table.upsert([row], schema=schema, **plain)
    assert table.metadata == before


def test_casts_that_would_alter_a_value(table, tmp_path):
    kinds = {"f": "float", "d": "date", "b": "boolean", "t": "timestamptz"}
    kinds |= {"n": "timestamp", "i": "long"}
    nest = {"type": "struct", "fields": [column(9, "a", "string", required=True)]}
    columns = [column(n, *pair) for n, pair in enumerate({"id": "int", **kinds}.items(), 1)]
    table.register(IcebergTable(tmp_path / "t", [*columns, column(8, "s", nest)]))
    sound = {"f": "0.1D", "d": "timestamp'2020-01-02'", "b": "'true'", "t": "date'2020-01-02'"}
    sound |= {"n": "'2020-01-02T03:04:05.123456000Z'", "i": "'5.0'"}

    def upsert(**values):
        row = ", ".join(f"{value} AS {name}" for name, value in (sound | values).items())
        changes = table.spark.sql(f"SELECT 1 id, CAST(NULL AS struct<a: string>) s, {row}")
        table.upsert(changes, order_by=None, deleted=None)

    upsert(t="'2020-01-02 03:04:05.5+02'", n="'2020-01-02 03:04'")
    upsert()
    for name, value in [
        *(("f", value) for value in ("1e300D", "'1e300'", "16777217")),
        *(("d", f"{kind}'2020-01-02 03:00:00'") for kind in ("timestamp", "")),
        ("b", "7"),
        ("d", "'19723'"),
        *(("t", v) for v in ("1700000000000", "'12:30:00'", "'2020-01-02 03:04:05.123456789Z'")),
        ("n", "'2020-01-02 03:04:05+02'"),
        *(("i", value) for value in ("'5.5'", "'9007199254740992.0'")),
    ]:
        with pytest.raises(Exception, match=f"(fit the column|changes hold) '{name}'"):
            upsert(**{name: value})
    time = datetime(2020, 1, 2, 3, 4, 5, 123456)
    assert table.rows("d", "b", "s", "n", "i") == {(date(2020, 1, 2), True, None, time, 5): 1}


def test_a_batch_that_changes_no_row_is_still_recorded(table):
    table.upsert([(1, "a", 1, 1, "I")])
    retried = partial(table.upsert, [(2, "a", 1, 1, "D")], app_id="sink", batch_id=0)
    retried()
    table.upsert([(2, "a", 2, 1, "I")])
    assert (retried().version, table.values()) == (None, {1: 1, 2: 2})


def test_a_job_switches_from_equality_deletes_to_vectors(table, tmp_path):
    table.upsert([(n, "a", 0, 0, "I") for n in range(6)], "eq")
    table.upsert([(0, "a", 1, 1, "U"), (6, "a", 1, 1, "I")], "eq")
    table.upsert([(1, "a", 2, 2, "U")], "pos")
    change, before = [(2, "a", 3, 3, "U")], listing(tmp_path)
    with pytest.raises(ConfigError, match="upgrade=True"):
        table.upsert(change)
    planned = table.upsert(change, upgrade=True, dry_run=True)
    assert listing(tmp_path) == before
    done = table.upsert(change, upgrade=True)
    assert {**vars(done), "version": None} == vars(planned) and done.rows_deleted == 1
    assert table.live_files() == {"data": 4, "dv": 1} and len(table.metadata["snapshots"]) == 4
    assert table.values() == {0: 1, 1: 2, 2: 3, 3: 0, 4: 0, 5: 0, 6: 1}
    for refused in (lambda: table.upsert(change, "pos"), lambda: table.migrate("pos")):
        with pytest.raises(ConfigError, match="forbids new position delete files"):
            refused()


def test_small_manifests_are_merged(table, monkeypatch):
    monkeypatch.setattr("dv_spark.formats.iceberg.write.new_snapshot._MERGE_FROM", 2)
    for n in range(3):
        table.upsert([(n, "a", n, 0, "I"), (9, "a", n, 0, "U")], "eq")
    assert table.values() == {0: 0, 1: 1, 2: 2, 9: 2}
    assert len(table.catalog.load_table("db.t").inspect.manifests()) == 2


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.long)])
def test_against_a_dictionary(table, seed):
    """Every snapshot is compared at the end, so that no later commit has harmed an earlier one."""
    rng, model, history = random.Random(seed), {}, {}
    early = ["eq", "pos", "eq", "migrate pos", "eq", "pos"]
    late = ["dv", "delete", "eq", "migrate dv", "delete", "dv", "eq", "delete"]
    steps = [
        "eq",
        *rng.sample(early, 5),
        rng.choice(["delete", "migrate dv"]),
        *rng.sample(late, 7),
    ]
    for number, step in enumerate(steps):
        if step == "delete":
            modulus, rest = rng.choice([3, 5]), rng.randrange(3)
            result = table.delete(f"id % {modulus} = {rest}", upgrade=True)
            gone = [key for key in model if key % modulus == rest]
            assert result.rows_deleted == len(gone)
            model = {key: value for key, value in model.items() if key not in gone}
        elif step.startswith("migrate"):
            result = table.migrate(step.split()[1], upgrade=True)
            assert set(table.live_files()) <= {"data", step.split()[1]}
        else:
            changes = [
                (rng.randrange(30), rng.choice("ab"), 100 * number + lsn, lsn, rng.choice("UUUUD"))
                for lsn in range(20)
            ]
            result = table.upsert(rng.sample(changes, 20), step, CHANGES, partition_by=["part"])
            for key, _, value, _, op in changes:
                model.pop(key, None)
                model |= {} if op == "D" else {key: value}
        assert table.values() == model
        history[result.version] = dict(model)
    history.pop(None, None)
    assert {version: table.values(version=version) for version in history} == history
