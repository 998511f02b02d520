"""What every format's `Snapshot` and `Transaction` must do. Another library writes each table."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import deltalake
import pyarrow as pa
import pytest
from pyroaring import BitMap64

from dv_spark import ConfigError, DvError, MissingFileError, UnsupportedTableError
from dv_spark.execution.write.data_files import Layout, write_files
from dv_spark.execution.write.delete_files import Destination
from dv_spark.execution.write.merged_deletes import Merge, merge
from dv_spark.formats.iceberg.catalogs.sql import SqlCatalog
from dv_spark.formats.opening import open_snapshot
from dv_spark.formats.table_request import TableRequest
from dv_spark.model.delete_files import DeleteKind
from dv_spark.model.files import FileSet
from dv_spark.model.pending_change import Batch, Change, RemovedFile
from dv_spark.model.transaction import Committed, Conflict, Intent, Operation, Unknown
from dv_spark.model.user_filters import parse_filters
from dv_spark.options import Settings
from dv_spark.planning.spec import ScanSpec
from dv_spark.storage import writing
from tests.support.delta import ids
from tests.support.reading import live_ids
from tests.support.writing import listing, sql_catalog

DELETE = Intent(Operation.DELETE, upgrade=True)
UPSERT = Intent(Operation.UPSERT, upgrade=True)


class Delta:
    versions = ((1, 2), (3, 7))
    isolation_key, sender = "delta.isolationLevel", (writing, "_put_if_absent")

    def __init__(self, folder):
        self.folder, self.name, self.options = folder, str(folder), {}
        deltalake.DeltaTable.create(
            folder, ids(0).schema, configuration={"delta.appendOnly": "false"}
        )

    def append(self, rows):
        deltalake.write_deltalake(self.folder, rows, mode="append")

    def set_property(self, key, value):
        """By hand, since deltalake checks the values that it knows."""
        log = sorted(self.folder.glob("_delta_log/*.json"))
        actions = map(json.loads, log[0].read_text().splitlines())
        (action,) = (action for action in actions if "metaData" in action)
        action["metaData"]["configuration"][key] = value
        log[0].with_name(f"{len(log):020}.json").write_text(json.dumps(action) + "\n")

    def drop(self):
        (self.folder / "_delta_log").rename(self.folder / "gone")

    def their_versions(self):
        return [commit["version"] for commit in deltalake.DeltaTable(self.folder).history()]

    def their_ids(self):
        query = deltalake.QueryBuilder().register("t", deltalake.DeltaTable(self.folder))
        return sorted(pa.table(query.execute("SELECT id FROM t").read_all())["id"].to_pylist())


class Iceberg:
    versions = ((2, 2), (3, 3))
    isolation_key, sender = "write.delete.isolation-level", (SqlCatalog, "commit")

    def __init__(self, folder):
        self.folder, self.name, self.catalog = folder, "db.t", sql_catalog(folder)
        self.options = {"catalog": self.catalog}
        self.catalog.create_namespace("db")
        self.catalog.create_table("db.t", ids(0).schema)

    def append(self, rows):
        self.catalog.load_table("db.t").append(rows)

    def set_property(self, key, value):
        self.catalog.load_table("db.t").transaction().set_properties(
            {key: value}
        ).commit_transaction()

    def drop(self):
        self.catalog.drop_table("db.t")

    def their_versions(self):
        return [entry.snapshot_id for entry in reversed(self.catalog.load_table("db.t").history())]

    def their_ids(self):
        return sorted(self.catalog.load_table("db.t").scan().to_arrow()["id"].to_pylist())


@pytest.fixture(params=[Delta, Iceberg])
def table(request, tmp_path):
    """Two files, with the ids 0 to 4 and 5 to 9."""
    table = request.param(tmp_path)
    table.append(ids(5))
    table.append(ids(5, 10))
    return table


def opened(table, **options):
    return open_snapshot(TableRequest(table.name, **table.options, **options))


def holding(snapshot, key):
    return snapshot.files(parse_filters([("id", "=", key)], snapshot.columns, "UTC"))


def deletions(transaction, *keys, among=None):
    """As executors would write them. A row's position is its id modulo 5."""
    snapshot = among or transaction.snapshot
    spec = ScanSpec(snapshot.store, snapshot.matching, (), Settings())
    job = Merge(spec, Destination.of(transaction, False), frozenset())
    files = {file.path: file for key in keys for file in holding(snapshot, key)}
    positions = {path: BitMap64() for path in files}
    for key in keys:
        for file in holding(snapshot, key):
            positions[file.path].add(key % 5)
    return list(merge(job, zip(files.values(), positions.values(), strict=True)))


def planned(table, *keys):
    transaction = opened(table).begin(DELETE)
    return transaction, Change().deleting(deletions(transaction, *keys))


def delete(table, *keys):
    transaction, change = planned(table, *keys)
    return transaction.commit(change)


def assert_gone(table, *keys, of=10):
    expected = sorted(set(range(of)) - set(keys))
    assert (live_ids(table.name, **table.options), table.their_ids()) == (expected, expected)


def test_a_snapshot_tells_its_schema_properties_and_protocol(table):
    table.set_property("owner", "sales")
    before = opened(table)
    assert [(column.name, column.type_name) for column in before.columns] == [("id", "long")]
    assert before.properties["owner"] == "sales"
    delete(table, 1)
    protocols = before.protocol, before.advance().protocol
    assert tuple((p.reader_version, p.writer_version) for p in protocols) == table.versions


