"""What a scan tells Spark's optimizer of its size and its columns."""

from dv_spark.model.column_kinds import Kind
from dv_spark.model.schema import Column, Reference
from dv_spark.planning.estimates import size_of, span_of
from dv_spark.planning.query import Query
from dv_spark.spark.bridge.messages import Statistics

# Spark's `defaultSize`, where it is not the width of Arrow's type.
_SPARKS_WIDTHS = {
    **dict.fromkeys((Kind.BOOLEAN, Kind.VOID), 1),
    **dict.fromkeys((Kind.BINARY, Kind.GEOMETRY, Kind.GEOGRAPHY), 100),
    Kind.STRING: 20,
    Kind.DECIMAL: 8,
}


def statistics(query: Query, row_bytes: int, by_column: bool) -> Statistics:
    size = size_of(query, row_bytes, sum(map(_width, query.view.snapshot.columns)))
    if size is None:
        return {}
    found: Statistics = {"rows": size.rows, "bytes": size.bytes, "columns": {}}
    for column in query.spec.columns if by_column and not query.spec.aggregation else ():
        if (span := span_of(query, Reference((column,)))) and span.width:
            found["columns"][column.name] = {
                "lowest": span.lowest,
                "highest": span.highest,
                "distinct": min(span.width, size.rows),
            }
    return found


def _width(column: Column) -> int:
    primitives = (part for part in column.walk() if part.is_primitive)
    return sum(_SPARKS_WIDTHS.get(part.kind) or part.arrow_type.byte_width for part in primitives)
