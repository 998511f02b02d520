"""The rows that a change feed shows for an upsert."""

from collections.abc import Sequence

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from dv_spark.model.schema import Column
from dv_spark.spark.commands.upsert.last_per_key import Changes
from dv_spark.spark.commands.upsert.stored_rows import ROW_ID, StoredRows
from dv_spark.spark.commands.upsert.table_shape import IS_DELETE, value_names

CHANGE_TYPE = Column("_change_type", "string", stored_names=("_change_type",))


def feed_rows(changes: Changes, stored: DataFrame, address: Sequence[str]) -> DataFrame:
    """The table's columns, then `CHANGE_TYPE`. `stored` has every column of the replaced rows.

    Of several rows with one key, the one whose id lives on is updated, and the others are deleted.
    """
    old = StoredRows(changes)
    first_by = [name for name in (ROW_ID, *address) if name in stored.columns]
    nth = F.row_number().over(Window.partitionBy(*old.keys).orderBy(*first_by))
    verdicts = changes.small(changes.rows.select(*changes.keys, IS_DELETE))
    before = stored.withColumn("nth", nth).join(verdicts, old.same_key())
    is_updated = (F.col("nth") == 1) & ~F.col(IS_DELETE)
    after = old.beside(changes.new_rows(), stored, F.count("*").alias("replaced"))
    return (
        before.select(
            *map(old.name_of, changes.columns),
            F.when(is_updated, "update_preimage").otherwise("delete"),
        )
        .union(
            after.select(
                *value_names(changes.columns),
                F.when(F.col("replaced").isNull(), "insert").otherwise("update_postimage"),
            )
        )
        .toDF(*value_names(changes.columns), "change_type")
    )
