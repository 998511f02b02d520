"""Lets a connector's writes refresh the cached DataFrames that the flag serves.

After a write, a connector refreshes each cached plan that holds its own relation for the table.
So a DataFrame that may be cached gets that relation, in a join that removes no row. Spark's
optimiser drops the join before it does anything else.
"""

from collections.abc import Mapping
from typing import Any

_TIE_COLUMN = "dv_spark_tie_"
# By a view's identity: the format and options with which the connector would have read it.
_native_reads: dict[str, tuple[str, Mapping[str, str]]] = {}


def remember(identity: str, kind: str, options: Mapping[str, str]) -> None:
    _native_reads[identity] = kind, options


def tie(frame: Any) -> None:
    """Changes the DataFrame in place, since `cache()` returns the very same object."""
    if not _native_reads or frame.isStreaming:
        return
    spark = frame.sparkSession
    untied = spark._jvm.dvspark.DvTable.untied(frame._jdf.queryExecution().analyzed(), _TIE_COLUMN)
    for identity in _native_reads.keys() & set(untied):
        kind, options = _native_reads[identity]
        native = spark._jsparkSession.read().format(kind).options(dict(options)).load()
        marker = spark._jvm.org.apache.spark.sql.types.StructType().add(
            _TIE_COLUMN + identity, "int"
        )
        empty = spark._jsparkSession.createDataFrame([], marker)
        always = spark._jvm.org.apache.spark.sql.functions.lit(True)
        frame._jdf = frame._jdf.join(empty.crossJoin(native), always, "left_anti")
