import json
import os
from datetime import datetime, timezone

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dv_spark
from dv_spark import ConfigError, CorruptVectorError, MissingFileError, UnsupportedTableError
from dv_spark.spark.commands.changes import expiry
from tests.support.changes import changed, of
from tests.support.delta import (
    DeltaTable,
    field,
    flip_bit,
    ids,
    inline,
    remove,
    struct,
    with_vector,
)
from tests.support.iceberg import rows

DELETE = {"commitInfo": {"operation": "DELETE"}}


def quiet(action):
    ((kind, fields),) = action.items()
    return {kind: {**fields, "dataChange": False}}


def redefined(table, schema, **more):
    return {"metaData": {**table.metadata, "schemaString": json.dumps(schema), **more}}


def with_deletes(root, *position_sets):
    """One file of the ids 0 to 9, and a commit that gives it each of these vectors in turn."""
    table = DeltaTable(root)
    add = table.file(ids(10), row_group_size=2)
    table.commit(add)
    table.vector_files = []
    for positions in position_sets:
        new = with_vector(add, table.vectors(positions)[0])
        table.commit(DELETE, remove(add), new)
        table.vector_files.append(table.last_vector_file)
        add = new
    table.add = add
    return table


def test_vectors_that_grow_shrink_and_cross(spark, tmp_path):
    table = with_deletes(tmp_path, [1], [1, 4, 5], [4], [2, 3])
    table.commit(remove(table.add), last := with_vector(table.add, inline([3, 9])))
    table.commit(remove(last))
    assert changed(spark, table, 0) == [
        *of(1, "delete", 1),
        *of(2, "delete", 4, 5),
        *of(3, "insert", 1, 5),
        *of(4, "delete", 2, 3),
        *of(4, "insert", 4),
        *of(5, "delete", 9),
        *of(5, "insert", 2),
        *of(6, "delete", 0, 1, 2, 4, 5, 6, 7, 8),
    ]
    assert dv_spark.changes(spark, table, 1, 2).count() == 2


def test_actions_that_change_no_row_give_nothing(spark, tmp_path):
    table = DeltaTable(tmp_path)
    first, unlisted = table.file(ids(4), deleted=[0]), table.file(ids(50, 52))
    table.commit(first).commit(first, remove(unlisted))
    table.commit(quiet(remove(first)), quiet(packed := table.file(ids(1, 4))))
    table.commit(remove(packed), table.file(pa.table({"id": [3, 3, 1]})))
    assert changed(spark, table, 0) == [*of(3, "delete", 2), *of(3, "insert", 3)]
    empty = dv_spark.changes(spark, table, 0, 2)
    added = ["_change_type", "_commit_version", "_commit_timestamp", "_change_ordinal"]
    assert (empty.columns, empty.collect()) == (["id", *added], [])


def test_a_bare_remove_has_the_partition_that_its_add_gave(spark, tmp_path):
    table = DeltaTable(tmp_path, struct(id="long", Day="integer"), partition_by=["Day"])
    table.commit(old := table.file(ids(2), partition={"Day": "7"}))
    rewritten = table.file(pa.table({"id": [0, 1], "day": [7, 8]}))
    flat = redefined(table, struct(id="long", day="long"), partitionColumns=[])
    table.commit(flat, remove(old), rewritten)
    found = changed(spark, table, 0, columns=("id", "day"))
    assert found == [(1, "delete", 1, 7), (1, "insert", 1, 8)]


def test_change_data_stands_for_its_commit(spark, tmp_path):
    table = DeltaTable(tmp_path, struct(id="long", n="long", p="string"), partition_by=["p"])
    table.commit(old := table.file(pa.table({"id": [1, 2], "n": [0, 0]}), partition={"p": "a"}))
    kinds = ["update_preimage", "update_postimage"] * 2
    images = pa.table({"id": [1, 1, 2, 2], "n": [0, 5, 0, 0], "_change_type": kinds})
    recorded = table.file(images, partition={"p": "a"}, stats=None, name="_change_data/a b")
    new = table.file(pa.table({"id": [1, 2], "n": [5, 0]}), partition={"p": "a"})
    table.commit(remove(old), new, {"cdc": quiet(recorded)["add"]})
    for action in (old, new):
        os.remove(tmp_path / action["add"]["path"])
    columns = ("id", "n", "p")
    assert changed(spark, table, 0, columns=columns) == [
        (1, "delete", 1, 0, "a"),
        (1, "insert", 1, 5, "a"),
    ]
    assert changed(spark, table, 0, columns=columns, keys=["ID"]) == [
        (1, "update_postimage", 1, 5, "a"),
        (1, "update_preimage", 1, 0, "a"),
    ]


