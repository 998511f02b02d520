"""Equality deletes whose keys exceed what a task may hold."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dv_spark.execution.deletes import key_index, key_passes
from tests.support.iceberg import IcebergTable, column, rows
from tests.support.reading import scan_tasks
from tests.support.writing import CatalogTable

LIMIT, WIDTH = 20_000, 1000
LIVE = [n for n in range(2, 300) if n % 3 or 200 <= n < 250]


def wide(numbers):
    return [str(n).rjust(WIDTH, "x") for n in numbers]


def add(table, name, content, *kind, count=None, **more):
    pq.write_table(content, table.root / "data" / name, row_group_size=10)
    return table.entry(table.root / "data" / name, count or content.num_rows, *kind, **more)


def build(root):
    """Multiples of 3 go, but the last file is newer than the keys below 250. Row 1 has a vector."""
    table = IcebergTable(root, [column(1, "id", "long"), column(2, "k", "string")])
    ranges = [range(start, start + 100) for start in (0, 100, 200)]
    files = [add(table, f"{r[0]}.parquet", rows(id_1=r, k_2=wide(r))) for r in ranges]

    def keys(name, numbers):
        # The count is wrong, as Impala's are.
        return add(table, name, rows(k_2=wide(numbers)), 2, count=1, equality_ids=[2])

    table.commit(*files[:2], *table.vectors((files[0], {1})))
    table.commit(files[2], keys("early.parquet", range(0, 300, 3)))
    return table.commit(keys("late.parquet", range(252, 300, 3)))


@pytest.fixture
def indexed(monkeypatch):
    """For each index that is built, its bytes and those of all that are then alive."""
    sizes, alive, build = [], {}, key_index.KeyIndex.__init__

    def recording(self, keys, reach):
        build(self, keys, reach)
        alive[id(self)] = self.nbytes
        sizes.append((self.nbytes, sum(alive.values())))

    monkeypatch.setattr(key_index.KeyIndex, "__init__", recording)
    monkeypatch.setattr(key_index.KeyIndex, "__del__", lambda s: alive.pop(id(s), 0), raising=False)
    return sizes


@pytest.mark.parametrize(("rows_at_once", "rounds"), [(300, 1), (200, 2)])
def test_wide_keys_are_indexed_a_share_at_a_time(
    tmp_path, indexed, monkeypatch, rows_at_once, rounds
):
    monkeypatch.setattr(key_passes, "ROWS_AT_ONCE", rows_at_once)
    found, metrics = scan_tasks(build(tmp_path), {"equality_bytes": LIMIT}, columns=["id"])
    assert sorted(found["id"].to_pylist()) == LIVE
    assert len(indexed) > 5 and max(alive for _, alive in indexed) <= LIMIT
    assert (metrics.files_read, metrics.delete_files_read) == (3, 2 * rounds)
    assert metrics.rows_deleted == 300 - len(LIVE)


def test_the_indexes_of_many_partitions_share_the_limit(tmp_path, indexed):
    columns = [column(1, "id", "long"), column(2, "k", "string"), column(3, "p", "int")]
    table = IcebergTable(tmp_path, columns, (3, "identity", "int"))
    places = [{"partition": {"p": p}} for p in range(10)]
    table.commit(*(table.data(rows(id_1=[0, 1], k_2=wide([0, 1])), **p) for p in places))
    table.commit(*(table.keys(rows(k_2=wide(range(1, 16))), [2], **p) for p in places))
    found, _ = scan_tasks(table, {"equality_bytes": LIMIT, "cache_bytes": 0})
    assert found["id"].to_pylist() == [0] * 10
    assert max(alive for _, alive in indexed) <= 2 * LIMIT < sum(size for size, _ in indexed)


def test_a_key_that_is_deleted_often_is_held_once():
    keys, reach = pa.chunked_array([[7] * 1000]), pa.chunked_array([range(1000)])
    index = key_index.KeyIndex([keys], reach)
    assert index.nbytes < 100
    assert [index.deleted([pa.array([7])], age)[0] for age in (999, 1000)] == [True, False]


def test_migrate_works_past_the_limit(tmp_path, spark, configured):
    table = CatalogTable(spark, tmp_path).register(build(tmp_path / "t"))
    with configured({"spark.dv.equalityBytes": str(LIMIT)}):
        table.migrate()
    assert table.live_files() == {"data": 3, "dv": 3}
    assert sorted(n for (n,) in table.rows("id").elements()) == LIVE
