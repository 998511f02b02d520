"""Turns a failure into one plain message and an exit status."""

import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum

import click

from dv_spark.cli.java_traces import cause_in
from dv_spark.cli.output import print_json, say
from dv_spark.cli.verbosity import is_verbose, own_words_only
from dv_spark.errors import ConfigError, DvError
from dv_spark.storage.secrets import scrub

# An error that passed through the JVM arrives as text, in which its kind leads its message.
_KINDS = {"DvError": DvError} | {kind.__name__: kind for kind in DvError.__subclasses__()}
_RELAYED = re.compile(rf"\b({'|'.join(_KINDS)}): (.*)")


class ExitStatus(IntEnum):
    DONE = 0
    FAILED = 1
    WRONG_USAGE = 2


@dataclass(frozen=True)
class _Failure:
    kind: type[Exception]
    message: str
    status: ExitStatus


@contextmanager
def reported(as_json: bool) -> Iterator[None]:
    try:
        with own_words_only():
            yield
    except Exception as error:
        failure = _ours(type(error), str(error)) if isinstance(error, DvError) else _sparks(error)
        if failure is None:
            raise
        if is_verbose():
            say(_scrubbed(traceback.format_exc()).expandtabs(), error=True)
        message = failure.message.strip()
        if as_json:
            print_json({"error": failure.kind.__name__, "message": message})
        say(f"Error: {message}", error=True)
        raise click.exceptions.Exit(failure.status.value) from None


def _scrubbed(text: str) -> str:
    return scrub(text, click.get_current_context().params.get("conf", {}))


def _ours(kind: type[DvError], message: str) -> _Failure:
    is_usage = issubclass(kind, ConfigError)
    return _Failure(kind, message, ExitStatus.WRONG_USAGE if is_usage else ExitStatus.FAILED)


def _sparks(error: Exception) -> _Failure | None:
    if sys.modules.get("pyspark") is None:  # `inspect` runs without it.
        return None
    from py4j.protocol import Py4JError
    from pyspark.errors import AnalysisException, ParseException, PySparkException

    if not isinstance(error, PySparkException | Py4JError):
        return None
    message = str(error)
    if relayed := _RELAYED.search(message):
        return _ours(_KINDS[relayed[1]], relayed[2])
    is_usage = isinstance(error, AnalysisException | ParseException)
    status = ExitStatus.WRONG_USAGE if is_usage else ExitStatus.FAILED
    return _Failure(type(error), _scrubbed(cause_in(message)), status)
