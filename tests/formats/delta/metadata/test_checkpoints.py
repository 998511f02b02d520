"""Checkpoints that cannot be used, and what an audit makes of them and of bad commits."""

import json
import os
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import dv_spark
from dv_spark import DvError, MissingFileError, UnsupportedTableError
from dv_spark.formats.table_request import TableRequest
from dv_spark.planning.table_view import open_table
from dv_spark.storage.backends import disk
from tests.support.delta import DeltaTable, flip_bit, ids, remove, struct, with_vector
from tests.support.reading import live_ids

V2 = "80a083e8-7026-4e79-81be-64bd76c43a11"
MARK = {"checkpointMetadata": {"version": 2}}
ROWS = [0, 2, 10, 20]


@pytest.fixture
def table(tmp_path):
    """Three commits, with a sound checkpoint of the first."""
    table = DeltaTable(tmp_path, struct(id="long", p="string"), ["p"], ["v2Checkpoint"])
    plain, second, third = (
        table.file(ids(*bounds), partition={"p": "a"}) for bounds in [(3,), (10, 11), (20, 21)]
    )
    table.older = table.commit(plain).checkpoint(*table.state, plain)
    table.adds = [with_vector(plain, table.vectors({1})[0]), second, third]
    return table.commit(remove(plain), *table.adds[:2]).commit(third)


def cut(path, length=40):
    path.write_bytes(path.read_bytes()[:length])
    return path


def truncated(table):
    return cut(table.checkpoint(*table.state, *table.adds), -20)


def bad_page(table):
    path = table.checkpoint(*table.adds, *table.state)
    chunk = pq.read_metadata(path).row_group(0).column(0)
    flip_bit(path, chunk.dictionary_page_offset + chunk.total_compressed_size - 1)
    return path


def bad_part(table):
    table.checkpoint(*table.state, table.adds[0], ending=f"{1:010}.{2:010}.parquet")
    return cut(table.checkpoint(*table.adds[1:], ending=f"{2:010}.{2:010}.parquet"))


def sidecar_of(table):
    first, second = table.sidecar(table.adds[0]), table.sidecar(*table.adds[1:])
    table.checkpoint(MARK, first, second, *table.state, ending=f"{V2}.json")
    return table.log / "_sidecars" / second["sidecar"]["path"]


def missing_sidecar(table):
    (path := sidecar_of(table)).unlink()
    return path


def truncated_sidecar(table):
    return cut(sidecar_of(table))


def foreign_sidecar(table):
    pq.write_table(ids(3), path := sidecar_of(table))
    return path


def no_protocol(table):
    return table.checkpoint(table.state[1], table.adds[0])


def no_metadata(table):
    return table.checkpoint(table.state[0], table.adds[0])


def only_parsed_partition_values(table):
    adds = [{**add["add"], "partitionValues_parsed": {"p": "a"}} for add in table.adds]
    return table.checkpoint(*table.state, *({"add": {**a, "partitionValues": None}} for a in adds))


FAULTS = [
    *(truncated, bad_page, bad_part, missing_sidecar, truncated_sidecar, foreign_sidecar),
    *(no_protocol, no_metadata, only_parsed_partition_values),
]


def audited(table):
    snapshot = open_table(TableRequest(table, keeps_faults=True)).snapshot
    return snapshot.version, {Path(path): str(error) for path, error in snapshot.metadata_faults}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_unusable_checkpoint_is_passed_over(table, fault):
    culprit = fault(table)
    assert live_ids(table, filters=[("p", "=", "a")]) == ROWS
    version, faults = audited(table)
    assert (version, list(faults)) == (2, [culprit])

    older = table.older.read_bytes()
    cut(table.older)
    assert live_ids(table) == ROWS
    assert list(audited(table)[1]) == [culprit, table.older]

    table.older.write_bytes(older)
    table.commit_file(0).unlink()
    assert live_ids(table) == ROWS

    table.commit_file(1).unlink()
    problem = "does not exist" if fault is missing_sidecar else "is damaged"
    with pytest.raises(DvError, match=f"{culprit.name}' {problem}.*Nothing else.* version 2"):
        dv_spark.plan(table)
    version, faults = audited(table)
    assert version == 0 and "so version 0 was audited" in faults[culprit]


def test_another_checkpoint_of_the_same_version_serves(table):
    for version in range(3):
        table.commit_file(version).unlink()
    for sound, broken in [("parquet", f"{V2}.parquet"), (f"{V2}.parquet", "parquet")]:
        table.checkpoint(MARK, *table.state, *table.adds, ending=sound)
        cut(table.checkpoint(MARK, *table.state, *table.adds, ending=broken))
        assert live_ids(table) == ROWS


def test_time_travel_past_an_unusable_checkpoint(table):
    truncated(table)
    for version in range(3):
        os.utime(table.commit_file(version), (3600 * (version + 1),) * 2)
    assert live_ids(table, timestamp="1970-01-01 02:30:00") == [0, 2, 10]


