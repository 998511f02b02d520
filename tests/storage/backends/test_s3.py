"""Scans of a real S3 server, judged by the requests that reach it."""

import json
import threading
import traceback

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dv_spark
from tests.support.delta import DeltaTable, ids, struct, with_vector
from tests.support.environment import run_python
from tests.support.reading import live_ids, physical_plan, read_all, scan_tasks, spark_ids
from tests.support.s3 import KEY, SECRET, s3a_keys, storage_options

LIVE = [id for id in range(400) if id % 10 != 3]
GROUP = 50_000


def small_files(root, shared=False):
    table = DeltaTable(root)
    vectors = table.vectors(*[{3}] * 40) if shared else [table.vectors({3})[0] for _ in range(40)]
    return table.commit(
        *(with_vector(table.file(ids(10 * n, 10 * n + 10)), dv) for n, dv in enumerate(vectors))
    )


@pytest.fixture(scope="module")
def large_file(s3, tmp_path_factory):
    """Four row groups, of which the second is wholly deleted."""
    table = DeltaTable(tmp_path_factory.mktemp("large"), struct(id="long", a="long", b="long"))
    noise = np.random.default_rng(0).integers(0, 2**62, (2, 4 * GROUP))
    rows = pa.table({"id": np.arange(4 * GROUP), "a": noise[0], "b": noise[1]})
    table.commit(
        table.file(rows, range(GROUP, 2 * GROUP + 1), name="f.parquet", row_group_size=GROUP)
    )
    return s3.upload(table.root), pq.read_metadata(table.root / "f.parquet"), rows


