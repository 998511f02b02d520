"""What an Iceberg table asks of the data files that are added to it."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import ConfigError, UnsupportedTableError
from dv_spark.formats.iceberg.metadata.schema import LINEAGE_COLUMNS, walk
from dv_spark.formats.iceberg.metadata.table import TableMetadata
from dv_spark.formats.iceberg.metadata.transforms import VOID, Transform, transformed
from dv_spark.formats.iceberg.write.new_table import partition_fields
from dv_spark.model.schema import Column, Reference
from dv_spark.model.snapshot import Snapshot
from dv_spark.model.transaction import NewFileRules, Partitioner

_LONGEST_BOUND = 64
_UNWRITABLE = {
    *("uuid", "fixed", "time", "timestamp_ns", "timestamptz_ns"),
    *("variant", "unknown", "geometry", "geography"),
}


class _Source(NamedTuple):
    """Of one partition field."""

    column: int
    below: tuple[str, ...]  # The way down from there, through structs.
    transform: Transform


def new_file_rules(
    snapshot: Snapshot, metadata: TableMetadata, partition_by: Sequence[str] | None
) -> NewFileRules:
    for _, kind in walk(metadata.schema):
        name = re.split(r"\W", kind.strip().lower())[0] if isinstance(kind, str) else None
        if name in _UNWRITABLE:
            raise UnsupportedTableError(
                f"{metadata.location!r} has a column of the type {name}, which upsert cannot "
                "write. Use the Iceberg Spark runtime."
            )
    if partition_by is not None:
        wanted = partition_fields(metadata.schema, partition_by)
        found = [(field.source_id, field.transform.text) for field in metadata.default_spec]
        if [(field["source-id"], field["transform"]) for field in wanted] != found:
            raise ConfigError(
                f"{metadata.location!r} has other partitions than partition_by. Leave it out."
            )
    properties = metadata.properties
    metrics = {v for k, v in properties.items() if k.startswith("write.metadata.metrics.")}
    return NewFileRules(
        max(1, int(properties.get("write.target-file-size-bytes", 512 << 20))),
        None if metrics & {"none", "counts"} else _LONGEST_BOUND,
        LINEAGE_COLUMNS if LINEAGE_COLUMNS[0] in snapshot.hidden_columns else (),
    )


def partitioner(
    metadata: TableMetadata, columns: Sequence[Column], fields: Mapping[int, Reference]
) -> Partitioner | None:
    names, sources = [column.name for column in columns], []
    for field in metadata.default_spec:
        if field.source_id is None or field.source_id not in fields:
            raise UnsupportedTableError(
                f"Cannot compute {field.transform.text!r}. Use the Iceberg Spark runtime."
            )
        top, *below = fields[field.source_id].path
        if field.transform == VOID:  # Its source may have been dropped.
            sources.append(_Source(0, (), field.transform))
        else:
            sources.append(_Source(names.index(top), tuple(below), field.transform))
    return partial(_partition_values, sources) if sources else None


def _partition_values(sources: Sequence[_Source], rows: pa.RecordBatch) -> list[list[object]]:
    return [
        transformed(pc.struct_field(rows[top], list(below)) if below else rows[top], transform)
        for top, below, transform in sources
    ]
