"""`--verbose`, without which standard error has only dv_spark's own words."""

import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr

import click

from dv_spark.cli.output import messages, warn

_VERBOSE = "dv_spark.verbose"


def _remember(context: click.Context, _: click.Parameter, is_given: bool) -> None:
    # A command shares `meta` with its group, so the flag may stand on either side of its name.
    if is_given:
        context.meta[_VERBOSE] = True


verbose_option = click.option(
    "--verbose",
    "-v",
    is_flag=True,
    expose_value=False,
    callback=_remember,
    help="Also show Spark's log, libraries' warnings and stack traces.",
)


def is_verbose() -> bool:
    return _VERBOSE in click.get_current_context().meta


def is_submitted() -> bool:
    """Under spark-submit the JVM is running already, with the submitter's settings and logs."""
    return "PYSPARK_GATEWAY_PORT" in os.environ


@contextmanager
def own_words_only() -> Iterator[None]:
    """Libraries warn, log through handlers of their own, and print. All of it uses sys.stderr."""
    with ExitStack() as stack:
        if not is_submitted():
            stack.enter_context(_own_log_shown())
            if not is_verbose():
                stack.enter_context(_own_warnings_shown())
                messages.file = sys.stderr
                stack.callback(setattr, messages, "file", None)
                stack.enter_context(redirect_stderr(_Discard()))
        yield


class _Discard(io.StringIO):
    def write(self, text: str) -> int:
        return len(text)


class _WarningHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(record.getMessage())


@contextmanager
def _own_log_shown() -> Iterator[None]:
    log, handler = logging.getLogger("dv_spark"), _WarningHandler(logging.WARNING)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


@contextmanager
def _own_warnings_shown() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # A warning is attributed to its caller, so its module does not tell whose it is.
        warnings.filterwarnings("default", message="dv_spark ")
        warnings.showwarning = lambda message, *_, **__: warn(str(message))
        yield
