"""Decides, while Spark optimises a query, whose scan each table gets."""

from dataclasses import replace

from dv_spark.errors import CorruptVectorError, DvError, UnsupportedTableError
from dv_spark.model.predicates import TRUE, Predicate, all_of
from dv_spark.model.schema import Matching
from dv_spark.options import Settings
from dv_spark.planning.query import Query
from dv_spark.planning.table_view import TableView
from dv_spark.spark.bridge.callback import Callback
from dv_spark.spark.bridge.expressions import to_predicate
from dv_spark.spark.bridge.messages import InputFiles, Pushed, TableDescription
from dv_spark.spark.bridge.planner import TablePlanner, input_files
from dv_spark.spark.bridge.pushed_queries import PushedQueries
from dv_spark.spark.compat.jvm import JavaObject, active_context
from dv_spark.spark.flag import reports
from dv_spark.spark.flag.session_settings import require_followed_settings
from dv_spark.spark.flag.swap.columns import matching_columns
from dv_spark.spark.flag.swap.messages import NamedTable, ResolvedTable, ScanUse, Session, TooSmall
from dv_spark.spark.flag.swap.open_tables import OpenTables
from dv_spark.spark.flag.swap.stores import request_for, require_readable_files
from dv_spark.spark.worker import workers_have_package


class _NoGain(UnsupportedTableError):
    pass


class Decider(Callback):
    def __init__(self) -> None:
        self._tables = OpenTables()

    def on_offer(
        self,
        objects: JavaObject,
        table: ResolvedTable,
        use: ScanUse,
        session: Session,
        has_company: bool | None = None,
    ) -> TableDescription | TooSmall | None:
        """None leaves the scan to the connector. `TooSmall` asks for `has_company`."""
        settings = Settings.from_conf(session["settings"])
        try:
            planner = self._planner(table, use, session, settings, bool(has_company))
        except CorruptVectorError:
            raise  # The connector might read such a table, and return deleted rows.
        except Exception as reason:
            if isinstance(reason, _NoGain) and has_company is None:
                return {"unless_beside": settings.min_scan_bytes}
            # Another library's message may quote a secret.
            text = str(reason) if isinstance(reason, DvError) else f"{type(reason).__name__}."
            self.on_leave(objects, table, text)
            return None
        objects.add(planner)
        return planner.describe()

    def on_size(self, objects: JavaObject, table: ResolvedTable, session: Session) -> int:
        return self._tables.open(table, request_for(table, session)).file_bytes

    def on_leave(self, objects: JavaObject, table: NamedTable, reason: str) -> None:
        reports.left_to_connector(table["format"], table["name"], reason)

    def on_unknown(self, objects: JavaObject, what: str) -> None:
        reports.unknown_version(what)

    def _planner(
        self,
        table: ResolvedTable,
        use: ScanUse,
        session: Session,
        settings: Settings,
        has_company: bool,
    ) -> TablePlanner:
        """Raises now whatever a task would find once it is too late to choose the connector."""
        require_followed_settings(session["settings"])
        if use["wants_file_blocks"]:
            raise UnsupportedTableError("The query asks where the connector would split its files.")
        if settings.min_scan_bytes and not table["may_have_deletes"]:
            size = None if has_company else table.get("bytes")
            _require_a_gain(use, size, bool(use["filters"]), settings)
        request = request_for(table, session)
        snapshot = self._tables.open(table, request)
        columns = matching_columns(snapshot, use["columns"])
        view = TableView(snapshot, columns, TRUE, request.time_zone, request)
        planner = _SwappedPlanner(view, table["name"], use, session, settings)
        if settings.min_scan_bytes and not (table["may_have_deletes"] and snapshot.has_deletes):
            query = planner.planned
            size = None if has_company else query.file_bytes
            _require_a_gain(use, size, bool(query.spec.predicate.terms), settings)
        require_readable_files(table, snapshot, planner.predicate)
        if not workers_have_package(active_context()):
            raise UnsupportedTableError("The executors' Python cannot import dv_spark.")
        return planner


def _require_a_gain(use: ScanUse, size: int | None, filters_rows: bool, settings: Settings) -> None:
    """For a table without deletes. A task in Python starts later than one in the JVM."""
    is_answered_early = (use["is_limited"] or use["wants_only_statistics"]) and not filters_rows
    if is_answered_early or (size is not None and size < settings.min_scan_bytes):
        raise _NoGain(
            "It has no deletes and the query reads little, so the connector is faster. "
            "spark.dv.minScanBytes=0 serves every scan."
        )


class _SwappedQueries(PushedQueries):
    def filtered(self, pushed: Pushed) -> Query:
        query = super().filtered(pushed)
        is_exact = pushed["settings"].get("spark.sql.caseSensitive", "").strip().lower() == "true"
        if is_exact and query.spec.matching is Matching.NAME:
            return replace(query, spec=replace(query.spec, matching=Matching.EXACT_NAME))
        return query


class _SwappedPlanner(TablePlanner):
    _queries_type = _SwappedQueries

    def __init__(
        self, view: TableView, name: str, use: ScanUse, session: Session, settings: Settings
    ) -> None:
        super().__init__(view)
        self._name = name
        taken = [each for each in use["filters"] if self._is_exact(each)]
        self._expected: Pushed = {
            "settings": session["settings"],
            "filters": taken if settings.push_filters else [],
        }

    @property
    def predicate(self) -> Predicate:
        return all_of(
            to_predicate(each, self._view.all_columns) for each in self._expected["filters"]
        )

    @property
    def planned(self) -> Query:
        """Spark is about to push the same filters, so the files are not picked twice."""
        return self._queries.filtered(self._expected)

    def describe(self) -> TableDescription:
        return {**super().describe(), "name": f"dv {self._name}@{self._view.snapshot.version}"}

    def on_files(self, objects: JavaObject) -> InputFiles:
        return input_files(self.planned) if self._view.snapshot.lists_input_files else {"files": []}
