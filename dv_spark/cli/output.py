"""Prints results and errors. Text from a table or a user is never markup or an escape sequence."""

import base64
import json
import math
import re
from collections.abc import Iterable, Sequence
from datetime import date, datetime, timezone

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")

# Standard error. Messages and the progress bar share it, so that neither overwrites the other.
messages = Console(stderr=True)

_NARROWEST, _GAP = 4, 2
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str = "", error: bool = False) -> None:
    text = "\n".join(map(printable, text.split("\n")))
    if error:
        messages.out(text, highlight=False)
    else:
        click.echo(text)


def warn(text: str) -> None:
    say(f"Warning: {text}", error=True)


def utc_text(moment: datetime) -> str:
    """To the millisecond, as both formats keep the time of a commit."""
    in_utc = moment.astimezone(timezone.utc).replace(tzinfo=None)
    return in_utc.isoformat(timespec="milliseconds") + "Z"


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], unbroken: Sequence[str] = ()
) -> None:
    """A narrow terminal folds the columns, but for the `unbroken` ones, which people copy."""
    table = Table(box=None, pad_edge=False)
    for name in header:
        table.add_column(Text(printable(name)), overflow="fold", no_wrap=name in unbroken)
    for row in rows:
        table.add_row(*(Text("NULL" if cell is None else printable(str(cell))) for cell in row))
    console = Console()
    # A pipe has no width to fit into. With too little, rich would leave columns out.
    widest = [
        max(map(len, map(str, c.cells)), default=0) if c.no_wrap else 0 for c in table.columns
    ]
    fits = sum(max(width, _NARROWEST) + _GAP for width in widest) - _GAP <= console.width
    (console if console.is_terminal and fits else Console(width=100_000)).print(table)


def print_json(value: object) -> None:
    click.echo(json.dumps(_jsonable(value)))


def _jsonable(value: object) -> object:
    if hasattr(value, "asDict"):
        value = value.asDict()
    if isinstance(value, dict):
        return {str(key): _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value if value is None or isinstance(value, str | int | float) else str(value)
