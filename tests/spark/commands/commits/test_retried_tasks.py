"""Spark itself retries each writing task, whose first attempt fails after writing its files."""

import pytest

from tests.support.environment import ROOT, run_python
from tests.support.every_writer import WRITERS

pytestmark = [pytest.mark.on_spark, pytest.mark.one_spark]

JOB = """
import json, sys
from pyspark import TaskContext
from pyspark.sql import SparkSession
from dv_spark.spark.commands import positions
from tests.support.every_writer import WRITERS, Target
conf = {"spark.ui.enabled": "false", "spark.sql.shuffle.partitions": "1", "spark.log.level": "OFF"}
spark = SparkSession.builder.master("local[1,2]").config(map=conf).getOrCreate()
pickled, partial, retries = positions._pickled, positions.partial, f"{sys.argv[1]}/retries"
def failing_once(function, batches):
    yield from pickled(function, batches)
    assert TaskContext.get().attemptNumber()
    with open(retries, "a") as file:
        file.write(".")
positions.partial = lambda f, *a: partial(failing_once if f is pickled else f, *a)
found = {}
for writer in (each for each in WRITERS if repr(each) in sys.argv):
    open(retries, "w").close()
    target = Target(spark, f"{sys.argv[1]}/{writer}", writer)
    expected = writer.state_after(target.state())
    writer.run(target)
    assert open(retries).read(), f"{writer} ran no task"
    found[repr(writer)] = [repr(target.state()), repr(expected), target.state() == expected]
print(json.dumps(found))
"""


@pytest.mark.parametrize(
    "names",
    [["iceberg-upsert"], pytest.param(list(map(repr, WRITERS)), marks=pytest.mark.long)],
    ids=["one", "all"],
)
def test_a_retried_task_adds_nothing_twice(tmp_path, names):
    found = run_python(JOB, tmp_path, *names, cwd=ROOT, timeout=900)
    assert list(found) == names
    assert {name: states for name, (*states, is_equal) in found.items() if not is_equal} == {}
