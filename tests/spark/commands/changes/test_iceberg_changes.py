from datetime import datetime, timezone

import pytest

import dv_spark
from dv_spark import ConfigError, MissingFileError, UnsupportedTableError
from tests.support.changes import changed, of
from tests.support.iceberg import IcebergTable, column, rows


def new_table(root, *arguments, **metadata):
    table = IcebergTable(root, *arguments, **metadata)
    table.has_ancestry = True
    return table


def appended(root, count):
    """Each snapshot adds the row that has its number."""
    table = new_table(root)
    for number in range(1, count + 1):
        table.commit(table.data(rows(id_1=[number])))
    return table


@pytest.mark.parametrize("equality_bytes", ["256m", "1"], ids=["keys held", "keys in passes"])
def test_each_kind_of_delete_gives_only_rows_that_were_live(
    spark, configured, tmp_path, equality_bytes
):
    table = new_table(tmp_path, [column(1, "id", "long"), column(2, "n", "long")])
    data = table.data(rows(id_1=[0, 1, 2, 3, 4, None, 6, 7], n_2=list(range(8))))
    table.commit(data).commit(table.positions((data, 0)))
    table.commit(table.keys(rows(id_1=[0, 1, None]), [1]))
    table.commit(*table.vectors((data, [0, 1, 2])), table.keys(rows(id_1=[1, 3]), [1]))
    upserted = table.data(rows(id_1=[4, 6], n_2=[4, 60]))
    table.commit(upserted, table.keys(rows(id_1=[4, 6]), [1]))
    with configured({"spark.dv.equalityBytes": equality_bytes}):
        assert changed(spark, table, 1, columns=["n"], keys=["id"]) == [
            *of(2, "delete", 0),
            *of(3, "delete", 1, 5),
            *of(4, "delete", 2, 3),
            *of(5, "update_postimage", 60),
            *of(5, "update_preimage", 6),
        ]


def test_files_that_leave_the_list_without_a_trace(spark, tmp_path):
    table = new_table(tmp_path)
    table.commit(table.data(rows(id_1=[1, 2, 3]))).commit(table.keys(rows(id_1=[2]), [1]))
    data, keys = table.manifests
    for kept in ([data], [data, keys], []):
        table.manifests = kept
        table.commit()
    assert changed(spark, table, 2) == [
        *of(3, "insert", 2),
        *of(4, "delete", 2),
        *of(5, "delete", 1, 3),
    ]


def test_a_delete_of_one_partition_reads_no_other(spark, tmp_path):
    columns = [column(1, "id", "long"), column(2, "p", "int")]
    table = new_table(tmp_path, columns, (2, "identity", "int"))
    files = [table.data(rows(id_1=[1, 2]), partition={"p": p}) for p in (7, 8)]
    table.commit(*files).commit(table.keys(rows(id_1=[1]), [1], partition={"p": 8}))
    (tmp_path / files[0]["file_path"]).unlink()
    assert changed(spark, table, 1, columns=("id", "p")) == [(2, "delete", 1, 8)]


def test_a_rollback_leaves_its_commits_out_and_they_start_no_range(spark, tmp_path):
    table = appended(tmp_path, 3)
    table.metadata["snapshot-log"].append({"snapshot-id": 2, "timestamp-ms": 3500})
    table.manifests.pop()
    table.metadata["refs"] = {"old": {"snapshot-id": 1, "type": "tag"}}
    table.commit()
    table.metadata["snapshots"][-1]["parent-snapshot-id"] = 2
    table.save()
    assert changed(spark, table, "old") == of(2, "insert", 2)
    assert changed(spark, table, datetime.fromtimestamp(3.6, timezone.utc)) == []
    for since in (3, datetime.fromtimestamp(3.1, timezone.utc)):
        with pytest.raises(ConfigError, match=r"usable start is 1.*led to both is 2"):
            dv_spark.changes(spark, table, since)
    assert changed(spark, table, 2, 3) == of(3, "insert", 3)


