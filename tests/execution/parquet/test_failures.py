"""Damage, what we cannot decode, a lack of memory and a failing store are told apart."""

import errno
import io
from pathlib import Path

import fsspec
import pyarrow as pa
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from dv_spark import DvError, UnsupportedTableError
from tests.support.delta import DeltaTable, flip_bit, ids, struct
from tests.support.footers import chunks, edited_footer
from tests.support.iceberg import IcebergTable, rows
from tests.support.reading import read_all

ROWS = 100_000


@pytest.fixture
def file(tmp_path):
    table = DeltaTable(tmp_path)
    options = {"write_page_checksum": True, "compression": "none", "use_dictionary": False}
    table.commit(table.file(ids(ROWS), name="f.parquet", **options))
    return tmp_path / "f.parquet"


def failure(table):
    with pytest.raises(DvError, match=r"\.parquet") as raised:
        read_all(table)
    assert ("damaged" in str(raised.value)) == (raised.value._check == "Parquet")
    return type(raised.value), raised.value._check, str(raised.value)


def compress_with_lzo(path):
    with edited_footer(path) as footer:
        chunks(footer)[0][4] = 3


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda data: b"", "does not end as"),
        (lambda data: data[:-1], "does not end as"),
        (lambda data: data[-20:], "expected a footer of"),
        (lambda data: data[:1000] + data[-1000:], "expected a column at"),
        (lambda data: data[:5000] + b"?" + data[5001:], "fails its checksum"),
    ],
)
def test_a_check_proves_it(file, change, reason):
    file.write_bytes(change(file.read_bytes()))
    kind, check, message = failure(file.parent)
    assert (kind, check, reason in message) == (DvError, "Parquet", True)


@pytest.mark.parametrize(
    "change",
    [
        compress_with_lzo,
        lambda path: path.write_bytes(path.read_bytes()[:-1] + b"E"),
        lambda path: path.write_bytes(b"PAR1\xff\xff\2\0\0\0PAR1"),
        lambda path: flip_bit(path, 4),
        lambda path: path.write_bytes(path.read_bytes().replace(b"\x18\2id", b"\x18\2i\xff")),
    ],
)
def test_nothing_proves_it(file, change):
    change(file)
    assert failure(file.parent)[:2] == (UnsupportedTableError, "unreadable")


def test_a_codec_of_the_future_on_a_large_dictionary(tmp_path):
    table = DeltaTable(tmp_path, struct(s="string"))
    table.commit(table.file(pa.table({"s": ["a"] * 10_000 + ["b" * 100_000]}), name="f.parquet"))
    with edited_footer(tmp_path / "f.parquet") as footer:
        chunks(footer)[0][4] = 99
    assert failure(table)[:2] == (UnsupportedTableError, "unreadable")


def test_a_delete_file_in_a_codec_that_we_lack(tmp_path):
    table = IcebergTable(tmp_path)
    table.commit(data := table.data(rows(id_1=[1, 2])))
    before = set(tmp_path.rglob("*.parquet"))
    table.commit(table.positions((data, 0)))
    compress_with_lzo(*set(tmp_path.rglob("*.parquet")) - before)
    assert failure(table)[:2] == (UnsupportedTableError, "unreadable")


@pytest.mark.parametrize("in_footer", [False, True])
@pytest.mark.parametrize(
    ("error", "advice"),
    [
        (OSError(errno.EIO, "Input/output error"), "Check the path and disk"),
        (pa.ArrowMemoryError("malloc of size 1 failed"), "Give Python more memory"),
    ],
)
def test_a_failing_disk_or_allocation(file, monkeypatch, error, advice, in_footer):
    class Failing(io.FileIO):
        def read(self, size):
            if in_footer or self.tell() < 8 * ROWS:
                raise error
            return super().read(size)

    monkeypatch.setattr(pa, "OSFile", lambda path: pa.PythonFile(Failing(path), "r"))
    kind, check, message = failure(file.parent)
    assert (kind, check, advice in message) == (DvError, "", True)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda data, start, tries: data[:-1], "expected"),
        (lambda data, start, tries: data[:-1] if start == 4 else data, "expected"),
        (
            lambda data, start, tries: (
                data[:5000] + b"?" + data[5001:] if (start, tries) == (4, 1) else data
            ),
            "not when read again",
        ),
    ],
)
def test_a_store_that_does_not_deliver(file, monkeypatch, spoil, reason):
    url, starts, real = f"memory://{file.parent.name}", [], MemoryFileSystem.cat_file

    def cat_file(self, path, start=None, end=None):
        data = real(self, path, start, end)
        starts.append(start)
        return spoil(data, start, starts.count(start)) if Path(path).suffix == ".parquet" else data

    monkeypatch.setattr(MemoryFileSystem, "cat_file", cat_file)
    memory = fsspec.filesystem("memory")
    memory.put(str(file.parent), url, recursive=True)
    kind, check, message = failure(url)
    memory.rm(url, recursive=True)
    assert (kind, check, reason in message) == (DvError, "", True)
