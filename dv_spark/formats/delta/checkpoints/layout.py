"""The columns of a checkpoint, as Delta's protocol lists them."""

import pyarrow as pa

from dv_spark.formats.delta.metadata.action_columns import child

_TEXT, _INT, _LONG, _FLAG = pa.string(), pa.int32(), pa.int64(), pa.bool_()
_TEXTS, _NAMES = pa.map_(_TEXT, _TEXT), pa.list_(_TEXT)


def _struct(**fields: pa.DataType) -> pa.StructType:
    return pa.struct(fields)


_OF_A_FILE = {
    "path": _TEXT,
    "partitionValues": _TEXTS,
    "size": _LONG,
    "dataChange": _FLAG,
    "deletionVector": _struct(
        storageType=_TEXT, pathOrInlineDv=_TEXT, offset=_INT, sizeInBytes=_INT, cardinality=_LONG
    ),
    "baseRowId": _LONG,
    "defaultRowCommitVersion": _LONG,
}
FILE_ACTIONS = pa.schema(
    {
        "add": _struct(
            **_OF_A_FILE, modificationTime=_LONG, tags=_TEXTS, clusteringProvider=_TEXT, stats=_TEXT
        ),
        # A tombstone serves only VACUUM, so it has neither statistics nor tags.
        "remove": _struct(**_OF_A_FILE, deletionTimestamp=_LONG, extendedFileMetadata=_FLAG),
    }
)
TABLE_ACTIONS = pa.schema(
    {
        "protocol": _struct(
            minReaderVersion=_INT,
            minWriterVersion=_INT,
            readerFeatures=_NAMES,
            writerFeatures=_NAMES,
        ),
        "metaData": _struct(
            id=_TEXT,
            name=_TEXT,
            description=_TEXT,
            format=_struct(provider=_TEXT, options=_TEXTS),
            schemaString=_TEXT,
            partitionColumns=_NAMES,
            configuration=_TEXTS,
            createdTime=_LONG,
        ),
        "txn": _struct(appId=_TEXT, version=_LONG, lastUpdated=_LONG),
        "domainMetadata": _struct(domain=_TEXT, configuration=_TEXT, removed=_FLAG),
    }
)
V2_ACTIONS = pa.schema(
    {
        "checkpointMetadata": _struct(version=_LONG, tags=_TEXTS),
        "sidecar": _struct(path=_TEXT, sizeInBytes=_LONG, modificationTime=_LONG, tags=_TEXTS),
    }
)


def conformed(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Writers differ in the fields that they have, and in the order and widths of them."""
    if values.type == kind:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), kind)
    if not pa.types.is_struct(kind):
        return values.cast(kind)
    fields = [conformed(child(values, field.name), field.type) for field in kind]
    return pa.StructArray.from_arrays(fields, fields=list(kind), mask=values.is_null())


def with_fields(actions: pa.Array, **changes: pa.Array | None) -> pa.Array:
    """None takes a field away."""
    fields = {field.name: child(actions, field.name) for field in actions.type} | changes
    kept = {name: values for name, values in fields.items() if values is not None}
    return pa.StructArray.from_arrays(list(kept.values()), list(kept), mask=actions.is_null())


def rows_of(columns: dict[str, pa.Array], schema: pa.Schema) -> pa.Table:
    """The other columns of the schema are null."""
    count = len(next(iter(columns.values())))
    arrays = [columns[f.name] if f.name in columns else pa.nulls(count, f.type) for f in schema]
    return pa.table(arrays, schema)
