"""Shorthands for the changes of a table."""

import dv_spark


def changed(spark, table, *ends, columns=("id",), **options):
    """Sorted tuples of the version, the kind of change and the columns."""
    frame = dv_spark.changes(spark, table, *ends, **options)
    rows = frame.select("_commit_version", "_change_type", *columns).collect()
    return sorted(map(tuple, rows), key=repr)


def of(version, change, *ids):
    return [(version, change, each) for each in ids]
