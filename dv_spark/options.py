"""The `spark.dv.*` settings, each declared once."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import TypeVar

from dv_spark.errors import ConfigError, suggestion

PREFIX = "spark.dv."

Value = TypeVar("Value")


def parse_boolean(text: str) -> bool:
    if text.strip().lower() not in ("true", "false"):
        raise ValueError("true or false")
    return text.strip().lower() == "true"


def _parse_count(text: str) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,8}", text.strip()):
        raise ValueError("a positive whole number")
    return int(text)


def _parse_bytes(text: str) -> int:
    match = re.fullmatch(r"([0-9]+)([kmgt]?)b?", text.strip().lower())
    if not match:
        raise ValueError("a size such as 512k, 64m or 1g")
    return int(match[1]) << 10 * " kmgt".index(match[2] or " ")


def _setting(name: str, parse: Callable[[str], Value], default: str, help: str) -> Value:
    declaration = {"key": PREFIX + name, "parse": parse, "default": default, "help": help}
    return field(default=parse(default), metadata=declaration)


@dataclass(frozen=True)
class Settings:
    enabled: bool = _setting(
        "enabled",
        parse_boolean,
        "false",
        "dv_spark serves a job's own reads of Delta and Iceberg tables.",
    )
    min_scan_bytes: int = _setting(
        "minScanBytes",
        _parse_bytes,
        "64m",
        "A smaller scan of a table without deletes stays with the connector. At 0, none does.",
    )
    batch_rows: int = _setting(
        "batchRows",
        _parse_count,
        "65536",
        "A batch has at most this many rows, or twice that in an aggregate. Wide rows get fewer.",
    )
    cache_bytes: int = _setting(
        "cacheBytes",
        _parse_bytes,
        "128m",
        "Each Python worker keeps this many bytes of checked deletes.",
    )
    equality_bytes: int = _setting(
        "equalityBytes",
        _parse_bytes,
        "128m",
        "A task indexes this many bytes of equality keys at once.",
    )
    prefetch_bytes: int = _setting(
        "prefetchBytes", _parse_bytes, "128m", "A task may fetch this many bytes ahead of decoding."
    )
    prefetch_files: int = _setting(
        "prefetchFiles", _parse_count, "64", "A task may open this many files ahead of decoding."
    )
    task_bytes: int = _setting(
        "taskBytes",
        _parse_bytes,
        "512m",
        "A task reads at most this many bytes of the selected columns.",
    )
    push_filters: bool = _setting(
        "pushdown.filters", parse_boolean, "true", "The scan skips files and applies filters."
    )
    push_limit: bool = _setting(
        "pushdown.limit", parse_boolean, "true", "The scan stops once a LIMIT is met."
    )
    push_aggregates: bool = _setting(
        "pushdown.aggregates", parse_boolean, "true", "The scan computes partial aggregates."
    )
    push_expressions: bool = _setting(
        "pushdown.expressions", parse_boolean, "true", "The scan evaluates expressions."
    )
    push_aggregates_below_joins: bool = _setting(
        "pushdown.aggregatesBelowJoins",
        parse_boolean,
        "true",
        "The scan begins an aggregate that comes after a join.",
    )
    push_join_keys: bool = _setting(
        "pushdown.joinKeys",
        parse_boolean,
        "true",
        "A join's keys filter any column of a scan, and not only its partition columns.",
    )
    push_dictionaries: bool = _setting(
        "pushdown.dictionaries",
        parse_boolean,
        "true",
        "Strings stay encoded by their file's dictionary.",
    )
    push_late_decoding: bool = _setting(
        "pushdown.lateDecoding",
        parse_boolean,
        "true",
        "The scan decodes only pages that have wanted rows.",
    )
    push_page_indexes: bool = _setting(
        "pushdown.pageIndexes",
        parse_boolean,
        "true",
        "The scan skips pages by Parquet's page indexes.",
    )
    push_bloom_filters: bool = _setting(
        "pushdown.bloomFilters",
        parse_boolean,
        "true",
        "The scan skips row groups by their Bloom filters.",
    )
    push_statistics: bool = _setting(
        "pushdown.statistics",
        parse_boolean,
        "true",
        "The scan reports its size, so that Spark broadcasts small tables.",
    )
    push_runtime_filters: bool = _setting(
        "pushdown.runtimeFilters",
        parse_boolean,
        "true",
        "A scan is filtered by the keys of the other side of a join.",
    )

    @classmethod
    def from_conf(cls, conf: Mapping[str, str]) -> "Settings":
        declared = {setting.metadata["key"]: setting for setting in fields(cls)}
        values = {}
        for key, text in conf.items():
            if not key.startswith(PREFIX):
                continue
            if key not in declared:
                raise ConfigError(f"Unknown setting {key!r}. {suggestion(key, declared)}")
            try:
                values[declared[key].name] = declared[key].metadata["parse"](text)
            except ValueError as expected:
                raise ConfigError(f"{key} is {text!r}. Set it to {expected}.") from None
        return cls(**values)
