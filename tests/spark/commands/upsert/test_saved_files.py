"""A file as people save it gives the clean file's rows, or a message that names the cause."""

import csv
import io
import random
from datetime import date, datetime
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pyspark
import pytest

from dv_spark import ConfigError
from dv_spark.model.schema import Column
from dv_spark.spark.commands.upsert.change_files import read_changes
from dv_spark.spark.commands.upsert.text_records import csv_fields, parsed
from dv_spark.spark.commands.upsert.text_values import respelled
from tests.support.environment import run_python

CLEAN = 'id,v,op\n1,"a, ""b""; c",U\n2,,D\n'
ROWS = [["1", 'a, "b"; c', "U"], ["2", None, "D"]]


def records(text, names=("id", "v")):
    lines = text.encode().split(b"\n")
    batch = pa.record_batch({"path": ["c.csv"] * len(lines), "line": lines})
    return pa.Table.from_batches(parsed(partial(csv_fields, set(names)), [batch])).to_pylist()


@pytest.fixture
def read(spark, tmp_path):
    def changes(text, columns, name="c.csv", order_by=(), deleted=None, **options):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return read_changes(spark, tmp_path / name, columns, order_by, deleted, ["id"], **options)

    return changes


@pytest.mark.parametrize(
    "text",
    [
        *(f'id{m}v{m}op\n1{m}"a, ""b""; c"{m}U\n2{m}{m}D\n' for m in (";", "\t", "|", ", ", "; ")),
        *(title + CLEAN for title in ("Report\n\n", "Report,,\n,,\n", "id\n", "# From: a, b\n")),
        "sep=;\r\n" + 'ID;V;Op\r\n1;"a, ""b""; c";U\r\n  \r\n;\r\n2;;D',
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("id,v,op", "id ,v ,op "),
        'id | v | op \n1  | "a, ""b""; c"| U  \n2  |   | D  \n',
    ],
)
def test_the_header_and_separator_are_found(text):
    header, *rows = (record["fields"] for record in records(text))
    assert ([name.lower() for name in header], rows) == (["id", "v", "op"], ROWS)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("3,x,U\n" + CLEAN, "Line 1 of 'c.csv' may be a change"),
        ("Report\n3,,\n" + CLEAN, "Line 2 of 'c.csv' may be a change"),
        ("a\nid\nb\n", "Line 1 of 'c.csv' may be a change"),
        ("Report\n" + CLEAN + "3,x,U,\n", "Line 5 of 'c.csv' has 4 fields"),
        (CLEAN + "3,x,U\n" * 3000 + "Total\n", "Line 3004 of 'c.csv' has 1 fields"),
        (CLEAN + '3,"x"y,U\n', "Line 4 of 'c.csv' is not CSV"),
    ],
    ids=range(6),
)
def test_no_row_is_dropped_or_shifted(text, fault):
    assert records(text)[-1]["note"].startswith(fault)


@pytest.mark.parametrize("seed", range(4))
def test_any_text_gives_the_rows_of_pythons_reader_or_a_fault(seed):
    rng, accepted = random.Random(seed), 0
    pieces = [*'aa,,," \r\n\ufeff\\', '""', "\n1,", "\n2,"]
    for _ in range(1500):
        pad = " " * rng.randrange(2)
        text = f"id,{pad}v\n" + "".join(rng.choices(pieces, k=rng.randrange(9))) + "\n"
        _, *found = records(text[:-1])
        if not any(record["note"] for record in found):
            rows = csv.reader(io.StringIO(text, newline=""), skipinitialspace=bool(pad))
            expected = [[cell.rstrip(pad) for cell in row] for row in rows if len(row) == 2][1:]
            cells = [[(cell or "").rstrip(pad) for cell in each["fields"]] for each in found]
            assert cells == expected, text
            accepted += bool(expected)
    assert accepted > 100


def test_a_spreadsheets_file(read, caplog):
    kinds = {"id": "long", "day": "date", "price": "decimal(9,2)", "ok": "boolean", "t": "string"}
    text = (
        "\ufeffOrders of January;;;;;\r\n;;;;;\r\nID;Day;Price;OK;T;\r\n"
        '1;31.01.2024;1.234,50;TRUE;1,5;\r\n;;;;;\r\n"";"";"";"";"";""\r\n'
        "2;01.02.2024;1.000;False;01.02.2024;\r\n"
    )
    assert sorted(map(tuple, read(text, [Column(*k) for k in kinds.items()]).collect())) == [
        (1, date(2024, 1, 31), Decimal("1234.5"), True, "1,5"),
        (2, date(2024, 2, 1), Decimal(1000), False, "01.02.2024"),
    ]
    assert "Orders of January" in caplog.text


