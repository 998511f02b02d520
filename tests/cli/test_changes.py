import csv
import json
import os

import click
import pyarrow as pa
import pytest

from tests.support.delta import DeltaTable, remove, struct, with_vector
from tests.support.iceberg import IcebergTable, rows

ADDED = ["_change_type", "_commit_version", "_commit_timestamp", "_change_ordinal"]


@pytest.fixture
def table(tmp_path):
    """On three days: 0 to 3 are inserted, 3 is deleted, and 1 and 2 are updated."""
    table = DeltaTable(tmp_path / "t", struct(**{"a.id": "long", "v": "string"}))
    first = table.file(pa.table({"a.id": [0, 1, 2, 3], "v": ["old"] * 4}))
    second, third = (with_vector(first, vector) for vector in table.vectors({3}, {1, 2, 3}))
    table.commit(first).commit(remove(first), second)
    table.commit(table.file(pa.table({"a.id": [2, 1], "v": ["new"] * 2})), remove(second), third)
    for version in range(3):
        os.utime(table.commit_file(version), (0, 86_400 * (version + 1)))
    return table


@pytest.fixture
def shown(cli):
    def as_json(*arguments):
        result = cli("changes", *arguments, "--json")
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return as_json


def test_rows_come_in_commit_order_with_the_images_of_an_update_together(shown, table):
    found = shown(table, "--since", 0, "--keys", "A.ID", "--columns", "v", "--limit", 4)
    assert (found["columns"], found["truncated"]) == (["v", *ADDED], True)
    assert [row[:4] for row in found["rows"]] == [
        ["old", "delete", 1, "1970-01-03T00:00:00.000Z"],
        ["old", "update_preimage", 2, "1970-01-04T00:00:00.000Z"],
        ["new", "update_postimage", 2, "1970-01-04T00:00:00.000Z"],
        ["old", "update_preimage", 2, "1970-01-04T00:00:00.000Z"],
    ]


def test_deletes_between_two_times_in_the_sessions_zone(cli, configured, table):
    between = ("--since", "1970-01-03 08:00", "--until", "1970-01-04 08:00")
    with configured({"spark.sql.session.timeZone": "Asia/Tokyo"}):
        result = cli("changes", table, *between, "--type", "delete")
    assert [line.split()[:4] for line in result.stdout.splitlines()[1:]] == [
        ["3", "old", "delete", "1"]
    ]
    assert "1970-01-03 08:00:00+09:00, in Spark's time zone, Asia/Tokyo" in result.stderr
    assert "Without --keys, the old values of updated rows count as deletes" in result.stderr


def test_printing_says_what_is_left_out(cli, table):
    assert "Only the first row is" in cli("changes", table, "--until=0", "--limit=1").stdout
    assert cli("changes", table, "--since", 2).stdout == "No changes.\n"


def test_a_terminal_gets_a_heading_for_each_commit(cli, table, monkeypatch):
    monkeypatch.setattr("rich.console.Console.is_terminal", True)
    lines = cli("changes", table, "--until=1", "--where=`a.id` = 3").stdout.splitlines()
    assert [" ".join(click.unstyle(line).split()) for line in lines if line] == [
        *("Version 0, at 1970-01-02T00:00:00.000Z", "_change_type a.id v", "insert 3 old"),
        *("Version 1, at 1970-01-03T00:00:00.000Z", "_change_type a.id v", "delete 3 old"),
    ]


