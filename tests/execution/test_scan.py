import uuid
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyroaring import BitMap64

import dv_spark
from dv_spark import CorruptVectorError, DvError, MissingFileError, UnsupportedTableError
from dv_spark.execution.deletes.masks import live_mask
from dv_spark.execution.lookahead import look_ahead
from tests.support.delta import DeltaTable, field, flip_bit, ids, inline, struct, with_vector
from tests.support.footers import edited_footer
from tests.support.reading import live_ids, read_all, scan_tasks


def test_positions_are_counted_before_filters_and_skips(tmp_path):
    table = DeltaTable(tmp_path)
    table.commit(table.file(ids(6), {0, 1}, row_group_size=2))
    rows, metrics = scan_tasks(table, filters=[("id", ">=", 4)])
    assert (rows["id"].to_pylist(), metrics.row_groups_skipped) == ([4, 5], 2)


def test_rows_past_the_highest_position_survive(tmp_path):
    table = DeltaTable(tmp_path)
    rows, _ = scan_tasks(table.commit(table.file(ids(10), {2, 5})), {"batch_rows": 3})
    assert rows["id"].to_pylist() == [0, 1, 3, 4, 6, 7, 8, 9]
    assert rows["id"].num_chunks == 4


@settings(max_examples=60)
@given(st.data())
def test_any_layout_gives_each_live_row_once(tmp_path_factory, data):
    table, adds, live = DeltaTable(tmp_path_factory.mktemp("t") / uuid.uuid4().hex), [], []
    for start in range(0, 100 * data.draw(st.integers(1, 4)), 100):
        length = data.draw(st.integers(0, 60))
        deleted = {p for p in data.draw(st.sets(st.integers(0, 59), max_size=60)) if p < length}
        groups = data.draw(st.integers(1, 30))
        adds.append(table.file(ids(start, start + length), deleted, row_group_size=groups))
        adds[-1]["add"]["size"] *= data.draw(st.sampled_from([0, 1, 1000]))
        live += [start + position for position in range(length) if position not in deleted]
    lowest = data.draw(st.integers(0, 150))
    tuning = {"batch_rows": data.draw(st.integers(1, 40)), "task_bytes": 100_000}
    rows, _ = scan_tasks(table.commit(*adds), tuning, slots=3, filters=[("id", ">=", lowest)])
    assert sorted(rows["id"].to_pylist()) == [id for id in live if id >= lowest]


@pytest.mark.parametrize("columns", [[], ["p"]])
def test_rows_are_counted_without_any_stored_column(tmp_path, columns):
    table = DeltaTable(tmp_path, struct(id="long", p="string"), ["p"])
    table.commit(table.file(ids(3), {1}, {"p": "a"}))
    assert sum(batch.num_rows for batch in dv_spark.plan(table, columns=columns).batches()) == 2


def test_no_row_leaves_before_its_vector_is_checked(tmp_path):
    table = DeltaTable(tmp_path)
    table.commit(table.file(ids(6), {5}, row_group_size=2))
    flip_bit(table.last_vector_file, -6)
    with pytest.raises(CorruptVectorError, match="CRC"):
        dv_spark.plan(table).batches().read_next_batch()
    flip_bit(table.last_vector_file, -6)
    assert live_ids(table) == [0, 1, 2, 3, 4]


def test_a_cache_hit_is_checked_again(tmp_path):
    table = DeltaTable(tmp_path)
    (dv,) = table.vectors({1, 7})
    table.commit(with_vector(table.file(ids(8)), dv), with_vector(table.file(ids(3)), inline({0})))
    assert [scan_tasks(table)[1].cache_hits for _ in range(2)] == [0, 1]
    for length, cardinality, check in [(7, 2, "highest position"), (8, 1, "cardinality")]:
        table.commit(with_vector(table.file(ids(length)), {**dv, "cardinality": cardinality}))
        plan = dv_spark.plan(table)
        newest = max(plan.files, key=lambda file: file.path)
        with pytest.raises(CorruptVectorError, match=check):
            plan.load_vector(newest)
    assert scan_tasks(table, {"cache_bytes": 0}, version=0)[1].cache_hits == 0


