"""Hadoop tables, against a rival that takes the steps of Iceberg's Java library one at a time."""

import gzip
import json
import time
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest

import dv_spark
from dv_spark.formats.iceberg.catalogs import hadoop
from dv_spark.formats.iceberg.metadata import locating
from dv_spark.storage import writing
from dv_spark.storage.backends.contract import AtomicCreate
from dv_spark.storage.backends.disk import DiskBackend
from dv_spark.storage.store import Store
from tests.support.delta import DeltaTable, ids
from tests.support.iceberg import IcebergTable, rows
from tests.support.reading import live_ids
from tests.support.s3 import storage_options
from tests.support.writing import listing

pytestmark = pytest.mark.one_spark

PREFIX = "spark.sql.catalog.folders"
# A name that could be taken for the number of another catalog's metadata file.
DRAFT = "12345678-aaaa-bbbb-cccc-123456789abc.metadata.json"


def catalog_at(warehouse):
    settings = {"": "org.apache.iceberg.spark.SparkCatalog", ".type": "hadoop"}
    return {PREFIX + key: value for key, value in (settings | {".warehouse": warehouse}).items()}


class Table:
    """At version 2, with the ids 0 to 3."""

    def __init__(self, spark, root, **options):
        self.spark, self.folder = spark, root / "metadata"
        self.built = IcebergTable(root, **{"last-updated-ms": 0, **options})
        self.built.commit(self.built.data(rows(id_1=range(4))))

    def delete(self):
        return dv_spark.delete(self.spark, "folders.db.t", "id = 1")

    def rival(self, previous=2, **changes):
        log = [{"metadata-file": f"{self.folder}/v{previous}.metadata.json", "timestamp-ms": 0}]
        theirs = {"metadata-log": log, "properties": {"by": "rival"}, **changes}
        return json.dumps(self.built.metadata | theirs).encode()

    def assert_follows_the_rival(self, version=4):
        assert live_ids(self.built) == [0, 2, 3]
        newest = json.loads((self.folder / f"v{version}.metadata.json").read_text())
        assert newest["properties"] == {"by": "rival"}
        assert (self.folder / "version-hint.text").read_text() == str(version)


@pytest.fixture
def table(spark, configured, tmp_path):
    unusable = {key.replace(PREFIX, PREFIX[:-1]): value for key, value in catalog_at("").items()}
    with configured(catalog_at(str(tmp_path)) | unusable):
        yield Table(spark, tmp_path / "db/t")


def before_our_create(monkeypatch, step):
    create = writing.create

    def once(store, path, data):
        if path.endswith(".metadata.json"):
            monkeypatch.setattr(writing, "create", create)
            step()
        return create(store, path, data)

    monkeypatch.setattr(writing, "create", once)


def on_first_pause(monkeypatch, step, module=hadoop):
    steps = [step]
    clock = SimpleNamespace(sleep=lambda _: steps and steps.pop()(), monotonic=time.monotonic)
    monkeypatch.setattr(module, "time", clock)


def test_a_rename_over_our_commit(table, monkeypatch):
    draft = table.folder / DRAFT
    before_our_create(monkeypatch, lambda: draft.write_bytes(table.rival()))
    on_first_pause(monkeypatch, lambda: draft.replace(table.folder / "v3.metadata.json"))
    table.delete()
    table.assert_follows_the_rival()


@pytest.mark.parametrize("failures", [1, 3])
def test_a_failed_listing_does_not_hide_a_rename_to_come(table, monkeypatch, failures):
    draft, real, left = table.folder / DRAFT, Store.list, [failures]

    def failing(store, *arguments):
        if left[0] and draft.exists():
            left[0] -= 1
            raise dv_spark.DvError("The store is busy.")
        return real(store, *arguments)

    monkeypatch.setattr(Store, "list", failing)
    before_our_create(monkeypatch, lambda: draft.write_bytes(table.rival()))
    if failures == 1:
        on_first_pause(monkeypatch, lambda: draft.replace(table.folder / "v3.metadata.json"))
        table.delete()
        table.assert_follows_the_rival()
    else:
        with pytest.raises(dv_spark.DvError, match=r"not confirmed.*The store is busy"):
            table.delete()
        assert live_ids(table.built) == [0, 2, 3]


def test_a_copy_over_our_commit_on_s3(spark, configured, real_s3, tmp_path, monkeypatch):
    bucket, client = real_s3.new_bucket(), real_s3.client
    table = Table(spark, tmp_path / "t", bound_for=f"s3://{bucket}/db/t")
    url = real_s3.upload(tmp_path / "t", bucket, "db/t")
    options = {"storage_options": storage_options(f"http://127.0.0.1:{real_s3.port}")}
    draft = {"Bucket": bucket, "Key": f"db/t/metadata/{DRAFT}"}

    def rename():
        client.copy_object(CopySource=draft, Bucket=bucket, Key="db/t/metadata/v3.metadata.json")
        client.delete_object(**draft)

    before_our_create(monkeypatch, lambda: client.put_object(**draft, Body=table.rival()))
    on_first_pause(monkeypatch, rename)
    with configured(catalog_at(f"s3a://{bucket}")):
        dv_spark.delete(spark, url, "id = 1", **options)
    assert live_ids(url, **options) == [0, 2, 3]
    newest = client.get_object(Bucket=bucket, Key="db/t/metadata/v4.metadata.json")["Body"]
    assert json.load(newest)["properties"] == {"by": "rival"}


