"""New tables and new columns through every kind of catalog, which Java then reads and writes."""

import json
import uuid
from itertools import count

import pytest

import dv_spark
from dv_spark.formats.iceberg.write import new_table
from dv_spark.model.schema_changes import AddedField, Widened
from dv_spark.model.transaction import AbsentTable, Conflict
from tests.conformance.test_iceberg_spark import java_table
from tests.support.delta import struct
from tests.support.gate import gate_before
from tests.support.iceberg_changes import Writer, as_in
from tests.support.reading import spark_ids

pytestmark = [pytest.mark.oracle, pytest.mark.on_server]

every_kind = pytest.mark.parametrize(
    "kind", ["rest", "sql", "glue", "hive", "hadoop"], indirect=True
)
COLUMNS = struct(id="integer", p="integer", s=struct(x="float"))


def new_name(kind):
    return f"by_{kind}.n{uuid.uuid4().hex[:8]}.t"


def namespaces(spark, kind):
    return {row[0] for row in spark.sql(f"SHOW NAMESPACES IN by_{kind}").collect()}


@every_kind
def test_a_table_comes_with_its_first_rows_and_then_gains_columns(oracle, kind):
    name, before = new_name(kind), namespaces(oracle, kind)
    table, shape = as_in(oracle, name), {"columns": COLUMNS, "partition_by": ["bucket(2, id)", "p"]}
    table.begin(**shape, dry_run=True)
    table.begin(**shape)
    assert namespaces(oracle, kind) == before and isinstance(table.find(), AbsentTable)
    ours, loser = table.append([1, 2], keys=["id"], **shape), table.append([3], **shape)
    first = ours.lands().version
    assert isinstance(loser.commit(), Conflict)

    changes = [Widened(("id",), "long"), Widened(("p",), "long"), AddedField((), "t", "string")]
    row = {"id": 2**40, "p": 2**41, "t": "new"}
    second = table.append([row, {"id": 2, "t": "changed"}], changes, keys=["id"]).lands().version
    java = java_table(oracle, name)
    assert [entry.snapshotId() for entry in java.history()] == [first, second]
    assert java.currentSnapshot().schemaId() == java.schema().schemaId() == 1
    oracle.sql(f"ALTER TABLE {name} ADD COLUMN later int")
    oracle.sql(f"INSERT INTO {name} (id, later) VALUES (5, 6)")
    found = sorted(map(tuple, oracle.table(name).select("id", "t", "later").collect()))
    assert found == [(1, None, None), (2, "changed", None), (5, None, 6), (2**40, "new", None)]
    assert table.rows("id", "t", "later") == found
    assert spark_ids(oracle.table(name).where(f"id IN (1, {2**40}) AND p > 0")) == [1, 2**40]


@pytest.mark.parametrize("kind", ["rest", "glue"], indirect=True)
def test_nested_fields_are_added_and_widened(oracle, kind):
    table = as_in(oracle, name := new_name(kind))
    table.append([{"id": 1, "s": {"x": 0.5}}], columns=COLUMNS).lands()
    changes = [AddedField(("s",), "y", struct(z="date")), Widened(("s", "x"), "double")]
    table.append([{"id": 2, "s": {"x": 0.1, "y": {}}}], changes).lands()
    found = oracle.sql(f"SELECT id, s.x, s.y IS NULL FROM {name} WHERE s.x < 0.6 ORDER BY id")
    assert list(map(tuple, found.collect())) == [(1, 0.5, True), (2, 0.1, False)]


@pytest.mark.parametrize("kind", ["glue", "hive"], indirect=True)
def test_the_entry_shows_the_columns_as_java_would(request, oracle, kind):
    table, server = as_in(oracle, name := new_name(kind)), request.getfixturevalue(kind)
    table.append([1], columns=COLUMNS).lands()
    table.append([2], [Widened(("id",), "long"), AddedField((), "t", struct(a="binary"))]).lands()

    def columns():
        if kind == "hive":
            entry = server.call("get_table", *name.split(".")[1:])
            return entry.sd.cols, json.loads(entry.parameters["current-schema"])
        listed = server.entry(*name.split(".")[1:])["StorageDescriptor"]["Columns"]
        return [(each["Name"], each["Type"], each["Parameters"]) for each in listed]

    ours = columns()
    java_table(oracle, name).updateProperties().set("one", "more").commit()
    assert ours == columns()


