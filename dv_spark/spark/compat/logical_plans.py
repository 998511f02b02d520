"""Tells which tables a logical plan reads, through a connector or through dv_spark."""

from collections.abc import Iterator
from dataclasses import dataclass

from dv_spark.spark.compat.jvm import JavaObject, class_of, field_of, is_a, items
from dv_spark.storage import paths

_FILES = "org.apache.spark.sql.execution.datasources.HadoopFsRelation"


@dataclass(frozen=True)
class Source:
    """A leaf of a plan."""

    location: str
    is_pinned: bool = False  # It stays on its snapshot, whatever is committed.
    iceberg_table: JavaObject = None


def leaves(plan: JavaObject) -> Iterator[JavaObject]:
    """Those of its subqueries too."""
    for part in (plan, *items(plan.subqueriesAll())):
        yield from items(part.collectLeaves())


def sources(plan: JavaObject, location: str) -> list[Source]:
    """One for each time that the plan reads the table at this location."""
    found = (source for leaf in leaves(plan) for source in _sources_of(leaf))
    return [source for source in found if paths.are_same(source.location, location)]


def _sources_of(leaf: JavaObject) -> Iterator[Source]:
    kind = class_of(leaf)
    if kind == "LogicalRelation" and is_a(leaf.relation(), _FILES):
        for root in items(leaf.relation().location().rootPaths()):
            yield Source(root.toString())
    elif kind == "DataSourceV2Relation":
        table = leaf.table()
        if is_a(table, "dvspark.DvTable"):
            yield Source(field_of(table, "location"), not field_of(table, "follows"))
        elif is_a(table, "org.apache.spark.sql.delta.catalog.DeltaTableV2"):
            yield Source(table.deltaLog().dataPath().toString())
        elif is_a(table, "org.apache.iceberg.spark.source.SparkTable"):
            yield Source(table.table().location(), iceberg_table=table.table())
