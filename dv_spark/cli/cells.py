"""Has Spark spell out the values that would not reach Python as they are.

pyspark moves a time into the machine's zone without saying so, and fails if that takes it past the
year 9999. It shows a nested variant as bytes, and cannot use every map's keys in a dictionary.
"""

from pyspark.sql import Column, DataFrame, Row, functions, types

_MOMENT = "yyyy-MM-dd'T'HH:mm:ss.SSSSSS"
_TIMES = {"timeZone": "UTC", "timestampFormat": f"{_MOMENT}XXX", "timestampNTZFormat": _MOMENT}
_TIME_TYPES = types.TimestampType | types.TimestampNTZType | types.DateType
_NESTED = types.ArrayType | types.MapType | types.StructType


def legible_rows(rows: DataFrame, most: int) -> list[Row]:
    names = [f"c{number}" for number in range(len(rows.columns))]  # A query may repeat a name.
    cells = map(_legible, map(functions.col, names), (field.dataType for field in rows.schema))
    return rows.toDF(*names).select(*cells).limit(most).collect()


def sortable(rows: DataFrame, name: str) -> Column:
    """Spark cannot sort by a map or a variant. Their text keeps equal ones together."""
    kind = rows.select(name).schema[0].dataType
    is_plain = not (isinstance(kind, _NESTED) or kind.typeName() == "variant")
    return rows[name] if is_plain else rows[name].cast("string")


def _legible(value: Column, kind: types.DataType) -> Column:
    if isinstance(kind, _TIME_TYPES):
        # Of Spark's ways to write a time, only those for files take a zone.
        text = functions.to_csv(functions.struct(value), _TIMES)
        short = functions.regexp_replace(text, r"(\.\d{3})000", "$1")
        return functions.when(value.isNotNull(), short)
    if kind.typeName() == "variant":
        return functions.to_json(value, _TIMES)
    if isinstance(kind, types.ArrayType):
        return functions.transform(value, lambda item: _legible(item, kind.elementType))
    if isinstance(kind, types.MapType):
        value = functions.transform_values(value, lambda _, item: _legible(item, kind.valueType))
        return functions.transform_keys(value, lambda key, _: _legible_key(key, kind.keyType))
    if isinstance(kind, types.StructType):
        numbered = [types.StructField(f"f{n}", f.dataType) for n, f in enumerate(kind)]
        parts = value.cast(types.StructType(numbered))
        fields = (
            _legible(parts[field.name], field.dataType).alias(name)
            for field, name in zip(numbered, kind.names, strict=True)
        )
        return functions.when(value.isNotNull(), functions.struct(*fields))
    return value


def _legible_key(key: Column, kind: types.DataType) -> Column:
    if isinstance(kind, types.BinaryType):
        return functions.base64(key)
    key = _legible(key, kind)
    return functions.to_json(key) if isinstance(kind, _NESTED) else key