def test_a_value_with_one_reading_settles_its_column(spark):
    january, february = "2024-01-31", "2024-02-01"
    cases = [
        ("2024/01/31", "2024.2.1", january, february),
        ("31/01/2024", "01/02/2024", january, february),
        ("1/31/2024", "2/1/2024 10:30", january, february + " 10:30"),
        ("Jan 31, 2024", "february 1 2024", january, february),
        ("31-JAN-2024", "1. Feb 2024", january, february),
        ("1/01/2024", "2024-02-01T10:30:00.5Z", "2024-01-01", february + " 10:30:00.5"),
        ("1,234", "1,234,567.5", "1234", "1234567.5"),
        ("1,234", "-0,5", "1.234", "-0.5"),
        ("1\u202f234,5", "1e3", "1234.5", "1000"),
        ("1.234", "0.5", "1.234", "0.5"),
    ]
    names = [f"c{index}" for index in range(len(cases))]
    rows = list(zip(*cases, strict=True))
    found = respelled(spark.createDataFrame(rows[:2], names), names, True)
    casts = [f"{'timestamp' if n < 6 else 'double'}({name})" for n, name in enumerate(names)]
    expected = spark.createDataFrame(rows[2:], names).selectExpr(casts).collect()
    assert found.selectExpr(casts).collect() == expected and None not in expected[0] + expected[1]


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("date", "id,v\n1,01/02/2024\n", "'01/02/2024' of the column 'v' may mean 2024-01-02 or"),
        ("date", "id,v\n1,1/2/2024\n2,13/1/2024\n3,1/13/2024\n", "'1/2/2024' .* Write dates as"),
        ("long", 'id,v\n1,"1,234"\n2,7\n', "'1,234' of the column 'v' may mean 1234 or 1.234"),
        ("long", "id;v\n1;1.000\n", "'1.000' of the column 'v' may mean 1.000 or 1000"),
        ("double", 'id,v\n1,1.000\n2,"1.234,5"\n', "'1.000' of the column 'v' may mean 1.000 or"),
        (None, "id;v\n1;1.234\n", "'1.234' of the column 'v' may mean"),
    ],
)
def test_an_ambiguous_value_is_refused(read, kind, text, message):
    with pytest.raises(ConfigError, match=message):
        read(text, [Column("id", "long"), Column("v", kind)] if kind else [])


@pytest.mark.parametrize(("header", "rows"), [("id,v", [("", "")]), ('"id","v"', [])])
def test_a_row_of_empty_text_is_a_change_unless_every_field_is_quoted(read, header, rows):
    found = read(f'{header}\n"",""\n,\n', [Column("id", "string"), Column("v", "string")])
    assert list(map(tuple, found.collect())) == rows


def test_json_has_dates_as_people_write_them_and_plain_numbers(read):
    columns = [Column("id", "double"), Column("t", "timestamp_ntz")]
    found = read('{"id": 1.234, "t": "Sept 3, 2024 10:30"}', columns, "c.json")
    assert tuple(found.first()) == (1.234, datetime(2024, 9, 3, 10, 30))


def test_a_json_name_has_one_letter_case(read):
    columns = [Column("id", "long"), Column("t", "string")]
    text = '{"id": 1, "t": {"a": 1}, "s": [{"ID": 2}]}\n{"id": 3, "t": {"A": 1}, "s": [{"ID": 4}]}'
    assert [(row.id, row.s[0].ID) for row in read(text, columns, "c.json").collect()] == [
        (1, 2),
        (3, 4),
    ]
    for old, new in (('"id": 3', '"Id": 3'), ('"ID": 4', '"Id": 4')):
        with pytest.raises(ConfigError, match=r"Id'.* Use one spelling"):
            read(text.replace(old, new), columns, "c.json")


def test_new_columns_and_fields_reach_the_merge_of_schemas(read):
    item = Column("element", "struct", children=(Column("a", "integer"),))
    columns = [Column("id", "integer"), Column("s", "array", children=(item,))]
    text = '{"id": 1, "s": [{"A": "2", "Z z": 0.5}], "new": true}'
    found = read(text, columns, "c.json", merge_schema=True)
    assert dict(found.dtypes) == {
        "id": "int",
        "s": "array<struct<a:int,Z z:double>>",
        "new": "boolean",
    }
    assert tuple(found.first().s[0]) == (2, 0.5)
    with pytest.raises(ConfigError, match="no column 'Z z'"):
        read(text, columns, "c.json")
    found = read("id,n,code\n1,2,007\n", columns[:1], merge_schema=True)
    assert found.dtypes == [("id", "int"), ("n", "bigint"), ("code", "string")]


@pytest.mark.skipif(pyspark.__version__ < "4", reason="pyspark 3.5 has no Connect server")
@pytest.mark.on_spark
@pytest.mark.long
def test_on_spark_connect(tmp_path):
    (tmp_path / "a.csv").write_text('Title\nID;d;lsn;op\n1;Jan 31, 2024;0A;U\n2;;09;""\n')
    (tmp_path / "b.csv").write_text("id\na\n")
    (tmp_path / "c.json").write_text('{"id": 1, "d": "31.01.2024"}')
    found = run_python(
        """
        import json, sys
        from pyspark.sql import SparkSession
        from dv_spark.model.schema import Column
        from dv_spark.spark.commands.upsert.change_files import read_changes
        conf = {"spark.connect.grpc.binding.address": "127.0.0.1", "spark.ui.enabled": "false"}
        spark = SparkSession.builder.remote("local[1]").config(map=conf).getOrCreate()
        columns = [Column("id", "long"), Column("d", "date")]
        frames = [
            read_changes(spark, sys.argv[1] + "/a.csv", columns, ["lsn"], "op = 'D'", ["id"]),
            read_changes(spark, sys.argv[1] + "/b.csv", [], [], None, ["id"]),
            read_changes(spark, sys.argv[1] + "/c.json", columns, [], None, ["id"], True),
        ]
        print(json.dumps([sorted(frame.collect()) for frame in frames], default=str))
        spark.stop()
        """,
        tmp_path,
        cwd=tmp_path,
    )
    day = "2024-01-31"
    assert found == [[[1, day, "0A", "U"], [2, None, "09", ""]], [["a"]], [[day, 1]]]
