"""Follows the manual's pages as a reader would, and checks what their examples print."""

import io
import os
import shlex
import sys
from contextlib import redirect_stdout
from itertools import pairwise
from pathlib import Path

import pytest
from pyspark.sql import SparkSession

from tests.support.environment import ROOT, run
from tests.support.examples import follow

pytestmark = pytest.mark.oracle
# clusters.md is followed by tests/spark/test_cluster.py.
PAGES = ["speed-up.md", "erase.md", "sync.md", "changes.md", "audit.md", "functions.md"]


@pytest.fixture
def text(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return (ROOT / "docs" / page).read_text()


@pytest.mark.parametrize("page", PAGES)
def test_in_the_shared_jvm(oracle, cli, text, monkeypatch):
    """Each program gets a new session. The steps that ask for a connector take much longer."""
    text = text.partition("spark-submit --packages")[0]

    def python(code, settings=()):
        session = oracle.newSession()
        for key, value in settings:
            session.conf.set(key, value)
        with monkeypatch.context() as patch, redirect_stdout(io.StringIO()) as printed:
            patch.setattr(SparkSession.Builder, "getOrCreate", lambda self: session)
            exec(code, {"__name__": "__main__"})
        return printed.getvalue()

    def command(line):
        program, *arguments = shlex.split(line, comments=True)
        if program == "dv-spark":
            result = cli(*arguments)
            assert result.exit_code == 0, result.output
            return result.stdout
        if program == "spark-submit":
            settings = [pair.split("=", 1) for key, pair in pairwise(arguments) if key == "--conf"]
            return python(Path(arguments[-1]).read_text(), settings)
        return run("bash", "-c", line).stdout

    hadoop = oracle._jvm.org.apache.hadoop.fs
    disk = hadoop.FileSystem.getLocal(oracle._jsc.hadoopConfiguration())
    folder = disk.getWorkingDirectory()
    disk.setWorkingDirectory(hadoop.Path(os.getcwd()))
    try:
        follow(text, python, lambda code: "".join(map(command, _lines(code))))
    finally:
        disk.setWorkingDirectory(folder)
        oracle._jvm.org.apache.spark.sql.SparkSession.setActiveSession(oracle._jsparkSession)


@pytest.mark.long
@pytest.mark.on_spark
@pytest.mark.parametrize("page", [*PAGES, "cli.md"])
def test_in_processes_of_their_own(text, monkeypatch):
    """Here a program has only the jars that its page asks for."""
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    follow(
        text,
        lambda code: run(sys.executable, "-c", code).stdout,
        lambda code: _without_ivy(run("bash", "-ec", code, timeout=900).stdout),
    )


def _lines(code):
    return code.replace("\\\n", "").splitlines()


def _without_ivy(printed):
    return "".join(line for line in printed.splitlines(True) if not line.startswith(":: loading"))
