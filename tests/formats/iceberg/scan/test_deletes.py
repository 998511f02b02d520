import random
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dv_spark
from dv_spark import CorruptVectorError, DvError, UnsupportedTableError
from dv_spark.execution.deletes import key_index
from dv_spark.formats.table_request import TableRequest
from dv_spark.options import Settings
from dv_spark.planning.query import Query
from dv_spark.planning.table_view import open_table
from dv_spark.planning.tasks import unpack_tasks
from tests.support.delta import flip_bit
from tests.support.iceberg import PATH_ID, IcebergTable, bounds, column, field, rows
from tests.support.reading import live_ids, read_all, scan_tasks, spark_ids


@pytest.fixture
def two_files(tmp_path):
    table = IcebergTable(tmp_path)
    files = table.data(rows(id_1=[0, 1, 2])), table.data(rows(id_1=[10, 11, 12]))
    return table.commit(*files), *files


@pytest.mark.parametrize("header", [b"PFA1", b"", b"\x01"], ids=["puffin", "bare", "delta"])
def test_each_file_gets_its_own_blob_whatever_the_envelope(two_files, header):
    table, first, second = two_files
    table.commit(*table.vectors((first, {0}), (second, {1}), header=header))
    for requests, hits in [(1, 0), (0, 2)]:
        found, metrics = scan_tasks(table)
        assert found["id"].to_pylist() == [1, 2, 10, 12]
        assert (metrics.requests, metrics.cache_hits) == (requests, hits)


def test_a_blob_is_checked_against_its_crc_and_record_count(two_files):
    table, first, _ = two_files
    (vector,) = table.vectors((first, {0}))
    table.commit({**vector, "record_count": 2})
    with pytest.raises(CorruptVectorError, match="cardinality"):
        read_all(table)
    flip_bit(table.root / vector["file_path"], -5)
    with pytest.raises(CorruptVectorError, match="CRC"):
        read_all(table)


@pytest.mark.parametrize(
    "stated", [{}, bounds(PATH_ID, b"z", b"a"), bounds(PATH_ID, b"/cut", b"/cut")], ids=str
)
def test_one_position_file_for_several_data_files_whatever_its_bounds(two_files, stated):
    table, first, second = two_files
    plan = dv_spark.plan(
        table.commit(table.positions((second, 2), (first, 0), (first, 1), **stated))
    )
    assert live_ids(table) == [2, 10, 11]
    assert [(f.dv, f.has_deletes, list(plan.load_vector(f))) for f in plan.files] == [
        (None, True, [0, 1]),
        (None, True, [2]),
    ]
    assert scan_tasks(table, {"cache_bytes": 0})[1].delete_files_read == 1
    assert [scan_tasks(table)[1].delete_files_read for _ in range(2)] == [1, 0]


@pytest.mark.parametrize("position", [-1, 3, None])
def test_an_impossible_position_is_refused(two_files, position):
    table, first, _ = two_files
    with pytest.raises(DvError, match=r"00003\.parquet"):
        read_all(table.commit(table.positions((first, 0), (first, position))))


@pytest.mark.parametrize(("key", "left"), [(1, [0, 2, None]), (None, [0, 1, 2])])
def test_null_equals_null_and_nothing_else(tmp_path, key, left):
    table = IcebergTable(tmp_path)
    table.commit(table.data(rows(id_1=[0, 1, 2, None])))
    table.commit(table.keys(rows(id_1=pa.array([key], pa.int64())), [1]))
    assert read_all(table)["id"].to_pylist() == left


def test_keys_that_are_nested_promoted_dropped_or_absent_from_the_data(tmp_path):
    def nested(values):
        return pa.array(values, pa.struct([field(3, "k", pa.int32())]))

    struct = {"type": "struct", "fields": [column(3, "k", "long")]}
    columns = [column(1, "id", "long"), column(2, "s", struct), column(4, "gone", "string")]
    table = IcebergTable(tmp_path, [*columns, column(5, "late", "int", **{"initial-default": 7})])
    values = nested([{"k": 5}, None, {"k": 6}, {"k": 7}, {"k": 8}])
    table.commit(table.data(rows(id_1=range(5), s_2=values, gone_4=list("abcde"))))
    table.metadata["schemas"].append({"schema-id": 1, "fields": columns[:1]})
    table.metadata["current-schema-id"] = 1
    table.commit(
        table.keys(rows(s_2=nested([{"k": 5}, {"k": None}]), id_1=[4, 4]), [3]),
        table.keys(rows(gone_4=["c", "d"], late_5=[7, 8]), [5, 4]),
    )
    assert read_all(table).to_pydict() == {"id": [3, 4]}
    with pytest.raises(DvError, match="deletes by the column 'late', and lacks it"):
        read_all(table.commit(table.keys(rows(id_1=[3]), [5])))


