"""Commits through a Hive metastore, beside Iceberg's Java library."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import pytest
from hive_metastore import ttypes
from pyiceberg.catalog import load_catalog
from thrift.Thrift import TApplicationException

import dv_spark
from dv_spark.formats.iceberg.catalogs.hive import HiveCatalog
from tests.conformance.test_iceberg_spark import java_table
from tests.support.environment import free_port
from tests.support.reading import spark_ids
from tests.support.shared_table import NO_LOCK, Shared

pytestmark = [pytest.mark.oracle, pytest.mark.on_server]

ALTER = "alter_table_with_environment_context"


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
