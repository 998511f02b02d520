"""Restates a file's Parquet schema so that Arrow decodes it as Spark does.

Arrow refuses some older lists and maps, and each version guesses differently at others. A required
group adds no level to the stored values, so every one of them can be told as a three-level list.
A top-level decimal that is stored as an integer is told as that integer, which is its lean form.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import pyarrow as pa
from thrift.Thrift import TType

from dv_spark.execution.parquet.enums import ConvertedType, LogicalType, PhysicalType, Repetition
from dv_spark.execution.parquet.thrift_compact import Field, Fields

# A map becomes a list whose items have this name, since Arrow's maps allow no optional key.
MAP_ENTRY = "key_value"
INT96_BYTES = 12

# The fields of parquet.thrift's SchemaElement.
_TYPE, _LENGTH, _REPETITION, _NAME, _CHILDREN, _CONVERTED, _ID, _LOGICAL = 1, 2, 3, 4, 5, 6, 9, 10
_SCALE, _PRECISION = 7, 8
_MOST_DIGITS = {PhysicalType.INT32: 9, PhysicalType.INT64: 18}


@dataclass(frozen=True)
class _Node:
    fields: Fields
    children: tuple["_Node", ...] = ()

    @property
    def is_repeated(self) -> bool:
        return self.fields.get(_REPETITION) == Field(TType.I32, Repetition.REPEATED)

    @property
    def name(self) -> bytes:
        name: bytes = self.fields[_NAME].value
        return name

    def is_annotated(self, logical: LogicalType, *converted: ConvertedType) -> bool:
        """Where the two annotations disagree, parquet-mr believes the older."""
        if _CONVERTED in self.fields:
            return self.fields[_CONVERTED].value in converted
        return _LOGICAL in self.fields and logical in self.fields[_LOGICAL].value

    def having(self, numbers: dict[int, int]) -> "_Node":
        changes = {field: Field(TType.I32, number) for field, number in numbers.items()}
        return replace(self, fields=self.fields | changes)

    def named(self, name: str) -> "_Node":
        return replace(self, fields=self.fields | {_NAME: Field(TType.STRING, name.encode())})

    def group_of(self, *children: "_Node") -> "_Node":
        """A group without annotation, in this node's place."""
        kept = {n: self.fields[n] for n in (_REPETITION, _NAME, _ID) if n in self.fields}
        return _Node(kept, children).having({_CHILDREN: len(children)})

    def flattened(self) -> Iterator[Fields]:
        yield self.fields
        for child in self.children:
            yield from child.flattened()


def restated(elements: list[Fields]) -> list[Fields]:
    """The schema's elements, depth first. The leaves keep their order and their levels."""
    for element in elements[1:]:
        element[_NAME].value.decode()  # Arrow would fail only once the name is asked for.
    root = _tree(elements[::-1])
    columns = (_unscaled(node) if _integer_decimal(node) else node for node in root.children)
    return list(_struct(root.group_of(*columns)).flattened())


def unscaled_leaves(elements: list[Fields]) -> dict[int, pa.DataType]:
    """The decimals that are restated as integers, with their own types."""
    found, leaf = {}, 0
    for node in _tree(elements[::-1]).children:
        if kind := _integer_decimal(node):
            found[leaf] = kind
        leaf += sum(map(_is_leaf, node.flattened()))
    return found


def _integer_decimal(node: _Node) -> pa.DataType | None:
    """An annotation that is not valid stays, for Arrow to judge."""
    values = {number: field.value for number, field in node.fields.items()}
    if node.children or node.is_repeated or values.get(_TYPE) not in _MOST_DIGITS:
        return None
    if _LOGICAL in values:
        if LogicalType.DECIMAL not in values[_LOGICAL]:
            return None
        scale, precision = (values[_LOGICAL][LogicalType.DECIMAL].value[n].value for n in (1, 2))
    elif values.get(_CONVERTED) == ConvertedType.DECIMAL:
        scale, precision = values.get(_SCALE, -1), values.get(_PRECISION, 0)
    else:
        return None
    is_valid = 0 <= scale <= precision and 0 < precision <= _MOST_DIGITS[values[_TYPE]]
    return pa.decimal128(precision, scale) if is_valid else None


def _unscaled(node: _Node) -> _Node:
    annotations = (_CONVERTED, _SCALE, _PRECISION, _LOGICAL)
    return _Node({n: field for n, field in node.fields.items() if n not in annotations})


def int96_leaves(elements: list[Fields]) -> frozenset[int]:
    leaves = filter(_is_leaf, elements[1:])
    return frozenset(
        number for number, leaf in enumerate(leaves) if leaf[_TYPE].value == PhysicalType.INT96
    )


def _is_leaf(element: Fields) -> bool:
    return _TYPE in element and not _child_count(element)


def _child_count(element: Fields) -> int:
    return element[_CHILDREN].value if _CHILDREN in element else 0


def _tree(remaining: list[Fields]) -> _Node:
    element = remaining.pop()
    return _Node(element, tuple(_tree(remaining) for _ in range(_child_count(element))))


def _struct(node: _Node) -> _Node:
    return node.group_of(*map(_field, node.children))


def _field(node: _Node) -> _Node:
    if not node.is_repeated:
        return _value(node)
    required = node.having({_REPETITION: Repetition.REQUIRED})
    return _list(required, _value(required))


def _value(node: _Node) -> _Node:
    if not node.children:
        if node.fields.get(_TYPE) != Field(TType.I32, PhysicalType.INT96):
            return node
        # Arrow misreads INT96 up to Julian day 0, so it is asked for the bytes.
        return node.having({_TYPE: PhysicalType.FIXED_LEN_BYTE_ARRAY, _LENGTH: INT96_BYTES})
    inner = node.children[0]
    if len(node.children) == 1 and inner.is_repeated:
        if node.is_annotated(LogicalType.LIST, ConvertedType.LIST):
            is_wrapper = len(inner.children) == 1 and not inner.children[0].is_repeated
            if not is_wrapper or inner.name in (b"array", node.name + b"_tuple"):
                return _list(node, _value(inner.having({_REPETITION: Repetition.REQUIRED})))
            return _list(node, _value(inner.children[0]))
        is_map = node.is_annotated(LogicalType.MAP, ConvertedType.MAP, ConvertedType.MAP_KEY_VALUE)
        if is_map and len(inner.children) == 2:
            key, value = map(_field, inner.children)
            entry = inner.group_of(key.named("key"), value.named("value")).named(MAP_ENTRY)
            return node.group_of(entry).having({_CONVERTED: ConvertedType.LIST})
    # A list or map of no known layout then fails only the queries that read it.
    return _struct(node)


def _list(outer: _Node, item: _Node) -> _Node:
    repeated = _Node({}).named("list").having({_REPETITION: Repetition.REPEATED})
    group = outer.group_of(repeated.group_of(item.named("element")))
    return group.having({_CONVERTED: ConvertedType.LIST})