def test_a_metastore_that_forbids_a_change_of_type_is_named(oracle, hive):
    table = as_in(oracle, new_name("hive"))
    table.append([1], columns=COLUMNS).lands()
    with pytest.raises(dv_spark.ConfigError, match=r"col\.type\.changes=false"):
        table.append([2], [AddedField(("s",), "y", "long")]).commit()
    assert table.ids() == [1]


def test_a_metastore_places_a_new_database_itself(oracle, hive):
    name = new_name("hive")
    table = as_in(oracle, name)
    del table.options["spark_catalogs"]["spark.sql.catalog.by_hive.warehouse"]
    table.append([1]).lands()
    database = hive.call("get_database", name.split(".")[1])
    assert java_table(oracle, name).location() == f"{database.locationUri}/t"


def test_a_server_may_number_the_fields_itself(oracle, rest, monkeypatch):
    monkeypatch.setattr(new_table, "count", lambda start: count(50))
    table = as_in(oracle, name := new_name("rest"))
    table.append([{"id": 1, "p": 7, "s": {"x": 2}}], columns=COLUMNS, partition_by=["p"]).lands()
    assert [column.field_id for column in table.find().columns] == [1, 2, 3]
    assert oracle.sql(f"SELECT id, s.x FROM {name} WHERE p = 7").collect() == [(1, 2.0)]


@pytest.fixture
def gate(rest, real_s3):
    with gate_before(real_s3, rest) as gate:
        yield gate


def behind(gate, name):
    conf = {f"spark.sql.catalog.by_rest.{key}": value for key, value in gate.settings.items()}
    conf["spark.sql.catalog.by_rest"] = "org.apache.iceberg.spark.SparkCatalog"
    return Writer(name, spark_catalogs=conf)


def test_a_staged_table_outlives_its_credentials(oracle, gate):
    planned = behind(gate, name := new_name("rest")).append([1, 2])
    gate.expire()
    planned.lands()
    assert gate.refusals and spark_ids(oracle.table(name)) == [1, 2]


def test_a_dry_run_sends_a_server_no_table(gate):
    behind(gate, new_name("rest")).begin(dry_run=True)
    assert not [each for each in gate.catalog.requests_for("/namespaces") if each.method != "GET"]


@pytest.mark.parametrize(
    ("quirk", "is_atomic"), [("needs the namespace", True), ("cannot stage", False)]
)
def test_servers_that_stage_in_other_ways(oracle, gate, quirk, is_atomic):
    table = behind(gate, name := new_name("rest"))

    def strictly(request, handler):
        if b"stage-create" not in (handler.body or b""):
            return False
        if is_atomic and name.split(".")[1] in namespaces(oracle, "rest"):
            return False
        handler.respond(404 if is_atomic else 400, [], b"{}")
        return True

    gate.before_catalog = strictly
    planned = table.append([1])
    assert isinstance(table.find(), AbsentTable) == is_atomic
    planned.lands()
    assert spark_ids(oracle.table(name)) == [1]


@pytest.mark.parametrize("arrives", [False, True])
def test_a_lost_creation_is_found_out(oracle, gate, arrives):
    def lost(request, handler):
        if b"assert-create" not in (handler.body or b""):
            return False
        gate.before_catalog = lambda request, handler: False
        if arrives:
            handler.forward()
        handler.hang_up()
        return True

    gate.before_catalog = lost
    behind(gate, name := new_name("rest")).append([1]).lands()
    assert gate.before_catalog is not lost and spark_ids(oracle.table(name)) == [1]
