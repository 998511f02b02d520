"""Runs on executors: reads CSV with pyarrow, and refuses what it or Spark's JSON would misread."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import chain, groupby, islice, product, tee
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

# A header has a separator, and the title above it as its note. Any other note is a fault.
RECORDS = "fields array<string>, separator string, note string, is_quoted boolean"
_RECORD = pa.schema(
    {"fields": pa.list_(pa.string()), "separator": "string", "note": "string", "is_quoted": "bool"}
)
_BATCH_ROWS, _LONGEST_VALUE = 1024, 1 << 27
_NULLS = {"null_values": [""], "strings_can_be_null": True, "quoted_strings_can_be_null": False}
_QUOTES = "Close every quote, and double the quotes within it, as Spark does with escape='\"'."
_NEEDS_QUOTES = "has a number that Spark 3 would alter. Put it in quotes, or use Spark 4."

Parser = Callable[[Iterator[str]], Iterable[pa.RecordBatch]]


class _Fault(Exception):
    """Its arguments are a line's number and what is wrong with that line."""


def parsed(parse: Parser, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Turns (path, line) rows, in the files' order and split at LF, into `RECORDS`."""
    rows = (row for batch in batches for row in zip(*batch.to_pydict().values(), strict=True))
    for path, of_file in groupby(rows, itemgetter(0)):
        name = path.rpartition("/")[2]
        lines = (line for _, piece in of_file for line in (piece + b"\n").splitlines(True))
        try:
            yield from parse(map(bytes.decode, lines))
        except UnicodeDecodeError as error:
            near = error.object[: error.end][-30:]
            yield _record(note=f"{name!r} is not UTF-8 at {near!r}. Save it as UTF-8.")
        except _Fault as fault:
            yield _record(note=f"Line {fault.args[0]} of {name!r} {fault.args[1]}")


def _record(**values: Any) -> pa.RecordBatch:
    return pa.RecordBatch.from_pylist([values], _RECORD)


def csv_fields(names: set[str], lines: Iterator[str]) -> Iterator[pa.RecordBatch]:
    """The header, then the rows. `names` are those that the header should have, in lower case."""
    csv.field_size_limit(_LONGEST_VALUE)
    head = list(islice(lines, _BATCH_ROWS))
    header, top, start, mark, is_padded = _find_header(head, names)
    if header:
        title, is_quoted = "".join(head[:top]).strip(), head[top].startswith('"')
        yield _record(fields=header, separator=mark, note=title, is_quoted=is_quoted)
    # pyarrow lets an open quote swallow the rows after it. Python's strict reader finds those.
    checked, unread = tee(chain(head[start:], lines))
    rows, done = csv.reader(checked, delimiter=mark, skipinitialspace=is_padded, strict=True), 0
    while True:
        try:
            for cells in islice(rows, _BATCH_ROWS):
                if len(cells) != len(header) and any(map(str.strip, cells)):
                    fault = f"has {len(cells)} fields, and the header {len(header)}. Correct it."
                    raise _Fault(start + rows.line_num, fault)
        except csv.Error as error:
            raise _Fault(start + rows.line_num, f"is not CSV ({error}). {_QUOTES}") from None
        if rows.line_num == done or not header:
            return
        text, done = "".join(islice(unread, rows.line_num - done)), rows.line_num
        if is_padded:
            text = re.sub(rf' *((?:"[^"]*")+|[^{mark}\r\n]*?) *([{mark}\r\n])', r"\1\2", text)
        yield _read(text, mark, len(header))


def _find_header(head: list[str], names: set[str]) -> tuple[list[str], int, int, str, bool]:
    """The first row with the most `names`, its lines, its separator, and if spaces pad it."""
    best, found = (0, 0), (list[str](), 0, 0, ",", False)
    for is_padded, mark in product((False, True), ",;\t|"):
        rows = csv.reader(head, delimiter=mark, skipinitialspace=is_padded, strict=True)
        top = 0
        with suppress(csv.Error):
            for row in rows:
                cells = [cell.strip(" ") for cell in row] if is_padded else row
                score = len(names.intersection(map(str.lower, cells))), len(head) - top
                if cells and score > best:
                    best, found = score, (cells, top, rows.line_num, mark, is_padded)
                top = rows.line_num
    header, top, _, mark, _ = found
    for cells in (rows := csv.reader(head[:top], delimiter=mark)):
        filled = list(filter(str.strip, cells))
        is_title = len(filled) == 1 < len(header) and any(map(str.isalpha, filled[0]))
        if filled and len(cells) >= len(header) and not is_title:
            raise _Fault(rows.line_num, "may be a change, but is above the header. Move it.")
    return found


def _read(text: str, mark: str, width: int) -> pa.RecordBatch:
    """An empty field is null, unless it is quoted. Rows of another width are known to be empty."""
    names = list(map(str, range(width)))
    table = read_csv(
        pa.BufferReader(data := f"\n{text}".encode()),  # After a line end, U+FEFF is no BOM.
        ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
        ParseOptions(delimiter=mark, newlines_in_values=True, invalid_row_handler=lambda _: "skip"),
        ConvertOptions(column_types=dict.fromkeys(names, pa.string()), **_NULLS),
    )
    cells = pa.concat_arrays([column.combine_chunks() for column in table.columns])
    by_row = cells.take(np.arange(len(cells)).reshape(width, -1).T.ravel())
    fields = pa.ListArray.from_arrays(np.arange(0, len(cells) + 1, width), by_row)
    return pa.record_batch(
        [fields, *(pa.nulls(len(fields), t) for t in _RECORD.types[1:])], _RECORD
    )


def check_json(reads_doubles: bool, texts: set[str], lines: Iterator[str]) -> list[pa.RecordBatch]:
    """Gives only a sound file's names, as Spark reads it. `texts` names the columns of text."""
    names: set[str] = set()

    def collect(value: Any, prefix: str) -> None:
        for item in value if type(value) is list else ():
            collect(item, prefix)
        for name, part in value.items() if type(value) is dict else ():
            names.add(prefix + name)
            if type(part) in (dict, list) and name.lower() not in texts:
                collect(part, f"{prefix}{name}.")

    def members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(by_name := dict(pairs)) < len(pairs):
            raise _Fault(number, "gives one name twice. Keep one.")
        for name, value in pairs if reads_doubles else ():
            if name.lower() in texts and float in map(type, _listed(value)):
                raise _Fault(number, _NEEDS_QUOTES)
        return by_name

    def fraction(text: str) -> float:
        # Older Javas print some large doubles with other digits.
        if abs(double := float(text)) >= 1e16 or Decimal(repr(double)) != Decimal(text):
            raise _Fault(number, _NEEDS_QUOTES)
        return double

    # `len`, as the value is unused, and `int` refuses very long numbers.
    decoder = json.JSONDecoder(
        object_pairs_hook=members, parse_int=len, parse_float=fraction if reads_doubles else len
    )
    for number, line in enumerate(lines, 1):
        try:
            values = _listed(decoder.decode(line if line.strip() else "[]"))
            collect(values, "")
        except (json.JSONDecodeError, RecursionError):
            values = [None]
        if any(type(value) is not dict for value in values):
            raise _Fault(number, "is not JSON Lines. Give one object a line.")
    return [_record(fields=list(names))]


def _listed(value: Any) -> list[Any]:
    return value if type(value) is list else [value]
