"""`delete` and `migrate`: the writers that add no rows."""

from collections.abc import Sequence
from functools import cache, partial

from pyspark.sql import SparkSession

from dv_spark.errors import ConfigError
from dv_spark.spark.conf import session_conf
from dv_spark.spark.writers.appended import CatchUp
from dv_spark.spark.writers.delete_predicate import matching, reads_the_table
from dv_spark.spark.writers.positions import Positions
from dv_spark.spark.writers.running import Result, begin, begin_on_iceberg, run
from dv_spark.tables.changes import Change, NewDeletes, Transaction
from dv_spark.tables.opening import TableRequest
from dv_spark.tables.snapshot import Snapshot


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
        catch_up = CatchUp(positions, partial(matching, predicate))
        is_entangled = cache(partial(reads_the_table, predicate, matches, positions.location))

        def in_appended(appended: Snapshot) -> Sequence[NewDeletes] | None:
            return None if is_entangled() else catch_up.deletes_in(appended)

        deletes = positions.delete(matches)
        return transaction, Change(
            "delete", deletes, predicate=predicate, isolation=isolation, in_appended=in_appended
        )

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
