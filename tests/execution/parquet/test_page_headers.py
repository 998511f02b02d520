"""A page's header has no checksum, so a fault in it must be found before it changes a row."""

from itertools import product

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dv_spark import DvError, UnsupportedTableError
from dv_spark.execution.parquet.pages import pages_of
from tests.execution.parquet.test_skipping_pages import INDEXED, ROWS, SMALL_PAGES, table_of
from tests.support.delta import DeltaTable, struct
from tests.support.footers import chunks, edited_footer
from tests.support.reading import scan_tasks

pytestmark = pytest.mark.usefixtures("small_files_count")

BARE = {"compression": "none", "write_statistics": False, "data_page_version": "1.0"}
# How the header of a data page says that it has so many values.
COUNT = {
    999: b"\x2c\x15\xce\x0f",
    1000: b"\x2c\x15\xd0\x0f",
    1001: b"\x2c\x15\xd2\x0f",
    1003: b"\x2c\x15\xd6\x0f",
}


def miscount(path, true, false, leaf=0):
    data, start = path.read_bytes(), pq.read_metadata(path).row_group(0).column(leaf)
    at = data.index(COUNT[true], start.data_page_offset)
    path.write_bytes(data[:at] + COUNT[false] + data[at + len(COUNT[true]) :])


@pytest.fixture
def scan_from(tmp_path):
    memory, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"

    def scan(place, **query):
        memory.put(f"{tmp_path}/", url, recursive=True)
        settings = {"prefetch_bytes": 0} if place == "stream" else {}
        return scan_tasks(tmp_path if place == "disk" else url, settings, **query)

    yield scan
    memory.rm(url, recursive=True)


everywhere = pytest.mark.parametrize("place", ["disk", "store", "stream"])