def random_history(root, rng):
    """Commits at random, and models the spec's scoping rules row by row."""
    table = IcebergTable(
        root,
        [column(1, "id", "long"), column(2, "k", "int"), column(3, "p", "int")],
        (3, "identity", "int"),
    )
    files, deletes, next_id = [], [], 0
    for sequence in range(1, 7):
        entries = []
        for _ in range(rng.randint(0, 2)):
            partition = rng.choice([{}, {"p": 0}, {"p": 1}, {"p": None}])
            content = rows(
                id_1=range(next_id, next_id + 6),
                k_2=[rng.choice([*range(5), None]) for _ in range(5)] + [0],
            )
            entries.append(table.data(content, partition=partition))
            files.append({"entry": entries[-1], "sequence": sequence, "rows": content.to_pylist()})
            next_id += 6
        for file in rng.sample(files, min(len(files), 2)):
            entry, kind = file["entry"], rng.choice(["vector", "own", "shared", "keys"])
            place, chosen = {"partition": entry["partition"]}, rng.sample(range(6), 2)
            if kind == "vector" and "vector" not in file:
                file["vector"] = chosen
                entries += table.vectors((entry, chosen))
            elif kind == "keys":
                key = rng.choice([*range(5), None])
                entries.append(table.keys(rows(k_2=pa.array([key], pa.int32())), [2], **place))
                deletes.append((sequence, entry["partition"], key))
            else:
                path = entry["file_path"].encode()
                place |= bounds(PATH_ID, path, path) if kind == "own" else {}
                entries.append(table.positions(*((entry, row) for row in chosen), **place))
                file.setdefault("positions", []).extend(chosen)
        table.commit(*entries)
        yield (
            table,
            [
                row["id"]
                for file in files
                for position, row in enumerate(file["rows"])
                if position not in file.get("vector", file.get("positions", ()))
                and not any(
                    when > file["sequence"]
                    and where in ({}, file["entry"]["partition"])
                    and key == row["k"]
                    for when, where, key in deletes
                )
            ],
        )


@pytest.mark.parametrize("seed", range(25))
def test_all_three_kinds_follow_the_scoping_rules(tmp_path, seed):
    tuning = {"cache_bytes": [0, 3000, 10**6][seed % 3], "task_bytes": [300_000, 10**9][seed % 2]}
    tuning["equality_bytes"] = [10**6, 0, 30, 60, 10**6][seed % 5]
    for table, live in random_history(tmp_path, random.Random(seed)):
        assert live_ids(table, columns=["id"]) == live
        assert sorted(scan_tasks(table, tuning)[0]["id"].to_pylist()) == live


def test_spark_counts_and_limits_past_delete_files(tmp_path, spark):
    *_, (table, live) = random_history(tmp_path, random.Random(3))
    frame = dv_spark.read(spark, table)
    assert (spark_ids(frame), frame.count(), frame.limit(len(live)).count()) == (
        live,
        *[len(live)] * 2,
    )


def test_a_task_carries_only_its_own_delete_files(tmp_path):
    table = IcebergTable(tmp_path)
    files = [table.data(rows(id_1=[n])) for n in range(40)]
    table.commit(
        *files, *(table.positions((f, 0), referenced_data_file=f["file_path"]) for f in files)
    )
    for file in (tmp_path / "data").iterdir():
        file.unlink()
    tasks = Query.of(open_table(TableRequest(table)), Settings(task_bytes=1 << 20)).tasks(1)
    for task in tasks:
        carried = pa.ipc.open_stream(task).read_all()["own_positions"].chunk(0).dictionary
        assert len(carried) == len(list(unpack_tasks([task]))) < 5


KEYS = {
    pa.int32(): st.integers(-2, 2),
    pa.string(): st.sampled_from(["", "a", "a\0", "12345678", "123456789", "12345678" * 2]),
    pa.decimal128(30, 1): st.sampled_from([Decimal(0), Decimal("-0.1"), Decimal(2**64)]),
    pa.bool_(): st.booleans(),
    pa.date32(): st.integers(-1, 1),
}


