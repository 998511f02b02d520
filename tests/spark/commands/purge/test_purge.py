"""Purges of tables that the tests' own builders wrote."""

import json
import random
import shlex
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

import dv_spark
from dv_spark.execution.write import late_deletes, rewrites
from dv_spark.spark.commands.purge.executors import Executors
from tests.support.delta import DeltaTable, flip_bit, ids, remove, struct, with_vector
from tests.support.iceberg import IcebergTable, rows
from tests.support.reading import live_ids, read_all
from tests.support.writing import CatalogTable, listing


def delta(folder, *deleted, size=100, **properties):
    """A file of `size` ids for each set of positions."""
    settings = {f"delta.{k}": v for k, v in {"enableDeletionVectors": "true", **properties}.items()}
    table = DeltaTable(folder / "t", properties=settings)
    table.adds = []
    for number, positions in enumerate(deleted):
        low, high = number * size, (number + 1) * size
        stats = {"minValues": {"id": low}, "maxValues": {"id": high - 1}}
        add = table.file(ids(low, high), positions, stats=stats, row_group_size=size // 10)
        table.adds.append(add)
    return table.commit(*table.adds)


def files_of(table, **options):
    return list(dv_spark.plan(table, **options).files)


def stored_ids(file):
    return pq.read_table(file.path.removeprefix("file://"))["id"].to_pylist()


@pytest.fixture
def steps(monkeypatch):
    """Records the steps that run on executors, and runs `between` after the first rewrite."""

    class Steps(list):
        between = staticmethod(lambda: None)

    taken, original = Steps(), Executors.map

    def watched(self, function, tasks):
        made, step = original(self, function, tasks), getattr(function, "func", function)
        taken.extend([step] * bool(tasks))
        if step is rewrites.rewrite and taken.count(step) == 1:
            taken.between()
        return made

    monkeypatch.setattr(Executors, "map", watched)
    return taken


def test_files_are_chosen_by_their_share_and_by_filters(spark, tmp_path):
    table = delta(tmp_path, range(9), range(10), range(100), None, range(50), [])
    before, sizes = live_ids(table), [add["add"]["size"] for add in table.adds]
    untouched = listing(tmp_path)
    planned = dv_spark.purge(spark, table, min_deleted=0.1, dry_run=True)
    assert listing(tmp_path) == untouched
    assert (planned.version, planned.files_removed, planned.files_added) == (None, 3, 1)
    assert (planned.rows_purged, planned.bytes_removed) == (160, sizes[1] + sizes[2] + sizes[4])
    assert planned.bytes_added == round(sizes[1] * 0.9 + sizes[4] * 0.5)

    result = dv_spark.purge(spark, table, min_deleted=0.1)
    (new,) = (file for file in files_of(table) if "part-" not in file.path)
    assert stored_ids(new) == [*range(110, 200), *range(450, 500)]
    assert result == replace(planned, version=1, bytes_added=new._entry.size)
    assert dv_spark.purge(spark, table, filters=[("id", ">", 99)]).version is None
    assert dv_spark.purge(spark, table, filters=[("id", "=", 50)]).rows_purged == 9
    assert live_ids(table) == before
    assert not any(file.has_deletes for file in files_of(table))


@pytest.mark.parametrize("share", [-0.1, 20, float("nan"), "0.1", None, True])
def test_min_deleted_is_a_share(share):
    with pytest.raises(dv_spark.ConfigError, match="from 0 to 1"):
        dv_spark.purge(None, "t", min_deleted=share)


def test_partitions_stay_apart_and_files_without_a_row_count_are_counted(spark, tmp_path):
    table = DeltaTable(tmp_path, struct(id="long", p="string"), ["p"])
    values = ["a", None, "a", "b"]
    adds = (
        table.file(ids(10 * n, 10 * n + 10), range(n + 2), {"p": value}, stats=None)
        for n, value in enumerate(values)
    )
    before = read_all(table.commit(*adds)).sort_by("id")
    result = dv_spark.purge(spark, table, min_deleted=0.3, filters=[("p", "!=", "b")])
    assert (result.files_removed, result.rows_purged) == (1, 4)
    assert dv_spark.purge(spark, table).files_added == 3
    assert read_all(table).sort_by("id") == before


def test_outputs_are_near_the_target_and_take_late_deletes(spark, tmp_path, steps):
    choose, size, target = random.Random(0), 20_000, 40_000
    deleted = [set(choose.sample(range(size), count)) for count in (2000, 19_000, 1, 18_000)]
    table = delta(tmp_path, *deleted, size=size, targetFileSize=str(target))
    live = [id for id in live_ids(table) if id % 97 and id // size != 1]
    steps.between = lambda: dv_spark.delete(spark, table, f"id % 97 = 0 OR id DIV {size} = 1")
    result = dv_spark.purge(spark, table)
    assert steps == [rewrites.rewrite, late_deletes.write_late_deletes]
    assert live_ids(table) == live
    files = files_of(table)
    assert (result.files_removed, result.files_added) == (3, len(files))
    assert result.vectors_added == sum(file.has_deletes for file in files) > 3
    assert all(file._entry.size < 2 * target for file in files)
    runs = sorted(map(stored_ids, files))
    copied = [id for run in runs for id in run]
    assert copied == sorted(copied)
    assert not any(id % size in deleted[id // size] for id in copied)


def test_rows_that_come_back_meanwhile_are_kept(spark, tmp_path, steps):
    table = delta(tmp_path, range(10), range(100))
    fewer = [with_vector(add, table.vectors({0})[0]) for add in table.adds]
    steps.between = lambda: table.commit(*map(remove, table.adds), *fewer)
    assert dv_spark.purge(spark, table).rows_purged == 2
    assert live_ids(table) == [id for id in range(200) if id % 100]
    assert len(list(table.root.glob("*.parquet"))) == 3


def test_the_loser_of_two_purges_commits_and_leaves_nothing(spark, tmp_path, steps):
    table = delta(tmp_path, range(10), range(20))
    before, steps.between = live_ids(table), lambda: dv_spark.purge(spark, table)
    assert dv_spark.purge(spark, table).version is None
    assert live_ids(table) == before
    assert len(list(table.root.glob("*.parquet"))) == 3


def test_a_damaged_vector_stops_it(spark, tmp_path):
    table = delta(tmp_path, range(10), range(100))
    flip_bit(table.last_vector_file, -5)
    before = listing(tmp_path)
    with pytest.raises(Exception, match="CorruptVectorError"):
        dv_spark.purge(spark, table)
    assert listing(tmp_path) == before


def test_a_lost_row_stops_it(spark, tmp_path, monkeypatch):
    def losing(self, function, tasks):
        made = original(self, function, tasks)
        for done in made:
            done.files[:] = [(n, replace(f, num_rows=f.num_rows - 1)) for n, f in done.files]
        return made

    table, original = delta(tmp_path, range(10)), Executors.map
    before = listing(tmp_path)
    monkeypatch.setattr(Executors, "map", losing)
    with pytest.raises(dv_spark.DvError, match="89 rows where 90 are live"):
        dv_spark.purge(spark, table)
    assert listing(tmp_path) == before


def test_delete_files_are_counted_and_retired_when_nothing_needs_them(spark, tmp_path):
    built = IcebergTable(tmp_path / "t", **{"format-version": 2})
    data = [built.data(rows(id_1=range(start, start + 10))) for start in (0, 10, 20)]
    built.commit(*data).commit(built.positions((data[0], 0), (data[1], 0), (data[1], 1)))
    built.commit(built.keys(rows(id_1=[1, 12, 13, 10]), [1]))
    table = CatalogTable(spark, tmp_path).register(built)
    before, options = table.rows("id"), {"catalog": table.catalog}
    assert dv_spark.purge(spark, table.name, min_deleted=0.3, **options).rows_purged == 4
    assert table.live_files() == {"data": 3, "pos": 1, "eq": 1}
    assert dv_spark.purge(spark, table.name, **options).rows_purged == 2
    assert table.live_files() == {"data": 3}
    assert table.rows("id") == before


def test_keys_that_delete_nothing_are_retired_once(spark, tmp_path):
    built = IcebergTable(tmp_path / "t")
    built.commit(built.data(rows(id_1=[1, 2]))).commit(built.keys(rows(id_1=[7]), [1]))
    table = CatalogTable(spark, tmp_path).register(built)
    results = [dv_spark.purge(spark, table.name, catalog=table.catalog) for _ in range(2)]
    assert [(r.version is None, r.files_removed) for r in results] == [(False, 0), (True, 0)]
    assert table.live_files() == {"data": 1}


@pytest.mark.parametrize("modes", [("dv", "eq"), ("pos", "eq"), ("eq",)])
def test_upserts_beside_it_cause_no_second_rewrite(spark, tmp_path, steps, modes):
    table = CatalogTable(spark, tmp_path)
    table.upsert([(id, "ab"[id % 2], 0, 0, "I") for id in range(20)], modes[0], partition_by="part")
    table.upsert([(0, "a", 0, 1, "D"), (1, "b", 0, 1, "D")], modes[0])

    def upserts():
        for n, mode in enumerate(modes):
            table.upsert([(4 + n, "a", 0, 2, "D"), (8 + n, "b", 1, 2, "U")], mode)

    steps.between = upserts
    assert dv_spark.purge(spark, table.name, catalog=table.catalog).rows_purged == 2
    assert steps.count(rewrites.rewrite) == 1
    gone, updated = {0, 1, *range(4, 4 + len(modes))}, range(8, 8 + len(modes))
    assert table.values() == {id: int(id in updated) for id in range(20) if id not in gone}


def test_the_command_that_inspect_recommends(cli, tmp_path):
    table = delta(tmp_path / "it's $(a) b", range(1), range(40), range(60))
    advice = cli("inspect", table).stdout.splitlines()[-1]
    assert shlex.split(advice) == ["dv-spark", "purge", str(table), "--min-deleted", "0.3"]
    assert json.loads(cli("inspect", table, "--json").stdout)["purge_command"] == advice.strip()
    assert "dv-spark purge" not in cli("inspect", table, "--version", 0).stdout
    arguments = shlex.split(advice)[1:]
    assert "files removed: 2 (" in cli(*arguments, "--dry-run").stdout
    assert "VACUUM" in cli(*arguments).stdout
    assert "No file needs" in cli(*arguments).stdout
    for wrong in (("--filters", "id < 5"), ("--filters", "5"), ("--min-deleted", "20")):
        assert cli("purge", table, *wrong).exit_code == 2
    found = json.loads(cli("purge", table, "--filters", '[["id", "<", 5.5]]', "--json").stdout)
    assert (found["version"], found["rows_purged"], found["dry_run"]) == (2, 1, False)
    assert json.loads(cli("inspect", table, "--json").stdout)["purge_command"] is None
