"""The types of pyspark that the public signatures name. Import them under `TYPE_CHECKING`."""

from pyspark import RDD
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

__all__ = ["RDD", "DataFrame", "SparkSession", "StructType"]
