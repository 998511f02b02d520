"""Reads the values of S3A keys. Keys are given without their prefix throughout this package."""

import re
from collections.abc import Mapping

from dv_spark.errors import ConfigError
from dv_spark.storage.keys.s3a import S3A

Keys = Mapping[str, str]

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


def is_true(keys: Keys, key: str) -> bool:
    return keys.get(key, "").strip().lower() == "true"


def number(keys: Keys, key: str, prefix: str = S3A.prefix) -> int:
    if not keys[key].strip().isdecimal():
        raise ConfigError(f"{prefix}{key} is {keys[key]!r}. Set it to a whole number.")
    return int(keys[key])


def seconds(keys: Keys, key: str, default_unit: str = "ms") -> float:
    match = re.fullmatch(r"([0-9]+)\s*(ms|s|m|h|d)?", keys[key].lower())
    if not match:
        raise ConfigError(f"{S3A.prefix}{key} is {keys[key]!r}. Set it to a time such as 30s.")
    return int(match[1]) * _SECONDS[match[2] or default_unit]


def pairs(keys: Keys, key: str) -> dict[str, str]:
    """From `a=1, b=2`."""
    found = [part.partition("=") for part in re.split(r"[,\n]", keys.get(key, "")) if part.strip()]
    if not all(name.strip() and value.strip() for name, _, value in found):
        raise ConfigError(f"Give {S3A.prefix}{key} as name=value, with commas between the pairs.")
    return {name.strip(): value.strip() for name, _, value in found}


def below(keys: Keys, prefix: str) -> dict[str, str]:
    return {key[len(prefix) :]: value for key, value in keys.items() if key.startswith(prefix)}


def with_scheme(endpoint: str, secure: bool) -> str:
    return endpoint if "://" in endpoint else f"{'https' if secure else 'http'}://{endpoint}"
