import json
import os
from urllib.parse import quote

import deltalake
import numpy as np
import pyarrow as pa
import pytest

import dv_spark
from dv_spark import (
    ConfigError,
    CorruptVectorError,
    DvError,
    MissingFileError,
    UnsupportedTableError,
)
from tests.support.delta import DeltaTable, field, ids, inline, remove, struct, with_vector
from tests.support.reading import live_ids
from tests.support.vectors import NATIVE


@pytest.mark.parametrize("order", [1, -1])
def test_one_commit_swaps_a_vector_in_either_order(tmp_path, order):
    table = DeltaTable(tmp_path)
    plain = table.file(ids(4))
    table.commit(plain).commit(*[with_vector(plain, table.vectors({1})[0]), remove(plain)][::order])
    assert len(dv_spark.plan(table).files) == 1
    assert (live_ids(table), live_ids(table, version=0)) == ([0, 2, 3], [0, 1, 2, 3])


def test_vectors_apply_after_the_property_is_turned_off(tmp_path):
    table = DeltaTable(tmp_path)
    table.commit(table.file(ids(4), {1}))
    deltalake.DeltaTable(str(table)).create_checkpoint()
    table.commit_file(0).unlink()
    off = {**table.metadata, "configuration": {"delta.enableDeletionVectors": "false"}}
    assert live_ids(table.commit({"metaData": off})) == [0, 2, 3]


def test_every_storage_type_under_an_awkward_root(tmp_path):
    table = DeltaTable(tmp_path / "a b%20c")
    outside = table.file(ids(30, 33), {0}, name=str(tmp_path / "else where" / "x%41+.parquet"))
    outside["add"]["path"] = "file://" + outside["add"]["path"]
    prefixed = with_vector(table.file(ids(3)), table.vectors({1}, prefix="%2f", layout=NATIVE)[0])
    (by_uri,) = table.vectors({2})
    by_uri |= {"storageType": "p", "pathOrInlineDv": "file:" + quote(str(table.last_vector_file))}
    del by_uri["offset"]
    table.commit(
        outside,
        prefixed,
        with_vector(table.file(ids(10, 13), name="x=A%2FA/ä.parquet"), by_uri),
        with_vector(table.file(ids(20, 23)), inline({0, 1})),
    )
    for spelling in (
        table,
        f"{table}/",
        f"file://{table}",
        f"file:{table}",
        os.path.relpath(table),
    ):
        assert live_ids(spelling) == [0, 2, 10, 11, 22, 31, 32]


def test_descriptors_cover_the_whole_frame_and_planning_opens_none(tmp_path):
    table = DeltaTable(tmp_path)
    first, second = table.vectors({0}, {1, 2})
    files = [with_vector(table.file(ids(5)), dv) for dv in (first, second, inline({4}))]
    plan = dv_spark.plan(table.commit(*files, table.file(ids(5), stats=None)))
    assert [list(plan.load_vector(file)) for file in plan.files] == [[0], [1, 2], [4], []]
    plan.load_vector(plan.files[0]).add(3)
    assert list(plan.load_vector(plan.files[0])) == [0]

    table.last_vector_file.unlink()
    files = dv_spark.plan(table).files
    assert files[1].dv == dv_spark.DvDescriptor(str(table.last_vector_file), 43, 44, 2)
    assert (files[2].dv.path, files[2].dv.offset) == (None, None)
    assert [(f.num_rows, f.has_deletes) for f in files[-2:]] == [(5, True), (None, False)]
    with pytest.raises(MissingFileError, match=r"part-00001.*offset 1.*deletion_vector_"):
        live_ids(table)


@pytest.mark.parametrize(
    "spelling", ["{root}/a%20b.parquet", "file:{root}/a%20b.parquet", "a b.parquet"]
)
def test_a_remove_matches_any_spelling_of_the_path(tmp_path, spelling):
    table = DeltaTable(tmp_path)
    table.commit(table.file(ids(3), name="a b.parquet"), table.file(ids(3, 4)))
    table.commit({"remove": {"path": spelling.format(root=quote(str(tmp_path)))}})
    assert live_ids(table) == [3]


