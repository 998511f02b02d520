"""A plan as a source for DuckDB, Polars and pyarrow."""

import duckdb
import numpy as np
import polars
import pyarrow as pa
import pytest

import dv_spark
from tests.support.delta import DeltaTable, flip_bit, struct, with_vector
from tests.support.environment import corpus_cases, run_python

ROWS, FILES = 600_000, 12
LIVE = np.flatnonzero(np.arange(ROWS) % (ROWS // FILES) != 1)


def build(folder):
    table = DeltaTable(folder, struct(id="long", half="double"))
    parts = np.split(np.arange(ROWS), FILES)
    adds = [table.file(pa.table({"id": ids, "half": ids / 2})) for ids in parts]
    return table.commit(*map(with_vector, adds, table.vectors(*[{1}] * FILES)))


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return build(tmp_path_factory.mktemp("engines"))


@pytest.fixture
def plan(table):
    return dv_spark.plan(table)


def test_duckdb(plan):
    for _ in range(2):
        found = duckdb.sql("SELECT count(*), sum(id) FROM plan").fetchall()
        assert found == [(len(LIVE), LIVE.sum())]
    joined = "SELECT a.id FROM plan a JOIN plan b ON a.id = b.half WHERE a.id < 4 ORDER BY 1"
    assert duckdb.sql(joined).fetchall() == [(0,), (2,), (3,)]


@pytest.mark.parametrize("read", [polars.DataFrame, pa.table, dv_spark.Plan.to_arrow])
def test_each_read_is_a_new_scan(plan, read):
    for _ in range(2):
        found = read(plan)
        assert np.array_equal(found["id"], LIVE) and np.array_equal(found["half"], LIVE / 2)


def test_no_rows(table):
    plan = dv_spark.plan(table, columns=["half"], filters=[("id", "<", 0)])
    assert plan.to_arrow() == pa.schema({"half": pa.float64()}).empty_table()
    assert polars.DataFrame(plan).shape == (0, 1)
    assert duckdb.sql("SELECT count(half) FROM plan").fetchall() == [(0,)]


def test_a_requested_schema_is_honoured_or_refused(plan):
    def read(**types):
        return pa.RecordBatchReader.from_stream(plan, pa.schema(types)).read_all()

    found = read(id=pa.int32(), half=pa.float32())
    assert found.schema.types == [pa.int32(), pa.float32()]
    assert np.array_equal(found["id"], LIVE)
    with pytest.raises(ValueError, match="names"):
        read(half=pa.float64(), id=pa.int64())
    with pytest.raises(pa.ArrowInvalid, match="not in range"):
        read(id=pa.int8(), half=pa.float64())


def test_a_damaged_vector_fails_every_engine(tmp_path):
    table = build(tmp_path)
    flip_bit(table.last_vector_file, -1)
    plan, message = dv_spark.plan(table), r"part-00012.*failed the CRC check"
    with pytest.raises(dv_spark.CorruptVectorError, match=message):
        plan.to_arrow()
    with pytest.raises(pa.ArrowException, match=message):
        pa.table(plan)
    with pytest.raises(polars.exceptions.PolarsError, match=message):
        polars.DataFrame(plan)
    with pytest.raises(duckdb.Error, match=message):
        duckdb.sql("SELECT count(*) FROM plan").fetchall()


def test_python_exits_with_scans_left_open(table):
    script = """
        import json, sys, duckdb, dv_spark, pyarrow.dataset
        pyarrow.set_cpu_count(4)
        plan = dv_spark.plan(sys.argv[1])
        reader, unfinished = plan.batches(), duckdb.connect().execute("SELECT id FROM plan")
        found = [reader.read_next_batch()["id"][0].as_py(), *unfinished.fetchone()]
        found += duckdb.sql("SELECT id FROM plan LIMIT 1").fetchall()[0]
        # As DuckDB 1 reads a stream. Arrow's own threads then go on reading ahead.
        source = pyarrow.RecordBatchReader.from_stream(plan)
        ahead = pyarrow.dataset.Scanner.from_batches(source).to_reader()
        found.append(ahead.read_next_batch()["id"][0].as_py())
        print(json.dumps([found, "pyspark" in sys.modules]))
    """
    assert run_python(script, table, timeout=120) == [[0, 0, 0, 0], False]


@pytest.mark.long
@pytest.mark.parametrize(("path", "expected"), corpus_cases("iceberg"))
def test_iceberg_corpus(path, expected):
    plan = dv_spark.plan(path / expected["metadata_file"], relocate=True)
    assert len(duckdb.from_arrow(plan).fetchnumpy().popitem()[1]) == expected["row_count"]
    assert len(polars.DataFrame(plan)) == expected["row_count"]
