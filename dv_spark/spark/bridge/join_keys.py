"""The driver's part in filtering one scan by another's keys. JoinKeyFilters.java pairs them."""

import base64
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial

from dv_spark.execution.join_keys import collect, key_filter
from dv_spark.model.column_kinds import INTEGERS, Kind
from dv_spark.model.delete_files import DeleteKind
from dv_spark.model.expressions.tree import Call, Field, Op, nodes
from dv_spark.model.predicates import (
    AllOf,
    Computed,
    Condition,
    Operator,
    Predicate,
    all_of,
    conjuncts,
)
from dv_spark.model.schema import Reference
from dv_spark.model.value_lists import is_whole
from dv_spark.planning.query import Query
from dv_spark.planning.spec import ScanSpec
from dv_spark.planning.tasks import unpack_tasks
from dv_spark.spark.bridge.messages import JoinKeys, Keys, Weight
from dv_spark.spark.compat.jvm import JavaObject, active_context, as_raw_java_rdd
from dv_spark.spark.worker import Task

# Shuffling this many rows takes about as long as a job that reads keys.
LARGE_ROWS = 500_000
# The driver decodes this much sooner than it could start a job.
_SMALL_BYTES, _FEW_FILES = 4 << 20, 16
# Two values of these are equal exactly when their bytes are.
_KEY_KINDS = (*INTEGERS, Kind.DATE, Kind.STRING, Kind.DECIMAL, Kind.TIMESTAMP, Kind.TIMESTAMP_NTZ)


def weigh(query: Query) -> Weight:
    rows = query.most_rows
    is_on = query.spec.settings.push_runtime_filters and query.spec.settings.push_join_keys
    is_usable = is_on and rows is not None and query.spec.limit is None
    return {
        "rows": rows or 0,
        "is_large": (rows or 0) >= LARGE_ROWS,
        "is_filtered": not all(map(_only_drops_nulls, conjuncts(query.selected_by))),
        "partitioned_by": list(query.view.snapshot.partitioned_by),
        "keys": [is_usable and _is_key(column) for column in _plain_outputs(query.spec)],
    }


def runtime_filter_columns(query: Query) -> list[str]:
    """Those that Spark is to filter by the keys of a broadcast, as it does for any other source."""
    spec = query.spec
    if not spec.settings.push_runtime_filters or spec.aggregation or spec.limit is not None:
        return []
    weight = weigh(query)
    return [
        column.name
        for column, is_key in zip(spec.columns, weight["keys"], strict=True)
        if column.name in weight["partitioned_by"]
        or (is_key and weight["is_large"] and is_whole(column.arrow_type))
    ]


def _only_drops_nulls(term: Predicate) -> bool:
    """Spark adds such a filter for every join key."""
    if isinstance(term, Computed):
        ops = [node.op for node in nodes(term.expression) if isinstance(node, Call)]
        return ops == [Op.NOT, Op.IS_NULL]
    return isinstance(term, Condition) and term.operator is Operator.IS_NOT_NULL


def _plain_outputs(spec: ScanSpec) -> list[Reference | None]:
    """For each column that the scan gives, the table's column whose values it has, if any."""
    if spec.aggregation is None:
        return [Reference((column,)) for column in spec.columns]
    groups = [g.reference if isinstance(g, Field) else None for g in spec.aggregation.groups]
    return groups + [None] * (len(spec.aggregation.outputs) - len(groups))


def _is_key(reference: Reference | None) -> bool:
    if reference is None:
        return False
    leaf = reference.leaf
    is_special = leaf.collated or leaf.char_length or leaf.udt or leaf.derived
    return leaf.kind in _KEY_KINDS and not is_special


def _output(spec: ScanSpec, number: int) -> Reference:
    reference = _plain_outputs(spec)[number]
    assert reference is not None
    return reference


def key_filters(spec: ScanSpec, received: Sequence[JoinKeys]) -> AllOf:
    lists = defaultdict(list)
    for keys in received:
        lists[keys["column"]].append(list(map(base64.b64decode, keys["pieces"])))
    return all_of(key_filter(_output(spec, column), own) for column, own in lists.items())


def read_keys(query: Query, columns: Sequence[int], objects: JavaObject) -> Keys:
    """Gives the pieces, or else adds to `objects` the RDD that makes them."""
    keys = [_output(query.spec, column) for column in columns]
    query = query.with_only(keys)
    is_small = query.stored_bytes <= _SMALL_BYTES and len(query.files) <= _FEW_FILES
    if is_small and not query.files.has_deletes(set(DeleteKind)).any():
        pieces = collect(query.spec, keys, 1, query.files)
        return {"pieces": [base64.b64encode(piece).decode() for piece in pieces]}
    context = active_context()
    tasks = query.tasks(context.defaultParallelism)
    read = Task(partial(_collect_in_task, query.spec, keys, len(tasks)))
    objects.add(as_raw_java_rdd(context.parallelize(tasks, len(tasks)).mapPartitions(read)))
    return {"pieces": []}


def _collect_in_task(
    spec: ScanSpec, keys: Sequence[Reference], count: int, tasks: Iterable[bytes]
) -> list[bytes]:
    return collect(spec, keys, count, unpack_tasks(list(tasks)))
