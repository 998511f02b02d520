"""What is listed and read to reach a version: `_last_checkpoint`, and compacted logs."""

import json

import deltalake
import pytest

import dv_spark
from dv_spark import ConfigError, MissingFileError
from tests.support.delta import DeltaTable, ids, remove, with_vector, write_actions
from tests.support.reading import live_ids
from tests.support.s3 import storage_options


def point_at(table, version):
    (table.log / "_last_checkpoint").write_text(json.dumps({"version": version, "size": 1}))


def compacted(table, first, last):
    return table.log / f"{first:020}.{last:020}.compacted.json"


@pytest.fixture
def table(tmp_path):
    """Version n has the ids up to n. There are checkpoints of 2 and 4."""
    table, adds = DeltaTable(tmp_path), []
    for version in range(6):
        adds.append(table.file(ids(version, version + 1)))
        table.commit(adds[-1])
        if version in (2, 4):
            table.checkpoint(*table.state, *adds)
    return table


@pytest.mark.parametrize(
    "hint",
    [
        *("", "{", "[]", "7", "null", '{"version": "4"}', '{"version": true}', '{"version": 4.5}'),
        *(json.dumps({"version": version}) for version in (-3, 0, 2, 3, 4, 5, 6, 10**30)),
    ],
)
@pytest.mark.parametrize("version", [None, 1, 3])
def test_no_hint_changes_the_rows(table, hint, version):
    (table.log / "_last_checkpoint").write_text(hint)
    assert live_ids(table, version=version) == list(range(6 if version is None else version + 1))


def test_the_listing_goes_further_back_for_a_damaged_checkpoint(table, log_reads):
    point_at(table, 4)
    (table.log / f"{4:020}.checkpoint.parquet").write_text("PAR1")
    assert live_ids(table) == list(range(6))
    assert log_reads.listed == [f"{4:020}", ""]
    assert log_reads.short_names() == [
        *("2.checkpoint.parquet", "3.json", "4.checkpoint.parquet", "4.json", "5.json"),
        "_last_checkpoint",
    ]


def test_errors_speak_of_the_whole_log(table):
    point_at(table, 4)
    with pytest.raises(ConfigError, match="from 0 to 5"):
        dv_spark.plan(table, version=6)
    table.commit().commit({"txn": {}}).commit_file(6).unlink()
    with pytest.raises(MissingFileError, match=r"gap.*06\.json"):
        dv_spark.plan(table)


def test_a_long_log_on_s3_takes_one_listing(tmp_path, real_s3, proxy):
    """It is longer than a page of a listing. The counts need MinIO's times in milliseconds."""
    table = DeltaTable(tmp_path)
    add = table.file(ids(3))
    table.commit(add)
    for version in range(1, 1101):
        table.commit({"txn": {}})
        if version == 1090:
            table.checkpoint(*table.state, add)
    point_at(table, 1090)
    url = real_s3.upload(tmp_path)

    def requests():
        proxy.reset()
        plan = dv_spark.plan(url, storage_options=storage_options(proxy.url))
        listings = sum("list-type=" in request.path for request in proxy.requests)
        return len(plan.files), listings, len(proxy.requests) - listings

    assert requests() == (1, 1, 12)
    assert requests() == (1, 1, 0)
    key = f"table/_delta_log/{1101:020}.json"
    real_s3.client.put_object(Bucket=url.split("/")[2], Key=key, Body=json.dumps(remove(add)))
    assert requests() == (0, 1, 1)


def test_compacted_logs_of_another_writer(tmp_path, log_reads):
    for version in range(6):
        deltalake.write_deltalake(tmp_path, ids(version, version + 1), mode="append")
    theirs = deltalake.DeltaTable(tmp_path)
    theirs.delete("id IN (0, 3)")
    for first, last in [(1, 2), (2, 6), (1, 4)]:
        theirs.compact_logs(first, last)
    assert live_ids(tmp_path) == [1, 2, 4, 5]
    read = ["0.json", "1.json", "2.6.compacted.json", "2.json", "_last_checkpoint"]
    assert log_reads.short_names() == read
    assert live_ids(tmp_path, version=5) == list(range(6))
    # It was written after version 6, which could have shortened the retention of removes.
    assert {"1.4.compacted.json", "3.json"} <= set(log_reads.short_names())
    assert live_ids(tmp_path, version=3) == list(range(4))


@pytest.mark.parametrize("state", ["sound", "cut", "empty", "contradictory", "alone"])
def test_a_compacted_log_swaps_a_vector_of_the_checkpoint(tmp_path, state):
    table = DeltaTable(tmp_path)
    plain = table.file(ids(4))
    first, second = (with_vector(plain, dv) for dv in table.vectors({1}, {1, 2}))
    table.commit(plain).checkpoint(*table.state, plain)
    table.commit(remove(plain), first).commit(remove(first), second)
    extra = [remove(second)] * (state == "contradictory")
    path = write_actions(compacted(table, 1, 2), [second, remove(first), remove(plain), *extra])
    path.write_bytes(path.read_bytes()[: {"cut": -9, "empty": 0}.get(state)])
    if state == "alone":
        table.commit_file(1).unlink()
        table.commit_file(2).unlink()
    assert live_ids(table) == [0, 3]