def test_a_false_vector_size_reads_only_what_is_there(tmp_path):
    table = DeltaTable(tmp_path)
    add = table.file(ids(3), {1})
    add["add"]["deletionVector"]["sizeInBytes"] = 2**27
    with pytest.raises(CorruptVectorError, match=r"range check: .* found 42"):
        read_all(table.commit(add))


def test_a_footer_that_miscounts_its_row_groups(tmp_path):
    table = DeltaTable(tmp_path)
    table.commit(table.file(ids(5), {1}, name="f.parquet"))
    with edited_footer(tmp_path / "f.parquet") as footer:
        footer[3] = 0
    with pytest.raises(DvError, match="expected 0 rows, found 5"):
        read_all(table)


def test_a_data_file_that_is_not_what_the_log_says(tmp_path):
    table = DeltaTable(tmp_path)
    table.commit(table.file(ids(5), {1}, name="f.parquet"))
    table.file(ids(4), name="f.parquet")
    with pytest.raises(DvError, match="expected 5 rows, found 4"):
        read_all(table)
    table.file(ids(5), name="f.parquet", write_page_checksum=True, compression="none")
    flip_bit(tmp_path / "f.parquet", 40)
    with pytest.raises(DvError, match=r"f\.parquet' is damaged"):
        read_all(table)
    (tmp_path / "f.parquet").unlink()
    with pytest.raises(MissingFileError, match=r"f\.parquet"):
        read_all(table)


@pytest.mark.parametrize(
    ("kind", "stored", "expected"),
    [
        ("string", pa.array(["b", None, "a"]).dictionary_encode(), ["b", None, "a"]),
        ("string", pa.array(["a"], pa.large_string()), ["a"]),
        ("binary", pa.array([b"ab"], pa.binary(2)), [b"ab"]),
        (
            "timestamp_ntz",
            pa.array([-1], pa.timestamp("ns")),
            [datetime(1969, 12, 31, 23, 59, 59, 999999)],
        ),
        ("timestamp_ntz", pa.array([1000], pa.timestamp("ms")), [datetime(1970, 1, 1, 0, 0, 1)]),
        ("timestamp_ntz", pa.array([date(9999, 12, 31)]), [datetime(9999, 12, 31)]),
        ("decimal(20,0)", pa.array([-(2**63)]), [Decimal(-(2**63))]),
        (
            {"type": "array", "elementType": struct(b="long", new="long"), "containsNull": True},
            pa.array(
                [[{"a": 1, "B": 2}, None], None],
                pa.large_list(pa.struct({"a": "int8", "B": "int8"})),
            ),
            [[{"b": 2, "new": None}, None], None],
        ),
        (struct(new="long"), pa.array([{"old": 1}, None]), [{"new": None}, None]),
    ],
)
def test_stored_types_become_the_tables(tmp_path, kind, stored, expected):
    table = DeltaTable(tmp_path, struct(x=kind))
    rows = read_all(table.commit(table.file(pa.table({"x": stored}))))
    rows.validate(full=True)
    assert rows["x"].to_pylist() == expected


@pytest.mark.parametrize(
    ("kind", "stored", "message"),
    [
        ("long", ["1"], "holds the long column 'x' as string"),
        ("float", [0.1], "as double"),
        ("integer", [2**40], "not in range"),
        ("variant", [{"metadata": b"\1", "typed_value": 1}], "shredded"),
    ],
)
def test_a_column_that_does_not_fit_fails_only_its_readers(tmp_path, kind, stored, message):
    table = DeltaTable(tmp_path, struct(id="long", x=kind))
    table.commit(table.file(pa.table({"id": [1], "x": stored})))
    with pytest.raises(UnsupportedTableError, match=message):
        read_all(table)
    assert live_ids(table, columns=["id"]) == [1]


