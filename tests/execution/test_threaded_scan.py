"""The scan on several threads gives what one thread would, and leaves nothing running."""

import threading
from contextlib import contextmanager

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dv_spark
from dv_spark.execution.masked_rows import MaskedRows
from dv_spark.execution.parquet.decoder import _Cursor
from dv_spark.execution.threaded_scan import threaded_batches
from dv_spark.formats.table_request import TableRequest
from dv_spark.options import Settings
from dv_spark.planning.query import Query
from dv_spark.planning.table_view import open_table
from tests.support.delta import DeltaTable, flip_bit, inline, struct, with_vector
from tests.support.environment import run_python
from tests.support.iceberg import IcebergTable, rows

ROWS, THREADS = 600_000, 4
LIVE = np.flatnonzero(np.arange(ROWS) % 1000 != 7)
# Runs of a megabyte, so that small tables are read as large ones are.
SMALL = Settings(batch_rows=5000, prefetch_bytes=4 << 20)
LONGS = {"type": "array", "elementType": "long", "containsNull": True}


def content(ids):
    lists = pa.ListArray.from_arrays(np.arange(len(ids) + 1, dtype=np.int32), ids)
    return pa.table({"id": ids, "text": pa.array(ids % 50).cast(pa.string()), "list": lists})


def build(folder, files, **options):
    table, adds = DeltaTable(folder, struct(id="long", text="string", list=LONGS)), []
    options |= {"use_dictionary": ["text"], "data_page_size": 20_000, "compression": "zstd"}
    for ids in np.split(np.arange(ROWS), files):
        deleted = inline(range(7, len(ids), 1000))
        adds.append(with_vector(table.file(content(ids), **options), deleted))
    return table.commit(*adds)


@pytest.fixture(autouse=True)
def _threads_for_small_row_groups(monkeypatch):
    monkeypatch.setattr("dv_spark.execution.threaded_scan._WORTH_A_THREAD", 0)


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    return {
        "one-group": build(tmp_path_factory.mktemp("t"), 1, write_page_index=True),
        "many-groups": build(tmp_path_factory.mktemp("t"), 1, row_group_size=40_000),
        "many-files": build(tmp_path_factory.mktemp("t"), 20),
    }


def scanned(table, settings=SMALL, **options):
    query = Query.of(open_table(TableRequest(table, **options)), settings)
    return threaded_batches(query.spec, query.files, THREADS)


def at_rest():
    for thread in threading.enumerate():
        if thread.name == "dv-spark-scan":
            thread.join(60)
    return not any(thread.name == "dv-spark-scan" for thread in threading.enumerate())


@contextmanager
def on_each_batch(observe):
    to_batch = MaskedRows.to_batch

    def observed(rows, schema):
        observe(rows)
        return to_batch(rows, schema)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(MaskedRows, "to_batch", observed)
        yield


@pytest.mark.parametrize("is_remote", [False, True], ids=["disk", "store"])
@pytest.mark.parametrize("shape", ["one-group", "many-groups", "many-files"])
def test_rows_keep_their_order(tables, shape, is_remote):
    table, memory = str(tables[shape]), fsspec.filesystem("memory")
    if is_remote:
        memory.put(table, table := f"memory://threads-{shape}", recursive=True)
    expected, flat = content(LIVE), ["id", "text"]
    assert pa.Table.from_batches(scanned(table)).cast(expected.schema) == expected
    assert pa.Table.from_batches(scanned(table, columns=flat)) == expected.select(flat)
    filters = [("id", ">=", 123_456), ("text", "=", "7")]
    found = pa.Table.from_batches(scanned(table, columns=flat, filters=filters))
    assert found == content(LIVE[(LIVE >= 123_456) & (LIVE % 50 == 7)]).select(flat)
    if is_remote:
        memory.rm(table, recursive=True)
    assert at_rest()


@pytest.mark.parametrize("shape", ["one-group", "many-groups", "many-files"])
def test_every_thread_decodes_at_once(tables, shape):
    everyone, met = threading.Barrier(THREADS, timeout=60), threading.Event()

    def meet(_):
        if not met.is_set():
            everyone.wait()
            met.set()

    with on_each_batch(meet):
        assert sum(map(len, scanned(tables[shape], columns=["id"]))) == len(LIVE)
    assert met.is_set()


