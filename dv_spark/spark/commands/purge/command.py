"""Chooses files, rewrites them once, and commits them on whatever the table has become."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real

from pyspark.sql import SparkSession

from dv_spark.errors import CommitConflictError, ConfigError
from dv_spark.execution.write.data_files import Layout
from dv_spark.execution.write.delete_files import Destination
from dv_spark.formats.opening import open_snapshot
from dv_spark.formats.table_request import TableRequest
from dv_spark.formats.write_target import through_its_catalog
from dv_spark.model.pending_change import Change
from dv_spark.model.snapshot import Snapshot
from dv_spark.model.transaction import Intent, Operation, Transaction
from dv_spark.model.user_filters import Filters, parse_filters
from dv_spark.planning.rewrites import Bin, pack_bins
from dv_spark.planning.spec import ScanSpec
from dv_spark.spark.commands.commit_loop import run
from dv_spark.spark.commands.purge.executors import Executors
from dv_spark.spark.commands.purge.rewrite import Rewrite, removal
from dv_spark.spark.commands.purge.selection import Selection, select
from dv_spark.spark.commands.result import Result
from dv_spark.spark.compat.connectors import with_public_log_stores
from dv_spark.spark.conf import SessionConf, session_conf
from dv_spark.spark.table_names import in_session


@dataclass(frozen=True)
class PurgeResult(Result):
    """Readers see no change, so no row counts as deleted or added."""

    rows_purged: int = 0
    bytes_removed: int = 0
    bytes_added: int = 0


def purge_table(
    spark: SparkSession,
    request: TableRequest,
    min_deleted: float,
    filters: Filters | None,
    dry_run: bool,
) -> PurgeResult:
    if isinstance(min_deleted, bool) or not (
        isinstance(min_deleted, Real) and 0 <= min_deleted <= 1
    ):
        raise ConfigError(
            f"min_deleted is {min_deleted!r}. Give a share from 0 to 1, such as 0.2 for 20%."
        )
    conf = session_conf(spark)
    request = through_its_catalog(in_session(spark, conf, request))
    purge = _Purge(spark, conf, request, float(min_deleted), filters)
    return purge.estimate() if dry_run else purge.run()


class _Purge:
    def __init__(
        self,
        spark: SparkSession,
        conf: SessionConf,
        request: TableRequest,
        min_deleted: float,
        filters: Filters | None,
    ) -> None:
        self._spark, self._conf, self._request = spark, conf, request
        self._min_deleted, self._filters = min_deleted, filters
        self._rewrite: Rewrite | None = None
        self._change = Change()

    def estimate(self) -> PurgeResult:
        transaction = self._begin(dry_run=True)
        layout, executors = self._tools(transaction)
        selection, bins = self._choose(transaction, layout, executors)
        result = _result(Change(removed=list(map(removal, selection.files))), selection)
        sizes = [each.size for each in bins if each.size]
        return replace(result, files_added=len(sizes), bytes_added=round(sum(sizes)))

    def run(self) -> PurgeResult:
        try:
            version = run(self._spark, self._conf, self._plan, False).version
        except CommitConflictError:
            self._discard()
            raise
        if self._rewrite is None:
            return PurgeResult()
        self._rewrite.discard(but=self._change.files)
        return replace(_result(self._change, self._rewrite.selection), version=version)

    def _plan(self) -> tuple[Transaction, Change]:
        try:
            transaction = self._begin(dry_run=False)
            self._change = self._change_for(transaction)
        except Exception:  # No commit is under way, so nothing names the files.
            self._discard()
            raise
        return transaction, self._change

    def _change_for(self, transaction: Transaction) -> Change:
        layout, executors = self._tools(transaction)
        earlier = self._rewrite
        change = earlier.change_for(transaction, executors, layout) if earlier else None
        if change is None:
            self._discard()
            selection, bins = self._choose(transaction, layout, executors)
            self._rewrite = Rewrite(executors, layout, selection, bins)
            change = self._rewrite.change()
        is_useful = change.removed or _retires_delete_files(transaction.snapshot, change)
        return change if is_useful else Change()

    def _discard(self) -> None:
        if self._rewrite:
            self._rewrite.discard()
        self._rewrite = None

    def _begin(self, dry_run: bool) -> Transaction:
        settings = with_public_log_stores(self._conf.sql)
        intent = Intent(Operation.PURGE, session_settings=settings, dry_run=dry_run)
        return open_snapshot(self._request).begin(intent)

    def _tools(self, transaction: Transaction) -> tuple[Layout, Executors]:
        snapshot, rules = transaction.snapshot, transaction.new_file_rules()
        columns = snapshot.columns + rules.row_id_columns
        spec = ScanSpec(
            snapshot.store,
            snapshot.matching,
            columns,
            self._conf.settings,
            delete_rules=snapshot.delete_rules,
            calendar_rules=self._conf.calendar_rules if snapshot.rebases_dates else None,
        )
        layout = Layout(Destination.of(transaction, False), columns, rules)
        return layout, Executors(self._spark, spec)

    def _choose(
        self, transaction: Transaction, layout: Layout, executors: Executors
    ) -> tuple[Selection, Sequence[Bin]]:
        snapshot = transaction.snapshot
        predicate = parse_filters(self._filters, snapshot.columns, self._conf.time_zone)
        selection = select(executors, snapshot, predicate, self._min_deleted)
        partitions = transaction.partitions_of(selection.files) if selection.files else []
        target = layout.rules.target_bytes
        return selection, pack_bins(selection.live_bytes, partitions, target, executors.slots)


def _retires_delete_files(snapshot: Snapshot, change: Change) -> bool:
    """Whether all the delete files of some kind delete nothing, which is worth a commit alone."""
    if not change.intact:
        return False
    files = snapshot.files()
    return any(
        change.intact >= set(files.filter(files.has_deletes({kind})).paths.to_pylist())
        for kind in snapshot.delete_file_kinds()
    )


def _result(change: Change, selection: Selection) -> PurgeResult:
    removed = {each.data_file for each in change.removed}
    paths, sizes = selection.files.paths.to_pylist(), selection.files.sizes.to_pylist()
    numbers = [number for number, path in enumerate(paths) if path in removed]
    return PurgeResult(
        files_added=len(change.files),
        files_removed=len(removed),
        vectors_added=sum(bool(f.deletes and f.deletes.offset is not None) for f in change.files),
        vectors_retired=sum(each.had_vector for each in change.removed),
        rows_purged=sum(selection.stored_rows[n] - selection.live_rows[n] for n in numbers),
        bytes_removed=sum(sizes[number] for number in numbers),
        bytes_added=sum(file.size for file in change.files),
    )
