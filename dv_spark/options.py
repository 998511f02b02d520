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
        "enabled", parse_boolean, "false", "Serve a job's own reads of Delta and Iceberg tables."
    )
    min_scan_bytes: int = _setting(
        "minScanBytes",
        _parse_bytes,
        "64m",
        "A smaller scan of a table without deletes stays with the connector. 0 serves all.",
    )
    batch_rows: int = _setting(
        "batchRows",
        _parse_count,
        "65536",
        "Most rows in one batch. Wide rows get fewer. An aggregate takes two at once.",
    )
    cache_bytes: int = _setting(
        "cacheBytes", _parse_bytes, "128m", "Validated deletes kept by each Python worker."
    )
    equality_bytes: int = _setting(
        "equalityBytes", _parse_bytes, "128m", "Equality keys that a task indexes at once."
    )
    prefetch_bytes: int = _setting(
        "prefetchBytes", _parse_bytes, "128m", "Bytes that a task may fetch ahead of decoding."
    )
    prefetch_files: int = _setting(
        "prefetchFiles", _parse_count, "64", "Files that a task may open ahead of decoding."
    )
    task_bytes: int = _setting(
        "taskBytes", _parse_bytes, "512m", "Bytes of selected columns that one task reads, at most."
    )
    push_filters: bool = _setting(
        "pushdown.filters", parse_boolean, "true", "Prune and filter inside the scan."
    )
    push_limit: bool = _setting(
        "pushdown.limit", parse_boolean, "true", "Stop the scan once a LIMIT is met."
    )
    push_aggregates: bool = _setting(
        "pushdown.aggregates", parse_boolean, "true", "Compute partial aggregates in the scan."
    )
    push_expressions: bool = _setting(
        "pushdown.expressions", parse_boolean, "true", "Evaluate expressions inside the scan."
    )
    push_aggregates_below_joins: bool = _setting(
        "pushdown.aggregatesBelowJoins", parse_boolean, "true", "Begin an aggregate before a join."
    )
    push_join_keys: bool = _setting(
        "pushdown.joinKeys", parse_boolean, "true", "Do so beyond partitions, for any join."
    )
    push_dictionaries: bool = _setting(
        "pushdown.dictionaries", parse_boolean, "true", "Keep a file's dictionary of strings."
    )
    push_late_decoding: bool = _setting(
        "pushdown.lateDecoding", parse_boolean, "true", "Decode only pages with surviving rows."
    )
    push_page_indexes: bool = _setting(
        "pushdown.pageIndexes", parse_boolean, "true", "Skip pages by Parquet's page indexes."
    )
    push_bloom_filters: bool = _setting(
        "pushdown.bloomFilters", parse_boolean, "true", "Skip row groups by their Bloom filters."
    )
    push_statistics: bool = _setting(
        "pushdown.statistics", parse_boolean, "true", "Report sizes, so small tables are broadcast."
    )
    push_runtime_filters: bool = _setting(
        "pushdown.runtimeFilters", parse_boolean, "true", "Filter a scan by a join's keys."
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
