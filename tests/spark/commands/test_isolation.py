"""Staged races between a writer and appends, under each isolation level."""

import json
import os
from datetime import date
from functools import partial
from itertools import count

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dv_spark
from dv_spark import ConfigError
from dv_spark.formats.delta.write.transaction import DeltaTransaction
from dv_spark.formats.iceberg.catalogs.sql import SqlCatalog
from dv_spark.formats.iceberg.write.transaction import IcebergTransaction
from dv_spark.spark.commands import concurrent_appends
from dv_spark.storage import writing
from tests.support.delta import DeltaTable, ids, struct
from tests.support.reading import live_ids, spark_ids
from tests.support.samples import ROWS
from tests.support.writing import CatalogTable, listing


class Delta:
    transaction, sender = DeltaTransaction, (writing, "create")
    key, strict, weak = "delta.isolationLevel", "Serializable", "WriteSerializable"

    def __init__(self, spark, folder, properties):
        properties = {"delta.enableDeletionVectors": "true", **properties}
        self.built = DeltaTable(folder / "t", properties=properties)
        self.table, self.options = str(self.built), {}
        self.append(range(10))

    def append(self, keys, is_blind=True, deleted=None):
        stats = {"minValues": {"id": min(keys)}, "maxValues": {"id": max(keys)}}
        add = self.built.file(pa.table({"id": keys}), deleted, stats=stats)
        self.built.commit({"commitInfo": {"isBlindAppend": is_blind}}, add)

    def recorded(self, result):
        first = self.built.commit_file(result.version).read_text().splitlines()[0]
        return json.loads(first)["commitInfo"]["isolationLevel"]


class Iceberg:
    """pyiceberg appends, so the table has format version 2 until a delete upgrades it."""

    transaction, sender = IcebergTransaction, (SqlCatalog, "commit")
    key, strict, weak = "write.delete.isolation-level", "serializable", "snapshot"

    def __init__(self, spark, folder, properties):
        self.ours = CatalogTable(spark, folder)
        self.ours.catalog.create_namespace("db")
        self.theirs = self.ours.catalog.create_table("db.t", ids(0).schema, properties=properties)
        self.table, self.options = "db.t", {"catalog": self.ours.catalog}
        self.append(range(10))

    def append(self, keys):
        self.theirs.append(pa.table({"id": keys}))

    def recorded(self, result):
        return self.ours.metadata["snapshots"][-1]["summary"]["isolation-level"]


@pytest.fixture(params=[Delta, Iceberg])
def kind(request):
    return request.param


