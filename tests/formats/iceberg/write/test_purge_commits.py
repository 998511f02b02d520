"""A purge's commit, and the commits that race it."""

import random
from collections import Counter
from dataclasses import replace

import pytest
from pyroaring import BitMap64

from dv_spark import ConfigError, UnsupportedTableError
from dv_spark.execution.write.delete_files import Destination, Merged, write_deletes
from dv_spark.formats.opening import open_snapshot
from dv_spark.formats.table_request import TableRequest
from dv_spark.model.pending_change import NewDeletes
from dv_spark.model.schema_changes import AddedField, Widened
from dv_spark.model.transaction import Committed, Conflict, Intent, Operation
from tests.support.iceberg import IcebergTable, column, rows
from tests.support.iceberg_changes import Writer
from tests.support.writing import CatalogTable, listing

LINEAGE = ("id", "_row_id", "_last_updated_sequence_number")


@pytest.fixture
def outside(tmp_path):
    return CatalogTable(None, tmp_path)


@pytest.fixture(params=["dv", "pos"])
def table(request, outside):
    """Four files: the even and the odd ids, below 10 and from there."""
    table = Writer("db.t", request.param, catalog=outside.catalog)
    table.append(range(10), partition_by=["p"]).lands()
    table.append(range(10, 20)).lands()
    return table


def without(*ids, below=20):
    return [each for each in range(below) if each not in ids]


def test_a_purge_replaces_files_and_retires_their_deletes(table, outside):
    table.delete(0, 1, 10).lands()
    columns = LINEAGE if table.kind.value == "dv" else ("id", "p")
    before = table.rows(*columns)
    table.purge().lands()
    assert table.rows(*columns) == before
    assert outside.live_files() == Counter(data=3)
    summary = outside.metadata["snapshots"][-1]["summary"]
    expected = {"added-data-files": 2, "deleted-data-files": 3, "removed-delete-files": 3}
    expected |= {"added-records": 12, "deleted-records": 15, "total-records": 17}
    expected |= {"removed-position-deletes": 3, "total-position-deletes": 0}
    assert {key: int(summary[key]) for key in expected} == expected
    assert summary["operation"] == "replace"
    assert outside.metadata["format-version"] == (3 if table.kind.value == "dv" else 2)


def test_what_leaves_its_inputs_alone_does_not_conflict(table, outside):
    table.delete(0).lands()
    purge = table.purge()
    table.append([20]).lands()
    table.delete(1, 10).lands()
    table.append([{"id": 2, "p": 1}], keys=["id"]).lands()
    table.append([21], [AddedField((), "more", "string"), Widened(("p",), "long")]).lands()
    purge.lands()
    assert table.ids() == without(0, 1, 10, below=22)
    assert (2, 1) in table.rows("id", "p")
    assert outside.live_files()["eq"] == 1


@pytest.mark.parametrize("rival", ["delete", "removal", "purge"])
def test_a_change_to_an_input_conflicts(table, tmp_path, rival):
    table.delete(0).lands()
    purge, gone = table.purge(), {"delete": [2], "removal": [2, 4, 6, 8], "purge": []}[rival]
    (table.delete(*gone) if gone else table.purge()).lands()
    before = listing(tmp_path)
    assert isinstance(purge.commit(), Conflict)
    assert {str(path) for path in listing(tmp_path) ^ before} == {
        file.path.removeprefix("file://") for file in purge.change.files
    }
    assert table.ids() == without(0, *gone)


def test_an_output_may_come_with_deletes(table, outside):
    table.delete(0).lands()
    purge = table.purge()
    (file,) = purge.change.files
    late = Merged(NewDeletes(file.path, file.path, 4, 1, 1, False), BitMap64([1]))
    (deletes,) = write_deletes(Destination.of(purge.transaction, False), [late])
    purge.change = replace(purge.change, files=[replace(file, deletes=deletes)])
    purge.lands()
    assert table.ids() == without(0, 4)
    assert outside.live_files() == Counter({"data": 4, table.kind.value: 1})


def test_a_delete_gives_way_only_to_a_purge_of_its_own_files(table):
    table.delete(0).lands()
    elsewhere, moved = table.delete(1), table.delete(2)
    table.purge().lands()
    assert isinstance(moved.commit(), Conflict)
    elsewhere.lands()
    assert table.ids() == without(0, 1)


def test_a_delete_finds_appended_rows_that_a_purge_has_moved(table):
    delete = table.delete(1, 20)
    table.append([20, 22, 24]).lands()
    table.purge(holding=20).lands()
    delete.lands()
    assert table.ids() == [*without(1), 22, 24]


def test_keys_that_were_planned_before_a_purge_reach_its_outputs(table):
    table.delete(0).lands()
    upsert = table.append([2], keys=["id"])
    table.purge().lands()
    upsert.lands()
    assert table.ids() == without(0)


def test_keys_stay_until_no_file_needs_them(table, outside):
    table.append([0, 1], keys=["id"]).lands()
    table.purge(holding=2).lands()
    assert outside.live_files()["eq"] == 1 and table.ids() == without()
    table.purge().lands()
    assert outside.live_files() == Counter(data=6) and table.ids() == without()


