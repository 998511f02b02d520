"""Starts Spark for a command, and shows its progress."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING

import click
from rich.live import Live
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from dv_spark.cli import worker_daemon
from dv_spark.cli.java_traces import cause_in
from dv_spark.cli.jvm_output import JvmOutput
from dv_spark.cli.output import messages, say
from dv_spark.cli.verbosity import is_submitted, is_verbose
from dv_spark.errors import DvError, counted
from dv_spark.storage.secrets import scrub

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_NO_START = "Spark could not start"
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
    from py4j.protocol import Py4JNetworkError

    chosen = {**options.conf, **({"spark.master": options.master} if options.master else {})}
    # Whoever sets the level of Spark's log wants to read it.
    is_shown = is_verbose() or chosen.get("spark.log.level", "OFF").upper() != "OFF"
    output = JvmOutput(is_shown)
    with _status("Starting Spark"):
        spark = _start(_defaults(name, options.master, is_shown) | chosen, output)
    try:
        yield spark
    finally:
        try:
            spark.stop()
        except (ConnectionError, Py4JNetworkError) as error:
            cause = output.logged_error() or "it was killed, or ran out of memory"
            raise _failure("Spark's JVM ended early", cause, chosen) from error


def _defaults(name: str, master: str | None, is_shown: bool) -> dict[str, str]:
    settings = {"spark.ui.showConsoleProgress": "false"}
    if is_verbose():
        settings["spark.sql.pyspark.jvmStacktrace.enabled"] = "true"
    if is_submitted():
        return settings
    settings["spark.app.name"] = name
    if (master or "local").startswith("local"):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        python = shutil.which(os.environ.setdefault("PYSPARK_PYTHON", sys.executable)) or ""
        # The Python of another environment may lack the module.
        if not is_shown and Path(python).parent == Path(sys.executable).parent:
            settings["spark.python.daemon.module"] = worker_daemon.__name__
    return settings


def _start(settings: Mapping[str, str], output: JvmOutput) -> SparkSession:
    from py4j.protocol import Py4JError
    from pyspark import __version__
    from pyspark.errors import PySparkException
    from pyspark.sql import SparkSession

    from dv_spark.spark.compat.early_settings import check_sql_settings
    from dv_spark.spark.compat.jvm import is_spark_3, start_jvm

    if not is_submitted():
        _require_java(8 if is_spark_3(__version__) else 17)
    try:
        with output.inherited():
            start_jvm(settings)
    except PySparkException as error:
        cause = output.why_it_did_not_start() or "its JVM ended"
        raise _failure(_NO_START, cause, settings) from error
    except OSError as error:
        raise _failure(_NO_START, f"{error}. Check SPARK_HOME", settings) from error
    try:
        check_sql_settings(settings)
        return SparkSession.builder.config(map=dict(settings)).getOrCreate()
    except (PySparkException, Py4JError) as error:
        # Where no master answers, only the log says so.
        cause = output.logged_error() or cause_in(str(error))
        raise _failure(_NO_START, cause, settings) from error


def _failure(what: str, cause: str, settings: Mapping[str, str]) -> DvError:
    is_shown = is_verbose() or is_submitted()
    advice = "Spark's log may say more." if is_shown else "--verbose shows Spark's log."
    return DvError(f"{what}: {scrub(cause, settings).rstrip('.')}. {advice}")


def _status(text: str) -> AbstractContextManager[object]:
    """It stands still, since a redrawing would go to the JVM's output while that is set up."""
    if is_verbose() or not messages.is_terminal:
        return nullcontext()
    return Live(text, console=messages, auto_refresh=False, transient=True, redirect_stderr=False)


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
    finished = threading.Event()
    tracker = spark.sparkContext.statusTracker()
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
    bar = Progress(*columns, console=messages, transient=True, redirect_stderr=False)
    task = bar.add_task(label, total=None)

    def watch() -> None:
        while not finished.wait(_POLL_SECONDS if messages.is_terminal else _SECONDS_BETWEEN_LINES):
            stages = [s for s in map(tracker.getStageInfo, tracker.getActiveStageIds()) if s]
            done = sum(stage.numCompletedTasks for stage in stages)
            total = sum(stage.numTasks for stage in stages)
            if messages.is_terminal:
                bar.update(task, completed=done, total=total or None)
            else:
                state = f"{done:,} of {counted(total, 'task')}" if total else "planning"
                say(f"{label}: {state}", error=True)

    watcher = threading.Thread(target=watch, daemon=True)
    with bar if messages.is_terminal else nullcontext():
        watcher.start()
        try:
            yield
        finally:
            finished.set()
            watcher.join()
