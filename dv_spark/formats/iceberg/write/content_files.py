"""Describes the files that executors wrote, as a manifest wants them."""

from collections.abc import Mapping

from dv_spark.formats.iceberg.metadata import values
from dv_spark.formats.iceberg.metadata.shapes import (
    PATH_FIELD_ID,
    Bound,
    Content,
    ContentFile,
    Count,
)
from dv_spark.model.pending_change import NewDeletes, NewFile
from dv_spark.model.schema import Column


def describe_file(file: NewFile, columns: Mapping[str, Column]) -> ContentFile:
    nulls = {columns[name].field_id: count for name, count in file.null_counts.items()}
    lower, upper = [], []
    for name, extremes in zip(file.extremes.schema.names, file.extremes.columns, strict=True):
        column = columns[name]
        low, high = (values.to_bound(side, column) for side in values.to_stored(extremes))
        lower.append(Bound(key=column.field_id, value=low))
        upper.append(Bound(key=column.field_id, value=high))
    return {
        "content": Content.EQUALITY_DELETES if file.equality_ids else Content.DATA,
        "file_path": file.path,
        "file_format": "PARQUET",
        "record_count": file.num_rows,
        "file_size_in_bytes": file.size,
        "equality_ids": list(file.equality_ids) or None,
        "value_counts": [Count(key=field_id, value=file.num_rows) for field_id in nulls],
        "null_value_counts": [Count(key=field_id, value=n) for field_id, n in nulls.items()],
        "lower_bounds": lower,
        "upper_bounds": upper,
    }


def describe_deletes(deletes: NewDeletes) -> ContentFile:
    file: ContentFile = {
        "content": Content.POSITION_DELETES,
        "file_path": deletes.path,
        "record_count": deletes.cardinality,
        "file_size_in_bytes": deletes.file_size,
        "referenced_data_file": deletes.recorded_data_file,
    }
    if deletes.offset is not None:
        file["content_offset"], file["content_size_in_bytes"] = deletes.offset, deletes.size
        return {**file, "file_format": "PUFFIN"}
    bounds = [Bound(key=PATH_FIELD_ID, value=deletes.recorded_data_file.encode())]
    return {**file, "file_format": "PARQUET", "lower_bounds": bounds, "upper_bounds": bounds}
