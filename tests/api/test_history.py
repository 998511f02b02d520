"""`history` on tables that are built action by action, on our own writers', and on the corpus."""

import json
import os
import shutil
from datetime import datetime, timezone

import pytest

import dv_spark
from tests.support.delta import DeltaTable, ids, remove, with_vector
from tests.support.environment import corpus_cases, run_python
from tests.support.every_writer import WRITERS, Target
from tests.support.history import counts
from tests.support.iceberg import IcebergTable, rewrite_avro, rows
from tests.support.reading import read_all
from tests.support.writing import CatalogTable


def info(operation, parameters=None, **metrics):
    described = {"operationParameters": parameters or {}, "operationMetrics": metrics}
    return {"commitInfo": {"operation": operation, **described}}


def test_columns_and_order(tmp_path):
    table = DeltaTable(tmp_path)
    add = table.file(ids(10))
    table.commit(add)
    table.commit(info("DELETE"), remove(add), with_vector(add, table.vectors({1, 2})[0]))
    for version in (0, 1):
        os.utime(table.commit_file(version), (0, 60 * version))
    for file in [*tmp_path.glob("*.parquet"), *tmp_path.glob("*.bin")]:
        file.unlink()
    found = dv_spark.history(table)
    assert found["version"].to_pylist() == [1, 0]
    assert found["operation"].to_pylist() == ["DELETE", None]
    assert found.to_pylist()[0] == {
        "version": 1,
        "timestamp": datetime(1970, 1, 1, 0, 1, tzinfo=timezone.utc),
        "operation": "DELETE",
        "rows_added": 0,
        "rows_deleted": 2,
        "vectors_added": 1,
        "vectors_retired": 0,
    }
    script = """
        import json, sys, dv_spark
        print(json.dumps([len(dv_spark.history(sys.argv[1])), "pyspark" in sys.modules]))
    """
    assert run_python(script, table) == [2, False]


def test_a_restore_across_another_tells_no_rows(tmp_path):
    table = DeltaTable(tmp_path)
    bare = table.file(ids(10))
    one, more, other = (with_vector(bare, v) for v in table.vectors({1}, {1, 2, 3}, {1, 5}))
    table.commit(bare)
    table.commit(info("DELETE"), remove(bare), one)
    table.commit(info("DELETE"), remove(one), more)
    table.commit(info("RESTORE", {"version": 1}), remove(more), one)
    table.commit(info("DELETE"), remove(one), other)
    table.commit(info("RESTORE", {"version": 2}), remove(other), more)
    table.commit(info("RESTORE", {"version": 0}), remove(more), bare)
    assert counts(table)[3:] == [(2, 0, 1, 1), (0, 1, 1, 1), (None, None, 1, 1), (3, 0, 0, 1)]


def test_actions_that_change_nothing(tmp_path):
    table = DeltaTable(tmp_path)
    add = table.file(ids(10), {1})
    table.commit(add).commit(add).commit({"add": add["add"] | {"dataChange": False}})
    table.commit(remove(add)).commit(remove(add))
    nothing = (0, 0, 0, 0)
    assert counts(table) == [(9, 0, 1, 0), nothing, nothing, (0, 9, 0, 1), nothing]


@pytest.mark.parametrize(
    ("described", "expected"),
    [
        (info("RESTORE", {"version": 0}), (None, None)),
        (info("MERGE"), (None, None)),
        (info(None), (None, None)),
        (info("WRITE", {"predicate": "id < 3"}), (None, None)),
        (info("WRITE", {"predicate": "id < 3"}, numCopiedRows="7"), (1, 3)),
        (info("WRITE", {"mode": "Overwrite"}), (8, 10)),
        (info("DELETE"), (0, 2)),
    ],
    ids=["restore", "merge", "unnamed", "replace-where", "counted", "overwrite", "delete"],
)
def test_rows_that_may_be_copies_are_not_counted(tmp_path, described, expected):
    table = DeltaTable(tmp_path)
    old = table.file(ids(10))
    table.commit(old).commit(described, remove(old), table.file(ids(2, 10)))
    assert counts(table)[-1] == (*expected, 0, 0)


def test_an_iceberg_overwrite_may_have_copied_rows(tmp_path):
    table = IcebergTable(tmp_path)
    table.has_ancestry = True
    table.commit(table.data(rows(id_1=[0, 1, 2]))).commit(table.data(rows(id_1=[3])))
    table.commit(table.data(rows(id_1=[1, 2])))
    rewrite_avro(tmp_path / "metadata/snap-3.avro", lambda _, listed, __: listed.pop(0))
    assert counts(table)[-1] == (None, None, 0, 0)
    table.metadata["snapshots"][-1]["summary"]["spark.delete.num-copied-rows"] = "2"
    assert counts(table.save())[-1] == (0, 1, 0, 0)


def test_new_statistics_for_files_that_are_older_than_the_log(tmp_path):
    table = DeltaTable(tmp_path)
    adds = [table.file(ids(10), {1}) for _ in range(3)]
    table.commit(*adds).checkpoint(*table.state, *adds)
    table.commit(*({"add": add["add"] | {"dataChange": False}} for add in adds))
    table.commit_file(0).unlink()
    assert counts(table) == [(0, 0, 0, 0)]