def fetched_chunks(proxy, metadata):
    spans = [request.range for request in proxy.requests_for(".parquet")]
    return {
        (group, column)
        for group in range(metadata.num_row_groups)
        for column in range(metadata.num_columns)
        for chunk in [metadata.row_group(group).column(column)]
        for middle in [chunk.dictionary_page_offset + chunk.total_compressed_size // 2]
        if any(start <= middle < end for start, end in spans)
    }


def test_the_driver_asks_for_no_vector(s3, proxy, spark, tmp_path, monkeypatch):
    url, options = s3.upload(small_files(tmp_path).root), storage_options(proxy.url)
    assert len(list(dv_spark.plan(url, storage_options=options).files)) == 40
    frame = dv_spark.read(spark, url, storage_options=options)
    assert frame.rdd.getNumPartitions() > 0
    assert frame.count() == len(LIVE)
    assert proxy.requests and not proxy.requests_for(".bin", ".parquet")

    # From here on the driver cannot read anything, so the requests are the executors'.
    monkeypatch.delattr("dv_spark.storage.store.Store.fetch")
    assert spark_ids(frame.where("id >= 0")) == LIVE
    assert len(proxy.requests_for(".bin")) == len(set(proxy.requests_for(".bin"))) == 40


def test_neighbours_share_a_request(s3, proxy, spark, tmp_path):
    table = small_files(tmp_path, shared=True)
    frame = dv_spark.read(spark, s3.upload(table.root), storage_options=storage_options(proxy.url))
    assert spark_ids(frame) == LIVE
    spans = sorted(request.range for request in proxy.requests_for(".bin"))
    assert len(spans) == frame.rdd.getNumPartitions() <= 2
    assert (spans[0][0], spans[-1][1]) == (1, table.last_vector_file.stat().st_size)


def test_one_worker_fetches_each_vector_once(s3, proxy, tmp_path, large_file):
    """Over the tasks of a split file, a repeat scan, and a preview in between."""
    counts = run_python(
        """
        import json, sys, dv_spark
        from pyspark.sql import SparkSession
        conf = {**json.loads(sys.argv[1]), "spark.dv.taskBytes": "1m", "spark.ui.enabled": "false"}
        spark = SparkSession.builder.master("local[1]").config(map=conf).getOrCreate()
        counts = []
        for url in sys.argv[2:]:
            for _ in range(2):
                frame = dv_spark.read(spark, url).selectExpr("*", "id + 1 AS next")
                is_split = frame.rdd.getNumPartitions() > 1
                counts += [len(frame.collect()), is_split, len(frame.take(3))]
        print(json.dumps(counts))
        """,
        json.dumps(s3a_keys(proxy.url, "spark.hadoop.fs.s3a.")),
        s3.upload(small_files(tmp_path).root).replace("s3:", "s3a:"),
        large_file[0],
    )
    assert counts == [len(LIVE), True, 3] * 2 + [3 * GROUP - 1, True, 3] * 2
    assert len(proxy.requests_for(".bin")) == 41


def test_only_selected_columns_of_wanted_row_groups_are_fetched(proxy, spark, large_file):
    url, metadata, rows = large_file
    frame = dv_spark.read(spark, url, storage_options=storage_options(proxy.url))
    found = frame.where(f"id < {3 * GROUP}").select("b").collect()
    expected = rows["b"].to_pylist()
    assert sorted(row.b for row in found) == sorted(
        expected[:GROUP] + expected[2 * GROUP + 1 : 3 * GROUP]
    )
    assert fetched_chunks(proxy, metadata) == {(0, 0), (0, 2), (2, 0), (2, 2)}


def test_a_row_group_beyond_the_budget_is_streamed(proxy, large_file):
    url, _, rows = large_file
    found, _ = scan_tasks(url, {"prefetch_bytes": 1000}, storage_options=storage_options(proxy.url))
    assert (
        found["a"].to_pylist()
        == rows["a"][:GROUP].to_pylist() + rows["a"][2 * GROUP + 1 :].to_pylist()
    )


@pytest.mark.parametrize("size", [0, 100, 600_000, 10**9])
def test_a_wrong_recorded_size_and_a_long_footer(s3, proxy, tmp_path, size):
    table = DeltaTable(tmp_path)
    add = table.file(ids(200_000).replace_schema_metadata({"pad": "x" * 100_000}), {0})
    add["add"]["size"] = size
    url = s3.upload(table.commit(add).root)
    assert live_ids(url, storage_options=storage_options(proxy.url)) == list(range(1, 200_000))


def test_a_limit_fetches_only_the_vectors_it_needs(s3, proxy, spark, tmp_path):
    url = s3.upload(small_files(tmp_path).root)
    frame = dv_spark.read(spark, url, storage_options=storage_options(proxy.url))
    found = spark_ids(frame.limit(5))
    assert len(found) == 5 and set(found) < set(LIVE)
    assert len(proxy.requests_for(".bin")) == 1


def test_files_are_fetched_concurrently(s3, proxy, tmp_path):
    url, together = s3.upload(small_files(tmp_path).root), threading.Barrier(80)

    def hold_until_all_have_asked(request, handler):
        if request.range:
            together.wait(30)

    proxy.intercept = hold_until_all_have_asked
    rows, metrics = scan_tasks(url, storage_options=storage_options(proxy.url))
    assert (rows.num_rows, metrics.requests, together.broken) == (len(LIVE), 80, False)


def test_a_new_commit_is_seen_and_a_short_vector_refused(s3, proxy, tmp_path):
    table, options = DeltaTable(tmp_path / "t"), storage_options(proxy.url)
    bucket = s3.new_bucket()
    url = s3.upload(table.commit(table.file(ids(2), name="a b+%20.parquet")).root, bucket, "x y%41")
    assert live_ids(url, storage_options=options) == [0, 1]
    table.commit(table.file(ids(5), {1}))
    for length in (20, 1):
        table.last_vector_file.write_bytes(table.last_vector_file.read_bytes()[:length])
        s3.upload(table.root, bucket, "x y%41")
        with pytest.raises(dv_spark.CorruptVectorError, match=f"range check.*found {length - 1}"):
            read_all(url, storage_options=options)


def test_settings_from_each_source(s3, proxy, spark, configured, tmp_path, monkeypatch):
    url = s3.upload(small_files(tmp_path).root)
    keys = s3a_keys(proxy.url, f"fs.s3a.bucket.{url.split('/')[2]}.")
    frame = spark.read.format("dv").options(**keys).load(url)
    assert spark_ids(frame) == LIVE
    assert SECRET not in frame._jdf.queryExecution().toString() + physical_plan(frame)
    with configured({f"spark.hadoop.{key}": value for key, value in keys.items()}):
        assert spark_ids(spark.sql(f"SELECT * FROM dv.`{url.replace('s3:', 's3a:')}`")) == LIVE
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
    assert live_ids(url) == spark_ids(dv_spark.read(spark, url)) == LIVE


def test_an_assumed_role_keeps_to_its_policy(real_s3, proxy, tmp_path):
    url = real_s3.upload(small_files(tmp_path).root)

    def scan_allowed(*actions):
        statement = {"Effect": "Allow", "Action": actions, "Resource": ["arn:aws:s3:::*"]}
        provider = "org.apache.hadoop.fs.s3a.auth.AssumedRoleCredentialProvider"
        keys = {
            "aws.credentials.provider": provider,
            "assumed.role.arn": "arn:aws:iam::000000000000:role/reader",
            "assumed.role.sts.endpoint": proxy.url,
            "assumed.role.sts.endpoint.region": "us-east-1",
            "assumed.role.policy": json.dumps({"Version": "2012-10-17", "Statement": [statement]}),
        }
        s3a = s3a_keys(proxy.url) | {f"fs.s3a.{key}": value for key, value in keys.items()}
        return scan_tasks(url, hadoop=s3a)[0].num_rows

    assert scan_allowed("s3:ListBucket", "s3:GetObject") == len(LIVE)
    with pytest.raises(dv_spark.ConfigError, match="Cannot access"):
        scan_allowed("s3:ListBucket")


def test_other_credentials_share_no_cache_and_stay_secret(real_s3, proxy, tmp_path):
    url = real_s3.upload(small_files(tmp_path).root)
    plan = dv_spark.plan(url, storage_options=storage_options(proxy.url))
    assert list(plan.load_vector(plan.files[0])) == [3]
    assert SECRET not in repr((plan, plan.files[0], vars(plan)))

    wrong = {**storage_options(proxy.url), "secret": "wrong-" + SECRET}
    with pytest.raises(dv_spark.ConfigError, match="Cannot access") as raised:
        dv_spark.plan(url, storage_options=wrong)
    assert SECRET not in "".join(traceback.format_exception(raised.value))
    other = dv_spark.plan(url, storage_options={**storage_options(proxy.url), "anon": False})
    other.load_vector(other.files[0])
    assert len(proxy.requests_for(".bin")) == 2


def test_any_other_fsspec_filesystem(tmp_path):
    fsspec.filesystem("memory").put(str(small_files(tmp_path / "t")), "/copy", recursive=True)
    assert live_ids("memory://copy") == LIVE


def test_range_reads_bypass_botocore_and_fall_back_to_it(real_s3, proxy, tmp_path):
    url = real_s3.upload(small_files(tmp_path).root, prefix="é ~+=&%2F")
    agents = []

    def refuse_every_tenth(request, handler):
        if request.range:
            is_botocore = "botocore" in handler.headers.get("User-Agent", "").lower()
            agents.append(is_botocore)
            if request.path.endswith("5.parquet") and not is_botocore:
                handler.respond(500, [], b"")
                return True

    proxy.intercept = refuse_every_tenth
    assert live_ids(url, storage_options=storage_options(proxy.url)) == LIVE
    assert (agents.count(False), agents.count(True)) == (80, 4)


def test_columns_near_the_end_come_with_the_footer(s3, proxy, tmp_path):
    table = DeltaTable(tmp_path, struct(a="long", b="long", id="long"))
    noise = np.random.default_rng(0).integers(0, 2**62, (2, 30_000))
    rows = pa.table({"a": noise[0], "b": noise[1], "id": np.arange(30_000)})
    url = s3.upload(table.commit(*(table.file(rows) for _ in range(9))).root)
    options = {"columns": ["id"], "storage_options": storage_options(proxy.url)}
    found, _ = scan_tasks(url, {"prefetch_files": 1}, **options)
    assert found["id"].to_pylist() == list(range(30_000)) * 9
    spans = [request.range for request in proxy.requests_for(".parquet")]
    assert len(spans) == 10 and min(spans)[0] > 400_000
