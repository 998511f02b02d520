"""Finds what went wrong in the text of a Java exception."""

import re

_FRAMES = re.compile(r"\n(\s*at \S+\(|\s*JVM stacktrace|Caused by: |Driver stacktrace)")
_CAUSE = re.compile(r"^Caused by: (.+)", re.MULTILINE)
_PY4J_CALL = re.compile(r"\AAn error occurred while calling \S+\n: ")
_LOST_TASK = re.compile(r"\A.*Job aborted due to stage failure: .*Lost task .*?executor [^)]*\): ")
# A worker's traceback has an indented frame or line of code, and then the error.
_PYTHON_TRACEBACK = re.compile(r".*Traceback \(most recent call last\):\n(?: [^\n]*\n)+", re.DOTALL)
_PLAIN_CLASS = re.compile(
    r"\A(org\.apache\.spark\.Spark\w*|java\.lang\.(Runtime|IllegalArgument))Exception: "
)


def cause_in(trace: str) -> str:
    """The first exception's message, and that of the innermost one where it says more."""
    message = _PY4J_CALL.sub("", _FRAMES.split(trace)[0])
    for wrapping in (_PYTHON_TRACEBACK, _LOST_TASK):
        if wrapped := wrapping.match(message):
            message = "A task failed: " + _PLAIN_CLASS.sub("", message[wrapped.end() :])
    message = _PLAIN_CLASS.sub("", message).strip()
    innermost = next(reversed(_CAUSE.findall(trace)), "")
    is_news = innermost.split(": ", 1)[-1] not in message and "Traceback" not in innermost
    return f"{message}\nCaused by: {innermost}" if is_news else message