@pytest.mark.long
def test_a_commit_whose_change_data_was_vacuumed_is_read_from_its_files(spark, tmp_path):
    table, recorded = DeltaTable(tmp_path), []
    adds = [table.file(ids(first, 3)) for first in range(3)]
    table.commit(adds[0])
    for gone in (0, 1):
        recorded.append(table.file(pa.table({"id": [gone], "_change_type": ["delete"]})))
        actions = remove(adds[gone]), adds[gone + 1], {"cdc": quiet(recorded[-1])["add"]}
        table.commit(DELETE, *actions)
    for action in (recorded[0], adds[2]):
        os.remove(tmp_path / action["add"]["path"])
    assert changed(spark, table, 0) == [*of(1, "delete", 0), *of(2, "delete", 1)]
    os.remove(tmp_path / adds[0]["add"]["path"])
    with pytest.raises(MissingFileError, match="usable start is 1"):
        dv_spark.changes(spark, table, 0)


def mapped(name, number, kind="long", stored=None):
    stored = stored or f"c{number}"
    places = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": stored}
    return field(name, kind, **places)


def test_columns_are_followed_through_renames_and_not_by_their_names(spark, tmp_path):
    mode = {"delta.columnMapping.mode": "name"}
    schema = struct(mapped("key", 1, "integer"), mapped("n", 2))
    table = DeltaTable(tmp_path, schema, features=["columnMapping"], properties=mode)
    table.commit(table.file(pa.table({"c1": pa.array([1], pa.int32()), "c2": [10]})))
    required = {**mapped("n", 3), "nullable": False}
    table.commit(redefined(table, struct(mapped("id", 1), required)))
    table.commit(table.file(pa.table({"c1": [2], "c3": [20]})))
    found = changed(spark, table, columns=("id", "n"))
    assert found == [(0, "insert", 1, None), (2, "insert", 2, 20)]
    assert changed(spark, table, None, 0, columns=("key", "n")) == [(0, "insert", 1, 10)]

    unmapped = redefined(table, struct(id="long", n="long"), configuration={})
    table.commit(unmapped)
    with pytest.raises(UnsupportedTableError, match=r"mapped in another way.*usable start is 3"):
        dv_spark.changes(spark, table, 1)


def test_a_field_id_that_goes_to_another_column_ends_the_range(spark, tmp_path):
    mode = {"delta.columnMapping.mode": "id"}
    schema = struct(mapped("salary", 1))
    table = DeltaTable(tmp_path, schema, features=["columnMapping"], properties=mode)
    table.commit(old := table.file(rows(c1_1=[5000])))
    table.commit(redefined(table, struct(mapped("age", 1, stored="other"))), remove(old))
    with pytest.raises(UnsupportedTableError, match=r"belonged to 'salary'.*usable start is 1"):
        dv_spark.changes(spark, table, 0).collect()


def test_a_type_that_old_files_cannot_follow_ends_the_range(spark, tmp_path):
    table = DeltaTable(tmp_path, struct(id="string"))
    table.commit(old := table.file(pa.table({"id": ["a"]})))
    table.commit(redefined(table, struct(id="long")), remove(old), table.file(ids(1)))
    table.commit(table.file(ids(1, 2)))
    with pytest.raises(UnsupportedTableError, match=r"had the type string.*usable start is 1"):
        dv_spark.changes(spark, table)
    assert changed(spark, table, 1) == of(2, "insert", 1)


@pytest.mark.parametrize("few_files", [1000, 0], ids=["on the driver", "on executors"])
def test_a_vacuumed_file_names_the_first_start_that_works(spark, tmp_path, monkeypatch, few_files):
    monkeypatch.setattr(expiry, "_FEW_FILES", few_files)
    table = with_deletes(tmp_path, [0], [0, 1], [0, 1, 2], [0, 1, 2, 3])
    for file in table.vector_files[:2]:
        file.unlink()
    with pytest.raises(MissingFileError, match=r"commit 3 needs .*usable start is 3"):
        dv_spark.changes(spark, table)
    assert changed(spark, table, 3) == of(4, "delete", 3)


