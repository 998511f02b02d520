"""`delete` and `migrate`: the writers that add no rows."""

from dataclasses import replace
from functools import partial

from pyspark.sql import SparkSession

from dv_spark.errors import ConfigError
from dv_spark.formats.request import TableRequest
from dv_spark.model.transaction import Change, Transaction
from dv_spark.spark.commands import session_caches
from dv_spark.spark.commands.appended import CatchUp
from dv_spark.spark.commands.commit_loop import Result, begin, begin_on_iceberg, run
from dv_spark.spark.commands.delete_predicate import matching, reads_the_table
from dv_spark.spark.commands.positions import Positions
from dv_spark.spark.conf import session_conf


def delete_rows(
    spark: SparkSession, request: TableRequest, predicate: str, upgrade: bool, dry_run: bool
) -> Result:
    if not isinstance(predicate, str) or not predicate.strip():
        raise ConfigError(
            'Give the predicate as Spark SQL, such as "id < 10", or "true" for all rows.'
        )
    conf = session_conf(spark)

    def plan() -> tuple[Transaction, Change]:
        transaction = begin(conf.applied_to(request), conf, "dv", upgrade)
        isolation = transaction.isolation_of("delete")
        positions = Positions(spark, conf, transaction, dry_run)
        matches = matching(predicate, positions)
        change = Change("delete", predicate=predicate, isolation=isolation)
        if reads_the_table(predicate, matches, positions.location):
            # A connector's cache would show the subquery older rows than those that it judges.
            session_caches.refresh(spark, conf, transaction.snapshot)
            matches = matching(predicate, positions)
        else:
            catch_up = CatchUp(positions, partial(matching, predicate))
            change = replace(change, in_appended=catch_up.deletes_in)
        return transaction, replace(change, deletes=positions.delete(matches))

    return run(spark, conf, plan, dry_run)


def migrate_deletes(
    spark: SparkSession, request: TableRequest, to: str, upgrade: bool, dry_run: bool
) -> Result:
    if to not in ("dv", "pos"):
        raise ConfigError(f'Cannot migrate to {to!r}. Choose "dv" or "pos".')
    conf = session_conf(spark)

    def plan() -> tuple[Transaction, Change]:
        transaction = begin_on_iceberg(conf.applied_to(request), conf, to, upgrade)
        kinds = transaction.snapshot.delete_file_kinds()
        absorbs = tuple(kind for kind in kinds if to == "dv" or kind == "equality")
        deletes = Positions(spark, conf, transaction, dry_run).delete(None, absorbs)
        return transaction, Change("migrate", deletes, absorbs=absorbs)

    return run(spark, conf, plan, dry_run)
