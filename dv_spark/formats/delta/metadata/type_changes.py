"""The changes of a column's type after which its older files can still be read."""

import re

import pyarrow as pa

from dv_spark.model.column_kinds import primitive_type

_INTEGERS = ("byte", "short", "integer", "long")
# delta-spark parses these names as SQL.
_SQL_NAMES = {
    **{"tinyint": "byte", "smallint": "short", "int": "integer", "bigint": "long"},
    **{"real": "float", "timestamp_ltz": "timestamp"},
}
_DECIMAL = re.compile(r"(?:decimal|dec|numeric)(?:\((\d+)(?:,(\d+))?\))?")
_TEXT = re.compile(r"(string|(varchar|char|character)\(\d+\))(collate.+)?")


def is_readable_change(from_type: str, to_type: str) -> bool:
    old, new = _canonical(from_type), _canonical(to_type)
    if old in (new, "void") or (old, new) in (("float", "double"), ("date", "timestamp_ntz")):
        return True
    if old in _INTEGERS and new in _INTEGERS:
        return _INTEGERS.index(old) < _INTEGERS.index(new)
    if new == "double":
        return old in _INTEGERS[:-1]
    if old in _INTEGERS:
        old = "decimal(20,0)" if old == "long" else "decimal(10,0)"
    narrow, wide = primitive_type(old), primitive_type(new)
    if not isinstance(narrow, pa.Decimal128Type) or not isinstance(wide, pa.Decimal128Type):
        return False
    return bool(wide.precision - narrow.precision >= wide.scale - narrow.scale >= 0)


def _canonical(name: str) -> str:
    """Lengths and collations make no difference to what a file holds."""
    name = "".join(name.lower().split())
    if match := _DECIMAL.fullmatch(name):
        return f"decimal({match[1] or 10},{match[2] or 0})"
    return "string" if _TEXT.fullmatch(name) else _SQL_NAMES.get(name, name)
