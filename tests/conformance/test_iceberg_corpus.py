from datetime import date
from decimal import Decimal

import pytest

import dv_spark
from tests.support.environment import corpus_cases
from tests.support.reading import canonical, read_all


def assert_answer(names, rows, expected):
    def plain(value):
        return str(value) if isinstance(value, date | Decimal) else value

    assert len(rows) == expected["row_count"]
    if "rows" in expected:
        assert names == [c if isinstance(c, str) else c[0] for c in expected["columns"]]
        assert canonical([plain(v) for v in row] for row in rows) == canonical(expected["rows"])
    if "checks" in expected:
        columns = dict(zip(names, zip(*rows, strict=True), strict=True))
        assert expected["checks"] == {
            "sum(l_orderkey)": sum(columns["l_orderkey"]),
            "rows with l_linenumber%5==0": sum(n % 5 == 0 for n in columns["l_linenumber"]),
        }


def snapshots(expected):
    return [(None, expected), *expected.get("time_travel", {}).items()]


@pytest.mark.parametrize(("path", "expected"), corpus_cases("iceberg"))
def test_batches(path, expected):
    table = path / expected["metadata_file"]
    for version, answer in snapshots(expected):
        rows = read_all(table, version=version, relocate=True)
        assert_answer(rows.schema.names, [list(row.values()) for row in rows.to_pylist()], answer)
    plan = dv_spark.plan(table, relocate=True)
    assert len(plan.files) == expected["live_files"]["data"]
    assert all(file.path.startswith(str(path)) for file in plan.files)
    vectors = {
        f.path: (f.dv.path, f.dv.offset, f.dv.size, list(plan.load_vector(f)))
        for f in plan.files
        if f.dv
    }
    assert vectors == {
        str(path / dv["data_file"]): (
            str(path / dv["file"]),
            dv["offset"],
            dv["size"],
            dv["positions"],
        )
        for dv in expected.get("dvs", ())
    }
    with pytest.raises(dv_spark.ConfigError, match="relocate=True"):
        dv_spark.plan(table)
    if lineage := expected.get("lineage"):
        for version in (None, 2872597867664652808):
            rows = read_all(table, version=version, relocate=True, columns=lineage["columns"])
            assert sorted(list(row.values()) for row in rows.to_pylist()) == lineage["rows"]


@pytest.mark.parametrize(("path", "expected"), corpus_cases("iceberg"))
def test_spark(path, expected, spark):
    for version, answer in snapshots(expected):
        frame = dv_spark.read(
            spark, path / expected["metadata_file"], version=version, relocate=True
        )
        assert_answer(frame.columns, frame.collect(), answer)
        assert frame.count() == answer["row_count"]
