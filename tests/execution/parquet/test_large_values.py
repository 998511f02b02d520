"""Large values that the first rows of a row group give no sign of."""

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import dv_spark
from tests.support.delta import DeltaTable, struct
from tests.support.reading import scan_tasks

STRINGS = {"type": "array", "elementType": "string", "containsNull": True}
LARGEST_BATCH = 34 << 20


def late(nulls, count, length):
    codes = pa.array(np.zeros(nulls + count, np.int32), mask=np.arange(nulls + count) < nulls)
    return pa.DictionaryArray.from_arrays(codes, ["x" * length, "unused"])


def table_of(folder, values, deleted=None, **options):
    table = DeltaTable(folder, struct(s=STRINGS if pa.types.is_list(values.type) else "string"))
    options = {"write_statistics": False, "store_schema": False, **options}
    return table.commit(table.file(pa.table({"s": values}), deleted, **options))


def census(table, value):
    """The rows, how many hold the value, and how many are null."""
    rows = found = nulls = 0
    for batch in dv_spark.plan(table).batches():
        assert batch.nbytes < LARGEST_BATCH
        strings = batch[0].flatten() if pa.types.is_list(batch[0].type) else batch[0]
        rows, nulls = rows + len(batch), nulls + strings.null_count
        found += pc.equal(strings, value).true_count
    return rows, found, nulls


@pytest.mark.parametrize("in_list", [False, True])
@pytest.mark.parametrize(
    ("nulls", "count", "length"), [(300, 60_000, 10_000), (70_000, 3000, 300_000)]
)
def test_repeated_values(tmp_path, nulls, count, length, in_list):
    values = late(nulls, count, length)
    if in_list:
        values = pa.ListArray.from_arrays(np.arange(len(values) + 1, dtype=np.int32), values)
    table = table_of(tmp_path, values, {0, nulls, nulls + count - 1})
    assert census(table, "x" * length) == (nulls + count - 3, count - 2, nulls - 1)


@pytest.mark.parametrize("length", [30, 100])
def test_long_lists_after_many_empty_ones(tmp_path, length):
    offsets = np.concatenate([np.zeros(70_000), np.arange(0, 3001, length)]).astype(np.int32)
    table = table_of(tmp_path, pa.ListArray.from_arrays(offsets, late(0, 3000, 300_000)))
    assert census(table, "x" * 300_000) == (70_000 + 3000 // length, 3000, 0)


@pytest.mark.parametrize("part", ["keys", "items"])
def test_long_maps_in_a_struct(tmp_path, part):
    offsets = np.concatenate([np.zeros(70_000), np.arange(0, 1001, 50)]).astype(np.int32)
    parts = {"keys": late(0, 1000, 1), "items": late(0, 1000, 1), part: late(0, 1000, 300_000)}
    maps = pa.StructArray.from_arrays([pa.MapArray.from_arrays(offsets, **parts)], ["m"])
    kind = {"type": "map", "keyType": "string", "valueType": "string", "valueContainsNull": True}
    table = DeltaTable(tmp_path, struct(s=struct(m=kind)))
    table.commit(table.file(pa.table({"s": maps}), write_statistics=False))
    sizes = [(len(batch), batch.nbytes) for batch in dv_spark.plan(table).batches()]
    assert sum(rows for rows, _ in sizes) == 70_020
    assert max(size for _, size in sizes) < LARGEST_BATCH < 300_000_000 < sum(n for _, n in sizes)


@pytest.mark.parametrize(
    "options",
    [
        {"store_schema": True},
        {"data_page_version": "2.0"},
        *({"compression": codec} for codec in ("none", "gzip", "brotli", "lz4", "zstd")),
    ],
    ids=str,
)
def test_any_dictionary(tmp_path, options):
    table = table_of(tmp_path, late(5000, 500, 100_000), **options)
    assert census(table, "x" * 100_000) == (5500, 500, 5000)


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY"])
def test_values_without_a_dictionary(tmp_path, encoding):
    values = late(3000, 5000, 10_000).dictionary_decode()
    options = {"use_dictionary": False, "column_encoding": encoding, "write_batch_size": 100}
    assert census(table_of(tmp_path, values, **options), "x" * 10_000) == (8000, 5000, 3000)


@pytest.mark.parametrize("prefetch_bytes", [0, 1 << 30], ids=["streamed", "held"])
def test_on_a_remote_store(tmp_path, prefetch_bytes):
    padding = pa.array([np.random.default_rng(0).bytes(300_000).hex()]).take([0] + [None] * 5499)
    table = DeltaTable(tmp_path, struct(s="string"))
    table.commit(table.file(pa.table({"s": late(5000, 500, 100_000), "padding": padding})))
    memory, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    memory.put(str(tmp_path), url, recursive=True)
    rows, _ = scan_tasks(url, {"prefetch_bytes": prefetch_bytes})
    memory.rm(url, recursive=True)
    assert rows["s"].value_counts().field(1).to_pylist() == [5000, 500]
    assert max(chunk.nbytes for chunk in rows["s"].chunks) < LARGEST_BATCH


def test_a_stream_of_values_without_a_dictionary(tmp_path):
    padding = pa.array([np.random.default_rng(0).bytes(600_000).hex()])
    values = pa.concat_arrays([padding, late(500_000, 1000, 100_000).dictionary_decode()])
    table_of(tmp_path, values, use_dictionary=False, write_batch_size=10, compression="zstd")
    memory, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    memory.put(str(tmp_path), url, recursive=True)
    rows, _ = scan_tasks(url, {"prefetch_bytes": 0})
    memory.rm(url, recursive=True)
    assert (len(rows), rows["s"].null_count) == (501_001, 500_000)
    assert max(chunk.nbytes for chunk in rows["s"].chunks) < LARGEST_BATCH


def test_one_large_value_does_not_make_every_batch_short(tmp_path):
    values = ["a", "b"] * 20_000 + ["x" * 500_000]
    batches = list(dv_spark.plan(table_of(tmp_path, pa.array(values))).batches())
    assert pa.Table.from_batches(batches)["s"].to_pylist() == values
    assert len(batches) <= 2
