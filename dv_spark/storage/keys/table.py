"""The whole table, from which `docs/keys.md` is made: `python -m dv_spark.storage.keys.table`."""

import pkgutil
from collections.abc import Iterator
from importlib import import_module

from dv_spark.storage import keys
from dv_spark.storage.keys.section import SENSITIVE_WORDS, Row, Section, Verdict

_OPENING = f"""# Keys of stores and catalogs

With `fs.s3a.encryption.algorithm=SSE-KMS`, every object that dv_spark writes is encrypted. With
`CSE-KMS`, it raises a `ConfigError` that names the key, and under the flag the connector reads the
table. This page says what becomes of each key, and is made from `dv_spark/storage/keys`.

A harmless key has no effect, and decides neither who we are, nor where we connect, nor how data is
protected. A key that is not listed is harmless too. But it is refused if its value is not `false`
and a word in it begins with one of these: {", ".join(SENSITIVE_WORDS)}."""


def sections() -> list[Section]:
    names = (f"{keys.__name__}.{module.name}" for module in pkgutil.iter_modules(keys.__path__))
    values = (value for name in names for value in vars(import_module(name)).values())
    return list(dict.fromkeys(value for value in values if isinstance(value, Section)))


def as_markdown() -> str:
    return "\n".join([_OPENING, *(line for each in sections() for line in _lines(each)), ""])


def _lines(section: Section) -> Iterator[str]:
    heading = f"Keys after `{section.prefix}`" if section.prefix else "Keys"
    yield from ("", f"## {section.title}", "", f"| {heading} | Verdict | Notes |", "|---|---|---|")
    for row in section.rows:
        yield f"| {_as_code(row.keys)} | {_verdict(row)} | {row.note} |"


def _verdict(row: Row) -> str:
    if row.verdict is not Verdict.REFUSED:
        return str(row.verdict.value)
    exceptions = f", unless {_as_code(row.unless)}" if row.unless else ""
    return f"refused{' for writes' if row.on_write else ''}{exceptions}"


def _as_code(words: tuple[str, ...]) -> str:
    return ", ".join(f"`{word}`" for word in words)


if __name__ == "__main__":
    print(as_markdown(), end="")
