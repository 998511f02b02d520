"""Pages without a wanted row stay undecoded, and every row keeps its position."""

import gc
from dataclasses import replace
from datetime import date, timedelta
from decimal import Decimal
from itertools import pairwise

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dv_spark import DvError
from dv_spark.execution import file_reader
from dv_spark.execution.deletes.key_passes import POSITION
from dv_spark.execution.parquet import decoder
from dv_spark.execution.parquet.pages import pages_of
from dv_spark.execution.scan import scan_batches
from dv_spark.formats.table_request import TableRequest
from dv_spark.options import Settings
from dv_spark.planning import tasks
from dv_spark.planning.query import Query
from dv_spark.planning.table_view import open_table
from dv_spark.planning.tasks import unpack_tasks
from tests.execution.parquet.test_large_values import LARGEST_BATCH, late
from tests.support.delta import DeltaTable, flip_bit, struct
from tests.support.footers import edited_footer, edited_index
from tests.support.iceberg import IcebergTable, column, rows
from tests.support.reading import scan_tasks

pytestmark = pytest.mark.usefixtures("small_files_count")

ROWS = 200_000
STEP = 7919  # A prime, so `key` holds each number once.
SMALL_PAGES = {"data_page_size": 4096, "write_batch_size": 500}
INDEXED = {"write_page_index": True, **SMALL_PAGES}
FLAT = struct(id="long", key="long", word="string", text="string", price="decimal(12,2)")
NESTED = struct(
    *FLAT["fields"],
    items={"type": "array", "elementType": "long", "containsNull": True},
    pair=struct(a="long", b="string"),
    single=struct(a="long"),
)
NO_INDEX, NOT_LATE = {"push_page_indexes": False}, {"push_late_decoding": False}