def test_keys_stay_for_the_output_of_an_earlier_purge_that_lands_first(table, outside):
    table.delete(0).lands()
    earlier = table.purge()
    table.append([2, 3], keys=["id"]).lands()
    later = table.purge(holding=5)
    earlier.lands()
    later.lands()
    assert outside.live_files()["eq"] == 1 and table.ids() == without(0)


def test_shared_positions_and_old_specs(tmp_path, outside):
    columns, spec = [column(1, "id", "long")], (1, "truncate[10]", "long")
    built = IcebergTable(tmp_path / "t", columns, spec, **{"format-version": 2})
    old = [built.data(rows(id_1=ids)) for ids in ([0, 1, 50], [2, 3])]
    new = built.data(rows(id_1=[10, 11]), partition={"p": 10})
    gone = {"file_path": f"{built}/data/gone.parquet"}
    built.commit(*old, new).commit(
        built.positions((old[0], 0), (old[1], 0)),
        built.positions((new, 0), partition={"p": 10}),
        built.positions((gone, 0), referenced_data_file=gone["file_path"]),
    )
    table = Writer("db.t", catalog=outside.register(built).catalog)
    table.purge(holding=1).lands()
    assert outside.live_files() == Counter(data=3, pos=2) and table.ids() == [1, 3, 11, 50]
    table.purge().lands()
    assert outside.live_files() == Counter(data=3) and table.ids() == [1, 3, 11, 50]
    files = outside.catalog.load_table("db.t").scan().plan_files()
    places = sorted((task.file.spec_id, list(task.file.partition)) for task in files)
    assert places == [(0, []), (0, []), (1, [10])]


@pytest.mark.parametrize("seed", range(3))
def test_changes_that_commit_in_any_order_equal_their_model(table, seed):
    chance, model, waiting = random.Random(seed), dict(table.rows()), []
    for step in range(30):
        ids = chance.sample(range(24), 2)
        new = dict.fromkeys(ids, 100 + step)
        changed = [{"id": each, "p": value} for each, value in new.items()]
        match chance.choice(["delete", "upsert", "purge", "purge"]):
            case "delete":
                waiting.append((table.delete(*ids), dict.fromkeys(ids)))
            case "upsert":
                waiting.append((table.append(changed, keys=["id"]), new))
            case _:
                waiting.append((table.purge(chance.choice([None, *ids])), {}))
        if len(waiting) > 2:
            planned, effect = waiting.pop(chance.randrange(3))
            if not planned.change.is_empty and isinstance(planned.commit(), Committed):
                model = {k: v for k, v in (model | effect).items() if v is not None}
    assert table.rows() == sorted(model.items())


def test_ids_that_rows_get_meanwhile_are_not_lost(tmp_path, outside):
    built = IcebergTable(tmp_path / "t", **{"format-version": 2})
    data = built.data(rows(id_1=[1, 2, 3]))
    built.commit(data, built.positions((data, 0))).metadata["format-version"] = 3
    table = Writer("db.t", catalog=outside.register(built.save()).catalog)
    purge = table.purge()
    table.append([4]).lands()
    before = table.rows(*LINEAGE)
    assert isinstance(purge.commit(), Conflict)
    table.purge().lands()
    assert table.rows(*LINEAGE) == before


def test_a_target_size_that_is_no_number_is_explained(tmp_path, outside):
    built = IcebergTable(tmp_path / "t", properties={"write.target-file-size-bytes": "1GB"})
    with pytest.raises(ConfigError, match="target-file-size-bytes to '1GB'"):
        Writer("db.t", catalog=outside.register(built).catalog).purge()


def test_version_1_has_nothing_to_purge(tmp_path, outside):
    built = IcebergTable(tmp_path / "t", **{"format-version": 1})
    built.commit(built.data(rows(id_1=[1])))
    assert not Writer("db.t", catalog=outside.register(built).catalog).purge().change.removed


@pytest.mark.parametrize(
    ("odd", "message"),
    [(column(2, "v", "variant"), "type variant"), (column(2, "_row_id", "long"), "lineage")],
)
def test_what_cannot_be_copied_is_refused_at_once(tmp_path, outside, odd, message):
    built = IcebergTable(tmp_path / "t", [column(1, "id", "long"), odd])
    data = built.data(rows(id_1=[1, 2]))
    built.commit(data, *built.vectors((data, {0})))
    snapshot = open_snapshot(TableRequest("db.t", catalog=outside.register(built).catalog))
    with pytest.raises(UnsupportedTableError, match=message):
        snapshot.begin(Intent(Operation.PURGE))


def test_the_refusal_of_vectors_names_the_way_without_an_upgrade(outside):
    Writer("db.t", "pos", catalog=outside.catalog).append([1]).lands()
    with pytest.raises(ConfigError, match=r'upgrade=True.*delete_mode="pos"'):
        Writer("db.t", catalog=outside.catalog).delete(1)
