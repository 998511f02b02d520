"""The Bloom filters and page indexes of parquet-mr, in files that Spark writes."""

import shutil
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import pytest

from tests.support.delta import DeltaTable
from tests.support.footers import chunks, edited_footer
from tests.support.reading import scan_tasks

pytestmark = [pytest.mark.usefixtures("small_files_count"), pytest.mark.one_spark]

ROWS = 30_000
EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
# Each as SQL and in Python, of a number `n`. The files have only even numbers.
VALUES = {
    "long": ("n - 1000", lambda n: n - 1000),
    "int": ("int(n - 1000)", lambda n: n - 1000),
    "short": ("smallint(n - 30000)", lambda n: n - 30_000),
    "day": ("date_from_unix_date(int(n))", lambda n: date(1970, 1, 1) + timedelta(n)),
    "time": ("timestamp_seconds(n)", lambda n: EPOCH + timedelta(seconds=n)),
    "small": ("cast((n - 1000) / 100 AS decimal(9,2))", lambda n: Decimal(n - 1000) / 100),
    "wide": ("cast((n - 1000) / 100 AS decimal(25,2))", lambda n: Decimal(n - 1000) / 100),
    "text": ("concat(n, repeat('é', int(n % 50)))", lambda n: f"{n}{'é' * (n % 50)}"),
    "bytes": ("binary(string(n))", lambda n: str(n).encode()),
}
# The index keeps 64 bytes of a bound, which ends inside a character.
PADDED = "concat(lpad(int(id / 3000), 3, '0'), repeat('é', 40), id)"


@pytest.fixture(scope="module", params=["v1", "v2"])
def table(request, spark, configured, tmp_path_factory):
    folder = tmp_path_factory.mktemp("indexed") / "t"
    columns = [f"{sql} AS {name}" for name, (sql, _) in VALUES.items()]
    frame = spark.range(ROWS, numPartitions=1).selectExpr("id", "2 * id AS n")
    frame = frame.selectExpr("id", *columns, f"{PADDED} AS padded", "if(id < 9000, NULL, 1) AS one")
    options = {f"parquet.bloom.filter.enabled#{name}": "true" for name in VALUES}
    options |= {"parquet.page.row.count.limit": "500", "parquet.writer.version": request.param}
    options["parquet.enable.dictionary#wide"] = "false"  # A chunk of codes gets no filter.
    with configured({"spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS"}):
        frame.write.options(**options).parquet(str(folder))
    (file,) = folder.glob("*.parquet")
    add = {"path": file.name, "size": file.stat().st_size, "partitionValues": {}}
    return DeltaTable(folder, frame.schema.jsonValue()).commit({"add": add})


def ids_where(table, *filters, **settings):
    found, metrics = scan_tasks(table, settings, filters=list(filters), columns=["id"])
    return found["id"].to_pylist(), metrics.values_decoded


@pytest.mark.parametrize("name", VALUES)
def test_a_bloom_filter_has_just_the_values_of_its_column(table, name):
    value = VALUES[name][1]
    for id in range(0, 27 if name == "text" else 3):
        assert ids_where(table, (name, "=", value(2 * id)))[0] == [id]
    absent = [value(n) for n in (1, 4321, 20_049)]
    assert ids_where(table, (name, "in", [*absent, value(5000)]))[0] == [2500]
    assert ids_where(table, (name, "in", absent)) == ([], 0)
    assert ids_where(table, (name, "in", absent), push_bloom_filters=False)[1] > 0


@pytest.mark.parametrize("damage", ["zeros", "header", "place"])
def test_a_damaged_bloom_filter(table, tmp_path, damage):
    copy = shutil.copytree(table.root, tmp_path / "t")
    (path,) = copy.glob("*.parquet")
    with edited_footer(path) as footer:
        start, following = chunks(footer)[1][14], chunks(footer)[2][14]
        chunks(footer)[1][14] = chunks(footer)[8][14] if damage == "place" else start
    data, first = bytearray(path.read_bytes()), start + (20 if damage == "zeros" else 0)
    data[first:following] = bytes(following - first)
    path.write_bytes(data)
    assert ids_where(copy, ("long", "=", 4000))[0] == [2500]


@pytest.mark.parametrize("name", ["long", "int", "short", "day", "time", "small", "wide"])
def test_page_bounds(table, name):
    value = VALUES[name][1]
    ids, decoded = ids_where(table, (name, ">", value(996)), (name, "<=", value(1002)))
    assert (ids, decoded < ROWS / 10) == ([499, 500, 501], True)


def test_bounds_that_were_cut_short(table):
    for id in (0, 2999, 3000, ROWS - 1):
        ids, decoded = ids_where(table, ("padded", "=", f"{id // 3000:03}{'é' * 40}{id}"))
        assert (ids, decoded < ROWS / 2) == ([id], True)
    assert len(ids_where(table, ("padded", "!=", f"000{'é' * 40}0"))[0]) == ROWS - 1


def test_pages_of_nulls(table):
    ids, decoded = ids_where(table, ("one", "=", 1), ("id", "<", 9002))
    assert (ids, decoded < ROWS / 10) == ([9000, 9001], True)
