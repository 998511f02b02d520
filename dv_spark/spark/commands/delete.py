"""`delete`: gives new deletes to the files that hold matching rows."""

from dataclasses import replace
from functools import partial

from pyspark.sql import SparkSession

from dv_spark.errors import ConfigError
from dv_spark.formats.opening import open_snapshot
from dv_spark.formats.table_request import TableRequest
from dv_spark.formats.write_target import through_its_catalog
from dv_spark.model.delete_files import DeleteKind
from dv_spark.model.pending_change import Change
from dv_spark.model.transaction import Intent, Operation, Transaction
from dv_spark.spark.commands.commit_loop import run
from dv_spark.spark.commands.concurrent_appends import CatchUp
from dv_spark.spark.commands.delete_predicate import matching, reads_the_table
from dv_spark.spark.commands.positions import Positions
from dv_spark.spark.commands.result import Result
from dv_spark.spark.compat import session_caches
from dv_spark.spark.compat.connectors import with_public_log_stores
from dv_spark.spark.conf import session_conf
from dv_spark.spark.table_names import in_session


def delete_rows(
    spark: SparkSession,
    request: TableRequest,
    predicate: str,
    mode: str,
    upgrade: bool,
    dry_run: bool,
) -> Result:
    if not isinstance(predicate, str) or not predicate.strip():
        raise ConfigError(
            'Give the predicate as Spark SQL, such as "id < 10", or "true" for all rows.'
        )
    if mode not in (DeleteKind.VECTOR.value, DeleteKind.POSITION.value):
        raise ConfigError(f'Unknown delete_mode {mode!r} for a delete. Choose "dv" or "pos".')
    conf = session_conf(spark)
    request = through_its_catalog(in_session(spark, conf, request))
    intent = Intent(Operation.DELETE, DeleteKind(mode), upgrade, with_public_log_stores(conf.sql))

    def plan() -> tuple[Transaction, Change]:
        transaction = open_snapshot(request).begin(intent)
        positions = Positions(spark, conf, transaction, dry_run)
        matches = matching(predicate, positions)
        change = Change(predicate=predicate)
        if reads_the_table(predicate, matches, positions.location):
            # A connector's cache would show the subquery older rows than those that it judges.
            session_caches.refresh(spark, conf.sql, transaction.snapshot)
            matches = matching(predicate, positions)
        else:
            catch_up = CatchUp(positions, partial(matching, predicate))
            change = replace(change, in_appended=catch_up.deletes_in)
        return transaction, change.deleting(positions.delete(matches))

    return run(spark, conf, plan, dry_run)
