"""Dates and timestamps at the ends of their range and of the calendars, against Spark's reader."""

import random
import struct as binary
from datetime import datetime, timezone

import pyarrow as pa
import pytest

import dv_spark
from dv_spark import UnsupportedTableError
from tests.support.delta import DeltaTable, struct
from tests.support.footers import edited_footer, retype_as_int96
from tests.support.iceberg import IcebergTable, column, rows
from tests.support.reading import canonical, read_all

DAY = 86_400_000_000
EPOCH, YEAR_1900, REFORM = 2_440_588, -25_567, -141_427
DAYS = [-(2**31), -800_000, -719_165, -719_164, -354_226, REFORM - 1, REFORM, 0, 2**31 - 1, None]
VERSION = "org.apache.spark.version"
MODE = "spark.sql.parquet.{}RebaseModeInRead".format


def modes(datetime="CORRECTED", int96="CORRECTED"):
    return {MODE("datetime"): datetime, MODE("int96"): int96}


def int96(*pairs):
    """Of Julian days and nanoseconds."""
    return pa.array([p and binary.pack("<qi", p[1], p[0]) for p in pairs], pa.binary(12))


def table_of(folder, schema, columns, marks=None, deleted=None):
    table = DeltaTable(folder, schema, features=["timestampNtz"])
    content = pa.table(columns).replace_schema_metadata(marks)
    add = table.file(content, deleted, name="f.parquet", data_page_version="1.0", row_group_size=3)
    retype_as_int96(folder / "f.parquet")
    add["add"]["size"] = (folder / "f.parquet").stat().st_size
    return table.commit(add)


def both(spark, table):
    ours = dv_spark.read(spark, table)
    return ours, spark.read.schema(ours.schema).parquet(str(table.root / "f.parquet"))


def answer(frame, *columns):
    return canonical(map(tuple, frame.selectExpr(*columns).collect()))


def test_what_spark_wrote_as_int96_comes_back(spark, configured, tmp_path):
    day_0 = -EPOCH * DAY
    micros = [-(2**63), day_0 - DAY - 1, day_0 - 1, day_0, day_0 + 1, -1, 0, 2**63 - 1]
    values = ", ".join(f"(timestamp_micros({value}L))" for value in micros)
    written = spark.sql(
        f"SELECT t, array(t, NULL) a, map(t, struct(t)) m FROM VALUES {values} v(t)"
    )
    settings = {"outputTimestampType": "INT96", "int96RebaseModeInWrite": "CORRECTED"}
    with configured({f"spark.sql.parquet.{key}": value for key, value in settings.items()}):
        written.coalesce(1).write.parquet(str(tmp_path / "t"))
    (file,) = (tmp_path / "t").glob("*.parquet")
    table = DeltaTable(file.parent, spark.read.parquet(str(file)).schema.jsonValue())
    table.commit({"add": {"path": file.name, "size": file.stat().st_size, "partitionValues": {}}})
    ours = dv_spark.read(spark, table)
    places = [f"unix_micros({t})" for t in ("t", "a[0]", "map_keys(m)[0]", "map_values(m)[0].t")]
    assert answer(ours, *places, "a[1]") == canonical((*[value] * 4, None) for value in micros)
    early = ours.where(f"t < timestamp_micros({day_0 + 1}L)")
    totals = "count(t)", "unix_micros(min(t))", "unix_micros(max(t))"
    assert answer(early, *totals) == canonical([(4, -(2**63), day_0)])
    assert answer(ours, *totals) == canonical([(8, -(2**63), 2**63 - 1)])


def test_any_int96_is_sparks(spark, configured, tmp_path):
    days, nanos = [-(2**31), -1, 0, EPOCH, 2**31 - 1], [-(2**63), -1001, -1, 999, 2**63 - 1]
    values = int96(None, *((day, nano) for day in days for nano in nanos))
    table = table_of(tmp_path, struct(t="timestamp"), {"t": values})
    with configured(modes()):
        ours, theirs = both(spark, table)
        assert answer(ours, "unix_micros(t)") == answer(theirs, "unix_micros(t)")


