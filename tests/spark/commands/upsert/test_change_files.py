import gzip
import json
import random
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pytest

import dv_spark
from dv_spark import ConfigError
from dv_spark.spark.commands.upsert.text_records import csv_fields, parsed
from tests.support.iceberg import IcebergTable, column
from tests.support.writing import CatalogTable


@pytest.fixture
def table(spark, tmp_path):
    return CatalogTable(spark, tmp_path)


def with_columns(table, **kinds):
    columns = [column(n, *pair) for n, pair in enumerate(kinds.items(), 1)]
    return table.register(IcebergTable(table.folder / "t", columns))


def upsert(table, name, content, order_by=None, **options):
    (table.folder / name).write_bytes(content)
    return table.upsert(table.folder / name, order_by=order_by, **options)


def random_csv(seed, count):
    """Rows of (id, v), and their CSV with every kind of line end."""
    rng = random.Random(seed)
    pieces = ["a", " ", ",", '"', "\n", "\r", "\r\n", "\\", "#", "\u2028", "\ufffd", "\U0001f600"]
    rows, text = [], "id,v\n"
    for key in range(count):
        value = "".join(rng.choices(pieces, k=rng.randrange(5))) if rng.random() < 0.9 else None
        is_bare = value and not set(value) & set(",\r\n") and value[0] != '"' and key % 2
        field = value or "" if is_bare or value is None else '"' + value.replace('"', '""') + '"'
        text += rng.choice([f"{key}", f'"{key}"']) + f",{field}"
        text += rng.choice(["\n", "\r\n", "\r", "\n\n"])
        rows.append((key, value))
    return rows, text.encode()


@pytest.mark.parametrize("seed", range(20))
def test_csv_fields_are_what_was_written(seed):
    rows, content = random_csv(seed, 200)
    lines = content.split(b"\n")
    batch = pa.record_batch({"path": ["c.csv"] * len(lines), "line": lines})
    records = pa.Table.from_batches(parsed(partial(csv_fields, {"id"}), [batch[:7], batch[7:]]))
    assert records["fields"].to_pylist() == [["id", "v"], *([str(k), v] for k, v in rows)]


@pytest.mark.parametrize("name", ["c.csv", "c.csv.gz"])
def test_a_csv_file_that_spark_splits_within_quotes(table, name):
    rows, content = random_csv(0, 3000)
    content = b"\xef\xbb\xbf" + content.rstrip(b"\r\n")
    table.spark.conf.set("spark.sql.files.maxPartitionBytes", "2000")
    try:
        content = gzip.compress(content) if name.endswith("gz") else content
        upsert(with_columns(table, id="long", v="string"), name, content, deleted=None)
    finally:
        table.spark.conf.unset("spark.sql.files.maxPartitionBytes")
    assert table.values() == dict(rows)


def test_a_stray_line_end_is_no_part_of_a_mark_and_an_empty_key_is_not_null(table):
    with_columns(table, id="string", v="long")
    upsert(table, "a.csv", b'id,v,op\n"",1,I\n,"",I\n"a\n",3,I\n')
    assert table.values() == {"": 1, None: None, "a\n": 3}
    upsert(table, "b.csv", b'id,v,op\n"",,D\n"a\n",,D\r\n')
    assert table.values() == {None: None}


def test_a_semicolon_file_deletes(table):
    upsert(with_columns(table, id="long", v="string"), "a.csv", b"id;v;op\n1;a;I\n2;b;I\n")
    upsert(table, "b.csv", b"id;v;op\n1;a;D\n")
    assert table.values() == {2: "b"}


def test_numbers_are_compared_as_numbers(table):
    with_columns(table, id="long", v="long", quota="long")
    content = b"id,v,quota,lsn\n1,8,10,9\n1,9,10,10\n2,10,9,\n"
    upsert(table, "c.csv", content, order_by="lsn", deleted="v > quota")
    assert table.values() == {1: 9}


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("09", "0A"),
        ("9", "10"),
        ("9.5", "1.0E1"),
        ("Zz", "aA"),
        ("12/31/2024", "01/01/2025"),
        ("4" * 55 + "1", "4" * 55 + "2"),
        ("2024-01-01T10:00:00Z", "2024-01-01T10:00:00.250Z"),
        ("2024-10-27T02:50:00+02:00", "2024-10-27T02:10:00+01:00"),
    ],
)
def test_text_orders_changes_by_its_meaning(table, earlier, later):
    lines = [json.dumps({"id": 1, "v": v, "lsn": lsn}) for v, lsn in ((2, later), (1, earlier))]
    with_columns(table, id="long", v="long")
    upsert(table, "c.json", "\n".join(lines).encode(), "lsn", deleted=None)
    assert table.values() == {1: 2}


@pytest.mark.parametrize("name", ["c.csv", "c.json"])
@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("1e10", "2000"),
        ("0a", "0B"),
        ("1700000000.123456781", "1700000000.123456782"),
        ("2024-01-01T10:00:00.123456781Z", "2024-01-01T10:00:00.123456782Z"),
    ],
)
def test_an_order_that_could_outrank_a_later_delete_is_refused(table, name, earlier, later):
    names, rows = ("id", "lsn", "n", "op"), [("1", earlier, "2", "U"), ("1", later, "1", "D")]
    lines = [json.dumps(dict(zip(names, row, strict=True))) for row in rows]
    if name == "c.csv":
        lines = map(",".join, [names, *rows])
    with pytest.raises(ConfigError, match="The order_by column 'lsn'"):
        upsert(with_columns(table, id="long"), name, "\n".join(lines).encode(), ["lsn", "n"])


