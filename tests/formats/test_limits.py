"""Input past the documented limits is refused, in a process whose memory is capped."""

import json

import pyarrow as pa

from tests.support.delta import DeltaTable, ids, struct
from tests.support.environment import run_python
from tests.support.iceberg import IcebergTable, column
from tests.support.reading import read_all

CAPPED = """
    import json, resource, sys, dv_spark
    resource.setrlimit(resource.RLIMIT_DATA, (1536 << 20,) * 2)
    def refusal(table):
        try:
            dv_spark.plan(table).batches().read_all()
        except dv_spark.DvError as error:
            return str(error)
    print(json.dumps(list(map(refusal, sys.argv[1:]))))
"""


def nested(depth, wrap, leaf):
    for level in range(depth):
        leaf = wrap(level, leaf)
    return leaf


def test_past_each_limit(tmp_path):
    vector = DeltaTable(tmp_path / "vector")
    add = vector.file(ids(3), {0})
    add["add"]["deletionVector"]["sizeInBytes"] = 2_000_000_000
    with vector.last_vector_file.open("ab") as file:
        file.truncate(2_100_000_000)
    line = DeltaTable(tmp_path / "line").commit({"commitInfo": {"note": "x" * (65 << 20)}})
    deep = DeltaTable(tmp_path / "deep", nested(101, lambda _, kind: struct(a=kind), "long"))
    deeper = DeltaTable(tmp_path / "deeper")
    deeper.metadata["schemaString"] = '{"type":' * 200_000 + "1" + "}" * 200_000
    lists = nested(
        100, lambda n, kind: {"type": "list", "element-id": n + 2, "element": kind}, "int"
    )
    iceberg = IcebergTable(tmp_path / "iceberg", [column(1, "a", lists)])
    refusals = run_python(CAPPED, vector.commit(add), line, deep.commit(), deeper.commit(), iceberg)
    expected = ["to 536870912, found 2000000008", "more than 64 MiB", *["more than 100 levels"] * 3]
    assert [part in text for part, text in zip(expected, refusals, strict=True)] == [True] * 5


def test_well_within_the_limits(tmp_path):
    table = DeltaTable(tmp_path, nested(40, lambda _, kind: struct(a=kind), "long"))
    row = nested(40, lambda _, value: {"a": value}, 7)
    table.commit(
        table.file(pa.Table.from_pylist([row] * 2), {0}), {"commitInfo": {"a": "x" * 10**7}}
    )
    assert json.dumps(read_all(table).to_pylist()) == json.dumps([row])
