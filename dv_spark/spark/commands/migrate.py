"""`migrate`: turns a table's delete files into deletes of another kind."""

from pyspark.sql import SparkSession

from dv_spark.errors import ConfigError
from dv_spark.formats.opening import open_snapshot
from dv_spark.formats.table_request import TableRequest
from dv_spark.formats.write_target import through_its_catalog
from dv_spark.model.delete_files import DeleteKind
from dv_spark.model.pending_change import Change
from dv_spark.model.transaction import Intent, Operation, Transaction
from dv_spark.spark.commands.commit_loop import run
from dv_spark.spark.commands.positions import Positions
from dv_spark.spark.commands.result import Result
from dv_spark.spark.conf import session_conf
from dv_spark.spark.table_names import in_session


def migrate_deletes(
    spark: SparkSession, request: TableRequest, to: str, upgrade: bool, dry_run: bool
) -> Result:
    if to not in (DeleteKind.VECTOR.value, DeleteKind.POSITION.value):
        raise ConfigError(f'Cannot migrate to {to!r}. Choose "dv" or "pos".')
    conf = session_conf(spark)
    request = through_its_catalog(in_session(spark, conf, request))
    intent = Intent(Operation.MIGRATE, DeleteKind(to), upgrade, conf.sql)

    def plan() -> tuple[Transaction, Change]:
        transaction = open_snapshot(request).begin(intent)
        absorbs = transaction.snapshot.delete_file_kinds() - {intent.delete_kind}
        deletions = Positions(spark, conf, transaction, dry_run).delete(None, absorbs)
        return transaction, Change(absorbs=absorbs).deleting(deletions)

    return run(spark, conf, plan, dry_run)
