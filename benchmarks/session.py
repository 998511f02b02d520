"""One Spark session for all arms, with the peers' jars."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from pyspark.sql import SparkSession

from tests.support import jars

CORES = 2
_S3A = ["org.apache.hadoop:hadoop-aws:3.4.2", "software.amazon.awssdk:bundle:2.29.52"]
COMET_CONF = {
    **jars.COMET_CONF,
    "spark.comet.enabled": "false",
    "spark.comet.scan.icebergNative.enabled": "true",
}


@contextmanager
def spark_session(
    slots: int = CORES, extra: Mapping[str, str] | None = None
) -> Iterator[SparkSession]:
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    os.environ.update(AWS_EC2_METADATA_DISABLED="true")
    conf = {
        **jars.CONNECTOR_CONF,
        # Iceberg's AWS SDK is the newer one, so it goes first.
        "spark.driver.extraClassPath": jars.class_path(
            [*jars.DELTA, *jars.ICEBERG, *_S3A, jars.COMET]
        ),
        "spark.driver.memory": "8g",
        "spark.default.parallelism": str(CORES),
        "spark.sql.shuffle.partitions": str(CORES),
        "spark.log.level": "ERROR",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        **(extra or {}),
    }
    spark = SparkSession.builder.master(f"local[{slots}]").config(map=conf).getOrCreate()
    try:
        yield spark
    finally:
        spark.stop()


def forget_delta_logs(spark: SparkSession) -> None:
    spark._jvm.org.apache.spark.sql.delta.DeltaLog.clearCache()
