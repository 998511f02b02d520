"""What an Iceberg table asks of the data files that are added to it."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import ConfigError, UnsupportedTableError
from dv_spark.formats.iceberg.metadata.schema import LINEAGE_COLUMNS, walk
from dv_spark.formats.iceberg.metadata.table import TableMetadata
from dv_spark.formats.iceberg.metadata.transforms import VOID, Transform, result_column, transformed
from dv_spark.formats.iceberg.write.metrics_modes import MetricsModes
from dv_spark.formats.iceberg.write.new_table import partition_fields
from dv_spark.model.schema import Column, Reference
from dv_spark.model.snapshot import Snapshot
from dv_spark.model.transaction import NewFileRules, Partitioner
from dv_spark.model.uuids import parse_uuids

if TYPE_CHECKING:
    from dv_spark.formats.iceberg.snapshot import IcebergSnapshot

# By Iceberg's names. A codec that pyarrow lacks changes no row, so the default stands in for it.
_CODECS = {
    **{codec: codec for codec in ("snappy", "gzip", "brotli", "lz4")},
    **{"uncompressed": "none", "lz4_raw": "lz4"},
}
_ANY = Column("", "void")
_UNWRITABLE = {"variant", "geometry", "geography"}
# A purge can copy these, since its rows never pass through Spark.
_ONLY_COPIED = {"timestamp_ns", "timestamptz_ns", "unknown"}


class _Source(NamedTuple):
    """Of one partition field."""

    column: int
    below: tuple[str, ...]  # The way down from there, through structs.
    transform: Transform
    leaf: Column


def require_writable_types(metadata: TableMetadata, only_copies: bool = False) -> None:
    for _, kind in walk(metadata.schema):
        name = re.split(r"\W", kind.strip().lower())[0] if isinstance(kind, str) else None
        if name in _UNWRITABLE or (name in _ONLY_COPIED and not only_copies):
            raise UnsupportedTableError(
                f"{metadata.location!r} has a column of the type {name}, which dv_spark cannot "
                "write. Use the Iceberg Spark runtime."
            )


def require_writable_spec(snapshot: "IcebergSnapshot", spec_id: int) -> None:
    """A manifest must state the type of each partition field."""
    for field in snapshot.metadata.specs[spec_id]:
        source = snapshot.delete_rules.fields.get(field.source_id or -1)
        result_column(source.leaf if source else None, field.transform)


def new_file_rules(
    snapshot: Snapshot, metadata: TableMetadata, partition_by: Sequence[str] | None
) -> NewFileRules:
    if partition_by is not None:
        wanted = partition_fields(metadata.schema, partition_by)
        found = [(field.source_id, field.transform.text) for field in metadata.default_spec]
        if [(field["source-id"], field["transform"]) for field in wanted] != found:
            raise ConfigError(
                f"{metadata.location!r} has other partitions than partition_by. Leave it out."
            )
    properties, modes = metadata.properties, MetricsModes(metadata)
    return NewFileRules(
        _target_bytes(metadata),
        modes.longest_bound,
        LINEAGE_COLUMNS if LINEAGE_COLUMNS[0] in snapshot.hidden_columns else (),
        measured=modes.measured,
        compression=_CODECS.get(
            properties.get("write.parquet.compression-codec", "").lower(), "zstd"
        ),
    )


def _target_bytes(metadata: TableMetadata) -> int:
    key = "write.target-file-size-bytes"
    text = metadata.properties.get(key, 512 << 20)
    try:
        return max(1, int(text))
    except ValueError:
        raise ConfigError(
            f"{metadata.location!r} sets {key} to {text!r}. Set it to a number of bytes."
        ) from None


def partitioner(
    metadata: TableMetadata, columns: Sequence[Column], fields: Mapping[int, Reference]
) -> Partitioner | None:
    names, sources = [column.name for column in columns], []
    for field in metadata.default_spec:
        if field.source_id is None or field.source_id not in fields:
            raise UnsupportedTableError(
                f"Cannot compute {field.transform.text!r}. Use the Iceberg Spark runtime."
            )
        reference = fields[field.source_id]
        top, *below = reference.path
        if field.transform == VOID:  # Its source may have been dropped.
            sources.append(_Source(0, (), field.transform, _ANY))
        else:
            sources.append(_Source(names.index(top), tuple(below), field.transform, reference.leaf))
    return partial(_partition_values, sources) if sources else None


def _partition_values(sources: Sequence[_Source], rows: pa.RecordBatch) -> list[list[object]]:
    found = []
    for top, below, transform, leaf in sources:
        values = pc.struct_field(rows[top], list(below)) if below else rows[top]
        if leaf.is_uuid:
            values = parse_uuids(values, leaf.name).cast(pa.binary())
        found.append(transformed(values, transform))
    return found
