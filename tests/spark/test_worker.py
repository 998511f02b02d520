"""What a task costs a new worker, and what it leaves behind. Each test has a process of its own."""

import pickle
from functools import partial

import pytest

import dv_spark
from dv_spark.model.expressions.tree import Field
from dv_spark.model.schema import Reference
from dv_spark.planning.aggregation import Aggregate, Aggregation, Function
from dv_spark.spark.bridge import wire
from dv_spark.spark.worker import Task
from tests.support.delta import DeltaTable, ids
from tests.support.environment import run_python


@pytest.mark.parametrize("sums", [False, True])
def test_a_task_imports_little_and_leaves_the_collector_as_it_was(tmp_path, sums):
    table = DeltaTable(tmp_path / "t")
    query = dv_spark.plan(table.commit(table.file(ids(3), {0})).root)._query
    if sums:
        total = Aggregate(Function.SUM, Field(Reference(query.spec.columns)))
        query = query.with_aggregation(Aggregation((), (total,), is_pushed_by_spark=True))
    task = Task(partial(wire.task_frames, query.spec))
    (tmp_path / "task").write_bytes(pickle.dumps((task, [b"{}", *query.tasks(1)])))
    script = """
        import gc, json, pickle, sys
        gc.set_threshold(123, 4, 5)
        frozen = gc.get_freeze_count()
        task, inputs = pickle.load(open(sys.argv[1], "rb"))
        frames = list(task(inputs))
        gc.collect()
        unwanted = {"dv_spark.api", "dv_spark.formats", "fastavro", "fsspec", "pandas"}
        unwanted &= set(sys.modules)
        collector = gc.isenabled(), gc.get_threshold(), gc.callbacks, gc.get_freeze_count() > frozen
        print(json.dumps([len(frames), list(unwanted), *collector]))
    """
    assert run_python(script, tmp_path / "task") == [3, [], True, [123, 4, 5], [], True]


def test_every_public_name_is_there_when_asked_for():
    assert all(getattr(dv_spark, name).__name__ == name for name in dv_spark.__all__)
    assert set(dv_spark.__all__) <= set(dir(dv_spark))
    assert not hasattr(dv_spark, "raed")