def test_deletes_by_key_and_position(tmp_path):
    table = IcebergTable(tmp_path)
    files = []
    for number, ids in enumerate(np.split(np.arange(ROWS), 6)):
        pq.write_table(rows(id_1=ids), path := tmp_path / "data" / f"f{number}.parquet")
        files.append(table.entry(path, len(ids)))
    table.commit(*files)
    keys = table.keys(rows(id_1=list(range(7, ROWS, 1000))), [1])
    table.commit(keys, table.positions(*((file, 0) for file in files)))
    found = pa.Table.from_batches(scanned(table))["id"]
    assert np.array_equal(found, LIVE[LIVE % (ROWS // 6) != 0])


@pytest.mark.parametrize("columns", [["id"], ["list"]], ids=["parts", "whole"])
def test_a_slow_consumer_holds_the_scan_back(tables, columns):
    decoded, settings = [], Settings(batch_rows=1000, prefetch_bytes=1 << 20)
    with on_each_batch(lambda rows: decoded.append(rows.kept)):
        batches = scanned(tables["one-group"], settings, columns=columns)
        first = next(batches)
        assert at_rest()
        assert 8 * sum(decoded) < (2 * THREADS + 1) * settings.prefetch_bytes // 4
        assert len(first) + sum(map(len, batches)) == len(LIVE)


@pytest.mark.parametrize("stop", ["close", "drop"])
def test_stopping_early_leaves_nothing_behind(tables, stop):
    before = pa.total_allocated_bytes()
    reader = dv_spark.plan(tables["many-files"]).batches()
    assert reader.read_next_batch()["id"][0].as_py() == 0
    if stop == "close":
        reader.close()
        assert at_rest()
    del reader
    assert at_rest()
    assert pa.total_allocated_bytes() < before + (1 << 16)


@pytest.mark.parametrize("damaged", ["vector", "page"])
def test_an_error_follows_the_rows_before_it_and_stays(tmp_path, damaged):
    table, parts = DeltaTable(tmp_path), np.split(np.arange(ROWS), 3)
    vectors = table.vectors({0}, {0}, {0})
    adds = [table.file(pa.table({"id": ids}), write_page_checksum=True) for ids in parts]
    table.commit(*map(with_vector, adds, vectors))
    if damaged == "vector":
        flip_bit(table.last_vector_file, vectors[1]["offset"] + 12)
    else:
        flip_bit(tmp_path / adds[1]["add"]["path"], 1000)
    kind = dv_spark.CorruptVectorError if damaged == "vector" else dv_spark.DvError
    reader, found = dv_spark.plan(table).batches(), []
    for _ in range(2):
        with pytest.raises(kind, match=r"part-00002.*(CRC|checksum)"):
            found.extend(batch["id"] for batch in reader)
    assert np.array_equal(np.concatenate(found), parts[0][1:])
    assert at_rest()


def test_no_file_before_a_damaged_vector_is_passed_over(tmp_path):
    table, parts = DeltaTable(tmp_path), np.split(np.arange(80), 8)
    adds = [table.file(pa.table({"id": ids})) for ids in parts]
    table.commit(*map(with_vector, adds, table.vectors(*[{0}] * len(adds))))
    flip_bit(table.last_vector_file, -1)
    found = []
    with pytest.raises(dv_spark.CorruptVectorError, match="part-00008"):
        found.extend(batch["id"] for batch in dv_spark.plan(table).batches())
    assert np.concatenate(found).tolist() == [n for n in range(70) if n % 10]


def test_the_fields_of_a_struct_are_decoded_once(tmp_path, monkeypatch):
    table, ids = DeltaTable(tmp_path, struct(s=struct(a="long", b="long"))), np.arange(ROWS)
    pairs = pa.table({"s": pa.StructArray.from_arrays([ids, -ids], ["a", "b"])})
    table.commit(table.file(pairs, use_dictionary=False))
    decoded, read = [], _Cursor.read
    monkeypatch.setattr(_Cursor, "read", lambda self, n: decoded.append(n) or read(self, n))
    assert pa.Table.from_batches(scanned(table)) == pairs
    assert sum(decoded) == ROWS


def test_a_fork_starts_scans_of_its_own_and_continues_none(tables):
    script = """
        import json, os, signal, sys, dv_spark, pyarrow
        pyarrow.set_cpu_count(4)
        plan = dv_spark.plan(sys.argv[1])
        begun, fresh = plan.batches(), plan.batches()
        first = len(begun.read_next_batch())
        if not os.fork():
            signal.alarm(60)
            try:
                begun.read_all()
            except dv_spark.DvError as error:
                os._exit(0 if "fork" in str(error) and len(fresh.read_all()) > first else 1)
            os._exit(2)
        print(json.dumps([os.wait()[1], first + len(begun.read_all())]))
    """
    assert run_python(script, tables["many-files"]) == [0, len(LIVE)]
