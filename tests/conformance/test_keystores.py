"""Secrets in a keystore that Hadoop's own tool has made."""

from contextlib import contextmanager

import pytest

import dv_spark
from dv_spark.spark.conf import session_conf
from dv_spark.storage.backends.s3_setup import setup_for
from dv_spark.storage.hadoop_keys import KEYSTORES
from dv_spark.storage.store import Store
from tests.support.delta import DeltaTable, ids
from tests.support.reading import spark_ids
from tests.support.s3 import KEY, SECRET


@contextmanager
def keystore(spark, file, secrets):
    hadoop, jvm = spark._jsc.hadoopConfiguration(), spark._jvm
    hadoop.set(KEYSTORES, f"jceks://file{file}")
    try:
        for alias, secret in secrets.items():
            factory = jvm.org.apache.hadoop.security.alias.CredentialProviderFactory
            provider = factory.getProviders(hadoop)[0]
            letters = spark.sparkContext._gateway.new_array(jvm.char, len(secret))
            letters[:] = secret
            provider.createCredentialEntry(alias, letters)
            provider.flush()
        yield
    finally:
        hadoop.unset(KEYSTORES)


def test_its_keys_win_over_the_settings(spark, configured, real_s3, proxy, tmp_path):
    table = DeltaTable(tmp_path / "t")
    url = real_s3.upload(table.commit(table.file(ids(3), {0})).root)
    secrets = {"fs.s3a.access.key": KEY, "fs.s3a.secret.key": SECRET}
    settings = {"fs.s3a.endpoint": proxy.url, "fs.s3a.secret.key": "outdated"}
    with keystore(spark, tmp_path / "keys.jceks", secrets), configured(settings):
        assert spark_ids(dv_spark.read(spark, url)) == [1, 2]


def test_one_without_a_stores_keys_changes_nothing_and_an_unreadable_one_is_refused(
    spark, tmp_path
):
    def setup():
        return setup_for("lake", Store("s3", {}, session_conf(spark).hadoop, environment={}))

    with keystore(spark, tmp_path / "keys.jceks", {"javax.jdo.option.connectionpassword": SECRET}):
        assert setup().identity is None and SECRET not in session_conf(spark).hadoop.values()
    (tmp_path / "other.jceks").write_text("no keystore")
    with (
        keystore(spark, tmp_path / "other.jceks", {}),
        pytest.raises(dv_spark.ConfigError, match=KEYSTORES),
    ):
        setup()


@pytest.mark.oracle
def test_the_flag_is_given_its_keys(oracle, configured, tmp_path, monkeypatch):
    from dv_spark.spark.flag.swap import decider

    table, seen, request_for = DeltaTable(tmp_path / "t"), [], decider.request_for
    table.commit(table.file(ids(3), {0}))
    monkeypatch.setattr(
        decider, "request_for", lambda *given: seen.append(request_for(*given)) or seen[-1]
    )
    secrets = {"fs.s3a.secret.key": SECRET, "another": "one"}
    with (
        keystore(oracle, tmp_path / "keys.jceks", secrets),
        configured({"spark.dv.enabled": "true"}),
    ):
        assert spark_ids(oracle.read.format("delta").load(str(table))) == [1, 2]
    assert seen[0].hadoop["fs.s3a.secret.key"] == SECRET and not seen[0].hadoop.get(KEYSTORES)
