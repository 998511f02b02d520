"""Commits through Glue, beside Iceberg's Java library."""

import pytest
from pyiceberg.catalog import load_catalog

import dv_spark
from tests.conformance.test_iceberg_spark import add_catalog, java_table
from tests.support.glue import glue_error
from tests.support.reading import spark_ids
from tests.support.rest_catalog import s3_properties
from tests.support.s3 import KEY, SECRET
from tests.support.shared_table import Shared

pytestmark = [pytest.mark.oracle, pytest.mark.on_server]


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