def test_only_real_commits_and_whole_checkpoints_count(tmp_path):
    table = DeltaTable(tmp_path)
    add = table.file(ids(2))
    table.commit(add).commit({"commitInfo": {"metaData": 1, "add": 2}}, {"future": {"x": 1}})
    for name in (f"{0:020}.{1:020}.compacted.json", f"{1:020}.crc", f".{2:020}.json.tmp"):
        (table.log / name).write_text(json.dumps(remove(add)))
    (table.log / f"{1:020}.checkpoint.{1:010}.{2:010}.parquet").write_text("half")
    (table.log / "_last_checkpoint").write_text('{"version": 1}')
    assert live_ids(table) == [0, 1]


def test_a_line_longer_than_a_parser_block(tmp_path):
    table = DeltaTable(tmp_path)
    assert live_ids(table.commit(table.file(ids(2), stats={"padding": "x" * 10_000_000}))) == [0, 1]


def test_a_table_without_files(tmp_path):
    assert live_ids(DeltaTable(tmp_path).commit(), filters=[("id", ">", 1)]) == []


def test_two_live_entries_are_refused(tmp_path):
    table = DeltaTable(tmp_path)
    plain = table.file(ids(4))
    table.commit(plain).commit(with_vector(plain, table.vectors({1})[0]))
    with pytest.raises(CorruptVectorError, match=r"two live entries for .*part-00001"):
        dv_spark.plan(table)


@pytest.mark.parametrize("lost", [0, 1])
def test_a_gap_is_refused(tmp_path, lost):
    table = DeltaTable(tmp_path).commit().commit({"txn": {}}).commit({"txn": {}})
    table.commit_file(lost).unlink()
    with pytest.raises(MissingFileError, match=f"gap.*{lost:020}.json"):
        dv_spark.plan(table)


@pytest.mark.parametrize("keep", [0, 20, -3])
def test_a_cut_commit_is_refused(tmp_path, keep):
    table = DeltaTable(tmp_path)
    add = table.file(ids(4))
    commit = table.commit(add).commit(remove(add)).commit_file(1)
    commit.write_bytes(commit.read_bytes()[:keep])
    with pytest.raises(DvError, match=r"01\.json' is damaged"):
        dv_spark.plan(table)


@pytest.mark.parametrize("missing", ["storageType", "pathOrInlineDv", "sizeInBytes", "cardinality"])
def test_an_incomplete_descriptor_is_refused(tmp_path, missing):
    table = DeltaTable(tmp_path)
    add = table.file(ids(4), {1})
    del add["add"]["deletionVector"][missing]
    with pytest.raises(DvError, match=f"has no {missing}"):
        dv_spark.plan(table.commit(add))


def test_what_is_unknown_is_refused(tmp_path):
    with pytest.raises(UnsupportedTableError, match="reader feature 'teleport'"):
        dv_spark.plan(DeltaTable(tmp_path / "a", features=["teleport"]).commit())
    table = DeltaTable(tmp_path / "b")
    table.commit(with_vector(table.file(ids(1)), {**inline({0}), "storageType": "r"}))
    with pytest.raises(UnsupportedTableError, match="storage type 'r'"):
        dv_spark.plan(table)
    table.commit({"protocol": {"minReaderVersion": 4, "minWriterVersion": 7}})
    with pytest.raises(UnsupportedTableError, match="reader version 4"):
        dv_spark.plan(table)
    narrowed = {"delta.typeChanges": [{"fromType": "long", "toType": "double"}]}
    with pytest.raises(UnsupportedTableError, match="from long to double"):
        dv_spark.plan(
            DeltaTable(tmp_path / "c", struct(field("id", "double", **narrowed))).commit()
        )


@pytest.mark.parametrize("name", ["absent", ".", "file.parquet"])
def test_a_path_that_is_no_table(tmp_path, name):
    (tmp_path / "file.parquet").touch()
    with pytest.raises(MissingFileError, match="is not a table"):
        dv_spark.plan(tmp_path / name)