def test_only_an_idle_draft_of_the_next_version_is_removed(table, monkeypatch):
    monkeypatch.setattr(hadoop, "_IDLE_DRAFT_SECONDS", 0.05)
    (table.folder / DRAFT).write_bytes(table.rival())
    harmless = {table.folder / f"{uuid.uuid4()}.metadata.json": d for d in (table.rival(1), b"{")}
    for path, data in harmless.items():
        path.write_bytes(data)
    table.delete()
    assert live_ids(table.built) == [0, 2, 3]
    assert not (table.folder / DRAFT).exists() and all(map(Path.exists, harmless))


@pytest.mark.parametrize(
    ("name", "ours"),
    [("v3.metadata.json", 4), ("v3.gz.metadata.json", 4), ("v9.metadata.json", 10)],
)
def test_a_rival_that_comes_first(table, monkeypatch, name, ours):
    """Also under another name, and so long ago that the version after ours has been removed."""
    table.built.has_ancestry = True

    def commit():
        table.built.commit(table.built.data(rows(id_1=[1])))
        table.built.metadata_file.unlink()
        data = table.rival()
        (table.folder / name).write_bytes(gzip.compress(data) if ".gz" in name else data)

    before_our_create(monkeypatch, commit)
    assert table.delete().rows_deleted == 2
    table.assert_follows_the_rival(ours)


def test_a_table_that_is_made_anew_gets_no_commit_of_the_old_one(table, monkeypatch):
    commit, uuids = hadoop.HadoopCatalog.commit, [str(uuid.uuid4())]

    def replaced_first(*arguments):
        table.built.metadata["table-uuid"] = uuids[0]
        table.built.save()
        return commit(*arguments)

    monkeypatch.setattr(hadoop.HadoopCatalog, "commit", replaced_first)
    table.delete()
    assert json.loads((table.folder / "v3.metadata.json").read_text())["table-uuid"] == uuids[0]


def test_a_hint_that_is_being_replaced(table, monkeypatch):
    hint = table.folder / "version-hint.text"
    moved = hint.rename(table.folder / f"{uuid.uuid4()}-version-hint.temp")
    on_first_pause(monkeypatch, lambda: moved.rename(hint), locating)
    assert live_ids(table.built) == [0, 1, 2, 3]
    hint.unlink()
    table.delete()
    assert hint.read_text() == "3"


def test_a_hint_that_has_moved_on_since_the_listing(table, monkeypatch):
    real = Store.list

    def outdated(store, folder, *after):
        names = real(store, folder, *after)
        if folder.endswith("metadata") and table.built.sequence == 1:
            table.built.commit(table.built.data(rows(id_1=[9])))
        return names

    monkeypatch.setattr(Store, "list", outdated)
    assert live_ids(table.built) == [0, 1, 2, 3, 9]


@pytest.mark.parametrize(
    "fault",
    ["lock-impl", "write.metadata.path", "records its location", "another catalog", "store"],
)
def test_what_is_refused(table, configured, monkeypatch, tmp_path, fault):
    built = table.built
    if fault == "write.metadata.path":
        built.metadata["properties"] = {fault: str(tmp_path / "elsewhere")}
    elif fault == "records its location":
        built.metadata["location"] = str(tmp_path / "original")
    elif fault == "store":
        monkeypatch.setattr(DiskBackend, "atomic_create", AtomicCreate.UNSUPPORTED)
    built.save()
    if fault == "another catalog":
        built.metadata_file.rename(table.folder / "00001-a.metadata.json")
        (table.folder / "version-hint.text").write_text("00001-a")
    before = listing(tmp_path)
    settings = {f"{PREFIX}.lock-impl": "DynamoDbLockManager"} if fault == "lock-impl" else {}
    with configured(settings), pytest.raises(dv_spark.DvError, match=fault):
        table.delete()
    assert listing(tmp_path) == before


def test_a_server_that_ignores_the_condition_is_refused(table, monkeypatch, tmp_path):
    monkeypatch.setattr(DiskBackend, "atomic_create", AtomicCreate.UP_TO_THE_SERVER)
    monkeypatch.setattr(DiskBackend, "create", lambda _, path, data: Path(path).write_bytes(data))
    before = listing(tmp_path)
    with pytest.raises(dv_spark.DvError, match="does not refuse to overwrite"):
        table.delete()
    with pytest.raises(dv_spark.DvError, match="does not refuse to overwrite"):
        dv_spark.upsert(table.spark, "folders.db.new", table.spark.range(1), keys="id")
    assert listing(tmp_path) == before


def test_a_warehouse_on_another_default_filesystem_is_not_taken_for_the_disk(
    table, configured, tmp_path
):
    before, refused = listing(tmp_path), "has no scheme.*fs.defaultFS"
    with configured({f"{PREFIX}.hadoop.fs.defaultFS": "hdfs://127.0.0.1:1"}):
        with pytest.raises(dv_spark.DvError, match=refused):
            dv_spark.upsert(table.spark, "folders.db.new", table.spark.range(1), keys="id")
        with pytest.raises(dv_spark.DvError, match=refused):
            table.delete()
        with pytest.raises(dv_spark.DvError, match=refused):
            dv_spark.read(table.spark, "folders.db.t")
        assert listing(tmp_path) == before
        with configured(catalog_at(f"file:{tmp_path}")):
            assert table.delete().rows_deleted == 1


def test_a_delta_table_in_the_warehouse_stays_delta(table, tmp_path):
    delta = DeltaTable(tmp_path / "db/d")
    delta.commit(delta.file(ids(3)))
    IcebergTable(tmp_path / "other").root.joinpath("metadata").rename(delta.root / "metadata")
    dv_spark.delete(table.spark, delta, "id = 1")
    assert live_ids(delta) == [0, 2]