@pytest.fixture
def race(spark, monkeypatch):
    """Runs each rival just before one attempt to commit. Gives the result and the plans made."""

    def run(target, write, *rivals):
        waiting, plans = list(rivals), count()
        send, commit = getattr(*target.sender), target.transaction.commit

        def overtaken(*arguments):
            if waiting:
                waiting.pop(0)()
            return send(*arguments)

        def counted(*arguments):
            next(plans)
            return commit(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(*target.sender, overtaken)
            patch.setattr(target.transaction, "commit", counted)
            if isinstance(write, str):
                result = dv_spark.delete(spark, target.table, write, upgrade=True, **target.options)
            else:
                result = write()
        assert not waiting
        return result, next(plans)

    return run


def left(target):
    return live_ids(target.table, **target.options)


@pytest.mark.parametrize(
    "predicate",
    [
        "id IN (3, 13, 23)",
        "id % 10 = 3",
        "EXISTS (SELECT 1 FROM range(3, 99, 10) e WHERE e.id = t.id)",
    ],
)
def test_by_default_a_delete_takes_in_what_was_appended(spark, tmp_path, kind, race, predicate):
    target = kind(spark, tmp_path, {})
    appends = [lambda keys=keys: target.append(keys) for keys in ([12, 13], [14, 16], [23])]
    result, plans = race(target, predicate, *appends)
    assert left(target) == [0, 1, 2, 4, 5, 6, 7, 8, 9, 12, 14, 16]
    assert (result.rows_deleted, result.files_removed, result.vectors_added) == (3, 1, 2)
    assert (plans, target.recorded(result)) == (1, kind.strict)


@pytest.mark.parametrize(
    ("predicate", "gone", "needs_spark"),
    [
        ("EXISTS (SELECT 1 FROM erase e WHERE e.wide = t.id)", {1, 11}, False),
        ("small IN (SELECT wide FROM erase) AND id != 11", {1, 12}, False),
        ("id IN (SELECT narrow FROM erase)", {1, 11}, False),
        ("s IN (SELECT text FROM erase)", {1, 12}, False),
        ("s IN (SELECT coalesce(text, string(X'FF')) FROM erase)", {1, 12}, True),
        ("id IN (SELECT wide FROM erase) AND id % 11 > 0", {1}, False),
        ("upper(s) = 'É' OR id % 10 = 2 OR id * 0.5 > small + 5", {2, 12, 13}, False),
        ("id - 1 < (SELECT max(narrow) FROM erase)", {1, 2, 11}, True),
        ("id IN (SELECT wide FROM erase) OR small = 0", {1, 11, 13}, True),
        ("EXISTS (SELECT 1 FROM erase e WHERE e.wide = t.id AND e.text = t.s)", {1}, True),
        ("NOT EXISTS (SELECT 1 FROM erase e WHERE e.wide = t.id)", {2, 12, 13}, True),
    ],
)
def test_an_erasure_keeps_up_without_spark(spark, tmp_path, race, predicate, gone, needs_spark):
    """A job for each append would lose to any quick stream."""
    spark.sql(
        "SELECT * FROM VALUES (1L, 1, 'a'), (11L, 11, 'é'), (258L, NULL, NULL), (NULL, 7, 'B') "
        "AS e(wide, narrow, text)"
    ).createOrReplaceTempView("erase")
    target = Delta(spark, tmp_path, {})
    built = DeltaTable(tmp_path / "people", struct(id="long", small="byte", s="string"))

    def append(*people):
        names = ("id", "small", "s")
        built.commit(built.file(pa.table(list(map(list, zip(*people, strict=True))), names)))

    def jobs_so_far():
        return spark._jsc.sc().dagScheduler().numTotalJobs()

    def second_append():
        append((11, 11, "b"), (12, 1, "é"))
        jobs.append(jobs_so_far())

    jobs, target.table = [], str(built)
    append((1, 1, "a"), (2, 2, "b"))
    race(target, predicate, lambda: append((13, 0, "c")), second_append)
    assert (jobs_so_far() > jobs[0]) == needs_spark
    assert set(left(target)) == {1, 2, 11, 12, 13} - gone


def test_the_driver_judges_appended_rows_as_spark_does(spark, tmp_path, race):
    written = tmp_path / "rows"
    spark.sql(ROWS.format(0, 60)).coalesce(1).write.parquet(str(written))
    theirs = spark.read.parquet(str(written))
    (file,) = written.glob("*.parquet")
    built, target = (
        DeltaTable(tmp_path / "all", theirs.schema.jsonValue()),
        Delta(spark, tmp_path, {}),
    )
    add = {"path": str(file), "size": file.stat().st_size, "partitionValues": {}}
    add["stats"] = '{"numRecords":60}'
    target.table = str(built.commit(built.file(pa.table({"id": [-1]}))))
    predicate = f"id < 0 OR pmod(hash(to_json(struct({', '.join(theirs.columns)}))), 2) = 0"
    race(target, predicate, lambda: built.commit({"add": add}))
    assert 0 < len(left(target)) < 60 and left(target) == spark_ids(
        theirs.where(f"NOT ({predicate})")
    )


def test_the_driver_sees_nulls_inside_a_lambda(spark, tmp_path, race):
    lists = {"type": "array", "elementType": "long", "containsNull": True}
    built, target = (
        DeltaTable(tmp_path / "a", struct(id="long", a=lists)),
        Delta(spark, tmp_path, {}),
    )
    target.table = str(built)

    def append(*keys):
        built.commit(built.file(pa.table({"id": keys, "a": [[0], [5, None], [None], [5]]})))

    append(1, 2, 3, 4)
    predicate = "exists(a, x -> x = 0) OR forall(a, x -> x IS NULL)"
    race(target, predicate, lambda: append(11, 12, 13, 14))
    assert left(target) == [2, 4, 12, 14]


def test_a_runtime_filter_hides_no_key_from_appended_rows(spark, configured, tmp_path, race):
    keys = DeltaTable(tmp_path / "keys")
    keys.commit(keys.file(pa.table({"id": [1, 11, *range(1000, 50_000)]})))
    dv_spark.read(spark, keys).createOrReplaceTempView("erase")
    built, target = (
        DeltaTable(tmp_path / "v", struct(id="long", v="long")),
        Delta(spark, tmp_path, {}),
    )
    target.table = str(built)

    def append(*keys):
        built.commit(built.file(pa.table({"id": keys, "v": [1, 1]})))

    append(1, 2)
    smallest = "spark.sql.optimizer.runtime.bloomFilter.applicationSideScanSizeThreshold"
    with configured({"spark.sql.autoBroadcastJoinThreshold": "-1", smallest: "1000"}):
        race(target, "v % 2 = 1 AND id IN (SELECT id FROM erase)", lambda: append(11, 12))
    assert left(target) == [2, 12]


def test_a_delete_reads_dates_in_the_sessions_calendar(spark, configured, tmp_path, race):
    """1000-01-01 of the Julian calendar is five days after that of the Gregorian."""
    target = Delta(spark, tmp_path, {})
    built = DeltaTable(tmp_path / "early", struct(id="long", d="date"))
    target.table, days = str(built), [date(1000, 1, 1), date(1000, 1, 6)]

    def append(*keys):
        built.commit(built.file(pa.table({"id": keys, "d": days})))

    append(1, 2)
    with configured({"spark.sql.parquet.datetimeRebaseModeInRead": "LEGACY"}):
        race(target, "d = DATE'1000-01-01'", lambda: append(11, 12))
    assert left(target) == [1, 11]


def test_a_large_append_is_read_on_executors(spark, tmp_path, kind, race, monkeypatch):
    monkeypatch.setattr(concurrent_appends, "_FEW_ROWS", 1)
    monkeypatch.delattr(concurrent_appends.Positions, "delete_on_driver")
    target = kind(spark, tmp_path, {})
    result, plans = race(target, "id > 0 AND id < 12", lambda: target.append([10, 11, 12]))
    assert (left(target), result.rows_deleted, plans) == ([0, 12], 11, 1)


def test_the_driver_reads_no_vector_of_an_appended_file(spark, tmp_path, race, monkeypatch):
    monkeypatch.delattr(concurrent_appends.Positions, "delete_on_driver")
    target = Delta(spark, tmp_path, {})
    race(target, "id > 0 AND id < 12", lambda: target.append([10, 11, 12, 13], deleted={3}))
    assert left(target) == [0, 12]


def test_the_weaker_level_passes_an_append(spark, tmp_path, kind, race):
    target = kind(spark, tmp_path, {kind.key: kind.weak.upper()})
    result, plans = race(target, "id > 0", lambda: target.append([10]))
    assert (left(target), plans, target.recorded(result)) == ([0, 10], 1, kind.weak)


def test_write_serializable_passes_only_blind_appends(spark, tmp_path, race):
    target = Delta(spark, tmp_path, {Delta.key: Delta.weak})
    race(target, "id > 0", lambda: (target.append([10]), target.append([11], is_blind=False)))
    assert left(target) == [0, 10]


def test_an_append_that_statistics_rule_out_is_not_read(spark, tmp_path, kind, race):
    target = kind(spark, tmp_path, {})

    def append_and_hide():
        before = listing(tmp_path)
        target.append([50, 51])
        hidden.extend(path for path in listing(tmp_path) - before if path.suffix == ".parquet")
        os.rename(*hidden, tmp_path / "hidden")

    hidden = []
    result, plans = race(target, "id < 20 AND id % 5 > 0", append_and_hide)
    os.rename(tmp_path / "hidden", *hidden)
    assert (left(target), plans, target.recorded(result)) == ([0, 5, 50, 51], 1, kind.strict)


def test_an_append_to_another_partition_is_not_read(spark, tmp_path, race):
    target = Delta(spark, tmp_path, {})
    built = DeltaTable(tmp_path / "parts", struct(id="long", p="string"), ["p"])
    target.table = str(built.commit(built.file(ids(3), partition={"p": "a"})))
    add = built.file(ids(3), partition={"p": "b"}, stats=None)
    (built.root / add["add"]["path"]).unlink()
    result, plans = race(target, "p = 'a' AND id % 2 = 0", lambda: built.commit(add))
    assert (result.rows_deleted, result.version, plans) == (2, 2, 1)


def test_a_long_stream_of_appends_costs_no_new_plan(spark, tmp_path, kind, race):
    target = kind(spark, tmp_path, {})
    appends = [lambda key=key: target.append([-key, key]) for key in range(10, 35)]
    result, plans = race(target, "id > 0", *appends)
    assert (left(target), result.rows_deleted, plans) == ([*range(-34, -9), 0], 34, 1)


def test_iceberg_writes_its_manifests_once_however_often_it_is_overtaken(spark, tmp_path, race):
    target = Iceberg(spark, tmp_path, {})
    target.append([20])

    def append(key):
        written.append(set(tmp_path.rglob("*-m0.avro")))
        target.append([key, 100])

    written = []
    race(target, "id IN (1, 20, 31)", *(partial(append, key) for key in (30, 31, 32)))
    assert left(target) == [0, *range(2, 10), 30, 32, 100, 100, 100]
    assert all(path.exists() for path in written[0])
    ours = target.ours.catalog.load_table("db.t")
    assert sorted(ours.scan().to_arrow()["id"].to_pylist()) == left(target)
    named = {s.manifest_list for s in ours.snapshots()}
    named |= {m.manifest_path for s in ours.snapshots() for m in s.manifests(ours.io)}
    assert {f"file://{path}" for path in tmp_path.rglob("*.avro")} == named
    summary = target.ours.metadata["snapshots"][-1]["summary"]
    counted = ("added-dvs", "deleted-data-files", "total-records", "total-position-deletes")
    assert [summary[name] for name in counted] == ["2", "1", "16", "2"]


def test_iceberg_starts_over_when_an_append_merges_manifests(spark, tmp_path, race):
    merging = {"commit.manifest-merge.enabled": "true", "commit.manifest.min-count-to-merge": "2"}
    target = Iceberg(spark, tmp_path, merging)
    target.append([20])
    _, plans = race(target, "id >= 1 AND id != 31", lambda: target.append([30, 31]))
    assert (left(target), plans) == ([0, 31], 1)


def test_row_ids_that_a_rival_assigns_are_kept(spark, tmp_path, race):
    target = Iceberg(spark, tmp_path, {})
    for low in (10, 20):
        pq.write_table(ids(low, low + 2), tmp_path / f"{low}.parquet")
    target.theirs.add_files([str(tmp_path / f"{low}.parquet") for low in (10, 20)])
    ours, seen = target.ours, []
    upgraded = ours.metadata | {"format-version": 3, "next-row-id": 0}
    ours.metadata_file.write_text(json.dumps(upgraded))

    def append():
        ours.upsert([(30,)], "dv", "id long", order_by=None, deleted=None)
        seen.extend(row for row in ours.rows("id", "_row_id") if row[0] >= 20)

    race(target, "id < 20", append)
    assert sorted(ours.rows("id", "_row_id")) == sorted(seen) and len(seen) == 3


def test_a_predicate_that_reads_the_table_is_planned_anew(spark, tmp_path, kind, race):
    """No order of the two commits deletes both 9 and 20."""
    target = kind(spark, tmp_path, {})
    _, plans = race(target, "id = (SELECT max(id) FROM t)", lambda: target.append([20]))
    assert (left(target), plans) == (list(range(10)), 2)


def test_a_conflict_after_catching_up_leaves_no_files(spark, tmp_path, race):
    target = Delta(spark, tmp_path, {})
    alter = {"metaData": target.built.metadata}
    rivals = lambda: target.append([10, 11]), lambda: target.built.commit(alter)
    _, plans = race(target, "id IN (1, 11)", *rivals)
    assert (left(target), plans) == ([0, *range(2, 11)], 2)
    named = {file.dv.path for file in dv_spark.plan(target.table).files}
    assert set(map(str, tmp_path.rglob("*.bin"))) == named


def test_an_unknown_level_is_refused(spark, tmp_path, kind):
    target = kind(spark, tmp_path, {kind.key: "strict"})
    with pytest.raises(ConfigError, match=f"sets {kind.key} to 'strict'.*{kind.weak}"):
        dv_spark.delete(spark, target.table, "id = 1", upgrade=True, **target.options)


def test_a_level_that_is_raised_meanwhile_holds(spark, tmp_path, race):
    target = Iceberg(spark, tmp_path, {Iceberg.key: Iceberg.weak})

    def rival():
        target.theirs.transaction().remove_properties(Iceberg.key).commit_transaction()
        target.append([10])

    result, _ = race(target, "id > 0", rival)
    assert (left(target), target.recorded(result)) == ([0], Iceberg.strict)


@pytest.mark.parametrize(
    ("level", "theirs", "copies", "plans"),
    [(None, [15], 1, 2), (None, [14, 16], 1, 1), ("snapshot", [15], 2, 1)],
)
def test_an_upsert_follows_the_merge_level(spark, tmp_path, race, level, theirs, copies, plans):
    properties = {"write.merge.isolation-level": level} if level else {Iceberg.key: "snapshot"}
    target = Iceberg(spark, tmp_path, properties)

    def upsert():
        return target.ours.upsert([(1,), (15,)], "pos", "id long", order_by=None, deleted=None)

    result, made = race(target, upsert, lambda: target.append(theirs))
    assert (left(target).count(15), left(target).count(1), made) == (copies, 1, plans)
    assert target.recorded(result) == (level or "serializable")
