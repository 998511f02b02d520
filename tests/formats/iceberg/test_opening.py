import gzip
import json
import shutil

import pytest

import dv_spark
from dv_spark import ConfigError, DvError, MissingFileError, UnsupportedTableError
from tests.support.delta import DeltaTable, ids
from tests.support.iceberg import IcebergTable, column, rows
from tests.support.reading import live_ids, read_all, spark_ids
from tests.support.s3 import storage_options


@pytest.fixture
def table(tmp_path):
    table = IcebergTable(tmp_path / "a b%20c")
    first, second = table.data(rows(id_1=[0, 1, 2])), table.data(rows(id_1=[3, 4]))
    table.commit(first, second)
    return table.commit(*table.vectors((first, {1})), table.positions((second, 0)))


def test_a_folder_a_link_a_url_and_a_metadata_file(table, tmp_path):
    (tmp_path / "link").symlink_to(table.root)
    zipped = table.root / "metadata" / "x.gz.metadata.json"
    zipped.write_bytes(gzip.compress(table.metadata_file.read_bytes()))
    for spelling in (
        table,
        f"file:{table}/",
        f"file://{table}",
        tmp_path / "link",
        table.metadata_file,
        zipped,
    ):
        assert live_ids(spelling) == [0, 2, 4]


@pytest.mark.parametrize("hint", ["1", "2\n", "", "junk"])
def test_a_stale_hint_is_looked_past(table, hint):
    (table.root / "metadata" / "version-hint.text").write_text(hint)
    assert live_ids(table) == [0, 2, 4]


def test_where_the_current_state_is_in_doubt_the_likely_file_is_named(table):
    folder = table.root / "metadata"
    hint = folder / "version-hint.text"
    hint.write_text("9")
    with pytest.raises(MissingFileError, match="names version 9"):
        dv_spark.plan(table)
    for n in (1, 2, 3):
        (folder / f"v{n}.metadata.json").rename(folder / f"{n + 7:05}-uuid.metadata.json")
    hint.write_text("00010-uuid")
    assert live_ids(table) == [0, 2, 4]
    for change in (lambda: hint.write_text("00009-uuid"), hint.unlink):
        change()
        with pytest.raises(ConfigError, match=r"catalog=.*probably .*/00010-uuid\.metadata\.json"):
            dv_spark.plan(table)


def test_a_folder_with_both_formats_is_delta(table):
    delta = DeltaTable(table.root)
    assert live_ids(delta.commit(delta.file(ids(7, 8)))) == [7]


def test_a_moved_table_needs_relocate(table, tmp_path, s3, proxy, spark):
    url, options = s3.upload(table.root), storage_options(proxy.url)
    moved = shutil.move(table.root, tmp_path / "moved")
    for place in (moved, url):
        with pytest.raises(ConfigError, match="relocate=True"):
            dv_spark.plan(place, storage_options=options)
        plan = dv_spark.plan(place, storage_options=options, relocate=True)
    assert len({r.path for r in proxy.requests_for(".avro")}) == 3
    assert not proxy.requests_for(".puffin", ".parquet")
    assert sorted(plan.batches().read_all()["id"].to_pylist()) == [0, 2, 4]
    assert spark_ids(spark.read.format("dv").option("relocate", True).load(str(moved))) == [0, 2, 4]


def test_s3_and_s3a_are_one_location(tmp_path, s3, proxy):
    bucket = s3.new_bucket()
    url = s3.upload(IcebergTable(tmp_path, location=f"s3a://{bucket}/table/").root, bucket)
    assert live_ids(url, storage_options=storage_options(proxy.url)) == []


def test_time_travel_and_its_schemas(table, spark):
    table.metadata["schemas"].append({"schema-id": 1, "fields": [column(1, "renamed", "long")]})
    refs = {kind: {"snapshot-id": 1, "type": kind} for kind in ("branch", "tag")}
    table.metadata |= {"current-schema-id": 1, "refs": refs}
    table.save()
    for options, name, count in [
        ({"version": 1}, "id", 5),
        ({"version": "tag"}, "id", 5),
        ({"version": "branch"}, "renamed", 5),
        ({"version": "main"}, "renamed", 3),
        ({"timestamp": "1970-01-01 00:00:01.999"}, "id", 5),
        ({"timestamp": "2100-01-01"}, "id", 3),
    ]:
        found = read_all(table, **options)
        assert (found.schema.names, found.num_rows) == ([name], count)
    for option in [
        ("snapshot-id", 1),
        ("branch", "branch"),
        ("tag", "tag"),
        ("as-of-timestamp", 1000),
    ]:
        assert spark.read.format("dv").option(*option).load(str(table)).count() == 5
    with pytest.raises(ConfigError, match="Did you mean 'branch'"):
        dv_spark.plan(table, version="brunch")
    with pytest.raises(ConfigError, match="history begins at"):
        dv_spark.plan(table, timestamp="1970-01-01")


def test_a_later_format_is_refused(table):
    table.metadata["format-version"] = 4
    with pytest.raises(UnsupportedTableError, match="format version 4"):
        dv_spark.plan(table.save())


def test_a_version_1_table_without_a_manifest_list(table):
    snapshot = {"snapshot-id": 5, "manifests": [table.manifests[0]["manifest_path"]]}
    old = {"format-version": 1, "location": str(table), "partition-spec": []}
    old |= {"schema": {"fields": [column(1, "id", "long")]}, "snapshots": [snapshot]}
    table.metadata_file.write_text(json.dumps({**old, "current-snapshot-id": 5}))
    assert live_ids(table) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("name", ["manifest-1.avro", "v3.metadata.json", "snap-2.avro"])
def test_every_truncation_of_the_metadata_is_refused(table, name):
    table.metadata["snapshots"][-1]["summary"]["total-data-files"] = "2"
    path = table.save().root / "metadata" / name
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(DvError, match="damaged"):
            dv_spark.plan(table)


@pytest.mark.parametrize("name", ["00000-a", "00003-a"])
def test_a_hint_does_not_outrank_a_catalog_that_took_over(table, name):
    shutil.copy(table.metadata_file, table.root / "metadata" / f"{name}.metadata.json")
    with pytest.raises(ConfigError, match=f"probably .*{name}"):
        dv_spark.plan(table)


def test_metadata_that_contradicts_itself_is_refused(table):
    assert live_ids(table) == [0, 2, 4]
    table.manifests[1]["added_files_count"] = 3
    with pytest.raises(DvError, match="expected 3 live entries, found 2"):
        dv_spark.plan(table.commit())
    table.metadata["refs"] = {"main": {"type": "branch", "snapshot-id": 1}}
    with pytest.raises(DvError, match="main branch"):
        dv_spark.plan(table.save())