def test_a_query_keeps_commit_order_unless_it_has_its_own(shown, table):
    query = (table, "--where", "`a.id` = 2", "--sql")
    assert shown(*query, "SELECT v FROM t")["rows"] == [["old"], ["old"], ["new"]]
    assert shown(*query, "SELECT v FROM t ORDER BY v")["rows"] == [["new"], ["old"], ["old"]]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("timestamp'9999-12-31 23:59:59.999999Z'", "9999-12-31T23:59:59.999999Z"),
        (
            "array(timestamp'0001-01-01 00:00:00Z', NULL), date'+12000-01-01'",
            ["0001-01-01T00:00:00.000Z", None],
        ),
        (
            "map(array(1), struct(timestamp'2026-10-25 02:30:00+01:00' AS `a.b`))",
            {"[1]": {"a.b": "2026-10-25T01:30:00.000Z"}},
        ),
    ],
    ids=["latest", "earliest", "nested"],
)
def test_times_are_in_utc_wherever_they_are(shown, configured, table, value, expected):
    with configured({"spark.sql.session.timeZone": "Europe/Paris"}):
        found = shown(table, "--until=0", "--limit=1", "--sql", f"SELECT {value} FROM t")
    assert found["rows"][0][0] == expected


@pytest.mark.oracle
@pytest.mark.long
def test_a_variant_as_a_key_and_in_a_map(oracle, cli, tmp_path):
    name, values = f"delta.`{tmp_path}`", "parse_json('[1]') v, map('k', parse_json('[2]')) m, 0 n"
    oracle.sql(f"CREATE TABLE {name} USING delta AS SELECT {values}")
    oracle.sql(f"UPDATE {name} SET n = 1")
    _, *lines = cli("changes", tmp_path, "--since=0", "--keys=v,m").stdout.splitlines()
    assert [line.split()[:5] for line in lines] == [
        ["[1]", "{'k':", "'[2]'}", "0", "update_preimage"],
        ["[1]", "{'k':", "'[2]'}", "1", "update_postimage"],
    ]


def test_sparks_errors_show_no_password(cli, table, tmp_path):
    result = cli("changes", table, "--until=0", "--output", f"file://me:hush@127.0.0.1{tmp_path}/o")
    assert result.exit_code == 1 and "***@" in result.stderr and "hush" not in result.stderr


def test_export(cli, shown, table, tmp_path):
    out = tmp_path / "out"
    options = ("--key=a.id", "--type=update", "--format=csv", "--partition-by=_change_type")
    assert shown(table, "--since=0", *options, "--output", out)["output"] == str(out)
    written = {
        (file.parent.name, row["a.id"], row["v"])
        for file in out.glob("*/*.csv")
        for row in csv.DictReader(file.read_text().splitlines())
    }
    images = (("_change_type=update_preimage", "old"), ("_change_type=update_postimage", "new"))
    assert written == {(folder, id, v) for folder, v in images for id in "12"}
    assert cli("changes", table, "--until=0", "--output", out).exit_code == 2


def test_tags_and_one_that_is_also_a_time(cli, shown, tmp_path):
    table = IcebergTable(tmp_path)
    table.has_ancestry = True
    data = table.data(rows(id_1=[0, 1, 2]))
    table.commit(data).commit(*table.vectors((data, {1})))
    tag = {"snapshot-id": 1, "type": "tag"}
    table.metadata["refs"] = {"audited": tag, "1970-01-01": tag}
    table.save()
    assert [row[:3] for row in shown(table, "--since", "audited")["rows"]] == [[1, "delete", 2]]
    result = cli("changes", table, "--since", "1970-01-01")
    assert result.exit_code == 2 and "both a time and the name of a branch or tag" in result.stderr


def test_wrong_usage(cli, table):
    for options, message in [
        (["--since", "01/02/2026"], "the day or the month"),
        (["--until", 9], "has no version 9"),
        (["--type", "deleted"], "Did you mean 'delete'?"),
        (["--type", "update"], "need --keys"),
        (["--keys", "nope"], "no column 'nope'"),
        (["--until=0", "--columns", "nope"], "nope"),
        (["--until=0", "--where", "v ="], "PARSE_SYNTAX_ERROR"),
        (["--format", "csv"], "need --output"),
        (["--output", table.root / "out", "--limit", 1], "writes all rows"),
    ]:
        result = cli("changes", table, *options)
        assert (result.exit_code, result.stdout) == (2, "") and message in result.stderr