def test_expired_delta_commits(tmp_path):
    table = DeltaTable(tmp_path)
    first, second, third = (table.file(ids(10)) for _ in range(3))
    table.commit(first, second, third).commit()
    table.checkpoint(*table.state, first, second, third)
    table.commit(info("WRITE"), remove(first), table.file(ids(3)))
    table.commit(info("DELETE", numDeletedRows="10"), remove(second))
    table.commit(info("UPDATE", num_copied_rows=8, num_updated_rows=2), remove(third), first)
    for version in (0, 1):
        table.commit_file(version).unlink()
    assert dv_spark.history(table)["version"].to_pylist() == [4, 3, 2]
    assert counts(table) == [(3, None, 0, 0), (0, 10, 0, 0), (2, 2, 0, 0)]


def test_a_damaged_commit_is_an_error(tmp_path):
    table = DeltaTable(tmp_path)
    add = table.file(ids(10))
    table.commit(add).commit()
    table.commit_file(1).write_text(json.dumps(info("WRITE")))
    table.checkpoint(*table.state, add)
    table.commit_file(0).write_text(json.dumps(add)[:-9])
    with pytest.raises(dv_spark.DvError, match=r"0\.json' is damaged"):
        dv_spark.history(table)


def test_iceberg_without_summaries(tmp_path):
    table = IcebergTable(tmp_path)
    assert counts(table) == []
    table.has_ancestry = True
    first, second, third = (table.data(rows(id_1=[0, 1, 2, 3])) for _ in range(3))
    table.commit(first, second, *table.vectors((second, [0])))
    table.commit(third, table.positions((first, 0), (third, 0)))
    table.commit(*table.vectors((first, [0, 1])))  # The shared file has one of these already.
    table.commit(table.keys(rows(id_1=[3]), [1]))
    del table.manifests[1]  # Its rows come back.
    table.commit()
    shutil.rmtree(tmp_path / "data")
    expected = [(7, 0, 1, 0), (4, 2, 0, 0), (0, None, 1, 0), (0, None, 0, 0), (None, None, 0, 1)]
    assert counts(table) == expected
    del table.metadata["snapshots"][0]
    assert counts(table.save()) == [(None,) * 4, *expected[2:]]


def assert_counts_add_up(table, **options):
    """Where they are known, they lead from each state's number of rows to the next one's."""
    commits = dv_spark.history(table, **options).to_pylist()
    assert commits
    sizes = []
    for commit in commits[:4]:
        try:
            sizes.append(read_all(table, version=commit["version"], **options).num_rows)
        except (dv_spark.MissingFileError, dv_spark.ConfigError):
            break  # The corpus keeps only the files that its answers need.
    for commit, after, before in zip(commits, sizes, sizes[1:], strict=False):
        if None not in (commit["rows_added"], commit["rows_deleted"]):
            assert commit["rows_added"] - commit["rows_deleted"] == after - before


@pytest.mark.parametrize(("path", "expected"), corpus_cases("delta"))
def test_delta_corpus(path, expected):
    if expected["rows"] is None:
        with pytest.raises(dv_spark.UnsupportedTableError):
            dv_spark.history(path)
    else:
        assert_counts_add_up(path)


@pytest.mark.parametrize(("path", "expected"), corpus_cases("iceberg"))
def test_iceberg_corpus(path, expected):
    assert_counts_add_up(path / expected["metadata_file"], relocate=True)


# Before each, the table has ten rows, of which one is deleted.
_OURS = {
    "delete": (0, 1, 1, 1),
    "upsert": (2, 2, 1, 1),
    "first-upsert": (2, 0, 0, 0),
    "purge": (0, 0, 0, 1),
    "delete-pos": (0, None, 0, 0),  # It takes over the positions of a file that may be shared.
    "upsert-eq": (2, None, 0, 0),
    "migrate": (0, 0, 1, 0),
}


@pytest.mark.parametrize(
    "writer",
    [
        pytest.param(each, marks=[] if each.name == "migrate" else [pytest.mark.long])
        for each in WRITERS
        if each.name in _OURS
    ],
    ids=repr,
)
def test_our_own_commits(spark, tmp_path, writer):
    target = Target(spark, tmp_path, writer)
    writer.run(target)
    assert counts(target.table, **target.options)[-1] == _OURS[writer.name]


@pytest.mark.long
def test_our_position_files_hold_the_earlier_ones(spark, tmp_path):
    table = CatalogTable(spark, tmp_path)
    table.upsert([(n, "a", 0, 0, "I") for n in range(10)], mode="pos")
    table.delete("id < 2", delete_mode="pos")
    table.delete("id < 5", delete_mode="pos")
    table.migrate(upgrade=True)
    expected = [(10, 0, 0, 0), (0, 2, 0, 0), (0, 3, 0, 0), (0, 0, 1, 0)]
    assert counts(table.name, catalog=table.catalog) == expected
