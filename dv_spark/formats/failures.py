"""Says why a metadata file could not be parsed. Only what a check has proved is called damage."""

import errno
import gzip
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from dv_spark.errors import DvError, UnsupportedTableError
from dv_spark.formats.metadata_limits import MALFORMED


class Damage(ValueError):
    """A check of ours has failed. `parsing` names the file and the next step."""


_PROOFS = (
    *(Damage, json.JSONDecodeError, UnicodeDecodeError),
    *(EOFError, gzip.BadGzipFile, zlib.error),
)
# Arrow and fastavro have no types for these, so only their words can tell.
_FAILED_CHECK = re.compile(
    r"magic bytes not found|Parquet file size is|CRC checksum verification failed"
    r"|Corrupt snappy|deserialize thrift(?!.*(size limit|MaxMessageSize))"
    r"|cannot read header|expected sync marker"
)
_NO_MEMORY = re.compile(r"bad_alloc|Out of memory|(malloc|realloc) of size \d+ failed")
_BEYOND_US = (NotImplementedError, RecursionError, pa.ArrowCapacityError)


@contextmanager
def parsing(what: str, path: str, remedy: str) -> Iterator[None]:
    """Turns a parser's exception into a DvError, and lets a DvError through.

    `what` is such as "Delta log", and `remedy` is the sentence that follows a report of damage.
    The error's `_file` is `path` unless memory or the store failed, when a retry may succeed.
    """
    try:
        yield
    except (*MALFORMED, MemoryError, NotImplementedError) as error:
        raise _explained(error, f"{what} in {path!r}", path, remedy) from None


def blaming(path: str, error: DvError) -> DvError:
    """Marks an error as the fault of one metadata file, which a reader may do without."""
    error._file = path
    return error


def _explained(error: Exception, subject: str, path: str, remedy: str) -> DvError:
    text, code = str(error).strip(), getattr(error, "errno", None)
    cause = text[:200] if isinstance(error, Damage) else f"{type(error).__name__}: {text[:200]}"
    if isinstance(error, KeyError):
        cause = f"{text[:200]} is missing"
    is_proved = isinstance(error, (*_PROOFS, KeyError))
    if not is_proved and (
        isinstance(error, MemoryError) or code == errno.ENOMEM or _NO_MEMORY.search(text)
    ):
        return DvError(
            f"Python ran out of memory while reading the {subject} ({cause}). "
            "Give the process more memory, then retry."
        )
    if code is not None or isinstance(error, ConnectionError | TimeoutError):
        return DvError(
            f"The store failed to deliver the {subject} ({cause}). "
            "Check that the store is reachable, then retry."
        )
    if is_proved or (not isinstance(error, _BEYOND_US) and _FAILED_CHECK.search(text)):
        return blaming(path, DvError(f"The {subject} is damaged ({cause}). {remedy}"))
    return blaming(
        path,
        UnsupportedTableError(
            f"dv_spark cannot read the {subject} ({cause}). Try the engine that wrote the table: "
            "if it can, the file is sound, and dv_spark lacks something that it uses."
        ),
    )