@pytest.mark.parametrize("order", ["MFS", "MSF", "SFM", "SMF", "FSM"])
@pytest.mark.parametrize("in_sidecars", [True, False])
def test_a_json_checkpoint_cut_at_any_line_end(table, order, in_sidecars):
    files = [table.sidecar(add) for add in table.adds] if in_sidecars else table.adds
    lines = [a for part in order for a in {"M": [MARK], "F": files, "S": table.state}[part]]
    for kept in range(1, len(lines) + 1):
        table.checkpoint(*lines[:kept], ending=f"{V2}.json")
        assert live_ids(table) == ROWS
    table.commit_file(1).unlink()
    assert live_ids(table) == ROWS


def test_a_whole_json_checkpoint_outranks_a_later_one_in_doubt(table):
    table.checkpoint(MARK, *table.adds, *table.state, ending=f"{V2}.json")
    for version in range(3):
        table.commit_file(version).unlink()
    table.commit({"txn": {}})
    table.checkpoint(MARK, *table.state, table.adds[0], ending=f"{V2}.json")
    assert live_ids(table) == ROWS


def test_a_checkpoint_in_doubt_outranks_a_bad_commit_that_it_covers(table):
    table.checkpoint(MARK, *table.state, *table.adds, ending=f"{V2}.json")
    cut(table.commit_file(1), 9)
    assert live_ids(table) == ROWS


@pytest.mark.parametrize("witness", ["tags", "crc", "_last_checkpoint"])
def test_a_count_of_adds_proves_a_cut(table, witness):
    mark = {"version": 2, "tags": {"numOfAddFiles": "3"} if witness == "tags" else None}
    if witness == "crc":
        (table.log / f"{2:020}.crc").write_text('{"numFiles": 3}')
    last = {"version": 2, "numOfAddFiles": 3} if witness == "_last_checkpoint" else {"version": 0}
    (table.log / "_last_checkpoint").write_text(json.dumps({"numOfAddFiles": 1, **last}))
    table.commit_file(1).unlink()
    lines = [{"checkpointMetadata": mark}, *table.state, *table.adds]
    table.checkpoint(*lines, ending=f"{V2}.json")
    assert live_ids(table) == ROWS
    table.checkpoint(*lines[:-1], ending=f"{V2}.json")
    with pytest.raises(DvError, match=r"damaged \(expected 3 add actions, found 2"):
        dv_spark.plan(table)


@pytest.mark.parametrize("victim", ["checkpoint.", "_sidecars", "03.json"])
@pytest.mark.parametrize("failure", ["reset", "short"])
def test_a_failing_store_is_not_damage(table, monkeypatch, victim, failure):
    sidecar_of(table)
    table.commit({"commitInfo": {}}, remove(table.adds[2]))
    read = disk._read

    def unreliable(path, start, end):
        data = read(path, start, end)
        if victim in path and failure == "reset":
            raise ConnectionResetError
        return data[: data.find(b"\n") + 1 or 9] if victim in path else data

    monkeypatch.setattr(disk, "_read", unreliable)
    for opening in (dv_spark.plan, audited):
        with pytest.raises(DvError, match="then retry"):
            opening(table)


def test_a_bad_commit_stops_a_read_but_not_an_audit(table):
    table.commit(remove(table.adds[2])).commit({"txn": {}})
    bad = [cut(table.commit_file(version), 9) for version in (2, 4)]
    with pytest.raises(DvError, match=r"02\.json' is damaged"):
        dv_spark.plan(table)
    version, faults = audited(table)
    assert (version, sorted(faults)) == (1, bad)
    assert "Version 4 cannot be built, so version 1 was audited" in faults[bad[0]]

    bad[0].unlink()
    with pytest.raises(MissingFileError, match="gap"):
        dv_spark.plan(table)
    version, faults = audited(table)
    assert (version, sorted(faults)) == (1, bad)


@pytest.mark.parametrize("part", ["schema", "vector name", "partition value"])
def test_an_audit_blames_the_commit_with_a_bad_value(tmp_path, part):
    table = DeltaTable(tmp_path, struct(id="long", p="integer"), ["p"])
    sound, other = (table.file(ids(2), {0}, {"p": "1"}) for _ in range(2))
    bad = {
        "schema": {"metaData": {**table.metadata, "schemaString": "{"}},
        "vector name": with_vector(other, table.vectors({0})[0] | {"pathOrInlineDv": "~"}),
        "partition value": {"add": other["add"] | {"partitionValues": {"p": "one"}}},
    }
    table.commit().commit(sound).commit(bad[part]).commit({"txn": {}})
    version, faults = audited(table)
    assert (version, list(faults)) == (1, [table.commit_file(2)])
    with pytest.raises(DvError):
        dv_spark.plan(table)


def test_an_audit_that_can_build_nothing_or_may_not(table):
    table.commit({"protocol": {"minReaderVersion": 4, "minWriterVersion": 7}})
    with pytest.raises(UnsupportedTableError, match="reader version 4"):
        audited(table)
    table.older.unlink()
    table.commit_file(3).unlink()
    cut(table.commit_file(0))
    with pytest.raises(DvError, match=r"00\.json' is damaged"):
        audited(table)
