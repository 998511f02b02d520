"""The manual's examples for Glue and for REST catalogs, run against servers on loopback."""

import os

import pytest

import dv_spark
from tests.support.environment import ROOT
from tests.support.examples import recipe
from tests.support.gate import gate_before
from tests.support.glue import glue_server
from tests.support.rest_catalog import rest_catalog
from tests.support.s3 import KEY, KMS_KEY, SECRET


def run_recipe(heading, spark, configured, more, replacements):
    code = recipe((ROOT / "docs" / "stores.md").read_text(), heading)
    for placeholder, value in replacements.items():
        assert placeholder in code
        code = code.replace(placeholder, value)
    before = set(spark.conf.getAll)
    try:
        with configured(more):
            exec(code, {"spark": spark, "dv_spark": dv_spark, "os": os})
    finally:
        for key in set(spark.conf.getAll) - before:
            spark.conf.unset(key)


@pytest.mark.oracle
def test_aws_with_glue_and_kms(spark, configured, real_s3, proxy, monkeypatch):
    bucket, callers = real_s3.new_bucket(), set()
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", proxy.url)

    def note(request, handler):
        callers.add((request.path == "/", f"={KEY}/" in handler.headers["Authorization"]))

    proxy.intercept = note
    with glue_server() as glue:
        more = {"spark.sql.catalog.lake.glue.endpoint": glue.url}
        replacements = {"s3://lake": f"s3://{bucket}", "alias/lake": KMS_KEY}
        run_recipe("Glue", spark, configured, more, replacements)
    # The machine's own keys go to STS, and nowhere else.
    assert callers == {(True, True), (False, False)}
    keys = [each["Key"] for each in real_s3.client.list_objects_v2(Bucket=bucket)["Contents"]]
    assert {key.rpartition(".")[2] for key in keys} == {"avro", "json", "parquet", "puffin"}
    for key in keys:
        assert real_s3.client.head_object(Bucket=bucket, Key=key)["SSEKMSKeyId"].endswith(KMS_KEY)


@pytest.mark.oracle
def test_a_rest_catalog_with_vended_credentials(spark, configured, real_s3, tmp_path, monkeypatch):
    with rest_catalog(real_s3, tmp_path) as url, gate_before(real_s3, url) as gate:
        monkeypatch.setenv("CATALOG_CREDENTIAL", gate.settings["credential"])
        gate.config = {"s3.endpoint": gate.store.url, "client.region": "us-east-1"}
        run_recipe("REST", spark, configured, {}, {"https://catalog.example.com": gate.catalog.url})
        assert gate.store.requests_for(".puffin") and not gate.refusals
