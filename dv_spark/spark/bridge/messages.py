"""The JSON that the two halves of the bridge exchange on the driver."""

from typing import Any, TypeAlias, TypedDict

from dv_spark.spark.bridge.expressions import Expression

# Spark's own JSON form of a StructType.
StructJson: TypeAlias = dict[str, Any]


class OfferedAggregation(TypedDict):
    groups: list[Expression]
    aggregates: list[Expression]
    averaged: list[Expression]  # What each AVG took, before Spark made it a SUM and a COUNT.
    in_subquery: bool


class _Partial(TypedDict):
    groups: list[Expression]
    aggregates: list[Expression]
    raw: list[str]  # The columns from which Spark could evaluate all that.
    below_join: bool


class Partial(_Partial, total=False):
    """An aggregate that the optimizer rule has split."""

    condition: Expression


class _AlwaysPushed(TypedDict):
    settings: dict[str, str]
    filters: list[Expression]


class Pushed(_AlwaysPushed, total=False):
    """What Python has taken so far. DvScanBuilder.java keeps it, and sends it with each call."""

    limit: int
    aggregation: OfferedAggregation
    schema: StructJson  # Once the scan is built.
    runtime: list[Expression]  # Filters by the keys of a broadcast. They were never offered.
    # The optimizer rule adds these two, in Catalyst's terms.
    computed: list[Expression]
    partial: Partial


class TableDescription(TypedDict):
    name: str
    location: str
    identity: str
    schema: StructJson
    hidden: StructJson
    follows: bool  # Each query then asks for the latest snapshot.
    metrics: dict[str, str]  # Their labels, by name.


class InputFiles(TypedDict):
    files: list[str]


class FiltersTaken(TypedDict):
    taken: list[bool]


class Taken(TypedDict):
    taken: bool


class AggregationTaken(Taken, total=False):
    schema: StructJson


class ColumnStatistics(TypedDict):
    lowest: int
    highest: int
    distinct: int


class Statistics(TypedDict, total=False):
    rows: int
    bytes: int
    columns: dict[str, ColumnStatistics]


class Verdicts(TypedDict):
    verdicts: list[str]


class Weight(TypedDict):
    rows: int  # Before filters on rows. It is 0 where that is not known.
    is_large: bool
    is_filtered: bool
    partitioned_by: list[str]
    keys: list[bool]  # For each column, whether it can give join keys and be filtered by them.


class Keys(TypedDict):
    pieces: list[str]  # In Base64. Each task gives one for each column.


class JoinKeys(Keys):
    column: int


class RuntimeFilterColumns(TypedDict):
    columns: list[str]


class Partitions(TypedDict, total=False):
    """An RDD of tasks travels beside it, if there are any."""

    batch: str  # The whole answer, as a frame in Base64, where the metadata gives it.
    metrics: dict[str, int]