def test_files_are_planned_for_a_predicate(table):
    snapshot = opened(table)
    assert [len(snapshot.files()), len(holding(snapshot, 7)), len(holding(snapshot, 10))] == [
        2,
        1,
        0,
    ]
    assert [(Path(f.path).stat().st_size - f.size, f.num_rows) for f in snapshot.files()] == [
        (0, 5)
    ] * 2


def test_a_file_set_knows_its_deletes_and_survives_the_way_to_a_task(table):
    delete(table, 6, 7)
    files = opened(table).files().in_fetch_order()
    assert files.live_rows.to_pylist() == [3, 5]
    assert files.has_deletes({DeleteKind.VECTOR}).tolist() == [True, False]
    assert not files.has_deletes({DeleteKind.POSITION, DeleteKind.EQUALITY}).any()
    assert list(FileSet.from_bytes(files.to_bytes())) == list(files)
    with pytest.raises(TypeError, match="not the columns"):
        FileSet(files.table.append_column("table_key", pa.nulls(2)))


def test_advancing_gives_the_present_and_leaves_the_past_alone(table):
    snapshot = opened(table)
    assert snapshot.advance().identity == snapshot.identity
    table.append(ids(10, 15))
    later = snapshot.advance()
    assert (len(snapshot.files()), len(later.files())) == (2, 3)
    assert later.version == table.their_versions()[0] and later.identity != snapshot.identity
    assert opened(table, version=snapshot.version).advance().identity == later.identity
    table.drop()
    with pytest.raises(MissingFileError):
        later.advance()


def test_commits_are_listed_up_to_the_snapshot(table):
    snapshot, versions = opened(table), table.their_versions()
    outcome = delete(table, 1)
    assert [commit.version for commit in snapshot.commits()] == versions
    commits = list(snapshot.advance().commits())
    assert [commit.version for commit in commits] == [outcome.version, *versions]
    assert commits[0].operation.lower() == "delete"
    for commit in commits:
        moment = pa.scalar(commit.timestamp_ms, pa.timestamp("ms", "UTC")).as_py()
        assert opened(table, timestamp=moment).version == commit.version


def test_an_unknown_time_zone_is_refused_on_opening(table):
    with pytest.raises(ConfigError, match="Unknown time zone"):
        opened(table, time_zone="Mars")


def test_new_deletes_replace_the_old(table):
    first, second = delete(table, 1), delete(table, 2, 7)
    assert (type(first), second.version) == (Committed, table.their_versions()[0])
    assert sorted(file.dv.cardinality for file in opened(table).files()) == [1, 2]
    assert_gone(table, 1, 2, 7)


@pytest.mark.parametrize("deleted_before", [(), (6,)])
def test_a_data_file_is_removed_by_itself(table, deleted_before):
    delete(table, 1, *deleted_before)
    transaction = opened(table).begin(DELETE)
    (file,) = holding(transaction.snapshot, 7)
    removed = RemovedFile(file.path, file.recorded_path, 5 - len(deleted_before), bool(file.dv))
    assert isinstance(transaction.commit(Change(removed=[removed])), Committed)
    assert len(opened(table).files()) == 1
    assert_gone(table, 1, *range(5, 10))


def test_files_and_batches_are_added(table):
    transaction = opened(table).begin(UPSERT)
    assert (transaction.last_batch("app"), transaction.partitioner()) == (None, None)
    destination, columns = Destination.of(transaction, False), transaction.snapshot.columns
    layout = pickle.loads(pickle.dumps(Layout(destination, columns, transaction.new_file_rules())))
    files = list(write_files(layout, ids(10, 15).to_batches()))
    assert isinstance(transaction.commit(Change(files=files, batch=Batch("app", 0))), Committed)
    assert opened(table).begin(UPSERT).last_batch("app") == 0
    assert [len(holding(opened(table), key)) for key in (9, 10, 14, 15)] == [1, 1, 1, 0]
    assert_gone(table, of=15)


def test_what_a_table_does_not_allow_is_refused_at_the_start(table):
    with pytest.raises(ConfigError, match="upgrade=True"):
        opened(table).begin(Intent(Operation.DELETE))
    with pytest.raises(UnsupportedTableError, match="in the past"):
        opened(table, version=table.their_versions()[1]).begin(DELETE)
    table.set_property(table.isolation_key, "loose")
    with pytest.raises(ConfigError, match="no isolation level"):
        opened(table).begin(DELETE)


def test_a_rival_delete_is_a_conflict_that_leaves_nothing_behind(table):
    delete(table, 0)
    transaction, change = planned(table, 1)
    delete(table, 2)
    before = listing(table.folder)
    assert isinstance(transaction.commit(change), Conflict)
    assert [path.suffix in (".bin", ".puffin") for path in before - listing(table.folder)] == [True]
    assert listing(table.folder) <= before
    assert_gone(table, 0, 2)


def test_an_append_is_caught_up_with_or_is_a_conflict(table):
    (stale, unable), (transaction, change) = planned(table, 1), planned(table, 1)
    table.append(ids(10, 15))
    assert isinstance(stale.commit(unable), Conflict)
    outcome = transaction.commit(
        replace(change, in_appended=lambda appended: deletions(transaction, 11, among=appended))
    )
    assert [each.rows_deleted for each in outcome.change.deletes] == [1, 1]
    assert_gone(table, 1, 11, of=15)


def test_an_unanswered_commit_is_unknown_and_keeps_its_files(table, monkeypatch):
    def unanswered(*arguments):
        raise DvError("timed out")

    transaction, change = planned(table, 1)
    monkeypatch.setattr(*table.sender, unanswered)
    assert isinstance(transaction.commit(change), Unknown)
    assert Path(change.deletes[0].path.removeprefix("file://")).exists()
    assert_gone(table)