@pytest.mark.parametrize("how", ["as Java does", "as pyiceberg does", "by a lost list"])
def test_expired_snapshots_name_the_first_start_that_works(spark, tmp_path, how):
    table = appended(tmp_path, 4)
    snapshots = table.metadata["snapshots"]
    if how == "by a lost list":
        (tmp_path / snapshots[1]["manifest-list"]).unlink()
    else:
        del snapshots[:2], table.metadata["snapshot-log"][:2]
    if how == "as pyiceberg does":
        del snapshots[0]["parent-snapshot-id"]
    table.save()
    for since in (None, 1, 2, datetime.fromtimestamp(2.5, timezone.utc)):
        with pytest.raises(MissingFileError, match="usable start is 3"):
            dv_spark.changes(spark, table, since)
    assert changed(spark, table, 3) == of(4, "insert", 4)


def test_every_refused_start_names_one_that_has_its_files(spark, tmp_path):
    table = appended(tmp_path, 5)
    del table.metadata["snapshots"][1]  # A tag has kept the first.
    table.save()
    (tmp_path / "data" / "00004.parquet").unlink()
    for since in (1, 2, 77):
        with pytest.raises(MissingFileError, match="usable start is 4"):
            dv_spark.changes(spark, table, since)
    with pytest.raises(ConfigError, match="usable start is 4"):
        dv_spark.changes(spark, table, 5, 4)


def test_a_replaced_table_does_not_begin_where_its_history_has_expired(spark, tmp_path):
    table = appended(tmp_path, 1)
    table.has_ancestry, table.manifests = False, []
    table.commit(table.data(rows(id_1=[2])))
    with pytest.raises(ConfigError, match=r"was replaced.*usable start is 2"):
        dv_spark.changes(spark, table, 1)
    with pytest.raises(ConfigError, match="no snapshot, branch or tag 'None'"):
        dv_spark.changes(spark, table, "None")
    del table.metadata["snapshots"][0], table.metadata["snapshot-log"][0]
    with pytest.raises(MissingFileError, match="usable start is 2"):
        dv_spark.changes(spark, table.save(), datetime.fromtimestamp(1.5, timezone.utc))


@pytest.mark.long
def test_a_cached_range_does_not_stand_for_a_tag_that_has_moved(spark, tmp_path):
    table = appended(tmp_path, 3)

    def tagged(number):
        table.metadata["refs"] = {"done": {"snapshot-id": number, "type": "tag"}}
        return table.save()

    cached = dv_spark.changes(spark, tagged(1), "done").cache()
    try:
        assert changed(spark, tagged(2), "done") == of(3, "insert", 3)
    finally:
        cached.unpersist()


def test_a_snapshot_id_that_is_too_large_is_refused(spark, tmp_path):
    table = appended(tmp_path, 2)
    table.metadata["snapshots"][-1]["snapshot-id"] = table.metadata["current-snapshot-id"] = 2**63
    with pytest.raises(UnsupportedTableError, match="does not fit in 64 bits"):
        dv_spark.changes(spark, table.save())


def test_files_of_another_format_end_the_range(spark, tmp_path):
    table = new_table(tmp_path)
    table.commit(table.entry(tmp_path / "data" / "old.orc", 1))
    table.commit(table.data(rows(id_1=[2])))
    with pytest.raises(UnsupportedTableError, match=r"old\.orc.*usable start is 1"):
        dv_spark.changes(spark, table)
    with pytest.raises(ConfigError, match=r"no snapshot 77.*usable start is 1"):
        dv_spark.changes(spark, table, 77)


def test_a_snapshot_is_not_dated_before_it_was_published(spark, tmp_path):
    table = appended(tmp_path, 1)
    table.metadata["snapshot-log"] = [{"snapshot-id": 1, "timestamp-ms": 5000}]
    with pytest.raises(ConfigError, match="had no snapshot at"):
        dv_spark.changes(spark, table.save(), datetime.fromtimestamp(3, timezone.utc))


def test_a_table_without_snapshots_has_no_changes(spark, tmp_path):
    assert changed(spark, new_table(tmp_path)) == []
