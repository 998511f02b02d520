"""Which settings the flag takes over from a connector."""

import json

import pytest

from dv_spark import UnsupportedTableError
from dv_spark.spark.flag.stand_in.opening import _on_file_system
from dv_spark.spark.flag.swap.stores import request_for

SESSION = {"time_zone": "UTC", "working_folder": "/", "settings": {}}
HADOOP = {"fs.gs.auth.type": "UNAUTHENTICATED", "fs.azure.account.key": "k", "fs.s3a.endpoint": "e"}
FILE_IO = {"gcs.no-auth": "true", "adls.token": "t", "adls.account-key": "k", "hdfs.user": "u"}


def request(location, **more):
    table = {"format": "iceberg", "location": location, "table_id": "t", "version": 1}
    return request_for({**table, **more}, SESSION)


@pytest.mark.parametrize(
    ("own", "of_hadoop", "of_file_io"),
    [
        (["s3"], ["fs.azure.account.key", "fs.gs.auth.type"], []),
        (["gs"], ["fs.azure.account.key", "fs.s3a.endpoint"], ["gcs.no-auth"]),
        (["s3", "gs", "abfs"], [], ["adls.token", "gcs.no-auth"]),
    ],
)
def test_each_store_has_the_settings_of_the_client_that_reaches_it(own, of_hadoop, of_file_io):
    vended = [{"prefix": prefix, "config": FILE_IO} for prefix in ("gs://a", "gs://b")]
    found = request(
        "gs://b/t", hadoop=HADOOP, file_io=FILE_IO, file_io_stores=own, storage_credentials=vended
    )
    assert sorted(found.hadoop) == of_hadoop
    assert sorted(dict(found.resolved.file_io)) == of_file_io
    configs = [sorted(each["config"]) for each in json.loads(found.resolved.credentials)]
    assert configs == [of_file_io] * 2


def test_gcs_has_the_connectors_default_identity_or_stays_with_it(monkeypatch):
    hadoop = {"fs.defaultFS": "file:///"}
    assert request("gs://b/t", hadoop=hadoop).hadoop["fs.gs.auth.type"] == "COMPUTE_ENGINE"
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "key.json")
    with pytest.raises(UnsupportedTableError, match=r"fs\.gs\.auth\.type"):
        request("gs://b/t", hadoop=hadoop)


@pytest.mark.parametrize("scheme", ["gs", "abfss", "wasbs", "hdfs", "s3a"])
def test_a_vendors_file_system_stays_with_the_connector(scheme):
    with pytest.raises(UnsupportedTableError, match=r"through com\.vendor"):
        request(f"{scheme}://b/t", file_systems={f"fs.{scheme}.impl": "com.vendor.FileSystem"})


def test_without_a_connector_a_bare_path_is_on_the_default_file_system():
    assert _on_file_system("file:///", "/jobs", "t") == "/jobs/t"
    for default in ("hdfs://lake", "hdfs://lake/"):
        assert _on_file_system(default, "/jobs", "/t") == "hdfs://lake/t"
    for default, path in (("hdfs://lake", "t"), ("viewfs://lake", "/t")):
        with pytest.raises(UnsupportedTableError, match="its full URL"):
            _on_file_system(default, "/jobs", path)