@pytest.mark.parametrize(
    ("marks", "mode"),
    [
        ({}, "LEGACY"),
        ({"org.apache.spark.legacyDateTime": ""}, "CORRECTED"),
        ({VERSION: "2.4.8"}, "EXCEPTION"),
        ({VERSION: "3.5.0"}, "LEGACY"),
    ],
    ids=str,
)
def test_dates_are_sparks(spark, configured, tmp_path, marks, mode):
    days = pa.array(DAYS, pa.date32())
    schema = struct(d="date", a={"type": "array", "elementType": "date", "containsNull": True})
    lists = pa.ListArray.from_arrays(range(len(DAYS) + 1), days)
    ours, theirs = both(spark, table_of(tmp_path, schema, {"d": days, "a": lists}, marks))
    # The setting counts as it is when the query runs.
    with configured(modes(datetime=mode)):
        expected = theirs.selectExpr("unix_date(d)", "unix_date(a[0])").collect()
        assert answer(ours, "unix_date(d)", "unix_date(a[0])") == canonical(map(tuple, expected))
        day = expected[5][0]
        found = ours.where(f"d = date_from_unix_date({day})")
        assert answer(found, "unix_date(max(d))") == canonical([(day,)])


@pytest.mark.parametrize(
    "zone", [None, "America/Los_Angeles", "Asia/Kolkata", "+05:30", "GMT+8", "GMT-03:30"]
)
def test_legacy_timestamps_are_rebased_as_spark_does(spark, tmp_path, zone):
    chance = random.Random(7)
    leap_days = [-792_521, -755_996, -682_946, -354_221, REFORM, YEAR_1900]
    days = [*leap_days, -719_164, *(chance.randrange(-900_000, YEAR_1900) for _ in range(30))]
    micros = sorted(day * DAY + hour * DAY // 24 + 1 for day in days for hour in range(-30, 60, 7))
    columns = {
        "t": pa.array([*micros, None], pa.timestamp("us", "UTC")),
        "i": int96(*((EPOCH + each // DAY, each % DAY * 1000) for each in micros), None),
    }
    marks = {VERSION: "2.4.8", **({"org.apache.spark.timeZone": zone} if zone else {})}
    table = table_of(tmp_path, struct(t="timestamp", i="timestamp"), columns, marks)
    ours, theirs = both(spark, table)
    wanted = ("unix_micros(t)", "unix_micros(i)")
    assert answer(ours, *wanted) == answer(theirs, *wanted)
    all_rows = theirs.localCheckpoint()  # Spark's own pruning trusts the order of the bounds.
    for hour in ("00", "07", "15", "22"):
        for operator in "<>":
            around = f"t {operator} timestamp'1000-03-01 {hour}:00:00'"
            assert ours.where(around).count() == all_rows.where(around).count()


def test_the_sessions_default_is_followed(spark, tmp_path):
    days = pa.array([REFORM - 1], pa.date32())
    by_arrow = table_of(tmp_path / "arrow", struct(d="date"), {"d": days})
    assert answer(dv_spark.read(spark, by_arrow), "unix_date(d)") == canonical([(REFORM - 1,)])
    table = table_of(tmp_path / "hive", struct(d="date"), {"d": days})
    with edited_footer(table.root / "f.parquet") as footer:
        footer[6] = b"parquet-mr version 1.10.0 (build 031a6654009e3b82020012a18434c582bd74c73a)"
    ours, theirs = both(spark, table)
    mapped = dv_spark.plan(table).map_batches(spark, iter, ours.schema)
    for frame in (theirs, ours, mapped):
        if spark.version.startswith("3."):
            with pytest.raises(Exception, match="datetimeRebaseModeInRead"):
                answer(frame, "unix_date(d)")
        else:
            assert answer(frame, "unix_date(d)") == canonical([(REFORM - 1,)])


@pytest.mark.one_spark
def test_each_setting_is_honoured_or_refused(spark, configured, tmp_path):
    columns = {
        "d": pa.array([REFORM - 1, REFORM], pa.date32()),
        "t": pa.array([YEAR_1900 * DAY - 1, YEAR_1900 * DAY], pa.timestamp("us", "UTC")),
        "i": int96((EPOCH + YEAR_1900, -1000), (EPOCH + YEAR_1900, 0)),
    }
    schema = struct(d="date", t="timestamp", i="timestamp")
    table = table_of(tmp_path / "early", schema, columns)
    ours, shifting = dv_spark.read(spark, table), "spark.sql.parquet.int96TimestampConversion"
    for settings, name, message in [
        (modes(datetime="EXCEPTION"), "d", MODE("datetime")),
        (modes(datetime="EXCEPTION"), "t", MODE("datetime")),
        (modes(int96="EXCEPTION"), "i", MODE("int96")),
        (modes() | {shifting: "true"}, "i", shifting),
    ]:
        with configured(settings), pytest.raises(Exception, match=f"UnsupportedTable.*{message}"):
            answer(ours, f"string(max({name}))")
    with configured(modes(int96="LEGACY")), pytest.raises(Exception, match="legacy calendar"):
        dv_spark.plan(table).to_rdd(spark).count()

    late = table_of(tmp_path / "late", schema, columns, deleted={0})
    with edited_footer(late.root / "f.parquet") as footer:
        footer[6] = b"parquet-mr version 1.13.1"
    with configured(modes("EXCEPTION", "EXCEPTION") | {shifting: "true"}):
        found = answer(dv_spark.read(spark, late), "unix_date(d)", "unix_micros(t)", "t = i")
    assert found == canonical([(REFORM, YEAR_1900 * DAY, True)])


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("timestamp", pa.array([2**63 // 1000 + 1, 0], pa.timestamp("ms", "UTC"))),
        ("timestamp_ntz", pa.array([-(2**63) // 1000, 0], pa.timestamp("ms"))),
        ("timestamp_ntz", pa.array([2**63 // DAY + 1, 0], pa.date32())),
    ],
    ids=["late", "early", "date"],
)
@pytest.mark.every_spark
def test_a_live_value_beyond_microseconds_is_an_error(tmp_path, kind, values):
    table = table_of(tmp_path / "live", struct(t=kind), {"t": values})
    for filters in (None, [("t", ">", datetime(2000, 1, 1))], [("t", "<", datetime(1900, 1, 1))]):
        with pytest.raises(UnsupportedTableError, match="out of bounds"):
            read_all(table, filters=filters)
    table = table_of(tmp_path / "deleted", struct(t=kind), {"t": values}, deleted={0})
    assert read_all(table)["t"].cast("int64").to_pylist() == [0]


@pytest.mark.every_spark
def test_a_null_struct_holds_no_early_timestamp(tmp_path):
    inner = pa.struct([pa.field("t", pa.binary(12), nullable=False)])
    outer = pa.struct([pa.field("s", inner, nullable=False)])
    values = pa.array([None, {"s": {"t": int96((EPOCH, 0))[0].as_py()}}], outer)
    schema = struct(x=struct(s=struct(t="timestamp")))
    found = read_all(table_of(tmp_path, schema, {"x": values}, {VERSION: "3.0.3"}))["x"]
    assert found.to_pylist() == [None, {"s": {"t": datetime(1970, 1, 1, tzinfo=timezone.utc)}}]


@pytest.mark.every_spark
def test_iceberg_never_rebases(tmp_path):
    kinds = ["date", "timestamptz", "timestamptz_ns"]
    table = IcebergTable(tmp_path, [column(n + 1, kind, kind) for n, kind in enumerate(kinds)])
    early = pa.array([REFORM - 1], pa.date32())
    content = rows(d_1=early, t_2=int96((0, 1000)), n_3=int96((EPOCH, 1001)))
    entry = table.data(content.replace_schema_metadata({VERSION: "2.4.8"}))
    retype_as_int96(*tmp_path.rglob("*.parquet"))
    found = read_all(table.commit(entry))
    assert [values[0].value for values in found.columns] == [REFORM - 1, 1 - EPOCH * DAY, 1001]
