"""Partial rows, merged here as Spark would merge them, against plain Python."""

from collections import defaultdict
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from dv_spark.execution.aggregate import fitted_sums, partials
from dv_spark.execution.masked_rows import MaskedRows
from dv_spark.execution.metrics import Metrics
from dv_spark.model import lean
from dv_spark.model.expressions.tree import Field
from dv_spark.model.schema import Column, Reference
from dv_spark.planning.aggregation import Aggregate, Aggregation, Function

KINDS = {"tiny": "byte", "far": "long", "day": "date", "text": "string", "money": "decimal(3,1)"}
COLUMNS = {name: Field(Reference((Column(name, kind),))) for name, kind in KINDS.items()}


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
        name: pa.array(values[name], COLUMNS[name].arrow_type, mask=rng.random(length) < 0.2)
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


@pytest.mark.parametrize("worth_hashing", [0, 1])
@pytest.mark.parametrize("extreme", [[], [Aggregate(Function.MAX, COLUMNS["text"])]])
@pytest.mark.parametrize("keys", [[], ["tiny"], ["far", "day"], ["text", "tiny"], ["money"]])
def test_partials_merge_to_the_right_totals(monkeypatch, keys, extreme, worth_hashing):
    monkeypatch.setattr(partials, "_WORTH_HASHING", worth_hashing)
    monkeypatch.setattr(partials, "_MOST_BYTES", 20_000)
    monkeypatch.setattr(partials, "_OUTPUT_ROWS", 100)
    monkeypatch.setattr(fitted_sums, "_OUTPUT_ROWS", 100)
    sums = [Aggregate(Function.SUM, COLUMNS[name]) for name in ("money", "tiny", "far")]
    counts = [Aggregate(Function.COUNT), Aggregate(Function.COUNT, COLUMNS["text"])]
    aggregation = Aggregation(
        tuple(map(COLUMNS.get, keys)), (*sums, *counts, *extreme), is_pushed_by_spark=True
    )
    rng, scanned, expected = np.random.default_rng(0), [], []
    for index in range(12):
        batch = {name: values[index % 3 :] for name, values in random_batch(rng, 900).items()}
        if index % 4 == 3:  # Equal keys then lie side by side, and none is null.
            whole = pa.table(batch).drop_null().sort_by([(k, "ascending") for k in KINDS])
            batch = {name: whole[name].combine_chunks() for name in KINDS}
            batch["far"] = pa.array(np.asarray(batch["far"]) * 1000)
        keep = rng.random(len(batch["day"])) < [0.9, 0.02, 1][index % 3]
        columns = [batch[reference.leaf.name] for reference in aggregation.inputs]
        if index % 2:
            columns = [c.dictionary_encode() if c.type == pa.string() else c for c in columns]
            columns = list(map(lean.leanest, columns))
        mask = None if keep.all() else keep
        scanned.append(MaskedRows(None, columns, len(keep), mask, int(keep.sum())))
        for row in pa.table(batch).filter(keep).to_pylist():
            values = [row[name] for name in (*keys, "money", "tiny", "far")]
            expected.append((*values, 1, row["text"] is not None, *[row["text"]] * len(extreme)))
    found = []
    for columns in partials.partial_rows(aggregation, scanned, Metrics()):
        kinds = [output.arrow_type for output in aggregation.outputs]
        assert columns[len(keys)].type in (pa.int32(), pa.null())
        columns = list(map(lean.in_full, columns, kinds))
        for column, kind in zip(columns, kinds, strict=True):
            column.validate(full=True)  # It raises where a decimal has more digits than its type.
            assert column.type in (kind, pa.null())
        found += zip(*(column.to_pylist() for column in columns), strict=True)
    functions = [sum] * 5 + [max] * len(extreme)
    assert merged(found, len(keys), functions) == merged(expected, len(keys), functions)
    assert len(found) < len(expected) or not worth_hashing


@pytest.mark.parametrize("nulls", [0.05, 0.6, 1])
@pytest.mark.parametrize("keys", [[], ["tiny"]])
def test_what_lies_under_a_null_is_not_added(keys, nulls):
    rng, rows = np.random.default_rng(0), np.arange(2000)
    key, keep = (rows % 7).astype(np.int8), rows % 5 > 0
    is_null = rng.random(len(rows)) < nulls
    key[0:14], is_null[0:14] = 9, True  # A group with nothing but nulls.
    values = pa.array(np.where(is_null, 2**63 - 1, rows), mask=is_null)
    aggregation = Aggregation(
        tuple(map(COLUMNS.get, keys)), (Aggregate(Function.SUM, COLUMNS["far"]),)
    )
    columns = [pa.array(key)[3:]] * len(keys) + [values[3:]]
    scanned = MaskedRows(None, columns, len(rows) - 3, keep[3:], int(keep[3:].sum()))
    (totals,) = partials.partial_rows(aggregation, [scanned], Metrics())
    found = zip(*(column.to_pylist() for column in totals[: len(keys) + 1]), strict=True)
    expected = zip(*(column.filter(keep[3:]).to_pylist() for column in columns), strict=True)
    assert merged(found, len(keys), [sum]) == merged(expected, len(keys), [sum])
