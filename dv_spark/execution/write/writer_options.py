"""How each column of a data file is encoded."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.execution.write.parquet_schema import WRITER_OPTIONS

# Drawn from as many values as Parquet's dictionary can hold, a sample this long repeats 3% of them.
_SAMPLE_ROWS, _NEARLY_ALL = 16_384, 0.97


def writer_options(first_rows: pa.Table, compression: str) -> dict[str, object]:
    leaves = [leaf for field in first_rows.schema for leaf in _leaves(field.type, field.name)]
    sample = first_rows.slice(0, _SAMPLE_ROWS)
    columns = zip(sample.column_names, sample.columns, strict=True)
    unique = {name for name, values in columns if _hardly_repeats(values)}
    # Java would skip row groups that match: pyarrow leaves NaN out of the bounds of floats, and
    # Iceberg's library takes those of UUIDs for signed.
    misread = {path for path, kind in leaves if pa.types.is_floating(kind) or kind == pa.uuid()}
    return {
        **WRITER_OPTIONS,
        "compression": compression,
        "use_dictionary": [path for path, _ in leaves if path not in unique],
        "write_statistics": [path for path, _ in leaves if path not in misread],
        "write_page_index": True,
    }


def _hardly_repeats(values: pa.ChunkedArray) -> bool:
    """For such values, pyarrow would fill a dictionary in each row group and then give up."""
    if values.type.num_fields:
        return False
    values = values.cast(getattr(values.type, "storage_type", values.type))
    return bool(pc.count_distinct(values).as_py() > _NEARLY_ALL * (len(values) - values.null_count))


def _leaves(kind: pa.DataType, path: str) -> Iterator[tuple[str, pa.DataType]]:
    if pa.types.is_map(kind):
        parts = {"key_value.key": kind.key_type, "key_value.value": kind.item_type}
    elif pa.types.is_list(kind):
        parts = {"list.element": kind.value_type}
    elif pa.types.is_struct(kind):
        parts = {field.name: field.type for field in kind}
    else:
        yield path, kind
        return
    for name, part in parts.items():
        yield from _leaves(part, f"{path}.{name}")
