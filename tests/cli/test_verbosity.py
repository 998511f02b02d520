import json
import sys

import pytest

from dv_spark.spark.bridge import optimizer_rule
from tests.support.delta import DeltaTable, ids
from tests.support.environment import run

# The command, with a `read` that first makes every kind of noise, on the driver and in a worker.
NOISY = """
import logging, os, signal, sys, warnings
import dv_spark
from dv_spark.cli.main import main

def noise(place):
    warnings.warn(f"a library's warning in the {place}", FutureWarning)
    logging.getLogger("library").warning(f"a library's log in the {place}")
    logging.getLogger("dv_spark").warning(f"our own in the {place}")
    if place == "worker":
        print("a library's print in the worker", flush=True)
        if "FAILS" in os.environ:
            raise ValueError("the cause")

def noisy_read(spark, read=dv_spark.read, **options):
    jvm = spark.sparkContext._jvm
    if "KILLED" in os.environ:
        os.kill(jvm.ProcessHandle.current().pid(), signal.SIGKILL)
    noise("driver")
    jvm.System.out.println("the JVM's standard output")
    spark.sparkContext.parallelize(["worker"], 1).foreach(noise)
    return read(spark, **options)

dv_spark.read = noisy_read
main()
"""
NOISE = [
    *(
        f"a library's {kind} in the {p}"
        for kind in ("warning", "log")
        for p in ("driver", "worker")
    ),
    "a library's print in the worker",
    "the JVM's standard output",
    "NativeCodeLoader",
]
OURS = ["Warning: our own in the driver", "Warning: our own in the worker"]


@pytest.fixture
def table(tmp_path):
    table = DeltaTable(tmp_path / "t")
    return table.commit(table.file(ids(3), {1}))


def noisy_scan(table, *options, before=(), **env):
    """The exit status, the JSON, and the lines of standard error that are not progress."""
    arguments = (*before, "scan", table, "--json", "--conf=spark.ui.enabled=false", *options)
    result = run(sys.executable, "-c", NOISY, *arguments, check=False, cwd=table.root.parent, **env)
    lines = [line for line in result.stderr.splitlines() if not line.startswith("Scanning: ")]
    return result.returncode, json.loads(result.stdout), lines


@pytest.mark.on_spark
def test_only_our_own_warnings_and_the_cause_of_a_failed_task_show(table):
    message = "A task failed: ValueError: the cause"
    status, report, lines = noisy_scan(table, FAILS="1")
    assert (status, report["message"], lines) == (1, message, [*OURS, f"Error: {message}"])


@pytest.mark.on_spark
@pytest.mark.long
def test_verbose_shows_everything_and_leaves_the_result_alone(table):
    status, report, lines = noisy_scan(table, before=["--verbose"])
    assert (status, report["rows"]) == (0, [[0], [2]])
    expected = [*NOISE, "our own in the driver", "our own in the worker"]
    assert [text for text in expected if text not in "\n".join(lines)] == []


@pytest.mark.on_spark
@pytest.mark.long
def test_a_log_level_brings_sparks_log_back(table):
    status, report, lines = noisy_scan(table, "--conf=spark.log.level=WARN")
    assert (status, report["rows"]) == (0, [[0], [2]])
    assert any(" WARN NativeCodeLoader" in line for line in lines)


@pytest.mark.on_spark
@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--conf=spark.driver.memory=lots", "Invalid maximum heap size"),
        *(
            pytest.param(*case, marks=pytest.mark.long)
            for case in [
                ("--master=nowhere", "Master must either be"),
                ("--conf=spark.driver.memory=200m", "must be at least"),
                ("--conf=spark.jars.packages=half", "Maven Coordinates"),
                ("--conf=spark.sql.shuffle.partitions=x", "spark.sql.shuffle.partitions"),
            ]
        ),
    ],
)
def test_why_spark_did_not_start(table, option, cause):
    status, report, lines = noisy_scan(table, option)
    assert (status, "\n".join(lines)) == (1, f"Error: {report['message']}")
    assert lines[0].startswith("Error: Spark could not start") and cause in lines[0]
    assert len(lines) <= 2


@pytest.mark.on_spark
@pytest.mark.long
def test_a_killed_jvm(table):
    status, _, lines = noisy_scan(table, KILLED="1")
    assert status == 1 and lines[:-1] == OURS[:1] and "JVM ended early" in lines[-1]


def test_our_python_warnings_show(cli, table, monkeypatch):
    monkeypatch.setattr(optimizer_rule, "add_to", lambda _: optimizer_rule._warn(OSError("why")))
    assert "Warning: dv_spark pushes no expressions" in cli("scan", table).stderr


def test_java_traces_need_verbose(cli, configured, table):
    failing = ("scan", table, "--sql", "SELECT raise_error('the cause') FROM t")
    with configured({"spark.sql.pyspark.jvmStacktrace.enabled": "false"}):
        plain, verbose = cli(*failing), cli(*failing, "-v")
    assert (plain.exit_code, verbose.exit_code) == (1, 1)
    (error,) = (line for line in plain.stderr.splitlines() if not line.startswith("Scanning: "))
    assert "the cause" in error and verbose.stderr.splitlines()[-1] == error
    assert "at org.apache.spark" in verbose.stderr
