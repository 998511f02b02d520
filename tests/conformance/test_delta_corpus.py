import shutil
from datetime import datetime, timezone
from urllib.parse import quote

import pyarrow.parquet as pq
import pytest

import dv_spark
from tests.support.environment import CORPUS, corpus_cases
from tests.support.reading import canonical, live_ids, read_all

# Where each table's writer was, for partition timestamps that have no zone.
ZONES = {"data-reader-partition-values": "America/Los_Angeles"}
needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason="the corpus is absent")


def prepared(path, expected, scratch):
    if not expected.get("needs_setup"):
        return path
    copy = shutil.copytree(path, scratch / "copy", copy_function=shutil.copyfile)
    commit = copy / "_delta_log" / f"{0:020}.json"
    folder = quote(str(copy)) + "/folder&with%25special%20char"
    commit.write_text(commit.read_text().replace("{{FOLDER_WITH_SPECIAL_CHAR}}", folder))
    return copy


def answers(expected):
    return [
        (None, expected),
        (expected["version"], expected),
        *expected.get("versions", {}).items(),
    ]


@pytest.mark.parametrize(("path", "expected"), corpus_cases("delta"))
def test_batches(path, expected, tmp_path):
    if expected["rows"] is None:
        with pytest.raises(dv_spark.UnsupportedTableError, match="managed by a catalog"):
            dv_spark.plan(path)
        return
    table, zone = prepared(path, expected, tmp_path), ZONES.get(path.name, "UTC")
    for version, answer in answers(expected):
        rows = read_all(table, version=version, time_zone=zone)
        rows.validate(full=True)
        assert rows.num_rows == answer["rows"]
        for name, total in answer.get("sums", {}).items():
            assert sum(rows[name].drop_null().to_pylist()) == total
    if "expected_rows_file" in expected:
        rows = read_all(table, time_zone=zone)
        upstream = pq.read_table(path.parent / expected["expected_rows_file"])
        upstream = upstream.select(rows.schema.names).cast(rows.schema)
        assert canonical(rows.to_pylist()) == canonical(upstream.to_pylist())


@pytest.mark.parametrize(("path", "expected"), corpus_cases("delta"))
def test_spark(path, expected, tmp_path, spark, configured):
    if expected["rows"] is None:
        with pytest.raises(dv_spark.UnsupportedTableError, match="managed by a catalog"):
            dv_spark.read(spark, path)
        return
    table = prepared(path, expected, tmp_path)
    with configured({"spark.sql.session.timeZone": ZONES.get(path.name, "UTC")}):
        for version, answer in answers(expected)[1:]:
            frame = dv_spark.read(spark, table, version=version)
            rows = frame.collect()
            assert len(rows) == frame.count() == answer["rows"]
            for name, total in answer.get("sums", {}).items():
                assert sum(row[name] or 0 for row in rows) == total
        if "expected_rows_file" in expected:
            frame = dv_spark.read(spark, table)
            upstream = spark.read.schema(frame.schema).parquet(
                str(path.parent / expected["expected_rows_file"])
            )
            assert canonical(frame.collect()) == canonical(upstream.collect())


@needs_corpus
def test_the_notes_on_single_tables():
    def column(name, column, **options):
        return sorted(read_all(CORPUS / "delta" / name, **options)[column].to_pylist())

    def utc(*parts):
        return datetime(*parts, tzinfo=timezone.utc)

    assert column("int96-year-9999", "BIG_DATE") == [utc(9999, 12, 30), utc(9999, 12, 31)]
    assert column("special-partition", "x") == ["A/A", "B B"]
    assert column("timestamp-partition-iso8601", "ts") == [
        utc(2024, 1, 1, 10),
        utc(2024, 1, 2, 12, 30),
    ]
    assert column("multi-part-struct-stats-only", "id", filters=[("part", "=", 0)]) == [3]
    late = [("ts_col", ">", utc(1970, 1, 1, 0, 0, 4, 400))]
    assert 4 in live_ids(CORPUS / "delta" / "timestamp-truncation-stats", filters=late)
    assert read_all(CORPUS / "delta" / "void-column")["void_col"].null_count == 3


@needs_corpus
def test_statistics_held_only_as_structs_prune():
    plan = dv_spark.plan(
        CORPUS / "delta" / "multi-part-struct-stats-only", filters=[("id", "=", 3)]
    )
    assert [file.num_rows for file in plan.files] == [1]
