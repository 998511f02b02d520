"""The error types. Spark relays a worker's error as text, so each message stands on its own."""

import difflib
from collections.abc import Iterable
from enum import Enum


class Check(str, Enum):
    """What a file or a vector failed. The value of a vector's check is its name in messages."""

    NONE = ""
    RANGE = "range"
    LENGTH_PREFIX = "length prefix"
    CRC = "CRC"
    Z85 = "Z85"
    MAGIC = "magic"
    BITMAP = "bitmap"
    CARDINALITY = "cardinality"
    HIGHEST_POSITION = "highest position"
    PARQUET_STRUCTURE = "Parquet"
    PARQUET_DECODING = "unreadable"  # It proves no damage: the fault may be the decoder's.


class DvError(Exception):
    """The root of them all. Raised as it is for damage, or if storage or memory fail."""

    _check = Check.NONE  # For the audit.
    _file: str | None = None  # The metadata file that is at fault, where one is.


class CorruptVectorError(DvError):
    """A deletion vector failed a check, so the rows of its data file cannot be trusted."""


class MissingFileError(DvError):
    """A table, or a file that its metadata names, is not there."""


class UnsupportedTableError(DvError):
    """The table uses something that dv_spark cannot read correctly."""


class ConfigError(DvError):
    """An argument, option, setting or credential is wrong."""


class CommitConflictError(DvError):
    """Another writer changed what a commit depends on."""


class CatalogBusyError(DvError):
    """A catalog kept asking us to come back later. Callers know it only as a `DvError`."""


def failing(check: Check, error: DvError) -> DvError:
    error._check = check
    return error


def out_of_memory(path: str, cause: MemoryError) -> DvError:
    return DvError(
        f"Ran out of memory while reading {path!r} ({str(cause).strip() or 'MemoryError'}). Give "
        "Python more memory, or lower spark.dv.batchRows and spark.dv.prefetchBytes."
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence to follow the report of an unknown name."""
    by_folded = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(name.lower(), by_folded, n=1)
    if close:
        return f"Did you mean {by_folded[close[0]]!r}?"
    return f"Choose from: {', '.join(map(repr, list(by_folded.values())[:30]))}."
