import json
import os
import sys

import click
import pytest
from click.testing import CliRunner

from dv_spark.cli.main import main
from tests.support.delta import DeltaTable, ids, remove, with_vector
from tests.support.environment import run
from tests.support.s3 import s3a_keys

pytestmark = pytest.mark.every_spark


def history(*arguments):
    return CliRunner().invoke(main, ["history", *map(str, arguments)])


@pytest.fixture
def table(tmp_path):
    table = DeltaTable(tmp_path / "t")
    add = table.file(ids(2000))
    table.commit(add, {"commitInfo": {"operation": "WRITE"}})
    deleted = with_vector(add, *table.vectors({1, 2}))
    table.commit(remove(add), deleted, {"commitInfo": {"operation": "[b]\x1b[2J"}})
    table.commit(table.file(ids(5), stats=None))
    for version in range(3):
        os.utime(table.commit_file(version), (0, 86_400 * version + 0.5))
    return table


def test_as_text(table):
    _, newest, middle, oldest, legend = history(table).stdout.splitlines()
    assert oldest.split() == ["0", "1970-01-01T00:00:00.500Z", "WRITE", "2,000", "0", "0", "0"]
    assert middle.split()[2:] == [r"[b]\x1b[2J", "0", "2", "1", "0"]
    assert newest.split()[2:4] == ["?", "?"] and "does not tell" in legend
    assert "newest of 3 commits is shown" in history(table, "--limit", 1).stdout


@pytest.mark.parametrize("width", [20, 45, 60, 80])
def test_a_narrow_terminal_loses_no_column(table, monkeypatch, width):
    whole = sorted("".join(history(table).stdout.split()))
    monkeypatch.setattr("rich.console.Console.is_terminal", True)
    monkeypatch.setenv("COLUMNS", str(width))
    assert sorted("".join(click.unstyle(history(table).stdout).split())) == whole


def test_on_a_store_without_spark(table, s3, proxy):
    conf = [f"--conf={k}={v}" for k, v in s3a_keys(proxy.url, "spark.hadoop.fs.s3a.").items()]
    script = "import sys; sys.modules['pyspark'] = None; from dv_spark.cli.main import main; main()"
    url = s3.upload(table.root)
    result = run(sys.executable, "-c", script, "history", url, "--limit=2", "--json", *conf)
    found = json.loads(result.stdout)
    counts = [(c["version"], c["rows_added"], c["rows_deleted"]) for c in found["commits"]]
    assert (counts, found["truncated"], result.stderr) == ([(2, None, 0), (1, 0, 2)], True, "")


def test_exit_statuses(table, tmp_path):
    absent = history(tmp_path / "absent", "--json")
    assert (absent.exit_code, json.loads(absent.stdout)["error"]) == (1, "MissingFileError")
    assert history(table, "--limit", 0).exit_code == 2