@pytest.fixture(scope="module")
def content():
    id = np.arange(ROWS)
    text = pa.array(id, mask=id % 11 == 0).cast(pa.string())
    word = pa.array(["ant", "bee", None]).take(id % 3)
    columns = {"id": id, "key": id * STEP % ROWS, "word": word, "text": text}
    columns["price"] = pa.array(id % 5000).cast(pa.decimal128(21, 2)).cast(pa.decimal128(12, 2))
    columns["items"] = pa.ListArray.from_arrays(np.arange(ROWS + 1, dtype=np.int32) // 2, id)
    columns["pair"] = pa.StructArray.from_arrays([id, word], ["a", "b"])
    columns["single"] = pa.StructArray.from_arrays([id], ["a"], mask=pa.array(id % 7 == 0))
    return pa.table(columns)


def table_of(folder, content, schema=FLAT, deleted=None, **options):
    table = DeltaTable(folder, schema)
    content = content.select([field["name"] for field in schema["fields"]])
    options = {"store_decimal_as_integer": True, "dictionary_pagesize_limit": 50_000, **options}
    return table.commit(table.file(content, deleted, name="f.parquet", **options))


def assert_rows(found, content, ids):
    expected = content.select(found.column_names).take(pa.array(ids, pa.int64()))
    expected = expected.cast(found.schema)
    assert [name for name in found.column_names if found[name] != expected[name]] == []


def keys_of(*ids):
    return [("key", "in", [id * STEP % ROWS for id in ids])]


@pytest.fixture
def remote(tmp_path):
    memory, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"

    def upload():
        memory.put(str(tmp_path), url, recursive=True)
        return url

    yield upload
    memory.rm(url, recursive=True)


@pytest.mark.parametrize(
    "options",
    [
        {"write_page_checksum": True},
        {"data_page_version": "2.0", "compression": "zstd"},
        {"use_dictionary": False, "compression": "none", "write_page_index": True},
        {"version": "1.0", "row_group_size": 120_001},
    ],
    ids=str,
)
def test_other_columns_are_decoded_only_around_survivors(tmp_path, content, options):
    table = table_of(tmp_path, content, deleted={5, 150_000}, **SMALL_PAGES, **options)
    ids = [0, 65_535, 65_536, 150_000, 150_001, ROWS - 1]
    found, metrics = scan_tasks(table, filters=keys_of(*ids))
    assert_rows(found, content, [id for id in ids if id != 150_000])
    assert metrics.values_decoded < 1.6 * ROWS
    same, metrics = scan_tasks(table, NOT_LATE | NO_INDEX, filters=keys_of(*ids))
    assert same.equals(found) and metrics.values_decoded == 5 * ROWS


@pytest.mark.parametrize("seed", range(12))
def test_any_filter_deletes_and_layout(tmp_path, content, seed):
    chance = np.random.default_rng(seed)
    deleted = {*chance.integers(ROWS, size=500).tolist()}
    for start in chance.integers(ROWS, size=3).tolist():
        deleted.update(range(start, min(start + int(chance.integers(40_000)), ROWS)))
    options = {
        "data_page_size": int(chance.choice([1000, 20_000, 1 << 20])),
        "write_batch_size": int(chance.integers(100, 2000)),
        "row_group_size": int(chance.integers(60_000, 250_000)),
        "data_page_version": str(chance.choice(["1.0", "2.0"])),
        "write_page_index": bool(seed % 4),
    }
    table = table_of(tmp_path, content, NESTED, deleted, **options)
    low, some = int(chance.integers(ROWS)), chance.integers(ROWS, size=6).tolist()
    for filters in (
        None,
        keys_of(*some),
        [("id", "in", some)],
        [("id", ">=", low), ("id", "<", low + 30_000), ("word", "=", "bee")],
        [("text", ">=", str(low)), ("text", "<=", str(low + 9)), ("price", ">", Decimal("9.00"))],
    ):
        matching = content.filter(pq.filters_to_expression(filters)) if filters else content
        batch_rows = int(chance.choice([5000, 65_536]))
        found, _ = scan_tasks(table, {"batch_rows": batch_rows}, filters=filters)
        assert_rows(found, content, np.setdiff1d(matching["id"], list(deleted)))


def test_a_skipped_page_is_not_even_checked(tmp_path, content):
    table = table_of(tmp_path, content, write_page_checksum=True, **SMALL_PAGES)
    path = tmp_path / "f.parquet"
    with pa.OSFile(str(path)) as file:
        pages = list(pages_of(pq.read_metadata(path).row_group(0).column(3), file.read_at))
    flip_bit(path, pages[len(pages) // 2].start + 10)
    assert_rows(scan_tasks(table, filters=keys_of(3, ROWS - 3))[0], content, [3, ROWS - 3])
    with pytest.raises(DvError, match="fails its checksum"):
        scan_tasks(table, filters=keys_of(*range(3, ROWS, 200)))


def test_large_values_in_pages_that_are_fetched_alone(tmp_path):
    lengths = np.zeros(1_000_000, np.int32)
    lengths[500_000:500_300] = 300_000
    offsets = np.append(0, np.cumsum(lengths)).astype(np.int32)
    texts = pa.StringArray.from_buffers(
        len(lengths), pa.py_buffer(offsets), pa.py_buffer(b"x" * int(offsets[-1]))
    )
    noise = np.random.default_rng(0).integers(1 << 62, size=len(lengths))
    table = DeltaTable(tmp_path, struct(id="long", n="long", s="string"))
    options = {"use_dictionary": False, "write_page_index": True, "write_batch_size": 4}
    content = pa.table({"id": np.arange(len(lengths)), "n": noise, "s": texts})
    table.commit(table.file(content, compression="zstd", **options))
    url = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").put(str(tmp_path), url, recursive=True)
    found, metrics = scan_tasks(url, filters=[("id", ">=", 490_000), ("id", "<", 510_000)])
    assert (found.num_rows, metrics.bytes_fetched < noise.nbytes / 2) == (20_000, True)
    assert max(chunk.nbytes for chunk in found["s"].chunks) <= LARGEST_BATCH


@pytest.mark.parametrize("schema", [FLAT, NESTED], ids=["flat", "nested"])
def test_tasks_share_a_long_row_group(tmp_path, content, monkeypatch, schema):
    monkeypatch.setattr(file_reader, "_LONG_ROW_GROUP", 60_000)
    monkeypatch.setattr(tasks, "_SMALLEST_TASK", 1)
    deleted = set(range(0, ROWS, 7))
    table = table_of(tmp_path, content, schema, deleted, row_group_size=150_000, **INDEXED)
    for filters, ids in [(None, range(ROWS)), ([("id", ">", 99_000)], range(99_001, ROWS))]:
        found, metrics = scan_tasks(table, slots=5, filters=filters)
        assert_rows(found, content, [id for id in ids if id not in deleted])
        assert metrics.rows_deleted == len(deleted)
    query = Query.of(open_table(TableRequest(table)), Settings())
    shares = [list(scan_batches(query.spec, unpack_tasks([task]))) for task in query.tasks(5)]
    largest = max(sum(map(len, batches)) for batches in shares)
    assert (largest < ROWS / 3) == (schema is FLAT)


def test_a_scan_that_skips_leaves_no_decoder_behind(tmp_path, content):
    def decoders():
        return sum(type(each) is decoder.Decoder for each in gc.get_objects())

    table = table_of(tmp_path, content, **INDEXED)
    gc.collect()
    before = decoders()
    gc.disable()  # Workers collect seldom.
    try:
        found, metrics = scan_tasks(table, filters=keys_of(100_000))
        left = decoders() - before
    finally:
        gc.enable()
    assert (found.num_rows, metrics.values_decoded < 2 * ROWS, left) == (1, True, 0)


def test_long_runs_of_deleted_rows(tmp_path, content):
    table = table_of(tmp_path, content, deleted=range(100, ROWS - 100), **SMALL_PAGES)
    found, metrics = scan_tasks(table)
    assert_rows(found, content, [*range(100), *range(ROWS - 100, ROWS)])
    assert (metrics.values_decoded < ROWS / 2, metrics.rows_deleted) == (True, ROWS - 200)


def test_equality_deletes_beside_a_filter(tmp_path, monkeypatch):
    monkeypatch.setattr(decoder, "_DECODER_WORK", 0)
    columns = [column(1, "id", "long"), column(2, "key", "long"), column(3, "other", "long")]
    table, id = IcebergTable(tmp_path, columns), np.arange(200)
    table.commit(table.data(rows(id_1=id, key_2=id % 50, other_3=-id)))
    table.commit(table.keys(rows(id_1=[57]), [1]))
    found, _ = scan_tasks(table, filters=[("key", "=", 7)], columns=["other"])
    assert found["other"].to_pylist() == [-7, -107, -157]


def test_positions_beside_late_columns(tmp_path, content):
    table = table_of(tmp_path, content, deleted={9}, **SMALL_PAGES)
    query = Query.of(open_table(TableRequest(table, filters=keys_of(9, 10, 170_000))), Settings())
    spec = replace(query.spec, columns=(POSITION, query.spec.columns[0]))
    batches = scan_batches(spec, unpack_tasks(query.tasks(1)))
    found = pa.Table.from_batches(batches).to_pydict()
    assert found == {"position": [10, 170_000], "id": [10, 170_000]}


def test_large_values_in_late_columns(tmp_path):
    content = pa.table({"id": np.arange(20_000), "s": late(10_000, 10_000, 10_000)})
    table = table_of(tmp_path, content, struct(id="long", s="string"), store_schema=False)
    found, _ = scan_tasks(table, filters=[("id", "!=", 15_000)])
    assert (len(found), found["s"].null_count) == (19_999, 10_000)
    assert max(chunk.nbytes for chunk in found["s"].chunks) < LARGEST_BATCH


def test_an_index_spares_the_filters_column_too(tmp_path, content):
    table, filters = table_of(tmp_path, content, deleted={7}, **INDEXED), [("id", "=", 123_456)]
    found, metrics = scan_tasks(table, filters=filters)
    assert_rows(found, content, [123_456])
    assert metrics.values_decoded < ROWS / 10
    assert scan_tasks(table, NO_INDEX, filters=filters)[1].values_decoded >= ROWS


def shift_rows(index):
    for page in index[1][100:]:
        page[3] += 300


def shift_some_rows(index):
    for page in index[1][100:-5]:
        page[3] += 300


def shift_offsets(index):
    pages = index[1]
    for page, following in pairwise(pages[100:-1]):
        page[1] = following[1]


def call_pages_empty(index):
    index[1][:] = [True] * len(index[1])


def cross_bounds(index):
    index[2], index[3] = index[3], index[2]


def cut_bounds(index):
    index[3][:] = [bound[:1] for bound in index[3]]


@pytest.mark.parametrize(
    ("leaf", "number", "spoil"),
    [
        *((leaf, 4, spoil) for leaf in (0, 1) for spoil in (shift_rows, shift_offsets)),
        (0, 4, shift_some_rows),
        (0, 4, lambda index: index[1].pop()),
        (0, 4, lambda index: index[1].reverse()),
        (0, 6, call_pages_empty),
        (0, 6, cross_bounds),
        (0, 6, cut_bounds),
        (0, 6, lambda index: index[2].pop(0)),
        (0, 6, lambda index: index.clear()),
    ],
)
def test_an_index_that_is_wrong(tmp_path, content, leaf, number, spoil):
    table = table_of(tmp_path, content, use_dictionary=False, **INDEXED)
    with edited_index(tmp_path / "f.parquet", leaf, number) as index:
        spoil(index)
    assert_rows(scan_tasks(table, filters=[("id", "=", 150_001)])[0], content, [150_001])


@pytest.mark.parametrize("offset", [-5, 4, 1000, 1 << 40])
@pytest.mark.parametrize("number", [4, 6])
def test_an_index_that_is_not_there(tmp_path, content, number, offset):
    table = table_of(tmp_path, content[:20_000], **INDEXED)
    with edited_footer(tmp_path / "f.parquet") as footer:
        footer[4][0][1][0][number] = offset
    assert_rows(scan_tasks(table, filters=[("id", "=", 15_001)])[0], content, [15_001])


def test_nan_and_nulls(tmp_path):
    x = np.arange(50_000.0)
    x[20_100] = np.nan
    content = pa.table(
        {"id": np.arange(50_000), "x": pa.array(x, mask=(x >= 30_000) & (x < 35_000))}
    )
    table = table_of(tmp_path, content, struct(id="long", x="double"), **INDEXED)
    for filters, ids in [
        ([("x", ">", 49_998.0)], [20_100, 49_999]),
        ([("x", "=", float("nan"))], [20_100]),
        ([("x", "<=", -0.0)], [0]),
        ([("x", ">=", 29_999.0), ("x", "<=", 35_000.0)], [29_999, 35_000]),
    ]:
        assert scan_tasks(table, filters=filters)[0]["id"].to_pylist() == ids


def test_dates_in_the_legacy_calendar(tmp_path):
    """In the year 1000, Julian days run five ahead, which is many pages here."""
    day = date(1000, 6, 15)
    stored = pa.array([day + timedelta(n) for n in range(20)]).take(np.arange(60_000) // 3000)
    content = pa.table({"id": np.arange(60_000), "d": stored})
    content = content.replace_schema_metadata({"org.apache.spark.version": "2.4.8"})
    table = table_of(
        tmp_path, content, struct(id="long", d="date"), use_dictionary=False, **INDEXED
    )
    found, metrics = scan_tasks(table, filters=[("d", "=", day)])
    assert found["id"].to_pylist() == list(range(18_000, 21_000))
    assert metrics.values_decoded < 20_000


@pytest.fixture(scope="module")
def heavy(content):
    """Enough bytes to repay requests for indexes and single pages."""
    noise = pa.py_buffer(np.random.default_rng(0).bytes(64 * ROWS))
    noise = pa.Array.from_buffers(pa.binary(64), ROWS, [None, noise]).cast(pa.binary())
    return content.append_column("noise", noise), struct(*NESTED["fields"], noise="binary")


@pytest.mark.parametrize("prefetch_bytes", [0, 8 << 20, 1 << 30])
def test_a_store_is_asked_only_for_the_pages(tmp_path, heavy, remote, prefetch_bytes):
    table_of(tmp_path, *heavy, deleted={1}, **INDEXED)
    url, settings, ids = remote(), {"prefetch_bytes": prefetch_bytes}, [2, 123_456, ROWS - 1]
    found, metrics = scan_tasks(url, settings, filters=[("id", "in", [1, *ids])])
    assert_rows(found, heavy[0], ids)
    if prefetch_bytes == 1 << 30:
        assert metrics.bytes_fetched < (tmp_path / "f.parquet").stat().st_size / 2
        assert metrics.requests < 15
    assert_rows(scan_tasks(url, settings, filters=keys_of(*ids))[0], heavy[0], ids)


@pytest.mark.parametrize("spoil", [shift_rows, shift_offsets])
@pytest.mark.parametrize("leaf", [0, 1])
def test_a_wrong_index_on_a_store(tmp_path, heavy, remote, leaf, spoil):
    table_of(tmp_path, *heavy, use_dictionary=False, **INDEXED)
    with edited_index(tmp_path / "f.parquet", leaf, 4) as index:
        spoil(index)
    assert_rows(scan_tasks(remote(), filters=[("id", "=", 150_001)])[0], heavy[0], [150_001])


def test_a_stream_spends_no_request_on_each_page(tmp_path, content, remote):
    table_of(tmp_path, content, **INDEXED)
    found, metrics = scan_tasks(remote(), {"prefetch_bytes": 0}, filters=[("id", ">=", 5000)])
    assert (len(found), metrics.requests < 20) == (ROWS - 5000, True)


@pytest.mark.parametrize("limit", [None, 1])
def test_a_stream_of_pages_that_are_shorter_than_arrows_look_ahead(tmp_path, remote, limit):
    content = pa.table({"id": np.arange(1_000_000), "key": -np.arange(1_000_000)})
    options = {"use_dictionary": False, "compression": "none", **SMALL_PAGES}
    table_of(tmp_path, content, struct(id="long", key="long"), **options)
    found, metrics = scan_tasks(remote(), {"prefetch_bytes": 0}, limit=limit)
    assert_rows(found, content, range(limit or len(content)))
    assert metrics.requests < 20
    assert metrics.bytes_fetched < 2.1 * (tmp_path / "f.parquet").stat().st_size


def test_a_small_file_costs_no_more_requests(tmp_path, content, remote):
    table_of(tmp_path, content, **INDEXED)
    url, filters = remote(), [("id", "=", 123_456)]
    found, metrics = scan_tasks(url, filters=filters)
    assert_rows(found, content, [123_456])
    assert metrics.requests == scan_tasks(url, NOT_LATE | NO_INDEX, filters=filters)[1].requests
