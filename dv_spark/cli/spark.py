"""Starts Spark for a command, and shows its progress."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import wraps
from typing import TYPE_CHECKING

import click
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from dv_spark.errors import DvError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_POLL_SECONDS = 0.25
_SECONDS_BETWEEN_LINES = 5


def _parse_conf(_: click.Context, __: click.Parameter, pairs: Sequence[str]) -> dict[str, str]:
    if not all(re.match(r"[^=]+=", pair) for pair in pairs):
        raise click.BadParameter("write each setting as KEY=VALUE")
    return dict(pair.split("=", 1) for pair in pairs)


conf_option = click.option(
    "--conf", multiple=True, metavar="KEY=VALUE", callback=_parse_conf, help="A Spark setting."
)


@dataclass(frozen=True, repr=False)
class SparkOptions:
    master: str | None
    conf: Mapping[str, str]


def spark_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets them as one argument, `session`."""

    @conf_option
    @click.option("--master", help="Spark master URL. [default: local[*]]")
    @wraps(command)
    def with_session(master: str | None, conf: Mapping[str, str], **others: object) -> None:
        command(session=SparkOptions(master, conf), **others)

    return with_session


@contextmanager
def spark_session(name: str, options: SparkOptions) -> Iterator[SparkSession]:
    from pyspark import __version__
    from pyspark.sql import SparkSession

    from dv_spark.spark.compat.jvm import is_spark_3, start_jvm

    master, conf = options.master, options.conf
    settings = {"spark.ui.showConsoleProgress": "false"}
    # Under spark-submit the JVM is running already, and the submitter chose the settings.
    if "PYSPARK_GATEWAY_PORT" not in os.environ:
        _require_java(8 if is_spark_3(__version__) else 17)
        settings["spark.app.name"] = name
        # Failures are reported once, below, rather than as a stack trace for each task.
        settings["spark.log.level"] = "OFF"
        if (master or "local").startswith("local"):
            os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
            os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    settings |= {**conf, **({"spark.master": master} if master else {})}
    start_jvm(settings)
    spark = SparkSession.builder.config(map=dict(settings)).getOrCreate()
    try:
        yield spark
    finally:
        spark.stop()


def _require_java(oldest: int) -> None:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=os.path.join(home, "bin") if home else None)
    advice = f"Install Java {max(oldest, 17)}, and put it on the PATH or set JAVA_HOME to it."
    if java is None:
        where = f"in JAVA_HOME ({home})" if home else "on the PATH"
        raise DvError(f"Spark needs Java, and there is none {where}. {advice}")
    probe = subprocess.run([java, "-version"], capture_output=True, text=True, check=False)
    if probe.returncode:
        raise DvError(f"Spark needs Java, and {java} does not run. {advice}")
    version = re.search(r'version "(?:1\.)?(\d+)', probe.stderr)
    if version and int(version[1]) < oldest:
        raise DvError(f"Spark needs Java {oldest} or later, and {java} is {version[1]}. {advice}")


@contextmanager
def task_progress(spark: SparkSession, label: str) -> Iterator[None]:
    """A bar on a terminal, and elsewhere a line every few seconds. Both go to standard error."""
    console, finished = Console(stderr=True), threading.Event()
    tracker = spark.sparkContext.statusTracker()
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
    bar = Progress(*columns, console=console, transient=True)
    task = bar.add_task(label, total=None)

    def watch() -> None:
        while not finished.wait(_POLL_SECONDS if console.is_terminal else _SECONDS_BETWEEN_LINES):
            stages = [s for s in map(tracker.getStageInfo, tracker.getActiveStageIds()) if s]
            done = sum(stage.numCompletedTasks for stage in stages)
            total = sum(stage.numTasks for stage in stages)
            if console.is_terminal:
                bar.update(task, completed=done, total=total or None)
            else:
                click.echo(
                    f"{label}: {f'{done} of {total} tasks' if total else 'planning'}", err=True
                )

    watcher = threading.Thread(target=watch, daemon=True)
    with bar if console.is_terminal else nullcontext():
        watcher.start()
        try:
            yield
        finally:
            finished.set()
            watcher.join()
