"""Commits through Glue, a Hive metastore and a Hadoop catalog, beside Iceberg's Java library."""

import gzip
import json
import random
import re
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
from hive_metastore import ttypes
from py4j.protocol import Py4JJavaError
from pyiceberg.catalog import load_catalog
from thrift.Thrift import TApplicationException

import dv_spark
from dv_spark.formats.iceberg.catalogs.hive import HiveCatalog
from tests.conformance.test_iceberg_spark import add_catalog, java_table
from tests.support.environment import free_port
from tests.support.glue import glue_error, glue_server
from tests.support.hive_metastore import hive_metastore
from tests.support.iceberg import rows
from tests.support.reading import spark_ids
from tests.support.rest_catalog import s3_properties
from tests.support.s3 import KEY, SECRET
from tests.support.writing import listing

pytestmark = [pytest.mark.oracle, pytest.mark.on_server]

ALTER = "alter_table_with_environment_context"
NO_LOCK = {"engine.hive.lock-enabled": "false"}


@pytest.fixture(scope="module")
def glue_catalog(oracle, tmp_path_factory):
    system, login = oracle._jvm.System, {"aws.accessKeyId": KEY, "aws.secretAccessKey": SECRET}
    for key, value in login.items():
        system.setProperty(key, value)
    with glue_server() as server:
        files = {"io-impl": "org.apache.iceberg.hadoop.HadoopFileIO"}
        files["warehouse"] = str(tmp_path_factory.mktemp("glue"))
        add_catalog(oracle, "by_glue", server.settings | files)
        oracle.sql("CREATE NAMESPACE by_glue.lake")
        yield server
    for key in login:
        system.clearProperty(key)


@pytest.fixture
def glue(glue_catalog):
    yield glue_catalog
    glue_catalog.reset()


