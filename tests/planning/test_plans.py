"""A plan as a value."""

import pickle

import dv_spark
from tests.support.delta import DeltaTable, ids
from tests.support.iceberg import IcebergTable, rows


def test_a_plan_can_be_sent_to_another_process(tmp_path):
    delta, iceberg = DeltaTable(tmp_path / "delta"), IcebergTable(tmp_path / "iceberg")
    delta.commit(delta.file(ids(5), {3}))
    file = iceberg.data(rows(id_1=list(range(5))))
    iceberg.commit(file).commit(*iceberg.vectors((file, [3])))
    for table in (delta, iceberg):
        plan = pickle.loads(pickle.dumps(dv_spark.plan(table, filters=[("id", ">", 1)])))
        assert [n for batch in plan.batches() for n in batch["id"].to_pylist()] == [2, 4]
