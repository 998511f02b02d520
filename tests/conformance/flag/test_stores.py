"""Tables on GCS, Azure and HDFS, reached with nothing but the session's settings."""

import json
import os
import re
import uuid

import pytest

import dv_spark
from dv_spark.storage import writing
from dv_spark.storage.store import Store
from tests.conformance.test_iceberg_spark import add_catalog
from tests.support.delta import DeltaTable, ids
from tests.support.environment import ROOT
from tests.support.identities import as_pem, new_key, token_server
from tests.support.reading import live_ids, physical_plan, spark_ids
from tests.support.stores import HOST

pytestmark = [pytest.mark.oracle, pytest.mark.usefixtures("loopback_only")]

FLAG = {"spark.dv.enabled": "true", "spark.dv.minScanBytes": "0"}


@pytest.fixture
def table(tmp_path):
    table = DeltaTable(tmp_path / "t")
    return table.commit(table.file(ids(4), {1}), table.file(ids(7, 9), name="ä b.parquet"))


@pytest.mark.on_server
@pytest.mark.parametrize("store", ["gcs", "azure", "hdfs"])
def test_a_read_and_a_delete(spark, configured, request, table, store):
    server = request.getfixturevalue(store)
    url = server.upload(table.root)
    with configured(server.hadoop_keys):
        assert spark_ids(dv_spark.read(spark, url)) == [0, 2, 3, 7, 8]
        assert dv_spark.delete(spark, url, "id IN (2, 8)").rows_deleted == 2
    assert spark_ids(spark.read.options(**server.hadoop_keys).load(url, "dv")) == [0, 3, 7]


def test_the_recipe_for_gcs(spark, configured, gcs, table, tmp_path):
    url, file = gcs.upload(table.root), tmp_path / "key.json"
    with token_server("token") as tokens:
        account = {"client_email": "a@example.com", "private_key": as_pem(new_key())}
        file.write_text(json.dumps({**account, "token_uri": tokens.url}))
        replacements = {"gs://lake/orders": url, "/etc/keys/lake.json": str(file)}
        run_recipe("GCS", spark, configured, {"fs.gs.storage.root.url": gcs.url}, replacements)
    assert tokens.asked and live_ids(
        url, storage_options={"endpoint_url": gcs.url, "token": "anon"}
    ) == [0, 3, 7, 8]


def test_the_recipe_for_azure(spark, configured, azure, table, monkeypatch):
    url, where = azure.upload(table.root), dict(azure.hadoop_keys)
    monkeypatch.setenv("LAKE_KEY", where.pop(f"fs.azure.account.key.{HOST}"))
    run_recipe("Azure", spark, configured, where, {f"abfss://sales@{HOST}/orders": url})
    options = {"connection_string": azure.connection_string}
    assert live_ids(url, storage_options=options) == [0, 3, 7, 8]


def run_recipe(heading, spark, configured, more, replacements):
    page = (ROOT / "docs" / "stores.md").read_text()
    code = re.search(rf"## {heading}\s+```python\n(.*?)```", page, re.S)[1]
    for placeholder, value in replacements.items():
        assert placeholder in code
        code = code.replace(placeholder, value)
    its_own = dict.fromkeys(re.findall(r'conf.set\("(.*?)"', code), "")
    with configured(more | its_own):
        exec(code, {"spark": spark, "dv_spark": dv_spark, "os": os})


def test_the_flag_serves_delta_on_hdfs_as_the_jvms_user(oracle, configured, hdfs, table, said):
    url = hdfs.upload(table.root)
    with configured({**hdfs.hadoop_keys, "fs.defaultFS": "hdfs://lake"}):
        dv_spark.delete(oracle, url.replace("hdfs://lake", "hdfs://"), "id = 2")
    commit = hdfs.file_system.getFileStatus(hdfs.path(f"{url}/_delta_log/{1:020}.json"))
    assert commit.getOwner() == oracle.sparkContext.sparkUser()
    with configured(hdfs.hadoop_keys):
        assert spark_ids(oracle.read.load(url, "delta")) == [0, 3, 7, 8]
        with configured(FLAG):
            served = oracle.read.load(url, "delta")
            assert "DvScan" in physical_plan(served) and spark_ids(served) == [0, 3, 7, 8]
            with configured({"dfs.client.https.need-auth": "true"}):
                oracle._jvm.org.apache.spark.sql.delta.DeltaLog.clearCache()
                left = oracle.read.load(url, "delta")
                assert "DvScan" not in physical_plan(left) and spark_ids(left) == [0, 3, 7, 8]
    (line,) = said()
    assert "dfs.client.https.need-auth" in line


@pytest.mark.long
def test_iceberg_on_hdfs_is_written_by_both_and_served(oracle, configured, hdfs):
    catalog = f"c{uuid.uuid4().hex[:8]}"
    name = f"{catalog}.db.t"
    with configured(hdfs.hadoop_keys):
        add_catalog(oracle, catalog, {"type": "hadoop", "warehouse": hdfs.new_folder()})
        properties = "'format-version' = '3', 'write.delete.mode' = 'merge-on-read'"
        oracle.sql(f"CREATE TABLE {name} TBLPROPERTIES ({properties}) AS FROM range(0, 5, 1, 1)")
        oracle.sql(f"DELETE FROM {name} WHERE id = 1")
        assert dv_spark.delete(oracle, name, "id = 3").rows_deleted == 1
        assert spark_ids(oracle.table(name)) == [0, 2, 4]
        with configured(FLAG):
            served = oracle.table(name)
            assert "DvScan" in physical_plan(served) and spark_ids(served) == [0, 2, 4]


def test_deltas_log_store_on_hdfs_cannot_replace_our_commit(oracle, hdfs):
    jvm, store = oracle._jvm, Store("hdfs", hadoop=hdfs.hadoop_keys)
    conf = jvm.org.apache.hadoop.conf.Configuration()
    for key, value in hdfs.hadoop_keys.items():
        conf.set(key, value)

    def theirs(path):
        lines = jvm.java.util.Collections.singletonList(json.dumps("theirs")).iterator()
        target = jvm.org.apache.hadoop.fs.Path(path)
        jvm.io.delta.storage.HDFSLogStore(conf).write(target, lines, False, conf)

    first, second = (f"{hdfs.new_folder()}/_delta_log/0.json" for _ in range(2))
    assert writing.create(store, first, b"ours")
    with pytest.raises(Exception, match="FileAlreadyExistsException"):
        theirs(first)
    writing.write(store, f"{second}.crc", b"")
    theirs(second)
    assert not writing.create(store, second, b"ours")
    assert (store.read(first), store.read(second)) == (b"ours", b'"theirs"\n')
