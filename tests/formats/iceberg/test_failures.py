"""Why metadata could not be read: only a failed check is damage."""

import fastavro
import pytest

import dv_spark
from dv_spark import DvError, UnsupportedTableError
from dv_spark.storage.store import Fetch, Store
from tests.support.iceberg import IcebergTable, rewrite_avro, rows
from tests.support.reading import live_ids

AVRO = ["manifest-0.avro", "snap-1.avro"]


@pytest.fixture
def table(tmp_path):
    table = IcebergTable(tmp_path)
    return table.commit(*(table.data(rows(id_1=[n])) for n in range(2)))


def replace_in(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))


def refusal(table, kind, words):
    with pytest.raises(DvError, match=words) as caught:
        dv_spark.plan(table)
    assert type(caught.value) is kind
    return str(caught.value)


@pytest.mark.parametrize("name", AVRO)
@pytest.mark.parametrize("codec", ["deflate", "snappy", "zstandard", "bzip2", "xz"])
def test_each_codec_is_read_and_its_damage_is_named(table, name, codec):
    path = table.root / "metadata" / name
    rewrite_avro(path, codec=codec)
    assert live_ids(table) == [0, 1]
    with path.open("rb") as file:
        start = next(fastavro.block_reader(file)).offset + 3
    data = path.read_bytes()
    path.write_bytes(data[:start] + b"\xff" * 8 + data[start + 8 :])
    refusal(table, DvError, f"{name}' is damaged")


@pytest.mark.parametrize("name", AVRO)
def test_an_unknown_codec_is_not_damage(table, name):
    path = table.root / "metadata" / name
    rewrite_avro(path, codec="snappy")
    replace_in(path, b"snappy", b"brotli")
    assert "damaged" not in refusal(table, UnsupportedTableError, f"{name}.*codec 'brotli'")


def test_an_ill_typed_default_is_overlooked(table):
    replace_in(table.root / "metadata" / AVRO[0], b'"default": null', b'"default": "no"')
    assert live_ids(table) == [0, 1]


def test_a_block_that_hides_a_record_is_damaged(table):
    table.commit(table.data(rows(id_1=[2])))
    path = table.root / "metadata" / "snap-2.avro"
    rewrite_avro(path, sync_marker=b"s" * 16)
    replace_in(path, b"s" * 16 + b"\x04", b"s" * 16 + b"\x02")
    refusal(table, DvError, "snap-2.avro. is damaged")


def test_a_lack_of_memory_is_not_damage(table, monkeypatch):
    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr(fastavro, "schemaless_reader", exhausted)
    assert "damaged" not in refusal(table, DvError, "out of memory")


@pytest.mark.parametrize("name", [*AVRO, "v2.metadata.json"])
def test_a_short_answer_is_blamed_on_the_store(table, monkeypatch, name):
    whole = Store.fetch

    def fetch(store, path):
        return Fetch(lambda: whole(store, path).result()[: -9 if path.endswith(name) else None])

    monkeypatch.setattr(Store, "fetch", fetch)
    assert "damaged" not in refusal(table, DvError, f"store failed to deliver .*{name}")
