"""Reads what a session says about time zone, storage and `spark.dv.*`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from pyspark.sql import SparkSession

from dv_spark.formats.spark_catalogs import catalog_settings
from dv_spark.formats.table_request import TableRequest
from dv_spark.options import Settings
from dv_spark.planning.calendar_rules import CalendarRules, Rebase
from dv_spark.spark.compat.jvm import (
    JavaObject,
    active_context,
    connect_settings,
    gateway_of,
    has_jvm,
    initial_settings,
    is_spark_3,
    java_context,
    java_of,
    java_session,
)
from dv_spark.spark.compat.keystores import in_keystores
from dv_spark.storage.hadoop_keys import KEYSTORES, PATTERN, PREFIXES, USER, store_keys
from dv_spark.storage.hdfs_settings import with_default_cluster

_HADOOP_PREFIX = "spark.hadoop."


@dataclass(frozen=True, repr=False)
class SessionConf:
    time_zone: str
    hadoop: Mapping[str, str]
    settings: Settings
    has_variant: bool
    sql: Mapping[str, str]
    calendar_rules: CalendarRules

    @property
    def catalogs(self) -> Mapping[str, str]:
        return catalog_settings(self.sql)

    def applied_to(self, request: TableRequest) -> TableRequest:
        hadoop = {**self.hadoop, **request.hadoop}
        if isinstance(request.table, str):
            request = replace(request, table=with_default_cluster(request.table, hadoop))
        return replace(
            request, time_zone=self.time_zone, hadoop=hadoop, spark_catalogs=self.catalogs
        )


def session_conf(spark: SparkSession) -> SessionConf:
    if has_jvm(spark):
        return jvm_session_conf(java_session(spark))
    time_zone = spark.conf.get("spark.sql.session.timeZone") or "UTC"
    return _assemble(time_zone, {}, connect_settings(spark), spark.version)


def jvm_session_conf(session: JavaObject) -> SessionConf:
    context = active_context()
    java, sql_conf = java_of(gateway_of(context)), session.sessionState().conf()
    of_hadoop = java_context(context).hadoopConfiguration()
    hadoop = java.to_dict(of_hadoop.getValByRegex(PATTERN))
    hadoop.setdefault(USER, java_context(context).sparkUser())
    conf = java.to_dict(java.to_java_map(sql_conf.getAllConfs()))
    # The Hadoop configuration has the keys from the start, and may have changed them since.
    initial = initial_settings(context)
    of_stores = tuple(_HADOOP_PREFIX + prefix for prefix in PREFIXES)
    changed = {k: v for k, v in conf.items() if not k.startswith(of_stores) or initial.get(k) != v}
    time_zone = java.zone_name(sql_conf.sessionLocalTimeZone())
    found = _assemble(time_zone, hadoop, changed, context.version)
    if hadoop.get(KEYSTORES) and found.hadoop[KEYSTORES] == hadoop[KEYSTORES]:
        secrets = in_keystores(gateway_of(context).jvm, of_hadoop)
        return replace(found, hadoop={**found.hadoop, **secrets})
    return found


def _assemble(
    time_zone: str, hadoop: Mapping[str, str], conf: Mapping[str, str], version: str
) -> SessionConf:
    merged = store_keys(hadoop) | store_keys(conf, _HADOOP_PREFIX) | store_keys(conf)
    has_variant = not is_spark_3(version)
    rules = calendar_rules(conf, version)
    return SessionConf(time_zone, merged, Settings.from_conf(conf), has_variant, conf, rules)


def calendar_rules(conf: Mapping[str, str], version: str) -> CalendarRules:
    def mode(kind: str) -> Rebase:
        default, key = "CORRECTED", f"parquet.{kind}RebaseModeInRead"
        if is_spark_3(version):
            default = conf.get(f"spark.sql.legacy.{key}", "IN_DOUBT")
        return Rebase(conf.get(f"spark.sql.{key}", default).strip().upper())

    shifts = conf.get("spark.sql.parquet.int96TimestampConversion", "").strip().lower() == "true"
    return CalendarRules(mode("datetime"), mode("int96"), shifts)
