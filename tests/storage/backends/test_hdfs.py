"""Finding a cluster's WebHDFS, and acting there as the right user."""

import pytest

from dv_spark import ConfigError
from dv_spark.storage import writing
from dv_spark.storage.backends.hdfs import HdfsBackend
from dv_spark.storage.backends.libhdfs import LibHdfsBackend
from dv_spark.storage.backends.registry import new_backend
from dv_spark.storage.hdfs_settings import hdfs_settings
from dv_spark.storage.store import Store

pytestmark = pytest.mark.usefixtures("loopback_only")

WEB, RPC = "dfs.namenode.http-address", "dfs.namenode.rpc-address"
DEFAULT = {"fs.defaultFS": "hdfs://one:8020"}
PAIR = {"dfs.ha.namenodes.s": "a, b", f"{WEB}.s.a": "one:1", f"{RPC}.s.b": "two:8020"}


@pytest.mark.parametrize(
    ("authority", "keys", "expected"),
    [
        ("one:8020", {}, ["http://one:9870"]),
        ("one", {**DEFAULT, WEB: "web:1"}, ["http://web:1"]),
        ("", {**DEFAULT, WEB: "0.0.0.0:1"}, ["http://one:1"]),
        ("one:9000", {WEB: "one:1"}, ["http://one:1"]),
        ("another:8020", {**DEFAULT, WEB: "one:1"}, ["http://another:9870"]),
        ("s", PAIR, ["http://one:1", "http://two:9870"]),
        ("two", {**PAIR, f"{WEB}.s.b": "two:2"}, ["http://two:2"]),
        ("s", {f"{WEB}.s": "one:1"}, ["http://one:1"]),
        ("one", {"dfs.http.policy": "HTTPS_ONLY"}, ["https://one:9871"]),
        (
            "one",
            {"dfs.http.policy": "HTTP_AND_HTTPS", "dfs.encrypt.data.transfer": "true"},
            ["https://one:9871"],
        ),
    ],
)
def test_the_address_is_that_of_the_urls_own_cluster(authority, keys, expected):
    assert list(hdfs_settings(authority, {}, keys, {}).name_nodes) == expected


@pytest.mark.parametrize(
    ("authority", "keys", "named"),
    [
        ("", {"fs.defaultFS": "file:///"}, "fs.defaultFS"),
        ("one:9000", {**DEFAULT, WEB: "one:1"}, WEB),
        ("s", {"dfs.ha.namenodes.s": "a"}, f"{WEB}.s.a"),
        ("one", {"hadoop.security.authentication": "kerberos"}, "hadoop.security.authentication"),
        ("one", {"hadoop.rpc.protection": "privacy"}, "hadoop.rpc.protection"),
        ("one", {"dfs.webhdfs.oauth2.enabled": "true"}, "dfs.webhdfs.oauth2.enabled"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(authority, keys, named):
    with pytest.raises(ConfigError, match=named):
        hdfs_settings(authority, {}, keys, {})


def test_libhdfs_reads_where_it_is_set_up_and_webhdfs_is_not(tmp_path, monkeypatch):
    def backend(options, keys):
        return new_backend(Store("hdfs", options, keys), "hdfs", "one")

    kerberos = {WEB: "one:1", "hadoop.security.authentication": "kerberos"}
    monkeypatch.setenv("ARROW_LIBHDFS_DIR", str(tmp_path))
    monkeypatch.delenv("HADOOP_HOME", raising=False)
    monkeypatch.setenv("CLASSPATH", "hadoop.jar")
    assert type(backend({"user": "a"}, kerberos)) is HdfsBackend
    assert backend({"kerb_ticket": "t"}, {}).arguments() == {"kerb_ticket": "t"}
    (tmp_path / "libhdfs.so").touch()
    assert backend({}, {**kerberos, "hadoop.user.name": "a"}).arguments() == {
        "extra_conf": kerberos
    }
    assert [type(backend({}, keys)) for keys in ({}, {WEB: "one:1"})] == [
        LibHdfsBackend,
        HdfsBackend,
    ]


def test_files_are_made_as_the_user_and_as_configured(hdfs):
    folder = hdfs.new_folder()
    keys = {**hdfs.hadoop_keys, "fs.permissions.umask-mode": "077", "dfs.blocksize": "2m"}
    owners = Store("hdfs", hadoop={**keys, "dfs.replication": "2"})
    writing.write(owners, f"{folder}/file", b"data")
    status = hdfs.file_system.getFileStatus(hdfs.path(f"{folder}/file"))
    assert (status.getReplication(), status.getBlockSize()) == (2, 2 << 20)
    of_folder = hdfs.file_system.getFileStatus(hdfs.path(folder))
    assert [each.getPermission().toString() for each in (status, of_folder)] == [
        *("rw-------", "rwx------")
    ]
    for strangers in (
        Store("hdfs", hadoop={**keys, "hadoop.user.name": "stranger"}),
        Store("hdfs", {"user": "stranger"}, keys),
        Store("hdfs", {}, keys, {"hdfs.user": "stranger"}),
    ):
        with pytest.raises(ConfigError, match="user=stranger"):
            strangers.read(f"{folder}/file")


def test_a_url_may_name_a_node_or_nothing(hdfs):
    file = f"{hdfs.new_folder()}/file"
    hdfs.put(file, b"data")
    store = Store("hdfs", hadoop={**hdfs.hadoop_keys, "fs.defaultFS": "hdfs://lake"})
    for start in ("hdfs://", "hdfs:", f"hdfs://127.0.0.1:{hdfs.rpc_ports[1]}"):
        assert store.read(file.replace("hdfs://lake", start)) == b"data"


@pytest.mark.parametrize("name", ["a b", "a%20b", "a%7Eb", "x%", "a#?&;=", "a+b", "é{b}"])
def test_a_listing_goes_on_from_any_name(hdfs, name):
    folder, store = f"{hdfs.new_folder()}/{name}", Store("hdfs", hadoop=hdfs.hadoop_keys)
    names = [f"{name}{number}" for number in range(6)]  # More than a page.
    for each in names[1:]:
        hdfs.put(f"{folder}/{each}", b"")
    assert writing.create(store, f"{folder}/{names[0]}", b"ours")
    assert store.read(f"{folder}/{names[0]}") == b"ours"
    assert [each.name for each in store.list(folder)] == names
    assert [each.name for each in store.list(folder, after=names[0])] == names[1:]
