"""Describes the files that executors wrote, as a manifest wants them."""

from collections.abc import Mapping

import pyarrow as pa

from dv_spark.formats.iceberg.metadata import values
from dv_spark.formats.iceberg.metadata.shapes import (
    PATH_FIELD_ID,
    Bound,
    Content,
    ContentFile,
    Count,
)
from dv_spark.model.column_kinds import FLOATS
from dv_spark.model.pending_change import NewDeletes, NewFile
from dv_spark.model.schema import Column, Reference


def describe_file(file: NewFile, columns: Mapping[str, Column]) -> ContentFile:
    nulls, nans, lower, upper = [], [], [], []
    for path, statistics in file.statistics.items():
        column = Reference.to([columns[path[0]]], path).leaf
        nulls.append(Count(key=column.field_id, value=statistics.nulls))
        if column.kind in FLOATS:
            nans.append(Count(key=column.field_id, value=statistics.nans))
        if statistics.low is not None and statistics.high is not None:
            lower.append(_bound(statistics.low, column))
            upper.append(_bound(statistics.high, column))
    return {
        "content": Content.EQUALITY_DELETES if file.equality_ids else Content.DATA,
        "file_path": file.path,
        "file_format": "PARQUET",
        "record_count": file.num_rows,
        "file_size_in_bytes": file.size,
        "equality_ids": list(file.equality_ids) or None,
        "value_counts": [Count(key=each["key"], value=file.num_rows) for each in nulls],
        "null_value_counts": nulls,
        "nan_value_counts": nans,
        "lower_bounds": lower,
        "upper_bounds": upper,
    }


def _bound(value: pa.Scalar, column: Column) -> Bound:
    (stored,) = values.to_stored(pa.repeat(value, 1))
    return Bound(key=column.field_id, value=values.to_bound(stored, column))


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