def test_mapping_by_id_ignores_names_and_needs_ids(tmp_path):
    mapping = {"delta.columnMapping.id": 7, "delta.columnMapping.physicalName": "decoy"}
    by_id = {"features": ["columnMapping"], "properties": {"delta.columnMapping.mode": "id"}}
    table = DeltaTable(tmp_path, struct(field("id", "long", **mapping)), **by_id)
    fields = [
        pa.field(n, "int64", metadata={"PARQUET:field_id": i})
        for n, i in [("decoy", "1"), ("real", "7")]
    ]
    assert live_ids(table.commit(table.file(pa.table([[1], [2]], pa.schema(fields))))) == [2]
    with pytest.raises(UnsupportedTableError, match="no field ids"):
        read_all(table.commit(table.file(pa.table({"decoy": [3]}))))


@pytest.mark.parametrize(
    ("version", "day"), [("2.4.8", date(1000, 1, 1)), ("3.0.0", date(1000, 1, 6))]
)
def test_spark_2_files_are_in_the_legacy_calendar(tmp_path, version, day):
    table = DeltaTable(tmp_path, struct(x="date"))
    rows = pa.table({"x": [date(1000, 1, 6), date(1582, 10, 15)]})
    table.commit(table.file(rows.replace_schema_metadata({"org.apache.spark.version": version})))
    assert read_all(table)["x"].to_pylist() == [day, date(1582, 10, 15)]


def test_work_starts_ahead_within_the_budget():
    started, cancelled = [], []

    class Work:
        def __init__(self, cost):
            self.cost = cost

        def start(self):
            started.append(self.cost)

        def cancel(self):
            cancelled.append(self.cost)

    ahead = look_ahead(map(Work, [3, 4, 5, 99, 1, 2, 6]), budget=10, most=2, gradually=False)
    assert [(next(ahead).cost, len(started)) for _ in range(5)] == [
        (3, 2),
        (4, 3),
        (5, 3),
        (99, 4),
        (1, 6),
    ]
    ahead.close()
    assert cancelled == [1, 2]


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        ("long", 1, None),
        (struct({**field("a", "long"), "nullable": False}), {"a": 1}, {"a": None}),
        ({"type": "array", "elementType": "long", "containsNull": False}, [1], [None]),
    ],
)
def test_a_live_null_under_not_null_is_refused(tmp_path, kind, good, bad):
    table = DeltaTable(tmp_path, struct({**field("x", kind), "nullable": False}))
    table.commit(table.file(pa.table({"x": [bad, good]}), {0}))
    assert read_all(table)["x"].to_pylist() == [good]
    with pytest.raises(UnsupportedTableError, match="null where none may be"):
        read_all(table.commit(table.file(pa.table({"x": [bad, good]}))))


def test_batches_are_bounded_in_decoded_bytes(tmp_path):
    table = DeltaTable(tmp_path, struct(s="string"))
    repeated = pa.DictionaryArray.from_arrays([0] * 5000, ["x" * 20_000])
    table.commit(table.file(pa.table({"s": repeated}), store_schema=False))
    sizes = [(batch.num_rows, batch.nbytes) for batch in dv_spark.plan(table).batches()]
    assert sum(rows for rows, _ in sizes) == 5000
    assert 4 << 20 < max(size for _, size in sizes) <= 8 << 20


@pytest.mark.parametrize("density", [0.01, 0.0626, 0.5, 0.9999, 1])
@pytest.mark.parametrize("optimise", [False, True])
def test_masks_from_every_kind_of_container(density, optimise):
    base = 2**32 - 100_000
    deleted = np.random.default_rng(0).random(300_000) < density
    bitmap = BitMap64(base + int(row) for row in np.flatnonzero(deleted))
    if optimise:
        bitmap.run_optimize()
    for start, length in [(0, 300_000), (34_464, 65_536), (99_999, 2), (7, 70_001)]:
        assert (live_mask(bitmap, base + start, length) == ~deleted[start:][:length]).all()
