"""Strict parsers for files of changes. Spark's pass over faults that lose or alter a change."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from functools import partial
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

import pyarrow as pa

RECORDS = "fields array<string>, is_header boolean, problem string"
_RECORD = pa.struct(
    {"fields": pa.list_(pa.string()), "is_header": pa.bool_(), "problem": pa.string()}
)
_BATCH_ROWS = 4096
_FIELD_CHARACTERS = 1 << 27
_NEEDS_QUOTES = "has a number that Spark 3 would alter. Put it in quotes, or use Spark 4."

Fields = list[str | None]
Parser = Callable[[Iterable[str]], Iterable[Fields]]


class _Fault(Exception):
    pass


def parsed(parse: Parser, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Turns (path, line) rows, in the files' order and split at LF, into `RECORDS`."""
    rows = (
        row
        for batch in batches
        for row in zip(*(column.to_pylist() for column in batch.columns), strict=True)
    )
    for path, of_file in groupby(rows, itemgetter(0)):
        records = _records(parse, path.rpartition("/")[2], map(itemgetter(1), of_file))
        while some := list(islice(records, _BATCH_ROWS)):
            yield pa.RecordBatch.from_struct_array(pa.array(some, _RECORD))


def _records(parse: Parser, name: str, pieces: Iterable[bytes]) -> Iterator[tuple[Any, ...]]:
    number = 0

    def lines() -> Iterator[str]:
        nonlocal number
        for piece in pieces:
            for line in (piece + b"\n").splitlines(keepends=True):
                number += 1
                yield line.decode()

    try:
        for index, fields in enumerate(parse(lines())):
            yield fields, index == 0, None
    except (UnicodeDecodeError, _Fault) as error:
        fault = error if isinstance(error, _Fault) else "is not UTF-8. Save it as UTF-8."
        yield None, False, f"Line {number} of {name!r} {fault}"


def csv_fields(lines: Iterable[str]) -> Iterator[Fields]:
    """The header, then each record. An empty field is null, unless it is quoted."""
    taken: list[str] = []

    def remembered() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    width, usual_limit = 0, csv.field_size_limit(_FIELD_CHARACTERS)
    try:
        for fields in csv.reader(remembered(), strict=True):
            if fields:
                width = width or len(fields)
                if len(fields) != width:
                    raise _Fault(f"has {len(fields)} fields, and the header {width}. Correct it.")
                yield _with_nulls(fields, "".join(taken))
            taken.clear()
    except csv.Error as error:
        raise _Fault(
            f"is not CSV ({error}). Close every quote, and double the quotes within it, as Spark "
            "does with escape='\"'."
        ) from None
    finally:
        csv.field_size_limit(usual_limit)


def _with_nulls(fields: list[str], text: str) -> Fields:
    # The reader can tell the two kinds of empty field apart only from Python 3.13 on.
    if '""' not in text:
        return [field or None for field in fields]
    values: Fields = []
    start = 0
    for field in fields:
        is_quoted = text.startswith('"', start)
        values.append(field if field or is_quoted else None)
        start += len(field) + 1 + (field.count('"') + 2 if is_quoted else 0)
    return values


def check_json(reads_doubles: bool, texts: set[str], lines: Iterable[str]) -> Iterable[Fields]:
    """Gives no records: Spark reads a sound file itself. `texts` names the columns of text."""
    decoder = json.JSONDecoder(
        object_pairs_hook=partial(_object, texts if reads_doubles else set()),
        parse_int=len,  # The value is unused, and `int` refuses very long numbers.
        parse_float=_double if reads_doubles else len,
    )
    for line in filter(str.strip, lines):
        try:
            value = decoder.decode(line)
        except (json.JSONDecodeError, RecursionError):
            value = None
        if not all(type(each) is dict for each in (value if type(value) is list else [value])):
            raise _Fault("is not JSON Lines. Give one object a line.")
    return ()


def _object(texts: set[str], pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise _Fault("gives one name twice. Keep one.")
    for name, value in pairs if texts else ():
        if name.lower() in texts and float in map(type, value if type(value) is list else [value]):
            raise _Fault(_NEEDS_QUOTES)
    return members


def _double(text: str) -> float:
    # Older Javas print some large doubles with other digits.
    if abs(number := float(text)) >= 1e16 or Decimal(repr(number)) != Decimal(text):
        raise _Fault(_NEEDS_QUOTES)
    return number
