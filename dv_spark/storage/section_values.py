"""The settings of one section of the table of keys, read as the types that they stand for."""

import base64
import binascii
import re
from collections.abc import Mapping
from dataclasses import dataclass

from dv_spark.errors import ConfigError
from dv_spark.storage.keys.section import Section

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_AES_256_BYTES = 32


@dataclass(frozen=True, repr=False)
class Values:
    """Keys are without the section's prefix, and none is empty. No error shows a value."""

    section: Section
    given: Mapping[str, str]

    @classmethod
    def of(cls, section: Section, settings: Mapping[str, str]) -> "Values":
        start = len(section.prefix)
        own = ((k[start:], v.strip()) for k, v in settings.items() if k.startswith(section.prefix))
        return cls(section, {key: value for key, value in own if value})

    def check(self, writing: bool = False) -> "Values":
        self.section.check(self.given, writing)
        return self

    def get(self, *keys: str) -> str:
        """The first that is set."""
        return next((self.given[key] for key in keys if key in self.given), "")

    def required(self, key: str, because: str) -> str:
        if key not in self.given:
            prefix = self.section.prefix
            raise ConfigError(f"{prefix}{because} needs {prefix}{key}. Set it.")
        return self.given[key]

    def is_true(self, key: str) -> bool:
        return self.get(key).lower() == "true"

    def is_false(self, key: str) -> bool:
        return self.get(key).lower() == "false"

    def number(self, key: str, default: int) -> int:
        text = self.get(key) or str(default)
        if not text.isdecimal():
            raise self.invalid(key, "a whole number")
        return int(text)

    def seconds(self, key: str, default: float, unit: str = "ms") -> float:
        """To Hadoop, zero means for ever. Here it means the default."""
        match = re.fullmatch(r"([0-9]+)\s*(ms|s|m|h|d)?", self.get(key).lower() or "0")
        if not match:
            raise self.invalid(key, "a time such as 30s")
        return int(match[1]) * _SECONDS[match[2] or unit] or default

    def aes_key(self, key: str) -> bytes:
        try:
            decoded = base64.b64decode(self.get(key), validate=True)
        except binascii.Error:
            decoded = b""
        if len(decoded) != _AES_256_BYTES:
            raise self.invalid(key, f"{_AES_256_BYTES} bytes in base64")
        return decoded

    def invalid(self, key: str, expected: str) -> ConfigError:
        return ConfigError(f"Cannot read {self.section.prefix}{key}. Set it to {expected}.")

    def refusal(self, key: str, why: str) -> ConfigError:
        return self.section.refusal(key, why)
