"""Runs a job's statements with the flag off and on, and compares all that the job can see."""

import re
import uuid
from dataclasses import dataclass
from functools import cached_property

from pyspark.sql import DataFrame

from tests.support import jars
from tests.support.executions import Scans, watching
from tests.support.reading import canonical

FORMATS = ["delta", "iceberg"] if jars.ICEBERG else ["delta"]
_PROPERTIES = {
    "delta": "'delta.enableDeletionVectors' = 'true', 'delta.columnMapping.mode' = 'name'",
    "iceberg": "'format-version' = '3', "
    + ", ".join(f"'write.{verb}.mode' = 'merge-on-read'" for verb in ("delete", "update", "merge")),
}
_ROWS = """
    SELECT id, int(id % 3) p, if(id % 11 = 0, NULL, concat('n', id % 7)) s,
        cast(id / 4 AS decimal(9, 2)) d, date_add(date'2026-01-01', int(id)) day,
        named_struct('a', id * 2, 'b', string(id)) st, array(id, NULL) a, map('k', id) m
    FROM range(0, 90, 1, 1)
"""
_DELTA_HISTORY = """
    SELECT version, readVersion, operation, isBlindAppend, isolationLevel,
        map_filter(operationMetrics, (key, _) -> key RLIKE
            '^num(Output|Deleted|Updated|Source)Rows|^numTargetRows(Inserted|Updated|Deleted)$')
    FROM history
"""
_ICEBERG_HISTORY = """
    SELECT row_number() OVER (ORDER BY committed_at), operation, summary['added-records']
    FROM {}.snapshots
"""


@dataclass(frozen=True)
class Statement:
    action: object  # SQL, in which braces name a Job's attributes, or a function of a Job.
    is_served: bool
    is_shared: bool = False  # The connector scans too.
    error: str | None = None
    may_fail: bool = False  # Whether it does depends on the connector's version.
    only: str | None = None
    needs: bool = True

    def __str__(self):
        return self.action if isinstance(self.action, str) else _line_of(self.action)


def _line_of(function):
    return f"{function.__name__} at line {function.__code__.co_firstlineno}"


def served(action, **more):
    return Statement(action, True, **more)


def native(action, **more):
    return Statement(action, False, **more)


def both(action, **more):
    return Statement(action, True, is_shared=True, **more)


class Job:
    """A database of its own. `t` has three partitions and deletes, and `u` is a small table."""

    def __init__(self, spark, kind, catalog, folder):
        self.spark, self.kind, self.kept = spark, kind, {}
        self.database = f"job{uuid.uuid4().hex[:8]}"
        self.db = f"{catalog}.{self.database}"
        self.t, self.u, self.v = (f"{self.db}.{name}" for name in "tuv")
        self.using = f"USING {kind} TBLPROPERTIES ({_PROPERTIES[kind]})"
        self.folder = folder / self.database
        self.sql("CREATE NAMESPACE {db}")
        self.sql(f"CREATE TABLE {{t}} {{using}} PARTITIONED BY (p) AS {_ROWS}")
        self.first, self.first_time = self._first_commit()
        self.sql("DELETE FROM {t} WHERE id % 10 = 1")
        self.sql("CREATE TABLE {u} {using} AS SELECT id, int(id % 3) p FROM range(0, 40, 4, 1)")

    def sql(self, text):
        return self.spark.sql(re.sub(r"\{(\w+)\}", lambda name: str(getattr(self, name[1])), text))

    @property
    def read(self):
        return self.spark.read.format(self.kind)

    @cached_property
    def path(self):
        details = dict(row[:2] for row in self.sql("DESCRIBE TABLE EXTENDED {t}").collect())
        return details["Location"]

    def _first_commit(self):
        if self.kind == "delta":
            history = self.sql("DESCRIBE HISTORY {t}").selectExpr("version", "string(timestamp)")
        else:
            history = self.sql("SELECT snapshot_id, string(committed_at) FROM {t}.snapshots")
        return history.first()

    def histories(self):
        found = {}
        for table in self.sql("SHOW TABLES IN {db}").where("NOT isTemporary").collect():
            name = f"{self.db}.{table.tableName}"
            if self.kind == "iceberg":
                found[table.tableName] = self.sql(_ICEBERG_HISTORY.format(name)).collect()
            elif self.spark.catalog.getTable(name).tableType != "VIEW":
                self.sql(f"DESCRIBE HISTORY {name}").createOrReplaceTempView("history")
                rows = self.sql(_DELTA_HISTORY).collect()
                found[table.tableName] = [(*row[:-1], sorted(row[-1].items())) for row in rows]
        return found

    def outcome(self, statement):
        action = statement.action
        try:
            result = self.sql(action) if isinstance(action, str) else action(self)
            if isinstance(result, DataFrame):
                result = result.schema.json(), canonical(result.collect())
        except Exception as error:
            if not (statement.error and re.search(statement.error, str(error))):
                raise
            first_line = str(getattr(error, "java_exception", error)).strip().splitlines()[0]
            result = type(error), re.sub(r"[#\d]+|[0-9a-f-]{36}", "", self._neutral(first_line))
        else:
            assert statement.may_fail or not statement.error, f"no error from {statement}"
        return self._neutral(repr(result))

    def _neutral(self, text):
        return text.replace(self.database, "db")

    def clear_session(self):
        self.spark.catalog.clearCache()
        for view in self.spark.sql("SHOW VIEWS").where("isTemporary").collect():
            self.spark.catalog.dropTempView(view.viewName)


def compare(statements, plain, flagged, configured):
    """The two jobs may be one, if the statements change nothing."""
    statements = [each for each in statements if each.needs and each.only in (None, plain.kind)]
    plain.clear_session()  # Another test's view named `t` would hide the job's table.
    with configured({"spark.dv.enabled": "false"}):
        expected = [plain.outcome(statement) for statement in statements]
    plain.clear_session()
    differences = []
    with configured({"spark.dv.enabled": "true", "spark.dv.minScanBytes": "0"}):
        for statement, theirs in zip(statements, expected, strict=True):
            with watching(flagged.spark) as seen:
                ours = flagged.outcome(statement)
            is_served, is_shared = Scans.OURS in seen.scans, Scans.THEIRS in seen.scans
            if ours != theirs:
                differences.append(f"{statement}: {ours} instead of {theirs}")
            if is_served != statement.is_served or (is_served and is_shared != statement.is_shared):
                differences.append(f"{statement}: scanned by {seen.scans}")
    flagged.clear_session()
    assert not differences, "\n".join(differences)
    if plain is not flagged:
        assert flagged.histories() == plain.histories() != {}
