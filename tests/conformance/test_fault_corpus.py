"""Healthy tables that are easy to misread, or to refuse."""

import json

import pytest

from tests.support.environment import corpus_cases
from tests.support.reading import read_all


@pytest.mark.parametrize(("path", "expected"), corpus_cases("faults"))
def test_rows(path, expected):
    filters = [tuple(condition) for condition in expected.get("filters", ())]
    rows = read_all(path, filters=filters or None).to_pylist()
    assert json.loads(json.dumps(rows, default=str)) == expected["rows"]
