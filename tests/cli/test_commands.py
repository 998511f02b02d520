import csv
import json
import shlex
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.delta import DeltaTable, flip_bit, ids, struct
from tests.support.environment import ROOT, run
from tests.support.jars import SPARK_HOME

DV_SPARK = Path(sys.executable).with_name("dv-spark")


@pytest.fixture
def table(tmp_path):
    table = DeltaTable(tmp_path / "it's `t`")
    return table.commit(table.file(ids(10), {2, 5}))


@pytest.mark.on_spark
def test_demo(tmp_path):
    result = run(DV_SPARK, "demo", "--json", cwd=tmp_path)
    assert all(line.startswith("Running the demo: ") for line in result.stderr.splitlines())
    report = json.loads(result.stdout)
    deleted = len(range(0, 10_000, 7))
    assert (
        report["fetched"]["rows_deleted"] == sum(f["deleted"] for f in report["files"]) == deleted
    )
    assert (report["fetched"]["vectors_read"], report["fetched"]["requests"]) == (4, 1)
    assert sum(row["orders"] for row in report["result"]) == 10_000 - deleted
    assert report["changes"] == report["purge"]["rows_purged"] == deleted
    assert [row["id"] for row in report["first_changes"]] == [0, 7, 14]
    assert not list(tmp_path.iterdir())


@pytest.mark.long
def test_the_demo_keeps_a_table_with_vectors(cli, configured, tmp_path):
    with configured({"spark.sql.shuffle.partitions": "2"}):
        text = cli("demo", "--keep", tmp_path / "my orders").stdout
    assert "without their 1,429 deleted rows" in text
    history, changes = (shlex.split(line)[1:] for line in text.splitlines()[-2:])
    commits = json.loads(cli(*history, "--json").stdout)["commits"]
    assert [(c["version"], c["vectors_added"]) for c in commits] == [(1, 4), (0, 0)]
    assert "cancelled" in cli(*changes).stdout
    assert cli("demo", "--keep", tmp_path / "my orders").exit_code == 2


@pytest.mark.parametrize("env", [{"JAVA_HOME": "", "PATH": ""}, {"JAVA_HOME": "/no/such/jdk"}])
@pytest.mark.every_spark
def test_missing_java(env):
    result = run(DV_SPARK, "demo", check=False, **env)
    assert result.returncode == 1
    assert result.stderr.startswith("Error: Spark needs Java") and result.stderr.count("\n") == 1


def test_scan_prints_and_writes(cli, table, tmp_path):
    shown = json.loads(cli("scan", table, "--limit", 3, "--json").stdout)
    assert (shown["columns"], shown["rows"], shown["truncated"]) == (["id"], [[0], [1], [3]], True)
    assert cli("scan", table, "--sql", "SELECT sum(id) AS s FROM t").stdout.split() == ["s", "38"]
    assert cli("scan", table, "--output", tmp_path / "out").exit_code == 0
    assert cli("scan", table, "--output", tmp_path / "out").exit_code == 2
    assert pq.read_table(tmp_path / "out").num_rows == 8


def test_a_tables_text_stays_text(cli, tmp_path):
    table = DeltaTable(tmp_path, struct(**{"[red]s": "string"}))
    table.commit(table.file(pa.table({"[red]s": ["[/x]\x1b[2J:smile:"]})))
    assert cli("scan", table).stdout.split() == ["[red]s", r"[/x]\x1b[2J:smile:"]


def test_failures_are_plain_and_have_their_exit_status(cli, table, tmp_path):
    flip_bit(table.last_vector_file, -5)
    for arguments, status, message in [
        ([table], 1, "failed the CRC check"),
        ([tmp_path / "absent"], 1, "is not a table"),
        ([table, "--version", 9], 2, "has no version 9"),
        ([table, "--sql", "SELEC 1"], 2, "PARSE_SYNTAX_ERROR"),
        ([table, "--conf", "oops"], 2, "KEY=VALUE"),
    ]:
        result = cli("scan", *arguments)
        assert (result.exit_code, result.stdout) == (status, "")
        assert message in result.stderr and len(result.stderr.splitlines()) < 10
    assert json.loads(cli("scan", table, "--json").stdout)["error"] == "CorruptVectorError"


def test_long_work_shows_progress(cli, table, monkeypatch):
    monkeypatch.setattr("dv_spark.cli.spark._SECONDS_BETWEEN_LINES", 0.05)
    slow = "SELECT reflect('java.lang.Thread', 'sleep', 200L + id) FROM t"
    assert "Scanning: 0 of 1 task\n" in cli("scan", table, "--sql", slow).stderr


def submit(job, folder, *arguments, check=True):
    properties = (
        "--properties-file",
        ROOT / "conf/local.properties",
        "--conf=spark.ui.enabled=false",
    )
    command = (SPARK_HOME / "bin/spark-submit", *properties, ROOT / "jobs" / job, *arguments)
    result = run(*command, "--json", cwd=folder, check=check)
    (line,) = (line for line in result.stdout.splitlines() if line.startswith('{"'))
    return json.loads(line), result.returncode


@pytest.mark.on_spark
def test_the_jobs_under_spark_submit(table, tmp_path):
    assert submit("scan.py", tmp_path, table, "--sql", "SELECT sum(id) FROM t")[0]["rows"] == [[38]]
    text = """SELECT id % 2 AS odd, concat(' "', id) AS text FROM t"""
    submit("export.py", tmp_path, table, "out", "--format=csv", "--partition-by=odd", "--sql", text)
    (file,) = (tmp_path / "out" / "odd=1").glob("*.csv")
    assert [row["text"] for row in csv.DictReader(file.read_text().splitlines())] == [
        f' "{n}' for n in (1, 3, 7, 9)
    ]
    flip_bit(table.last_vector_file, -5)
    report, status = submit("verify.py", tmp_path, table, check=False)
    assert (report["problems"][0]["kind"], status) == ("bad_crc", 1)


@pytest.mark.on_spark
@pytest.mark.long
def test_the_changes_job(table, tmp_path):
    submit("changes.py", tmp_path, table, "--where", "id > 5", "--output", "out")
    written = pq.read_table(tmp_path / "out").to_pydict()
    assert (sorted(written["id"]), set(written["_change_type"])) == ([6, 7, 8, 9], {"insert"})
