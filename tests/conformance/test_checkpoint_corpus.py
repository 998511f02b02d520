"""Every table of the corpus reads the same from a checkpoint of ours alone."""

import shutil

import pytest

import dv_spark
from dv_spark.formats.delta.checkpoints.policy import Policy
from dv_spark.formats.delta.checkpoints.writer import write_checkpoint
from dv_spark.formats.delta.metadata.log import Log
from tests.conformance.test_delta_corpus import prepared
from tests.support.checkpoints import remove_log_before, snapshot_of
from tests.support.environment import corpus_cases
from tests.support.reading import canonical, read_all


@pytest.mark.parametrize("as_struct", [False, True])
@pytest.mark.parametrize(("path", "expected"), corpus_cases("delta"))
def test_a_table_of_the_corpus(path, expected, tmp_path, monkeypatch, as_struct):
    if expected["rows"] is None:
        with pytest.raises(dv_spark.UnsupportedTableError):
            snapshot_of(path)
        return
    table = shutil.copytree(
        prepared(path, expected, tmp_path), tmp_path / "t", copy_function=shutil.copyfile
    )
    for folder in (table / "_delta_log", *table.glob("_delta_log/_sidecars")):
        folder.chmod(0o755)
    monkeypatch.setattr(Policy, "stats_as_json", not as_struct)
    monkeypatch.setattr(Policy, "stats_as_struct", as_struct)
    before, rows = snapshot_of(table), canonical(read_all(table).to_pylist())
    counts = {file.path: file.num_rows for file in dv_spark.plan(table).files}
    version = before.version + 1
    (table / "_delta_log" / f"{version:020}.json").write_text('{"commitInfo":{}}\n')
    write_checkpoint(before, Log(before.store, before.location), version)
    remove_log_before(table, version)
    assert canonical(read_all(table).to_pylist()) == rows and len(rows) == expected["rows"]
    assert {file.path: file.num_rows for file in dv_spark.plan(table).files} == counts
