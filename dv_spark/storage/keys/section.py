"""The rows and sections of the table of keys, and the check that settings are held to."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from fnmatch import fnmatchcase

from dv_spark.errors import ConfigError

# A key that no row knows may be a vendor's or a later version's. Its name is all there is to go by.
SENSITIVE_WORDS = (
    *("acl", "auth", "credential", "encrypt", "endpoint", "kms", "oauth", "provider", "proxy"),
    *("role", "secret", "sign", "sse", "ssl", "tls", "token"),
)


class Verdict(Enum):
    HONOURED = "honoured"
    HARMLESS = "harmless"  # It decides neither who we are, nor where, nor how data is protected.
    REFUSED = "refused"


@dataclass(frozen=True)
class Row:
    verdict: Verdict
    keys: tuple[str, ...]  # A star stands for any text.
    note: str  # Sentences for the docs. Those of a refusal go into its error too.
    unless: tuple[str, ...] = ()  # The values, in lower case, that ask for nothing.
    on_write: bool = False  # The refusal does not bear on reads.


def honoured(keys: str, note: str) -> Row:
    return Row(Verdict.HONOURED, tuple(keys.split()), note)


def harmless(keys: str, note: str) -> Row:
    return Row(Verdict.HARMLESS, tuple(keys.split()), note)


def refused(keys: str, note: str, unless: str = "false", on_write: bool = False) -> Row:
    return Row(Verdict.REFUSED, tuple(keys.split()), note, tuple(unless.split()), on_write)


_UNKNOWN = refused("", "dv_spark does not know it, and by its name it may bear on access.")


@dataclass(frozen=True)
class Section:
    title: str
    prefix: str  # Of all its keys, which are given without it.
    rows: tuple[Row, ...]

    def row_of(self, key: str) -> Row | None:
        """The row that spells out most of the key."""
        fitting = [(k, row) for row in self.rows for k in row.keys if fnmatchcase(key, k)]
        return max(fitting, key=lambda found: len(found[0].strip("*")), default=("", None))[1]

    def check(
        self, settings: Mapping[str, object], writing: bool = False, listed_only: bool = False
    ) -> None:
        """Raises for a key that is refused. The error shows no value.

        `listed_only` is for settings that are mixed with those of other sections.
        """
        for key, value in sorted(settings.items()):
            is_suspect = not listed_only and _sounds_sensitive(key)
            row = self.row_of(key) or (_UNKNOWN if is_suspect else None)
            if row is None or row.verdict is not Verdict.REFUSED or (row.on_write and not writing):
                continue
            if str(value).strip().lower() not in ("", *row.unless):
                raise self.refusal(key, row.note)

    def refusal(self, key: str, why: str) -> ConfigError:
        return ConfigError(
            f"dv_spark cannot honour the setting {self.prefix + key!r}. {why} "
            "Remove the setting, or use the table's native connector."
        )


def _sounds_sensitive(key: str) -> bool:
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", key)
    return any(word.lower().startswith(SENSITIVE_WORDS) for word in words)