def test_a_new_table_keeps_nanoseconds_and_very_long_numbers_as_text(table):
    time, number = "2024-01-01T10:00:00.123456789Z", "4" * 56
    upsert(table, "c.csv", f"id,v\n{number},{time}\n".encode(), deleted=None)
    assert table.values() == {number: time}


def test_an_export_that_quotes_its_nulls_deletes_nothing_by_them(table):
    with_columns(table, id="long", v="long")
    content = b'"id","v","gone"\n"1","5.0",""\n"2","",""\n'
    upsert(table, "c.csv", content, deleted="gone IS NOT NULL")
    with pytest.raises(ConfigError, match='whether "" means null'):
        upsert(table, "c.csv", content + b'"3","","yes"\n', deleted="gone IS NOT NULL")
    assert table.values() == {1: 5, 2: None}


def test_bytes_and_on_spark_3_fractions_as_text_are_refused(table):
    with_columns(table, id="long", v="string", b="binary")
    with pytest.raises(ConfigError, match="no known encoding"):
        upsert(table, "c.json", b'{"id": 1, "v": "a", "b": "QUI="}', deleted=None)
    content = b'{"id": 1, "v": 1.10, "b": null}'
    if table.spark.version.startswith("3."):
        with pytest.raises(ConfigError, match="Spark 3 would alter"):
            upsert(table, "c.json", content, deleted=None)
        content = content.replace(b"1.10", b'"1.10"')
    upsert(table, "c.json", content, deleted=None)
    assert table.values() == {1: "1.10"}


def test_the_types_of_a_new_table(table):
    content = (
        b"id,v,big,f,b,d,t,odd\n"
        b"007,1,12345678901234567890,1,true,2020-01-02,2020-01-02,2020-13-01\n"
        b'7,"",1,-2.5e3,FALSE,,2020-01-02T03:04:05Z,\n'
    )
    upsert(table, "c.csv", content, deleted=None)
    kinds = [field["type"].replace(" ", "") for field in table.metadata["schemas"][0]["fields"]]
    assert " ".join(kinds) == "string long decimal(38,0) double boolean date timestamptz string"
    assert table.values() == {"007": 1, "7": None}


def test_a_folders_files_need_the_same_header(table, tmp_path):
    with_columns(table, id="long", v="long")
    (folder := tmp_path / "changes.csv").mkdir()
    (folder / "a.csv").write_text("id,v\n1,2\n")
    (folder / "b.csv").write_text("v,id\n3,4\n")
    with pytest.raises(ConfigError, match="different headers"):
        table.upsert(folder, order_by=None, deleted=None)
    (folder / "b.csv").write_text("id,v\n3,4\n")
    table.upsert(folder, order_by=None, deleted=None)
    assert table.values() == {1: 2, 3: 4}
    (folder := tmp_path / "parts.csv" / "region=eu").mkdir(parents=True)
    (folder / "a.csv").write_text("id,v\n1,2\n")
    with pytest.raises(ConfigError, match="is partitioned"):
        table.upsert(folder.parent, order_by=None, deleted=None)


def test_json_numbers_keep_their_digits_at_every_depth(table):
    money = "decimal(20,2)"
    listed = {"type": "list", "element-id": 9, "element": money, "element-required": False}
    nest = {"type": "struct", "fields": [column(8, "a", listed)]}
    with_columns(table, id="long", v=money, s=nest)
    amount = "12345678901234567.89"
    content = b'{"id": 1, "v": X, "s": {"a": [X, 0.5]}}\r\n\n{"id": 2}'
    if table.spark.version.startswith("3."):
        with pytest.raises(ConfigError, match="Spark 3 would alter"):
            upsert(table, "c.json", content.replace(b"X", amount.encode()), deleted=None)
        content = content.replace(b"X", b'"X"')
    upsert(table, "c.json", content.replace(b"X", amount.encode()), deleted=None)
    found = dv_spark.plan("db.t", catalog=table.catalog).batches().read_all().sort_by("id")
    assert found.to_pylist() == [
        {"id": 1, "v": Decimal(amount), "s": {"a": [Decimal(amount), Decimal("0.5")]}},
        {"id": 2, "v": None, "s": None},
    ]
    with pytest.raises(Exception, match="does not fit the column"):
        upsert(table, "c.json", content.replace(b"X", f"{amount}1".encode()), deleted=None)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.csv", b"id,op,v\n1,D\r,a\n", "Line 2 of 'c.csv' has 2 fields"),
        ("c.csv", b'id,op,v\n1,U,"a\n2,D,x\n', "Close every quote"),
        ("c.csv", b'id,op,v\n1,U,"a\n2,D,x\n3,U,"b\n', "Line 4 .* Close every quote"),
        ("c.csv", b"id,v,op\n1,Zo\xeb,U\n", "not UTF-8"),
        ("c.csv", b"", "no header"),
        ("c.json", b"\n", "are empty"),
        ("c.csv", b"id,v,V,lsn,op\n1,a,b,1,U\n", "names a column twice"),
        ("c.csv", b"id,v,lsn,op\n1,a,9,U\n1,a,10,D\n2,b,NULL,U\n", "sorted as text"),
        ("c.csv", b"id,v,lsn,op\n1,a,0/FF,U\n1,a,0/100,D\n", "sorted as text"),
        ("c.json", b'{"id": 1, "v": "Zo\xeb", "op": "U"}\n', "not UTF-8"),
        ("c.json", b'{"id": 1}{"id": 2, "op": "D"}\n', "not JSON Lines"),
        ("c.json", b'{\n"id": 1\n}\n', "not JSON Lines"),
        ("c.json", b'{"id": 1, "id": 2}\n', "one name twice"),
    ],
)
def test_a_text_file_that_could_be_misread_is_refused(table, name, content, message):
    with pytest.raises(ConfigError, match=message):
        upsert(with_columns(table, id="long", v="string"), name, content, "lsn")
