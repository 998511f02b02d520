"""A snapshot's summary is a hint, and a manifest list that is cut short is still caught."""

from pathlib import Path

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dv_spark
from dv_spark import DvError
from dv_spark.formats.iceberg.write.new_snapshot import NewSnapshot
from dv_spark.formats.table_request import TableRequest
from dv_spark.model.pending_change import Change
from dv_spark.model.transaction import Operation
from dv_spark.planning.table_view import open_table
from tests.support.iceberg import IcebergTable, rewrite_avro, rows
from tests.support.reading import live_ids
from tests.support.writing import sql_catalog


def test_pyicebergs_overcount_is_neither_refused_nor_handed_down(tmp_path):
    catalog = sql_catalog(tmp_path)
    catalog.create_namespace("db")
    table = catalog.create_table("db.t", pa.schema({"id": pa.int64()}))
    pq.write_table(pa.table({"id": [1, 2]}), tmp_path / "a.parquet")
    for _ in range(2):
        table.add_files([str(tmp_path / "a.parquet")], check_duplicate_files=False)
    with pytest.raises(DvError, match="twice"):
        dv_spark.plan(table.metadata_location)

    def expire():
        past = [snapshot.snapshot_id for snapshot in table.snapshots()[:-1]]
        table.maintenance.expire_snapshots().by_ids(past).commit()

    for step, live in [
        (lambda: table.delete("id < 5"), []),
        (lambda: table.append(pa.table({"id": pa.array([], pa.int64())})), []),
        (expire, []),
        (lambda: table.append(pa.table({"id": [7, 8, 9]})), [7, 8, 9]),
        (lambda: table.delete("id = 7"), [8, 9]),
    ]:
        step()
        assert int(table.current_snapshot().summary["total-records"]) == len(live) + 2
        assert live_ids(table.metadata_location) == live
    base = open_table(TableRequest(table.metadata_location)).snapshot
    new = NewSnapshot(base, base.metadata, Change(), base.metadata, Operation.DELETE)
    new.write()
    (file,) = table.scan().plan_files()
    totals = (new.json["summary"][f"total-{n}"] for n in ("records", "data-files", "files-size"))
    assert list(map(int, totals)) == [2, 1, file.file.file_size_in_bytes]


@pytest.fixture
def table(tmp_path):
    table = IcebergTable(tmp_path)
    table.has_ancestry = True
    first, second = table.data(rows(id_1=[0, 1])), table.data(rows(id_1=[2, 3]))
    table.commit(first).commit(*table.vectors((first, {0})))
    table.commit(second, *table.vectors((second, {0})))
    counts = {"total-data-files": 2, "total-delete-files": 2}
    counts |= {"added-data-files": 1, "added-delete-files": 1}
    table.metadata["snapshots"][-1]["summary"] |= {k: str(n) for k, n in counts.items()}
    return table.save()


@pytest.mark.parametrize("total", ["3", "1", "many", None])
@pytest.mark.parametrize("has_parent", [True, False])
def test_any_total_is_accepted(table, total, has_parent):
    if not has_parent:
        (table.root / "metadata" / "snap-2.avro").unlink()
    summary = table.metadata["snapshots"][-1]["summary"]
    summary |= {"total-data-files": total, "total-delete-files": total}
    assert live_ids(table.save()) == [1, 3]


def cuts(path):
    """Leaves the file cut after each of its blocks in turn, but for the last."""
    whole = Path(path).read_bytes()
    with open(path, "rb") as file:
        starts = [block.offset for block in fastavro.block_reader(file)]
    assert len(starts) > 1
    for start in starts:
        yield Path(path).write_bytes(whole[:start])


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 0, 3, 1), (3, 2, 1, 0)])
def test_a_list_that_is_cut_between_blocks_is_refused(table, order):
    def reorder(_, records, __):
        records[:] = [records[n] for n in order]

    path = table.root / "metadata" / "snap-3.avro"
    rewrite_avro(path, reorder, sync_interval=1)
    assert live_ids(table) == [1, 3]
    for _ in cuts(path):
        with pytest.raises(DvError, match=r"snap-3\.avro' is damaged"):
            dv_spark.plan(table)


def test_a_cut_among_the_commits_own_manifests_is_refused(tmp_path):
    table = IcebergTable(tmp_path)
    table.has_ancestry = True
    first, second = table.data(rows(id_1=[0, 1])), table.data(rows(id_1=[2, 3]))
    table.commit(first, second).commit(*table.vectors((first, {0}), (second, {0})), per_manifest=1)
    counts = {"total-data-files": "2", "total-delete-files": "2", "added-delete-files": "2"}
    table.metadata["snapshots"][-1]["summary"] |= counts
    path = table.save().root / "metadata" / "snap-2.avro"
    rewrite_avro(path, sync_interval=1)
    assert live_ids(table) == [1, 3]
    for _ in cuts(path):
        with pytest.raises(DvError, match=r"snap-2\.avro' is damaged"):
            dv_spark.plan(table)


def test_an_empty_append_hands_down_an_overcount(tmp_path):
    table = IcebergTable(tmp_path).commit()
    table.metadata["snapshots"][-1]["summary"] = {"operation": "append", "total-data-files": "1"}
    assert live_ids(table.save()) == []


@pytest.mark.parametrize("has_counts", [True, False])
def test_a_manifest_that_is_cut_between_blocks_is_refused(tmp_path, has_counts):
    table = IcebergTable(tmp_path)
    table.commit(*(table.data(rows(id_1=[n])) for n in range(3)))
    path = Path(table.manifests[0]["manifest_path"])
    rewrite_avro(path, sync_interval=1)

    def describe(schema, records, _):
        records[0]["manifest_length"] = path.stat().st_size
        schema["fields"] = [f for f in schema["fields"] if has_counts or "count" not in f["name"]]

    rewrite_avro(tmp_path / "metadata" / "snap-1.avro", describe)
    assert live_ids(table) == [0, 1, 2]
    for _ in cuts(path):
        with pytest.raises(DvError, match=r"manifest-0\.avro' is damaged"):
            dv_spark.plan(table)
