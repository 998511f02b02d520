"""What the start-up hook calls, once a session has had `spark.dv.enabled` on."""

import re
from collections.abc import Callable

from pyspark.errors import IllegalArgumentException
from pyspark.sql import DataFrame, SparkSession

from dv_spark.spark.bridge.data_source import install_source
from dv_spark.spark.compat.jvm import made_active
from dv_spark.spark.flag import session
from dv_spark.spark.flag.stand_in.opening import error_behind

_TABLE_BY_PATH = re.compile(r"\bdv\s*\.\s*`[^`]*/")


def settings_changed(spark: SparkSession, is_on: bool) -> None:
    if is_on:
        session.switch_on(spark)
    else:
        session.switch_off(spark)


def load(spark: SparkSession, run: Callable[[], DataFrame]) -> DataFrame:
    """A stand-in's failure has passed through the JVM as text, and is raised as itself."""
    try:
        with made_active(spark):
            return run()
    except IllegalArgumentException as relayed:
        if error := error_behind(str(relayed)):
            raise error from None
        raise


def before_sql(spark: SparkSession, text: str) -> None:
    """Adds the catalog `dv` only once a query names it, since it would hide a database `dv`."""
    if (
        _TABLE_BY_PATH.search(text)
        and not spark.conf.get("spark.sql.catalog.dv", None)
        and not spark.catalog.databaseExists("dv")
    ):
        install_source(spark)
