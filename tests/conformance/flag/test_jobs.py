"""The same job with the flag off and on gives the same rows, errors and history."""

from functools import cache

import pytest

from tests.conformance.flag import reading_statements as reading
from tests.conformance.flag import writing_statements as writing
from tests.conformance.flag.jobs import FORMATS, compare

READING = {
    "queries": reading.QUERIES,
    "past": reading.IN_THE_PAST,
    "metadata": reading.METADATA_COLUMNS,
}
WRITING = {
    "writes": writing.WRITES,
    "schemas": writing.SCHEMA_CHANGES,
    "caches": writing.CACHES,
    "streams": writing.STREAMS,
    "branches": writing.BRANCHES,
}


# delta-spark takes about a second for each statement.
LONG = {("delta", part) for part in ("queries", "writes", "schemas", "caches", "streams")}


def cases(parts):
    return [
        pytest.param(kind, part, marks=[pytest.mark.long] * ((kind, part) in LONG))
        for kind in FORMATS
        for part in parts
        if (kind, part) != ("delta", "branches")
    ]


@pytest.fixture(scope="module")
def shared_job(new_job):
    return cache(new_job)


@pytest.mark.parametrize(("kind", "part"), cases(READING))
def test_reading(shared_job, configured, kind, part):
    compare(READING[part], shared_job(kind), shared_job(kind), configured)


@pytest.mark.parametrize(("kind", "part"), cases(WRITING))
def test_writing(new_job, configured, kind, part):
    compare(WRITING[part], new_job(kind), new_job(kind), configured)