@pytest.mark.parametrize("colliding", [False, True])
@given(data=st.data())
def test_the_key_index_is_exact_even_if_hashes_collide(colliding, data):
    kinds = data.draw(st.lists(st.sampled_from(list(KEYS)), min_size=1, max_size=3))
    row = st.tuples(*(st.none() | KEYS[kind] for kind in kinds))
    keys, probes = (
        data.draw(st.lists(st.tuples(row, st.integers(0, 3)))),
        data.draw(st.lists(row, min_size=1)),
    )

    def columns(found):
        return [pa.array([None, *(r[n] for r in found)], kind)[1:] for n, kind in enumerate(kinds)]

    with pytest.MonkeyPatch.context() as patch:
        if colliding:
            patch.setattr(key_index, "_mixed", lambda values: values & np.uint64(1))
        reach = pa.chunked_array([[number for _, number in keys]], pa.int64())
        index = key_index.KeyIndex(
            [pa.chunked_array([c]) for c in columns([k for k, _ in keys])], reach
        )
        deleted = index.deleted(columns(probes), 2)
    assert list(deleted) == [any(key == probe and n >= 2 for key, n in keys) for probe in probes]


def test_vectors_that_break_the_rules_are_refused(tmp_path):
    def refused(name, message, commits):
        table = IcebergTable(tmp_path / name, partition=(1, "identity", "long"))
        data = table.data(rows(id_1=[0, 0]), partition={"p": 0})
        for entries in commits(data, *table.vectors((data, {0}), (data, {1}))):
            table.commit(*entries)
        with pytest.raises(CorruptVectorError, match=message):
            dv_spark.plan(table)

    refused("a", "2 live deletion vectors", lambda data, one, two: [[data, one], [two]])
    refused("b", "older than itself", lambda data, one, _: [[one], [data]])
    refused("c", "another partition", lambda data, one, _: [[data, {**one, "partition": {"p": 1}}]])
    refused(
        "d", "no content_offset", lambda data, one, _: [[data, {**one, "content_offset": None}]]
    )


@pytest.mark.parametrize("content", [0, 1])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"file_format": "ORC"}, "ORC"),
        ({"file_format": "avro"}, "AVRO"),
        ({"key_metadata": b"k"}, "encrypted"),
    ],
)
def test_other_formats_and_encryption_are_refused(two_files, content, change, message):
    table, first, _ = two_files
    entry = table.positions((first, 0)) if content else table.data(rows(id_1=[5]))
    with pytest.raises(UnsupportedTableError, match=message):
        dv_spark.plan(table.commit({**entry, **change}))


def test_keys_without_field_ids_are_never_bound_by_order(tmp_path):
    table = IcebergTable(tmp_path, [column(1, "a", "long"), column(2, "b", "long")])
    table.commit(table.data(rows(a_1=[1, 2], b_2=[2, 1])))
    with pytest.raises(UnsupportedTableError, match="no field ids"):
        read_all(table.commit(table.keys(pa.table({"b": [1], "a": [2]}), [1])))


def test_a_filter_may_leave_no_file_for_the_deletes(tmp_path):
    table = IcebergTable(tmp_path)
    data = table.data(rows(id_1=[0, 0]), **bounds(1, bytes(8), bytes(8)))
    deletes = table.keys(rows(id_1=[1]), [1]), table.positions((data, 0))
    table.commit(data).commit(*deletes, *table.vectors((data, {0})))
    assert not dv_spark.plan(table, filters=[("id", ">", 0)]).files


def test_a_delete_file_may_have_any_name(two_files):
    table, first, _ = two_files
    deletes = table.positions((first, 0))
    odd = Path(deletes["file_path"]).rename(table.root / 'data/é "\\\n.parquet')
    assert live_ids(table.commit({**deletes, "file_path": str(odd)})) == [1, 2, 10, 11, 12]


def test_entries_count_by_their_own_content_whatever_the_list_says(two_files):
    table, first, _ = two_files
    table.commit(*table.vectors((first, {0})))
    table.manifests[0]["content"], table.manifests[1]["content"] = 1, 0
    assert live_ids(table.commit()) == [1, 2, 10, 11, 12]
