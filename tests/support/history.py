import dv_spark

_COUNTS = ["rows_added", "rows_deleted", "vectors_added", "vectors_retired"]


def counts(table, **options):
    """Those of each commit, oldest first."""
    found = dv_spark.history(table, **options).select(_COUNTS).to_pylist()
    return [tuple(commit.values()) for commit in reversed(found)]
