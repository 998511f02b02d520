"""Lets a connector's writes refresh the cached DataFrames that the flag serves.

After a write, a connector refreshes each cached plan that holds its own relation for the table.
So a DataFrame that may be cached gets that relation, in a join that removes no row. Spark's
optimiser drops the join before it does anything else.
"""

from collections.abc import Mapping

from pyspark.sql import DataFrame

from dv_spark.spark.compat import jvm_of
from dv_spark.spark.flag.connectors import Connector

_TIE_COLUMN = "dv_spark_tie_"
# By a view's identity: the connector that would have read it, and with which options.
_native_reads: dict[str, tuple[Connector, Mapping[str, str]]] = {}


def remember(identity: str, connector: Connector, options: Mapping[str, str]) -> None:
    _native_reads[identity] = connector, options


def tie(frame: DataFrame) -> None:
    """Changes the DataFrame in place, since `cache()` returns the very same object."""
    if not _native_reads or frame.isStreaming:
        return
    spark = frame.sparkSession
    jvm = jvm_of(spark)
    untied = jvm.dvspark.DvTable.untied(frame._jdf.queryExecution().analyzed(), _TIE_COLUMN)
    for identity in _native_reads.keys() & set(untied):
        connector, options = _native_reads[identity]
        native = spark._jsparkSession.read().format(connector.name).options(dict(options)).load()
        marker = jvm.org.apache.spark.sql.types.StructType().add(_TIE_COLUMN + identity, "int")
        empty = spark._jsparkSession.createDataFrame([], marker)
        always = jvm.org.apache.spark.sql.functions.lit(True)
        frame._jdf = frame._jdf.join(empty.crossJoin(native), always, "left_anti")