def test_a_start_after_the_end_names_a_start_that_has_its_files(spark, tmp_path):
    table = with_deletes(tmp_path, [0], [0, 1], [0, 1, 2])
    table.vector_files[0].unlink()
    with pytest.raises(ConfigError, match=r"led there.*commit 2 needs .*usable start is 2"):
        dv_spark.changes(spark, table, 9)


def test_a_log_that_was_cleaned_up_starts_at_its_checkpoint(spark, tmp_path):
    table = with_deletes(tmp_path, [0], [0, 1])
    table.checkpoint(*table.state, table.add)
    table.commit(remove(table.add), table.file(ids(2, 9)))
    table.commit_file(0).unlink()
    for since in (None, 0, 1, datetime(2000, 1, 1)):
        with pytest.raises(MissingFileError, match=r"has expired.*usable start is 2"):
            dv_spark.changes(spark, table, since)
    with pytest.raises(ConfigError, match="usable start is 2"):
        dv_spark.changes(spark, table, 4)
    assert changed(spark, table, 2) == of(3, "delete", 9)


def test_times_stand_for_the_state_that_the_table_had(spark, tmp_path):
    table = with_deletes(tmp_path, [0], [0, 1], [0, 1, 2])
    for version in range(4):
        os.utime(table.commit_file(version), (1000 + 10 * version,) * 2)

    def at(seconds):
        return datetime.fromtimestamp(seconds, timezone.utc)

    def versions(*ends):
        frame = dv_spark.changes(spark, table, *ends)
        found = frame.selectExpr("_change_ordinal", "_commit_version", "bigint(_commit_timestamp)")
        return sorted(set(map(tuple, found.collect())))

    assert versions(at(1010), at(1029)) == [(0, 2, 1020)]
    assert versions(at(5), 1) == [(0, 0, 1000), (1, 1, 1010)]
    assert versions(at(1029), at(9999)) == [(0, 3, 1030)]
    assert versions(at(9999)) == []
    with pytest.raises(ConfigError, match="not one of the commits that led there"):
        dv_spark.changes(spark, table, at(1030), 1)
    with pytest.raises(ConfigError, match="before the oldest"):
        dv_spark.changes(spark, table, until=at(5))


@pytest.mark.parametrize("damaged", [0, 1], ids=["old", "new"])
def test_both_vectors_are_checked_even_for_a_count(spark, tmp_path, damaged):
    table = with_deletes(tmp_path, [0], [0, 1])
    flip_bit(table.vector_files[damaged], -5)
    frame = dv_spark.changes(spark, table, 1).where("_change_type = 'delete'")
    with pytest.raises(Exception, match=f"{CorruptVectorError.__name__}.*CRC"):
        frame.count()


def test_row_groups_without_a_changed_position_are_not_read(spark, tmp_path):
    table = with_deletes(tmp_path, [0], [0, 5])
    path = tmp_path / table.add["add"]["path"]
    data, metadata = bytearray(path.read_bytes()), pq.read_metadata(path)
    for group in (0, 1, 3, 4):
        chunk = metadata.row_group(group).column(0)
        start, size = chunk.dictionary_page_offset, chunk.total_compressed_size
        data[start : start + size] = bytes(size)
    path.write_bytes(data)
    assert changed(spark, table, 1) == of(2, "delete", 5)


def test_wrong_arguments_are_refused(spark, tmp_path):
    table = with_deletes(tmp_path / "plain")
    for wrong, message in (
        ({"since": 0.5}, "a version or a datetime"),
        ({"until": True}, "a version or a datetime"),
        ({"since": "yesterday"}, "not a Delta version"),
        ({"until": 7}, "has no version 7"),
        ({"keys": []}, "Give keys as a list"),
        ({"keys": ["idd"]}, "Did you mean 'id'"),
    ):
        with pytest.raises(ConfigError, match=message):
            dv_spark.changes(spark, table, **wrong)
    taken = DeltaTable(tmp_path / "taken", struct(_Commit_Version="long")).commit()
    with pytest.raises(ConfigError, match="need that name"):
        dv_spark.changes(spark, taken)
