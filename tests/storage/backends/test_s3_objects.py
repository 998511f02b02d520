"""Every object carries what the settings ask for, and a silent server is given up on."""

import base64
import json
import socket
import threading

import pytest

import dv_spark
from dv_spark.storage import writing
from dv_spark.storage.store import Store
from tests.support.delta import DeltaTable, ids
from tests.support.s3 import KMS_KEY, s3a_keys

MULTIPART_BYTES = 101 << 20
HADOOPS = {
    "fs.s3a.encryption.algorithm": "SSE-KMS",
    "fs.s3a.encryption.key": KMS_KEY,
    "fs.s3a.encryption.context": "team=data, cost=7",
    "fs.s3a.acl.default": "BucketOwnerFullControl",
    "fs.s3a.create.storage.class": "reduced_redundancy",
}
ICEBERGS = {
    "s3.sse.type": "kms",
    "s3.sse.key": KMS_KEY,
    "s3.acl": "bucket-owner-full-control",
    "s3.write.storage-class": "REDUCED_REDUNDANCY",
    "s3.write.tags.team": "data + more",
}


@pytest.fixture
def new_objects(proxy):
    """The headers of each request that begins an object. MinIO keeps no ACL to ask for."""
    found = []

    def note(request, handler):
        is_whole = request.method == "PUT" and "partNumber" not in request.path
        if is_whole or request.path.endswith("?uploads"):
            found.append(handler.headers)

    proxy.intercept = note
    return found


def assert_protected(s3, bucket, keys, new_objects):
    for key in keys:
        head = s3.client.head_object(Bucket=bucket, Key=key)
        assert head["ServerSideEncryption"] == "aws:kms" and head["SSEKMSKeyId"].endswith(KMS_KEY)
        assert head["StorageClass"] == "REDUCED_REDUNDANCY"
    assert len(new_objects) >= len(keys) > 0
    assert {each["x-amz-acl"] for each in new_objects} == {"bucket-owner-full-control"}


@pytest.mark.parametrize(("hadoop", "catalog"), [(HADOOPS, {}), ({}, ICEBERGS)])
def test_small_conditional_and_multipart_writes(real_s3, proxy, new_objects, hadoop, catalog):
    store, bucket = Store("s3", {}, s3a_keys(proxy.url) | hadoop, catalog), real_s3.new_bucket()
    writing.write(store, f"s3://{bucket}/small", b"small")
    assert writing.create(store, f"s3://{bucket}/commit", b"commit")
    with writing.new_file(store, f"s3://{bucket}/large") as file:
        file.truncate(MULTIPART_BYTES)
    assert proxy.requests_for("?uploads")
    assert_protected(real_s3, bucket, ["small", "commit", "large"], new_objects)
    assert store.fetch(f"s3://{bucket}/small", 1, 3).result() == b"ma"
    if catalog:
        tags = real_s3.client.get_object_tagging(Bucket=bucket, Key="large")["TagSet"]
        assert tags == [{"Key": "team", "Value": "data + more"}]
    else:
        (context,) = {each["x-amz-server-side-encryption-context"] for each in new_objects}
        assert json.loads(base64.b64decode(context)) == {"team": "data", "cost": "7"}


@pytest.mark.one_spark
def test_the_vectors_and_the_commit_of_a_delete(
    spark, configured, real_s3, proxy, new_objects, tmp_path
):
    table, bucket = DeltaTable(tmp_path), real_s3.new_bucket()
    url = real_s3.upload(table.commit(table.file(ids(5), {0})).root, bucket)

    def listed():
        return {each["Key"] for each in real_s3.client.list_objects_v2(Bucket=bucket)["Contents"]}

    before = listed()
    with configured(s3a_keys(proxy.url) | HADOOPS):
        assert dv_spark.delete(spark, url, "id = 1").rows_deleted == 1
        assert dv_spark.read(spark, url).count() == 3
    assert sorted(key.rpartition(".")[2] for key in listed() - before) == ["bin", "json"]
    assert_protected(real_s3, bucket, listed() - before, new_objects)


def test_tags_that_cannot_be_written_refuse_only_writes(s3, proxy):
    store = Store("s3", {}, s3a_keys(proxy.url), {"s3.write.table-tag-enabled": "true"})
    folder = f"s3://{s3.new_bucket()}/t"
    with pytest.raises(dv_spark.ConfigError, match=r"s3\.write\.table-tag-enabled"):
        writing.write(store, f"{folder}/file", b"")
    assert store.list(folder) == []


def impatient(endpoint):
    limits = {"connection.timeout": "200ms", "attempts.maximum": "1"}
    limits |= {"connection.establish.timeout": "200ms"}
    return s3a_keys(endpoint) | {f"fs.s3a.{key}": value for key, value in limits.items()}


@pytest.mark.parametrize("is_in_body", [False, True])
def test_a_stall_ends_after_the_tries_that_are_set(s3, proxy, is_in_body):
    store, path = Store("s3", {}, impatient(proxy.url)), f"s3://{s3.new_bucket()}/t/file"
    s3.client.put_object(Bucket=path.split("/")[2], Key="t/file", Body=bytes(10))

    def stall(request, handler):
        if is_in_body:
            handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\n0")
        handler.close_connection = True
        return not handler.connection.recv(1)

    proxy.intercept = stall
    for use in (
        lambda: store.fetch(path, 0, 10).result(),
        lambda: store.list(path),
        lambda: writing.write(store, path, b"x"),
    ):
        proxy.requests.clear()
        with pytest.raises(dv_spark.DvError, match=r"t/file.*(timed out|[Tt]imeout)"):
            use()
        assert len(proxy.requests) == 2


def test_a_server_that_takes_no_bytes_is_given_up_on():
    limit, failures = {"fs.s3a.connection.part.upload.timeout": "300ms"}, []
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        store = Store("s3", {}, impatient(f"http://127.0.0.1:{deaf.getsockname()[1]}") | limit)

        def write():
            with pytest.raises(dv_spark.DvError, match="timed out") as raised:
                writing.write(store, "s3://lake/file", bytes(30 << 20))
            failures.append(raised)

        (writer := threading.Thread(target=write, daemon=True)).start()
        writer.join(120)
    assert failures
