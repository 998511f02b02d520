"""Partial rows, merged here as Spark would merge them, against plain Python."""

from collections import defaultdict
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from dv_spark.execution.aggregate import partials
from dv_spark.execution.masked_rows import MaskedRows
from dv_spark.model.schema import Column, Reference
from dv_spark.planning.aggregation import Aggregate, Aggregation, Function

KINDS = {"tiny": "byte", "far": "long", "day": "date", "text": "string", "money": "decimal(3,1)"}
COLUMNS = {name: Reference((Column(name, kind),)) for name, kind in KINDS.items()}


def random_batch(rng, length):
    numbers = {name: rng.integers(-2, 3, length) for name in KINDS}
    values = {
        "tiny": np.where(numbers["tiny"] < 0, -128, numbers["tiny"] - 126).tolist(),
        "far": (numbers["far"] + 2**40).tolist(),
        "day": numbers["day"].tolist(),
        "text": list(map(str, numbers["text"])),
        "money": [Decimal(int(n)) / 10 for n in rng.integers(-300, 1000, length)],
    }
    return {
        name: pa.array(values[name], COLUMNS[name].leaf.arrow_type, mask=rng.random(length) < 0.2)
        for name in KINDS
    }


def merged(rows, keys, functions):
    groups = defaultdict(list)
    for row in rows:
        groups[row[:keys]].append(row[keys:])
    return {
        key: [
            function(present) if (present := [v for v in values if v is not None]) else None
            for function, values in zip(functions, zip(*members, strict=True), strict=True)
        ]
        for key, members in groups.items()
    }


@pytest.mark.parametrize("most_groups", [2, 1000])
@pytest.mark.parametrize("extreme", [[], [Aggregate(Function.MAX, COLUMNS["text"])]])
@pytest.mark.parametrize("keys", [[], ["tiny"], ["far", "day"], ["text", "tiny"], ["money"]])
def test_partials_merge_to_the_right_totals(monkeypatch, keys, extreme, most_groups):
    monkeypatch.setattr(partials, "_MOST_GROUPS", most_groups)
    monkeypatch.setattr(partials, "_MOST_BYTES", 20_000)
    monkeypatch.setattr(partials, "_OUTPUT_ROWS", 100)
    sums = [Aggregate(Function.SUM, COLUMNS[name]) for name in ("money", "tiny", "far")]
    counts = [Aggregate(Function.COUNT), Aggregate(Function.COUNT, COLUMNS["text"])]
    aggregation = Aggregation(tuple(map(COLUMNS.get, keys)), (*sums, *counts, *extreme))
    rng, scanned, expected = np.random.default_rng(0), [], []
    for index in range(12):
        batch = {name: values[index % 3 :] for name, values in random_batch(rng, 900).items()}
        keep = rng.random(len(batch["day"])) < [0.9, 0.02, 1][index % 3]
        columns = [batch[reference.leaf.name] for reference in aggregation.inputs]
        mask = None if keep.all() else keep
        scanned.append(MaskedRows(None, columns, len(keep), mask, int(keep.sum())))
        for row in pa.table(batch).filter(keep).to_pylist():
            values = [row[name] for name in (*keys, "money", "tiny", "far")]
            expected.append((*values, 1, row["text"] is not None, *[row["text"]] * len(extreme)))
    found = []
    for columns in partials.partial_rows(aggregation, scanned):
        tenths = columns[len(keys)]
        assert tenths.type == pa.int32()
        # This raises where a decimal has more digits than its type.
        money = [None if n is None else Decimal(n) / 10 for n in tenths.to_pylist()]
        columns[len(keys)] = pa.array(money, pa.decimal128(3, 1))
        assert [c.type for c in columns] == [output.arrow_type for output in aggregation.outputs]
        found += zip(*(column.to_pylist() for column in columns), strict=True)
    functions = [sum] * 5 + [max] * len(extreme)
    assert merged(found, len(keys), functions) == merged(expected, len(keys), functions)
    assert len(found) < len(expected)
