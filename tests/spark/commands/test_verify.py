import json
from pathlib import Path

import pytest

import dv_spark
from dv_spark.storage.store import Store
from tests.support.delta import DeltaTable, flip_bit, ids, inline, with_vector
from tests.support.iceberg import IcebergTable, rows
from tests.support.reading import spark_ids
from tests.support.s3 import storage_options


def damaged_table(root):
    """One file for each kind of problem, named after it, among sound ones."""
    table = DeltaTable(root)

    def file(name, deleted=(1,), **options):
        return table.file(ids(5), set(deleted), name=f"{name}.parquet", **options)

    adds = [file("sound"), table.file(ids(2)), file("missing")]
    table.last_vector_file.unlink()
    adds.append(file("truncated"))
    table.last_vector_file.write_bytes(table.last_vector_file.read_bytes()[:-3])
    adds.append(file("bad_crc"))
    flip_bit(table.last_vector_file, -6)
    adds.append(file("malformed"))
    flip_bit(table.last_vector_file, 2)
    adds.append(with_vector(file("wrong_cardinality"), {**inline({1}), "cardinality": 2}))
    adds += [file("position_out_of_range", {5}, stats=None), file("missing_data_file")]
    (table.root / "missing_data_file.parquet").unlink()
    adds.append(file("damaged_data_file"))
    (table.root / "damaged_data_file.parquet").write_bytes(b"")
    adds.append(file("duplicate_vector"))
    return table.commit(*adds, with_vector(adds[-1], table.vectors({2})[0]))


KINDS = [
    "bad_crc",
    "damaged_data_file",
    "duplicate_vector",
    "malformed",
    "missing",
    "missing_data_file",
]
KINDS += ["position_out_of_range", "truncated", "wrong_cardinality"]


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_every_problem_is_reported_with_its_files(spark, s3, proxy, tmp_path, place):
    table = damaged_table(tmp_path)
    root = str(table) if place == "disk" else s3.upload(table.root)
    report = dv_spark.verify(spark, root, storage_options=storage_options(proxy.url))
    assert not report.ok
    assert [(p.kind, p.data_file) for p in report.problems] == [
        (kind, f"{root}/{kind}.parquet") for kind in KINDS
    ]
    for problem in report.problems:
        assert problem.data_file in problem.message
        assert (problem.vector_file is None) == (problem.kind == "wrong_cardinality")
    assert all(r.range[1] - r.range[0] == 5 for r in proxy.requests_for("sound.parquet"))


def test_the_cache_hides_no_damage(spark, s3, proxy, tmp_path):
    table, options, bucket = DeltaTable(tmp_path), storage_options(proxy.url), s3.new_bucket()
    url = s3.upload(table.commit(table.file(ids(3), {0})).root, bucket)
    for _ in range(3):
        assert spark_ids(dv_spark.read(spark, url, storage_options=options)) == [1, 2]
    assert dv_spark.verify(spark, url, storage_options=options).ok
    flip_bit(table.last_vector_file, -6)
    s3.upload(table.root, bucket)
    assert [p.kind for p in dv_spark.verify(spark, url, storage_options=options).problems] == [
        "bad_crc"
    ]


def test_iceberg_at_each_snapshot(spark, tmp_path):
    table = IcebergTable(tmp_path)
    first, second = table.data(rows(id_1=[0, 1, 2])), table.data(rows(id_1=[3, 4]))
    late, keys = table.data(rows(id_1=[5])), table.keys(rows(id_1=[3]), [1])
    table.commit(first, second, *table.vectors((first, {0}), (second, {0}), (late, {0})))
    table.commit(late, keys, *table.vectors((first, {7})))
    (table.root / keys["file_path"]).unlink()
    assert dv_spark.verify(spark, table, version=1).ok
    found = {(p.kind, p.data_file) for p in dv_spark.verify(spark, table).problems}
    assert found >= {
        ("duplicate_vector", first["file_path"]),
        ("position_out_of_range", first["file_path"]),
        ("misplaced_vector", late["file_path"]),
    }
    assert len(found) == 4 and "missing_delete_file" in dict(found)