def test_time_travel(tmp_path):
    table = DeltaTable(tmp_path)
    for version in range(3):
        table.commit(table.file(ids(version, version + 1)))
        os.utime(table.commit_file(version), (3600 * (version + 1),) * 2)
    assert live_ids(table, timestamp="1970-01-01 02:59:59") == [0, 1]
    assert live_ids(table, timestamp="1970-01-01 02:00:00", time_zone="Europe/Paris") == [0]
    assert live_ids(table, version="1") == [0, 1]
    for options, message in [
        ({"timestamp": "1970-01-01"}, "before the oldest"),
        ({"timestamp": "1970-01-02"}, "after the latest"),
        ({"timestamp": "yesterday"}, "Cannot read the timestamp"),
        ({"version": 3}, "from 0 to 2"),
        ({"version": -1}, "from 0 to 2"),
        ({"version": "main"}, "not a Delta version"),
        ({"version": 1, "timestamp": "1970-01-01"}, "one of them"),
    ]:
        with pytest.raises(ConfigError, match=message):
            dv_spark.plan(table, **options)


def test_partition_values_come_from_the_log(tmp_path):
    schema = struct(
        id="long", p="string", span="interval day to second", age="interval year to month"
    )
    table = DeltaTable(tmp_path, schema, partition_by=["p", "span", "age"])
    rows = pa.table({"id": [1], "p": ["in the file"]})
    spans = {
        "span": "INTERVAL '-1 00:01:02.5' DAY TO SECOND",
        "age": "INTERVAL '1-2' YEAR TO MONTH",
    }
    table.commit(*(table.file(rows, partition={"p": p, **spans}) for p in ("", None, "null")))
    found = dv_spark.plan(table).batches().read_all()
    assert found["p"].to_pylist() == [None, None, "null"]
    assert (found["span"][0].value, found["age"][0].as_py()) == (-86_462_500_000, 14)


@pytest.mark.parametrize("spelling", ["{root}//f", "file://{root}/./f", "x/../f", "{link}/f"])
def test_another_spelling_is_not_another_file(tmp_path, spelling):
    table = DeltaTable(tmp_path / "t")
    (tmp_path / "link").symlink_to(table.root)
    (table.root / "x").mkdir()
    add = table.file(ids(3), name="f")
    again = {"add": {**add["add"], "path": spelling.format(root=table, link=tmp_path / "link")}}
    table.commit(add).commit(with_vector(again, table.vectors({0})[0])).commit(remove(again))
    for root in (table, tmp_path / "link", f"/{table}"):
        with pytest.raises(CorruptVectorError, match="two live entries"):
            dv_spark.plan(root, version=1)
        assert live_ids(root) == [1, 2]


@pytest.mark.parametrize("order", [1, -1])
def test_a_commit_that_adds_and_removes_one_entry_is_refused(tmp_path, order):
    table = DeltaTable(tmp_path)
    add = table.file(ids(3), {0})
    with pytest.raises(DvError, match="both adds and removes"):
        dv_spark.plan(table.commit(*[add, remove(add)][::order]))


@pytest.mark.parametrize("witness", ["crc", "checkpoint.parquet"])
def test_a_lost_last_commit_is_a_gap(tmp_path, witness):
    table = DeltaTable(tmp_path).commit()
    (table.log / f"{1:020}.{witness}").touch()
    with pytest.raises(MissingFileError, match="gap"):
        dv_spark.plan(table)


def test_a_partition_column_must_be_in_the_schema(tmp_path):
    with pytest.raises(DvError, match="lacks the partition column 'ID'"):
        dv_spark.plan(DeltaTable(tmp_path, partition_by=["ID"]).commit())


@pytest.mark.parametrize("text", ["+10000-01-01", "0000-12-31", "-0044-03-15", "+20400-02-29"])
def test_partition_times_in_any_year(tmp_path, text):
    table = DeltaTable(tmp_path, struct(id="long", d="date", t="timestamp"), ["d", "t"])
    table.commit(table.file(ids(1), partition={"d": text, "t": f"{text}T00:00:01.000000Z"}))
    rows = dv_spark.plan(table, time_zone="Asia/Tokyo").batches().read_all()
    days = int(np.datetime64(text.lstrip("+"), "D").astype(int))
    assert (rows["d"][0].value, rows["t"][0].value) == (days, (days * 86_400 + 1) * 10**6)
