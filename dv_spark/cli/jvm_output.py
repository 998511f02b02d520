"""Keeps what the JVM and its Python workers print out of a command's result."""

import os
import re
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from dv_spark.cli.java_traces import cause_in
from dv_spark.cli.output import warn
from dv_spark.cli.worker_daemon import WARNING_MARK

_STDOUT, _STDERR = 1, 2
_LINES_KEPT = 200
_SECONDS_FOR_LAST_WORDS = 1
_UNCAUGHT = re.compile(r'^Exception in thread "main" (.*)', re.MULTILINE | re.DOTALL)
_LOGGED_ERROR = re.compile(r" ERROR \S+: (?!Error initializing SparkContext)(.+)")
_SAYS_NO_CAUSE = re.compile(
    r"\s|$|Picked up |WARNING: |Using Spark's |.* (WARN|INFO) |Run with --help"
    r"|Error: (Could not create the Java|A fatal exception)"
)


class JvmOutput:
    """Shown, it goes to standard error. Hidden, its last lines are kept to explain a failure."""

    def __init__(self, is_shown: bool) -> None:
        self._is_shown = is_shown
        self._lines: deque[str] = deque(maxlen=_LINES_KEPT)
        self._ended = threading.Event()

    @contextmanager
    def inherited(self) -> Iterator[None]:
        """For the JVM that is started meanwhile. It writes to this process's descriptors."""
        sys.stdout.flush()
        with ExitStack() as stack:
            target = _STDERR
            if not self._is_shown:
                source, target = os.pipe()
                stack.callback(os.close, target)
                threading.Thread(target=self._read, args=(source,), daemon=True).start()
            for descriptor in (_STDOUT, _STDERR):
                original = os.dup(descriptor)
                stack.callback(os.close, original)
                stack.callback(os.dup2, original, descriptor)
                os.dup2(target, descriptor)
            yield

    def why_it_did_not_start(self) -> str:
        lines = self._last_lines()
        if uncaught := _UNCAUGHT.search("\n".join(lines)):
            return cause_in(uncaught[1])
        # The launcher's scripts and Java itself complain in plain lines.
        return ": ".join([line for line in lines if not _SAYS_NO_CAUSE.match(line)][-2:])

    def logged_error(self) -> str:
        errors = filter(None, map(_LOGGED_ERROR.search, self._last_lines()))
        return next((error[1] for error in errors), "")

    def _last_lines(self) -> list[str]:
        self._ended.wait(0 if self._is_shown else _SECONDS_FOR_LAST_WORDS)
        return list(self._lines)

    def _read(self, source: int) -> None:
        with open(source, errors="replace") as lines:
            for line in map(str.rstrip, lines):
                if WARNING_MARK in line:
                    warn(line.partition(WARNING_MARK)[2])
                elif not line.startswith("\t"):  # Stack frames would push the causes out.
                    self._lines.append(line)
        self._ended.set()
