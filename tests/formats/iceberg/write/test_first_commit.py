"""The commit that creates a table, in the catalogs that need no server."""

import pytest

from dv_spark import DvError
from dv_spark.formats.iceberg.catalogs.hadoop import HadoopCatalog
from dv_spark.formats.iceberg.catalogs.sql import SqlCatalog
from dv_spark.model.transaction import AbsentTable, Conflict, Unknown
from tests.support.iceberg_changes import Writer, in_hadoop
from tests.support.writing import listing, sql_catalog


@pytest.fixture(params=[SqlCatalog, HadoopCatalog])
def kind(request):
    return request.param


@pytest.fixture
def table(kind, tmp_path):
    options = {"catalog": sql_catalog(tmp_path)} if kind is SqlCatalog else in_hadoop(tmp_path)
    return Writer("db.t", **options)


@pytest.mark.parametrize("ids", [[], [1, 2]])
def test_one_commit_creates_the_table_with_its_rows(table, tmp_path, ids):
    planned = table.append(ids, keys=["id"], partition_by=["p"])
    assert planned.transaction.snapshot.file_count == 0
    assert isinstance(table.find(), AbsentTable)
    version = planned.lands().version
    assert table.ids() == ids
    assert [commit.version for commit in table.find().commits()] == [version]
    assert table.find().metadata.content["metadata-log"] == []
    assert len(list(tmp_path.rglob("*.metadata.json"))) == 1


def test_beginning_creates_nothing(table, kind, tmp_path):
    before = set(tmp_path.rglob("*"))
    table.begin()
    assert set(tmp_path.rglob("*")) == before
    assert kind is HadoopCatalog or table.options["catalog"].list_namespaces() == []


def test_the_loser_of_the_race_leaves_nothing(table, tmp_path):
    winner = table.append([1])
    before = listing(tmp_path)
    loser = table.append([2])
    own = listing(tmp_path) - before
    winner.lands()
    before = listing(tmp_path)
    outcome = loser.commit()
    assert isinstance(outcome, Conflict) and "created it first" in str(outcome.error)
    assert listing(tmp_path) == before - own and table.ids() == [1]


@pytest.mark.parametrize("fate", ["arrives", "is lost", "is overtaken", "is always lost"])
def test_a_lost_answer_is_found_out(table, kind, monkeypatch, fate):
    ours, theirs, register = table.append([1]), table.append([2]), kind.register

    def lost(*arguments):
        if fate != "is always lost":
            monkeypatch.setattr(kind, "register", register)
        if fate == "arrives":
            register(*arguments)
        if fate == "is overtaken":
            theirs.lands()
        raise DvError("The connection broke.")

    monkeypatch.setattr(kind, "register", lost)
    if fate == "is always lost":
        assert isinstance(ours.commit(), Unknown) and isinstance(table.find(), AbsentTable)
    elif fate == "is overtaken":
        assert isinstance(ours.commit(), Conflict) and table.ids() == [2]
    else:
        ours.lands()
        assert table.ids() == [1]