@everywhere
@pytest.mark.parametrize(
    ("deleted", "key", "limit"),
    [
        pytest.param((), ROWS - 1, None, id="last"),
        pytest.param((), ROWS // 2, None, id="middle"),
        pytest.param((), 2000, None, id="early"),
        pytest.param({5000, *range(ROWS // 2, ROWS)}, None, None, id="before a deleted run"),
        pytest.param((), None, 5000, id="under a limit"),
    ],
)
def test_a_count_that_is_too_low(tmp_path, scan_from, place, deleted, key, limit):
    ids = pa.table({"id": np.arange(ROWS), "key": np.arange(ROWS)})
    options = {"use_dictionary": False, **BARE, **SMALL_PAGES}
    table_of(tmp_path, ids, struct(id="long", key="long"), deleted, **options)
    miscount(tmp_path / "f.parquet", 1000, 999)
    with pytest.raises(DvError, match="does not have the 200000 rows"):
        scan_from(place, filters=key and [("key", "=", key)], limit=limit)


@everywhere
@pytest.mark.parametrize("total", [ROWS, 200 * 1001 + 2], ids=["long end", "end as long as excess"])
@pytest.mark.parametrize("key", [None, 2000, 150_000])
def test_a_count_that_takes_in_a_pages_padding(tmp_path, scan_from, place, key, total):
    schema = pa.schema([pa.field(name, pa.int64(), nullable=False) for name in ("key", "id")])
    content = pa.table([np.arange(total) % 200, np.arange(total)], schema=schema)
    options = {"use_dictionary": ["key"], "data_page_size": 1, "write_batch_size": 1001, **BARE}
    table_of(tmp_path, content, struct(id="long", key="long"), {5}, **options)
    miscount(tmp_path / "f.parquet", 1001, 1003)  # Codes are packed in groups of 8.
    with pytest.raises(DvError, match=f"does not have the {total} rows"):
        scan_from(place, filters=key and [("id", "=", key)])


@everywhere
def test_a_page_of_a_kind_that_arrow_passes_over(tmp_path, scan_from, place):
    ids = pa.table({"id": np.arange(ROWS), "key": np.arange(ROWS)})
    options = {"use_dictionary": False, **BARE, **SMALL_PAGES}
    table_of(tmp_path, ids, struct(id="long", key="long"), {5000}, **options)
    path = tmp_path / "f.parquet"
    data = path.read_bytes()
    assert data.startswith(b"PAR1\x15\x00")
    path.write_bytes(b"PAR1\x15\x02" + data[6:])  # An index page.
    with pytest.raises(DvError, match="does not have the 200000 rows"):
        scan_from(place, filters=[("key", "=", 4000)])


@everywhere
@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("entries", [1500, 1 << 30], ids=["only codes", "codes and then values"])
def test_a_page_that_is_wrong_about_holding_codes(tmp_path, scan_from, place, version, entries):
    key, page_rows = np.arange(1_200_000), 20_000
    content = pa.table({"id": pa.array(key % entries, mask=key % 4 > 0), "key": key})
    options = {**BARE, "data_page_version": version, "use_dictionary": ["id"]}
    options |= {"write_page_index": True, "write_statistics": ["key"], "row_group_size": len(key)}
    options |= {"data_page_size": 1, "write_batch_size": page_rows}
    table_of(tmp_path, content, struct(id="long", key="long"), **options)
    path = tmp_path / "f.parquet"
    data, chunk = path.read_bytes(), pq.read_metadata(path).row_group(0).column(0)
    dictionary, *pages = pages_of(chunk, pa.BufferReader(data).read_at)
    coded = sum(page.uses_dictionary for page in pages)
    assert (coded < len(pages)) == (entries > len(key))
    for n in {0, coded - 1, min(coded, len(pages) - 1), len(pages) - 1}:
        row = n * page_rows
        query = {"filters": [("key", "=", row)], "limit": 1}
        path.write_bytes(data)
        found, metrics = scan_from(place, **query)
        assert found.to_pylist() == [{"id": row % entries, "key": row}]
        assert place != "store" or metrics.bytes_fetched < len(data) / 2
        header = [dictionary, *pages][n].end, pages[n].start
        # The encoding follows the count of values in version 1, and that of rows in version 2.
        at = data.rindex(b"\xc0\xb8\x02\x15" + bytes([2 * pages[n].encoding]), *header) + 4
        path.write_bytes(data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :])
        with pytest.raises(DvError, match="do not have the encodings"):
            scan_from(place, **query)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("use_dictionary", [False, True])
def test_no_flipped_bit_in_a_header_changes_a_row(tmp_path, version, use_dictionary):
    key = np.arange(6000)
    content = pa.table({"id": pa.array(key % 1500, mask=key % 7 == 0), "key": key})
    options = {**BARE, "data_page_version": version, "use_dictionary": use_dictionary}
    options |= {"data_page_size": 1, "write_batch_size": 1000, "write_page_checksum": True}
    table = table_of(tmp_path, content, struct(id="long", key="long"), {3000}, **options)
    path = tmp_path / "f.parquet"
    data, chunk = path.read_bytes(), pq.read_metadata(path).row_group(0).column(0)
    pages = list(pages_of(chunk, pa.BufferReader(data).read_at))
    headers = [*range(4, pages[0].start), *range(pages[1].end, pages[2].start)]
    keys, wrong, refused = [1, 1001, 2001], [], 0
    for at, bit in product(headers, range(8)):
        path.write_bytes(data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :])
        try:
            found, _ = scan_tasks(table, filters=[("key", "in", keys)], limit=len(keys))
        except DvError:
            refused += 1
        else:
            if not found.equals(content.take(keys)):
                wrong.append((at, bit))
    assert (wrong, refused > len(headers)) == ([], True)


def test_a_list_beside_columns_that_are_fetched_in_part(tmp_path, scan_from):
    total = 2_000_000
    items = pa.ListArray.from_arrays(np.arange(total + 1, dtype=np.int32), np.arange(total) % 200)
    kind = {"type": "array", "elementType": "long", "containsNull": True}
    options = {
        **INDEXED,
        **BARE,
        "write_statistics": True,
        "use_dictionary": ["items.list.element"],
    }
    options |= {"data_page_size": 1, "write_batch_size": 1000, "row_group_size": total}
    content = pa.table({"id": np.arange(total), "items": items})
    table_of(tmp_path, content, struct(id="long", items=kind), **options)
    query = {"filters": [("id", "=", 5001)], "limit": 1}
    found, metrics = scan_from("store", **query)
    assert found.to_pylist() == [{"id": 5001, "items": [1]}]
    assert metrics.bytes_fetched < (tmp_path / "f.parquet").stat().st_size / 2
    miscount(tmp_path / "f.parquet", 1000, 999, leaf=1)
    with pytest.raises(DvError, match=f"does not have the {total} rows"):
        scan_from("store", **query)


def test_an_empty_first_page_is_not_called_damage(tmp_path):
    table, path = DeltaTable(tmp_path), tmp_path / "f.parquet"
    ids = pa.table([np.arange(9)], schema=pa.schema([pa.field("id", pa.int64(), nullable=False)]))
    add = table.file(ids, {1}, name=path.name, use_dictionary=False, **BARE)
    empty = b"\x15\x00" * 3 + b"\x2c\x15\x00\x15\x00\x15\x06\x15\x06\x00\x00"
    with edited_footer(path) as footer:
        chunks(footer)[0][7] += len(empty)
    path.write_bytes(b"PAR1" + empty + path.read_bytes()[4:])
    add["add"]["size"] = path.stat().st_size
    with pytest.raises(UnsupportedTableError, match="could not decode it"):
        scan_tasks(table.commit(add))
