"""Shorthands for reading a table and comparing rows."""

import pyarrow as pa

import dv_spark
from dv_spark.execution.metrics import Metrics
from dv_spark.execution.scan import scan
from dv_spark.formats.table_request import TableRequest
from dv_spark.model.schema import arrow_schema
from dv_spark.options import Settings
from dv_spark.planning.query import Query
from dv_spark.planning.table_view import open_table
from dv_spark.planning.tasks import unpack_tasks


def read_all(table, **options):
    return dv_spark.plan(table, **options).batches().read_all()


def live_ids(table, **options):
    return sorted(read_all(table, **options)["id"].to_pylist())


def spark_ids(frame):
    return sorted(row.id for row in frame.collect())


def scan_tasks(table, settings=None, slots=1, limit=None, **options):
    """Runs the tasks that Spark would, here. Returns their rows and metrics."""
    query = Query.of(open_table(TableRequest(table, **options)), Settings(**settings or {}))
    query = query if limit is None else query.with_limit(limit)
    metrics, schema = Metrics(), arrow_schema(query.spec.columns)
    scanned = scan(query.spec, unpack_tasks(query.tasks(slots)), metrics)
    return pa.Table.from_batches([rows.to_batch(schema) for rows in scanned], schema), metrics


def canonical(rows):
    """Rows as sorted text, in which NaN equals NaN and -0.0 differs from 0.0."""
    return sorted(map(repr, rows))


def assert_same_frames(actual, expected):
    assert actual.schema.jsonValue() == expected.schema.jsonValue()
    assert canonical(actual.collect()) == canonical(expected.collect())


def physical_plan(frame):
    return frame._jdf.queryExecution().executedPlan().toString()
