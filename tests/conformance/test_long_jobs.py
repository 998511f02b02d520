"""Jobs on Spark that outlast their access, with Iceberg's own REST catalog behind a gate."""

import uuid

import pytest

import dv_spark
from dv_spark.formats.iceberg.catalogs import rest_session
from dv_spark.formats.iceberg.write import transaction
from tests.conformance.test_iceberg_spark import add_catalog
from tests.support.gate import gate_before
from tests.support.reading import physical_plan, spark_ids
from tests.support.rest_catalog import rest_catalog, s3_properties
from tests.support.s3 import KMS_KEY

pytestmark = pytest.mark.oracle

ROWS = 480
LIVE = [id for id in range(ROWS) if id % 7]
S3_FILE_IO = {"io-impl": "org.apache.iceberg.aws.s3.S3FileIO"}


@pytest.fixture(scope="module")
def rest(oracle, s3, tmp_path_factory):
    with rest_catalog(s3, tmp_path_factory.mktemp("rest")) as url:
        settings = {"type": "rest", "uri": url, **s3_properties(f"http://127.0.0.1:{s3.port}")}
        add_catalog(oracle, "ungated", settings | S3_FILE_IO)
        oracle.sql("CREATE NAMESPACE ungated.db")
        yield url


@pytest.fixture
def gate(oracle, real_s3, rest, configured):
    """`table` is its name through the gate, and `direct` the same table's name without it."""
    catalog, name = (f"{letter}{uuid.uuid4().hex[:8]}" for letter in "ct")
    oracle.sql(
        f"CREATE TABLE ungated.db.{name} USING iceberg PARTITIONED BY (p) TBLPROPERTIES "
        "('format-version' = 3, 'write.delete.mode' = 'merge-on-read') "
        f"AS SELECT id, id % 24 AS p FROM range({ROWS})"
    )
    oracle.sql(f"DELETE FROM ungated.db.{name} WHERE id % 7 = 0")
    with gate_before(real_s3, rest) as gate, configured({"spark.dv.prefetchFiles": "2"}):
        add_catalog(oracle, catalog, gate.settings | S3_FILE_IO)
        gate.name, gate.direct = f"{catalog}.db.{name}", f"ungated.db.{name}"
        gate.refresh = f"v1/namespaces/db/tables/{name}/credentials"
        yield gate


def as_the_connector_reads(spark, gate):
    spark.catalog.refreshTable(gate.direct)
    return spark_ids(spark.table(gate.direct))


@pytest.mark.parametrize("signs", [True, pytest.param(False, marks=pytest.mark.long)])
def test_access_runs_out_again_and_again_in_a_scan_and_in_a_write(oracle, real_s3, gate, signs):
    gate.signs, gate.lifetime = signs, 9
    gate.config = {"s3.sse.type": "kms", "s3.sse.key": KMS_KEY}
    frame = dv_spark.read(oracle, gate.name)
    assert spark_ids(frame) == LIVE
    assert gate.expiries >= 3

    gate.expiries, gate.store.requests[:] = 0, []
    assert dv_spark.delete(oracle, gate.name, "id % 7 = 1").rows_deleted == 69
    new = oracle.range(ROWS, ROWS + 48).selectExpr("id", "id % 24 AS p")
    dv_spark.upsert(oracle, gate.name, new, keys="id")
    assert gate.expiries >= 6
    left = [id for id in LIVE if id % 7 != 1] + list(range(ROWS, ROWS + 48))
    assert as_the_connector_reads(oracle, gate) == left

    written = {request.path for request in gate.store.requests if request.method == "PUT"}
    assert {path.rpartition(".")[2] for path in written} == {"avro", "parquet", "puffin"}
    for _, bucket, key in (path.split("/", 2) for path in written):
        assert real_s3.client.head_object(Bucket=bucket, Key=key)["SSEKMSKeyId"].endswith(KMS_KEY)


@pytest.mark.parametrize("signs", [False, pytest.param(True, marks=pytest.mark.long)])
def test_the_flag_renews_what_the_connector_was_given(oracle, configured, gate, signs):
    gate.signs = signs
    gate.config = {} if signs else {"client.refresh-credentials-endpoint": gate.refresh}
    with configured({"spark.dv.enabled": "true"}):
        frame = oracle.table(gate.name)
        assert "DvScan" in physical_plan(frame)
        gate.lifetime = 6
        assert spark_ids(frame) == LIVE
    assert gate.expiries >= 3
    assert not [secret for secret in gate.issued if secret in physical_plan(frame)]


@pytest.mark.parametrize("status", [429, 409])
def test_a_catalog_that_stays_busy_costs_no_second_rewrite(
    oracle, real_s3, gate, caplog, monkeypatch, status
):
    monkeypatch.setattr(rest_session, "_FIRST_PAUSE_SECONDS", 0)
    monkeypatch.setattr(transaction, "_PAUSE_SECONDS", 0)

    def turn_commits_down(request, handler):
        is_commit = request.method == "POST" and "/tables/" in request.path
        return is_commit and not handler.respond(status, [], b"{}")

    gate.before_catalog = turn_commits_down
    with pytest.raises(dv_spark.DvError, match=f"HTTP {status}.*Retry later"):
        dv_spark.delete(oracle, gate.name, "id = 1")
    assert caplog.text.count(f"is busy (HTTP {status}") >= 5
    assert [each.method for each in gate.store.requests_for(".puffin") if not each.range] == [
        "PUT",
        "DELETE",
    ]
    assert as_the_connector_reads(oracle, gate) == LIVE