def test_the_command(cli, tmp_path):
    table = damaged_table(tmp_path / "damaged")
    text, data = cli("verify", table), cli("verify", table, "--json")
    assert (text.exit_code, data.exit_code) == (1, 1)
    assert [line.split(":")[0] for line in text.stdout.splitlines()[:-1]] == KINDS
    report = json.loads(data.stdout)
    assert (report["ok"], report["files"], report["vectors"]) == (False, 11, 11)
    assert [problem["kind"] for problem in report["problems"]] == KINDS
    empty = DeltaTable(tmp_path / "empty").commit()
    assert cli("verify", empty).exit_code == 0


def test_an_audit_goes_on_past_manifests_that_it_cannot_use(spark, tmp_path):
    table = IcebergTable(tmp_path)
    files = [table.data(rows(id_1=[0, 1])) for _ in range(4)]
    lacking, wrong = table.vectors((files[0], {0}), (files[3], {7}))
    table.commit(*files, files[3], {**lacking, "content_offset": None}, wrong, per_manifest=1)
    paths = [Path(row["manifest_path"]) for row in table.manifests]
    paths[0].write_bytes(paths[0].read_bytes()[:-5])
    paths[1].unlink()
    paths[2].write_bytes(paths[2].read_bytes().replace(b"deflate", b"unknown"))
    problems = dv_spark.verify(spark, table).problems
    assert {(p.kind, p.data_file) for p in problems} == {
        ("damaged_metadata", str(paths[0])),
        ("missing_metadata", str(paths[1])),
        ("unreadable_metadata", str(paths[2])),
        ("damaged_metadata", str(paths[5])),
        ("damaged_metadata", str(table.metadata_file)),
        ("position_out_of_range", files[3]["file_path"]),
    }


@pytest.mark.parametrize("name", ["v2.metadata.json", "snap-1.avro", f"{0:020}.json"])
def test_metadata_that_nothing_can_be_read_without_is_a_finding(cli, tmp_path, name):
    table = DeltaTable(tmp_path) if name[0] == "0" else IcebergTable(tmp_path)
    table.commit(table.file(ids(1)) if name[0] == "0" else table.data(rows(id_1=[0])))
    (path,) = tmp_path.rglob(name)
    path.write_bytes(path.read_bytes()[:-9])
    result = cli("verify", table, "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["ok"]) == (1, False)
    assert [(p["kind"], p["data_file"]) for p in report["problems"]] == [
        ("damaged_metadata", str(path))
    ]


def test_no_table_and_no_store_are_errors(spark, tmp_path, monkeypatch):
    with pytest.raises(dv_spark.MissingFileError):
        dv_spark.verify(spark, tmp_path)
    table, fetch = IcebergTable(tmp_path), Store.fetch
    table.commit(table.data(rows(id_1=[0])))

    def failing(store, path):
        with store.explained(path):
            if "manifest-0" in path:
                raise ConnectionResetError
        return fetch(store, path)

    monkeypatch.setattr(Store, "fetch", failing)
    with pytest.raises(dv_spark.DvError, match=r"Cannot read .*ConnectionResetError"):
        dv_spark.verify(spark, table)


def test_a_file_that_cannot_be_decoded_is_not_called_damaged(spark, tmp_path):
    table = IcebergTable(tmp_path)
    files = table.data(rows(id_1=[0])), table.keys(rows(id_1=[0]), [1])
    for entry in files:
        path = Path(entry["file_path"])
        path.write_bytes(path.read_bytes()[:-4] + b"PARE")
        table.commit(entry)
    kinds = [problem.kind for problem in dv_spark.verify(spark, table).problems]
    assert kinds == ["unreadable_data_file", "unreadable_delete_file"]
