"""What a writer asks of a snapshot that it has reopened."""

from pathlib import Path

from dv_spark.formats.table_request import TableRequest
from dv_spark.model.predicates import TRUE
from dv_spark.planning.table_view import open_table
from tests.support.iceberg import IcebergTable, rows


def snapshot_of(table):
    return open_table(TableRequest(table)).snapshot


def test_appended_files_are_found_without_the_older_manifests(tmp_path):
    table = IcebergTable(tmp_path)
    old, compacted, new = (table.data(rows(id_1=[n, n])) for n in range(3))
    table.commit(old).commit({**compacted, "sequence_number": 1}, new)
    table.commit(*table.vectors((new, {0})))
    Path(table.manifests[0]["manifest_path"]).unlink()
    files = snapshot_of(table).appended_after(1).candidate_files(TRUE)
    assert files.select(["path", "dv_cardinality"]).to_pylist() == [
        {"path": new["file_path"], "dv_cardinality": 1}
    ]
    assert snapshot_of(table).appended_after(2).candidate_files(TRUE).num_rows == 0
