"""Makes the DataFrame of a range's changes."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from pyspark.sql import DataFrame, SparkSession

from dv_spark.errors import ConfigError
from dv_spark.formats.table_request import TableRequest
from dv_spark.model.predicates import TRUE, Mask
from dv_spark.model.schema import Column, find
from dv_spark.planning.change_snapshot import ChangeSnapshot
from dv_spark.planning.changes import ADDED_COLUMNS, End, plan_changes
from dv_spark.planning.table_view import TableView
from dv_spark.spark.bridge.data_source import read_view
from dv_spark.spark.commands.changes.cancelling import net_changes
from dv_spark.spark.commands.changes.expiry import with_all_files
from dv_spark.spark.conf import session_conf
from dv_spark.spark.table_names import in_session


def read_changes(
    spark: SparkSession,
    request: TableRequest,
    since: End,
    until: End,
    keys: Sequence[str] | str | None,
) -> DataFrame:
    conf = session_conf(spark)
    request = in_session(spark, conf, request)
    plan = plan_changes(request, since, until)
    key_names = _key_names(plan.columns, keys)
    plan = with_all_files(spark, plan)

    def scan(columns: Sequence[Column], wanted: Mask) -> DataFrame:
        identity, shown = plan.identity_of(wanted), (*columns, *ADDED_COLUMNS)
        snapshot = ChangeSnapshot(plan.end, identity, shown, plan.files.filter(wanted))
        return read_view(spark, TableView(snapshot, shown, TRUE, request.time_zone, request), conf)

    parts, is_two_sided = [], plan.is_two_sided
    if not (len(is_two_sided) and is_two_sided.all()):
        parts.append(scan(plan.columns, np.logical_not(is_two_sided)))
    if is_two_sided.any():
        parts.append(net_changes(lambda shown: scan(shown, is_two_sided), plan.columns, key_names))
    return reduce(lambda first, second: first.union(second), parts)


def _key_names(columns: Sequence[Column], keys: Sequence[str] | str | None) -> set[str]:
    names = [keys] if isinstance(keys, str) else list(keys or ())
    if keys is not None and not (names and all(isinstance(name, str) for name in names)):
        raise ConfigError('Give keys as a list of column names, such as keys=["id"], or as None.')
    return {find(columns, name).name for name in names}