@pytest.fixture(scope="module")
def hive_catalog(oracle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hive")
    with hive_metastore(oracle, folder) as server:
        add_catalog(oracle, "by_hive", server.settings | {"warehouse": f"file:{folder}/own"})
        oracle.sql("CREATE NAMESPACE by_hive.lake")
        yield server


@pytest.fixture
def hive(hive_catalog):
    yield hive_catalog
    assert hive_catalog.locks() == []


@pytest.fixture(scope="module")
def hadoop(oracle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hadoop")
    add_catalog(oracle, "by_hadoop", {"type": "hadoop", "warehouse": f"file:{folder}"})
    return folder


@pytest.fixture
def kind(request, oracle):
    request.getfixturevalue(request.param)
    return request.param


class Shared:
    """A table with the ids 0 to 9, which Java has made and keeps writing to."""

    def __init__(self, spark, kind, properties=None):
        self.spark, self.own_name = spark, f"t{uuid.uuid4().hex[:8]}"
        self.name, self._next = f"by_{kind}.lake.{self.own_name}", count(100)
        properties = {"format-version": "3", "commit.retry.min-wait-ms": "5", **(properties or {})}
        listed = ", ".join(f"'{key}' = '{value}'" for key, value in properties.items())
        spark.sql(f"CREATE TABLE {self.name} (id long) USING iceberg TBLPROPERTIES ({listed})")
        self.java = java_table(spark, self.name)
        self.folder = Path(self.java.location().removeprefix("file:"))
        self.append(*range(10))

    def append(self, *ids):
        ids = ids or [next(self._next)]
        path = self.folder / f"{uuid.uuid4()}.parquet"
        pq.write_table(rows(id_1=ids), path)
        file = self.spark._jvm.org.apache.iceberg.DataFiles.builder(self.java.spec())
        file = file.withPath(str(path)).withFileSizeInBytes(path.stat().st_size)
        self.java.newAppend().appendFile(file.withRecordCount(len(ids)).build()).commit()
        return ids[0]

    def delete(self, key=1, **options):
        name = self.name.partition(".")[2] if options else self.name
        return dv_spark.delete(self.spark, name, f"id = {key}", **options)

    def ids(self):
        self.java.refresh()
        return spark_ids(self.spark.table(self.name))

    def assert_deleted_once(self, *appended):
        assert self.ids() == [0, *range(2, 10), *appended]
        assert len(self.java.history()) == 2 + len(appended)

    def assert_refused(self, error, message, **options):
        before = listing(self.folder)
        with pytest.raises(error, match=message):
            self.delete(**options)
        assert listing(self.folder) == before


@pytest.mark.parametrize("kind", ["glue", "hive", "hadoop"], indirect=True)
def test_java_carries_on_from_a_table_that_we_made(oracle, configured, kind):
    catalog, name = f"by_{kind}", f"by_{kind}.fresh.t"
    made = oracle.sql(
        "SELECT id, id % 2 AS p, map('a', array(named_struct('d', 1.5))) AS m, "
        "timestamp'2020-01-01' AS at FROM range(0, 20, 1, 1)"
    )
    gzipped = f"spark.sql.catalog.{catalog}.table-default.write.metadata.compression-codec"
    with configured({gzipped: "gzip"}):
        dv_spark.upsert(oracle, name, made, keys="id", delete_mode="eq", partition_by="p")
    loaded = oracle.table(name)
    assert sorted(loaded.collect()) == made.collect()
    dv_spark.migrate(oracle, "fresh.t", catalog=catalog, upgrade=True)
    dv_spark.delete(oracle, name, "id < 5", upgrade=True)
    assert spark_ids(oracle.table(name)) == list(range(5, 20))
    oracle.sql(f"DELETE FROM {name} WHERE id = 5")
    dv_spark.upsert(oracle, name, made.where("id < 2"), keys="id")
    assert spark_ids(oracle.table(name)) == [0, 1, *range(6, 20)]
    log = [row.file for row in oracle.table(f"{name}.metadata_log_entries").collect()]
    assert len(set(log)) == len(log) >= 5
    for file in log:
        assert file.endswith(".gz.metadata.json")
        assert json.loads(gzip.decompress(Path(file.removeprefix("file:")).read_bytes()))


@pytest.mark.parametrize(
    ("kind", "properties"),
    [("glue", {}), ("hive", {}), ("hive", NO_LOCK), ("hadoop", {})],
    ids=["glue", "hive", "hive without locks", "hadoop"],
    indirect=["kind"],
)
@pytest.mark.parametrize("deletes", [3, pytest.param(10, marks=pytest.mark.long)])
def test_a_race_with_java_loses_no_commit(oracle, kind, properties, deletes):
    table, is_over = Shared(oracle, kind, properties), threading.Event()

    def rival():
        pauses, appended = random.Random(0), []
        while len(appended) < 15 * deletes and not is_over.wait(pauses.uniform(0, 0.1)):
            try:
                appended.append(table.append())
            except Py4JJavaError as error:
                assert "CommitFailedException" in error.java_exception.toString()
        return appended

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(rival)
        try:
            ours = [table.delete(key).version for key in range(deletes)]
        finally:
            is_over.set()
    assert table.ids() == [*range(deletes, 10), *running.result()]
    history = [entry.snapshotId() for entry in table.java.history()]
    assert len(history) == 1 + deletes + len(running.result()) and set(ours) < set(history)
    assert history.index(ours[-1]) > deletes


@pytest.mark.long
def test_javas_own_draft_is_waited_for(oracle, hadoop, monkeypatch):
    """Java takes a lock in its own memory between writing the draft and renaming it."""
    table, locks = Shared(oracle, "hadoop"), oracle._jvm.org.apache.iceberg.util.LockManagers
    held = f"{table.java.location()}/metadata/v3.metadata.json", "test"
    assert locks.defaultLockManager().acquire(*held)
    pauses = count()

    def pause(seconds):
        if not next(pauses):
            locks.defaultLockManager().release(*held)
        time.sleep(seconds)

    clock = SimpleNamespace(sleep=pause, monotonic=time.monotonic)
    monkeypatch.setattr("dv_spark.formats.iceberg.catalogs.hadoop.time", clock)
    with ThreadPoolExecutor(1) as pool:
        rival = pool.submit(table.append)
        while not (rival.done() or list(table.folder.glob("metadata/*-*.metadata.json"))):
            time.sleep(0.01)
        ours = table.delete().version
    table.assert_deleted_once(rival.result())
    assert table.java.currentSnapshot().snapshotId() == ours and next(pauses)


def test_glue_with_tables_on_s3(oracle, glue, real_s3):
    settings = s3_properties(f"http://127.0.0.1:{real_s3.port}")
    settings |= {"s3.access-key-id": KEY, "s3.secret-access-key": SECRET}
    settings["warehouse"] = f"s3://{real_s3.new_bucket()}/lake"
    add_catalog(oracle, "glue_on_s3", glue.settings | settings)
    name = "glue_on_s3.cloud.t"
    dv_spark.upsert(oracle, name, oracle.range(4), keys="id")
    dv_spark.delete(oracle, name, "id = 1")
    assert spark_ids(oracle.table(name)) == [0, 2, 3]
    assert java_table(oracle, name).location() == settings["warehouse"] + "/cloud.db/t"


def once(glue, answer):
    def on_update(request, apply):
        glue.reset()
        return answer(apply)

    glue.on_update = on_update


def test_glue_rejects_the_update_that_java_overtakes(oracle, glue):
    table = Shared(oracle, "glue")
    once(glue, lambda apply: table.append() and apply())
    table.delete()
    table.assert_deleted_once(100)
    assert len(list(table.folder.glob("metadata/*.metadata.json"))) == 4


@pytest.mark.parametrize("fault", ["request", "answer", "timeout"])
def test_a_lost_update_of_glue_is_found_out(oracle, glue, fault):
    table = Shared(oracle, "glue")
    answers = {
        "request": lambda apply: None,
        # The client sends it again by itself, and is told of a conflict with its own commit.
        "answer": lambda apply: apply() and None,
        "timeout": lambda apply: apply() and glue_error("OperationTimeoutException"),
    }
    once(glue, answers[fault])
    table.delete()
    table.assert_deleted_once()


def test_a_glue_that_never_answers_keeps_the_files(oracle, glue):
    table, waiting = Shared(oracle, "glue"), []

    def on_update(request, apply):
        waiting.append(request)
        return glue_error("OperationTimeoutException")

    glue.on_update = on_update
    with pytest.raises(dv_spark.DvError, match="may yet appear"):
        table.delete()
    glue.client.update_table(**waiting[0])
    table.assert_deleted_once()


def test_glue_keeps_the_rest_of_an_entry(oracle, glue):
    table, sent = Shared(oracle, "glue"), []
    before = glue.entry("lake", table.own_name)
    kept = {"Name": table.own_name, "Description": "d", "Owner": "o", "Retention": 7}
    kept |= {key: before[key] for key in ("StorageDescriptor", "TableType")}
    kept["StorageDescriptor"]["Columns"][0]["Comment"] = "c"
    parameters = before["Parameters"] | {"team": "data"}
    glue.client.update_table(DatabaseName="lake", TableInput=kept | {"Parameters": parameters})
    glue.on_update = lambda request, apply: sent.append(request) or apply()
    table.delete()
    after = glue.entry("lake", table.own_name)
    assert kept.items() <= after.items()
    assert after["Parameters"] | {"metadata_location": ""} == parameters | {
        "metadata_location": "",
        "previous_metadata_location": parameters["metadata_location"],
    }
    table.delete(2, catalog=load_catalog("own", **glue.settings, **{"glue.skip-archive": "false"}))
    assert [request["SkipArchive"] for request in sent] == [True, False]


def test_what_glue_cannot_commit_is_refused(oracle, glue, configured):
    table = Shared(oracle, "glue")
    for key in ("lock-impl", "lock.table", "glue.lakeformation-enabled"):
        with configured({f"spark.sql.catalog.by_glue.{key}": "true"}):
            table.assert_refused(dv_spark.DvError, key)
            with pytest.raises(dv_spark.DvError, match=key):
                dv_spark.upsert(oracle, "by_glue.lake.never", oracle.range(1), keys="id")
    glue.on_update = lambda request, apply: glue_error("AccessDeniedException")
    table.assert_refused(dv_spark.ConfigError, "refused the commit.*AccessDenied")
    glue.client.create_table(DatabaseName="lake", TableInput={"Name": "plain"})
    for name, message in (("plain", "not an Iceberg table"), ("`a-b`", "only letters")):
        with pytest.raises(dv_spark.DvError, match=message):
            dv_spark.upsert(oracle, f"by_glue.lake.{name}", oracle.range(1), keys="id")
    assert not {"never", "plain", "a-b"} & {path.name for path in table.folder.parent.iterdir()}


@pytest.fixture
def calls(monkeypatch):
    """Our calls of the metastore. `instead[method](send)` takes the place of the next such call."""
    real = HiveCatalog._call

    class Calls(list):
        instead = {}  # noqa: RUF012

    def call(catalog, method, *arguments):
        made.append(method)
        replacement = made.instead.pop(method, lambda send: send())
        return replacement(lambda: real(catalog, method, *arguments))

    made = Calls()
    monkeypatch.setattr(HiveCatalog, "_call", call)
    yield made
    assert not made.instead


def test_a_held_lock_is_waited_for_until_the_timeout(oracle, hive, calls, configured):
    table = Shared(oracle, "hive")
    held = hive.lock("lake", table.own_name)
    with configured({"spark.sql.catalog.by_hive.hadoop.iceberg.hive.lock-timeout-ms": "100"}):
        table.assert_refused(dv_spark.ConfigError, "held the table's lock.*lock-timeout-ms, 0.1 s")
    assert hive.locks() == [held] and ALTER not in calls
    calls.instead["check_lock"] = lambda send: (send(), hive.unlock(held))[0]
    table.delete()
    table.assert_deleted_once()


def test_java_waits_for_our_lock_which_is_kept_alive(oracle, hive, calls, configured):
    table, pool, rival = Shared(oracle, "hive"), ThreadPoolExecutor(1), []

    def slowly(send):
        rival.append(pool.submit(table.append))
        while not rival[0].done() and (len(hive.locks()) < 2 or calls.count("heartbeat") < 3):
            time.sleep(0.01)
        assert not rival[0].done()
        return send()

    calls.instead[ALTER] = slowly
    with pool, configured({"iceberg.hive.lock-heartbeat-interval-ms": "100"}):
        ours = table.delete().version
    table.assert_deleted_once(rival[0].result())
    assert table.java.currentSnapshot().parentId() == ours


@pytest.mark.parametrize("how", ["property", "session", "expiry"])
def test_without_a_lock_the_metastore_rejects_what_java_overtakes(
    oracle, hive, calls, configured, how
):
    table = Shared(oracle, "hive", NO_LOCK if how == "property" else {})

    def overtaken(send):
        for lock in hive.locks():
            hive.unlock(lock)
        table.append()
        return send()

    calls.instead[ALTER] = overtaken
    in_session = {"spark.hadoop.iceberg.engine.hive.lock-enabled": str(how != "session")}
    with configured(in_session):
        table.delete()
    table.assert_deleted_once(100)
    assert ("lock" in calls) == (how == "expiry")


def test_a_commit_that_is_replaced_after_its_lock_expired_is_made_again(oracle, hive, calls):
    table = Shared(oracle, "hive")

    def expiring(send):
        hive.unlock(*hive.locks())
        theirs, read = (
            hive.lock("lake", table.own_name),
            hive.call("get_table", "lake", table.own_name),
        )
        send()

        def their_commit(check):
            hive.call("alter_table", "lake", table.own_name, read)
            hive.unlock(theirs)
            return check()

        calls.instead["check_lock"] = their_commit

    calls.instead[ALTER] = expiring
    table.delete()
    table.assert_deleted_once()


def test_a_commit_is_not_confirmed_while_its_expired_lock_is_anothers(
    oracle, hive, calls, configured
):
    table = Shared(oracle, "hive")

    def expiring(send):
        hive.unlock(*hive.locks())
        hive.lock("lake", table.own_name)
        send()

    calls.instead[ALTER] = expiring
    try:
        with (
            configured({"iceberg.hive.lock-timeout-ms": "100"}),
            pytest.raises(dv_spark.DvError, match=r"not confirmed.*may still replace"),
        ):
            table.delete()
    finally:
        hive.unlock(*hive.locks())
    table.assert_deleted_once()


@pytest.mark.parametrize(
    ("method", "arrives"), [("lock", True), (ALTER, False), (ALTER, True), ("unlock", False)]
)
def test_a_lost_call_of_the_metastore_is_found_out(oracle, hive, calls, method, arrives):
    table = Shared(oracle, "hive")

    def lost(send):
        if arrives:
            send()
        raise TimeoutError

    calls.instead[method] = lost
    table.delete()
    table.assert_deleted_once()


def test_a_metastore_that_meets_our_own_commit(oracle, hive, calls):
    table = Shared(oracle, "hive")
    calls.instead[ALTER] = lambda send: send() or send()
    table.delete()
    table.assert_deleted_once()


def test_an_invalid_operation_is_a_refusal_only_if_the_entry_is_unchanged(oracle, hive, calls):
    table = Shared(oracle, "hive")

    def rejected(send):
        raise ttypes.InvalidOperationException("not allowed")

    calls.instead[ALTER] = rejected
    table.assert_refused(dv_spark.ConfigError, "not allowed")
    calls.instead[ALTER] = lambda send: rejected(send())
    table.delete()
    table.assert_deleted_once()


@pytest.mark.parametrize("expires", [False, True])
def test_a_metastore_that_meets_the_commits_after_our_own(oracle, hive, calls, expires):
    table, ours = Shared(oracle, "hive", NO_LOCK), []

    def repeated_late(send):
        send()
        ours.append(hive.call("get_table", "lake", table.own_name).parameters["metadata_location"])
        table.append()
        table.append()
        if expires:
            table.java.expireSnapshots().expireOlderThan(2**62).commit()
        send()

    calls.instead[ALTER] = repeated_late
    with pytest.raises(dv_spark.DvError, match="not confirmed") if expires else nullcontext():
        table.delete()
    assert table.ids() == [0, *range(2, 10), 100, 101]
    assert Path(ours[0].removeprefix("file:")).exists()


def test_the_metastores_entry_is_as_java_leaves_it(oracle, hive, calls):
    table = Shared(oracle, "hive")
    before = hive.call("get_table", "lake", table.own_name)
    before.parameters |= {"team": "data"}
    hive.call("alter_table", "lake", table.own_name, before)

    def like_hive_4(send):
        raise TApplicationException(TApplicationException.UNKNOWN_METHOD)

    calls.instead["get_table"] = like_hive_4
    uris = f"thrift://127.0.0.1:{free_port()},{hive.settings['uri']}"
    table.delete(catalog=load_catalog("own", type="hive", uri=uris))
    ours = hive.call("get_table", "lake", table.own_name)
    assert (ours.sd, ours.owner, ours.parameters["team"]) == (before.sd, before.owner, "data")
    assert ours.parameters["previous_metadata_location"] == before.parameters["metadata_location"]
    table.java.refresh()
    table.java.updateProperties().set("one", "more").commit()
    theirs = hive.call("get_table", "lake", table.own_name)
    for parameters in (ours.parameters, theirs.parameters):
        for key in ("metadata_location", "previous_metadata_location", "transient_lastDdlTime"):
            del parameters[key]
        parameters["current-snapshot-summary"] = json.loads(parameters["current-snapshot-summary"])
    assert ours.parameters | {"one": "more"} == theirs.parameters

    before = hive.call("get_table", "lake", table.own_name)
    before.parameters |= {"encryption.key-id": "k"}
    hive.call("alter_table", "lake", table.own_name, before)
    table.assert_refused(dv_spark.UnsupportedTableError, "encryption.key-id", key=2)


def test_java_creates_the_table_first(oracle, hive, calls):
    def second(send):
        oracle.sql("CREATE TABLE by_hive.lake.both (id long) USING iceberg")
        with pytest.raises(ttypes.AlreadyExistsException) as raised:
            send()
        raise raised.value

    calls.instead["create_table"] = second
    dv_spark.upsert(oracle, "by_hive.lake.both", oracle.range(3), keys="id", delete_mode="eq")
    assert spark_ids(oracle.table("by_hive.lake.both")) == [0, 1, 2]


def test_a_new_table_follows_the_catalogs_settings(oracle, hive, configured):
    def create(settings):
        with configured({f"spark.sql.catalog.by_hive.{k}": v for k, v in settings.items()}):
            dv_spark.upsert(oracle, "by_hive.lake.ruled", oracle.range(0), keys="id")

    for key in ("table-default.encryption.key-id", "table-override.format-version"):
        with pytest.raises(dv_spark.UnsupportedTableError, match=key):
            create({key: "2"})
    layers = {"table-default.a": "1", "table-override.a": "2", "table-default.format-version": "2"}
    create(layers | {"unique-table-location": "true"})
    made = java_table(oracle, "by_hive.lake.ruled")
    assert dict(made.properties()) == {"a": "2"}
    assert made.operations().current().formatVersion() == 3
    assert re.fullmatch(r".*/own/lake\.db/ruled-[0-9a-f]{32}", made.location())


@pytest.mark.parametrize("prefix", ["spark.sql.catalog.by_hive.hadoop.", "spark.hadoop."])
def test_another_catalog_of_the_metastore_is_refused(oracle, hive, configured, prefix):
    table, key = Shared(oracle, "hive"), "metastore.catalog.default"
    with configured({prefix + key: "staging"}):
        table.assert_refused(dv_spark.UnsupportedTableError, key)
        with pytest.raises(dv_spark.UnsupportedTableError, match=key):
            dv_spark.read(oracle, table.name)
    with configured({prefix + key: "hive"}):
        table.delete()
    table.assert_deleted_once()


def test_a_metastore_without_locks_is_named(oracle, hive, calls):
    def no_table_of_locks(send):
        raise TApplicationException(TApplicationException.INTERNAL_ERROR, "processing lock")

    table, calls.instead["lock"] = Shared(oracle, "hive"), no_table_of_locks
    table.assert_refused(dv_spark.ConfigError, "keeps no locks.*lock-enabled=false")


@pytest.fixture
def session(oracle):
    """Spark loads a session catalog by the settings of the active session."""
    other, sessions = oracle.newSession(), oracle._jvm.org.apache.spark.sql.SparkSession
    sessions.setActiveSession(other._jsparkSession)
    yield other
    sessions.setActiveSession(oracle._jsparkSession)


def test_the_session_catalog_on_a_metastore(hive, session):
    session.conf.set(
        "spark.sql.catalog.spark_catalog", "org.apache.iceberg.spark.SparkSessionCatalog"
    )
    session.conf.set("hive.metastore.uris", hive.settings["uri"])
    dv_spark.upsert(session, "in_session", session.range(4), keys="id")
    assert spark_ids(session.table("in_session")) == [0, 1, 2, 3]
    dv_spark.delete(session, "default.in_session", "id = 1")
    assert spark_ids(session.table("in_session")) == [0, 2, 3]


def test_another_loaded_table_that_is_gone_does_not_fail_a_write(oracle, hive):
    table, gone = Shared(oracle, "hive"), Shared(oracle, "hive")
    gone.java.updateProperties().set("looks again", "at its next use").commit()
    hive.call("drop_table", "lake", gone.own_name, False)
    table.delete()
    table.assert_deleted_once()


def test_a_hadoop_table_by_its_folder(oracle, hadoop):
    table = Shared(oracle, "hadoop")
    assert spark_ids(oracle.table(table.name)) == list(range(10))
    dv_spark.delete(oracle, table.folder, "id = 1")
    assert spark_ids(oracle.table(table.name)) == [0, *range(2, 10)]
    # Hadoop compares what it reads with the checksum that it keeps beside the file.
    hint = table.java.io().newInputFile(f"{table.folder}/metadata/version-hint.text").newStream()
    assert hint.readAllBytes() == b"3"
    hint.close()
    with pytest.raises(dv_spark.UnsupportedTableError, match="only through its catalog"):
        dv_spark.delete(oracle, table.folder / "metadata/v3.metadata.json", "id = 2")


def test_a_folder_of_another_catalog_is_never_committed_to(oracle, hadoop, hive, configured):
    owned, registered = Shared(oracle, "hive"), Shared(oracle, "hadoop")
    file = f"{registered.folder}/metadata/v2.metadata.json"
    oracle.sql(f"CALL by_hive.system.register_table('lake.taken', '{file}')")
    dv_spark.delete(oracle, "by_hive.lake.taken", "id = 1")
    assert spark_ids(oracle.table("by_hive.lake.taken")) == [0, *range(2, 10)]
    before = listing(owned.folder) | listing(registered.folder)
    shared = {"spark.sql.catalog.by_hadoop.warehouse": str(owned.folder.parent)}
    for settings, table in (
        ({}, registered.name),
        ({}, registered.folder),
        (shared, f"by_hadoop.{owned.own_name}"),
        (shared, owned.folder),
    ):
        with configured(settings), pytest.raises(dv_spark.ConfigError, match="Cannot tell which"):
            dv_spark.upsert(oracle, table, oracle.range(1), keys="id")
    assert listing(owned.folder) | listing(registered.folder) == before
