"""Turns a failure into one plain message and an exit status."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import click

from dv_spark.cli.output import print_json, say
from dv_spark.errors import ConfigError, DvError

_KINDS: list[type] = [DvError, *DvError.__subclasses__()]
_RELAYED = re.compile(rf"\b({'|'.join(kind.__name__ for kind in _KINDS)}): (.*)")
_STACK_FRAME = re.compile(r"\n\s*(at \S+\(|JVM stacktrace)")
_USAGE_ERRORS = (ConfigError.__name__, "AnalysisException", "ParseException")


@contextmanager
def reported(as_json: bool) -> Iterator[None]:
    try:
        yield
    except (click.ClickException, click.exceptions.Exit):
        raise
    except Exception as error:
        kind, message = type(error).__name__, str(error)
        if not isinstance(error, DvError):
            if not type(error).__module__.startswith(("pyspark", "py4j")):
                raise
            relayed = _RELAYED.search(message)
            kind, message = relayed.groups() if relayed else (kind, _STACK_FRAME.split(message)[0])
        if as_json:
            print_json({"error": kind, "message": message.strip()})
        say(f"Error: {message.strip()}", error=True)
        raise click.exceptions.Exit(2 if kind in _USAGE_ERRORS else 1) from None
