import pyarrow as pa
import pytest

from dv_spark.execution.changed_keys import filter_for, summarise
from dv_spark.model.predicates import evaluate
from dv_spark.model.schema import Column

STORED = [None, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("kind", ["long", "string", "decimal(20,0)"])
@pytest.mark.parametrize(
    "tasks, share, passing",
    [
        ([[2], [], [4]], 1, [2, 4]),
        ([[2], [None, 4]], 1, [None, 2, 4]),
        ([[None]], 1, [None]),
        ([[2], [], [4]], 0, [2, 3, 4]),
        ([[4, None], [None], [3]], 0, [None, 3, 4]),
    ],
)
def test_few_keys_are_listed_and_many_give_a_range(kind, tasks, share, passing):
    key = Column("k", kind)

    def typed(values):
        return pa.array(values, pa.int64()).cast(key.arrow_type)

    batches = ([pa.record_batch([typed(keys)], ["k"])] if keys else [] for keys in tasks)
    summaries = [next(summarise([key], share, each))[0] for each in batches]
    mask = evaluate(filter_for(key, summaries), len(STORED), lambda _: typed(STORED))
    assert [value for value, passes in zip(STORED, mask, strict=True) if passes] == passing
