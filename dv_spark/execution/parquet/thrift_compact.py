"""Thrift's compact protocol, in which Parquet writes its footers and page headers."""

import struct
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

from thrift.protocol.TBase import TBase
from thrift.protocol.TCompactProtocol import TCompactProtocol, TCompactProtocolAccelerated
from thrift.Thrift import TException, TType
from thrift.transport.TTransport import TMemoryBuffer


class Field(NamedTuple):
    kind: int  # A TType.
    value: Any  # For a struct its Fields, and for a list its Items.


class Items(NamedTuple):
    kind: int
    values: Sequence[Any]


# A struct, by its fields' numbers.
Fields: TypeAlias = dict[int, Field]

# What the library raises for bytes that are not what they should be.
MALFORMED = (
    *(TException, EOFError, struct.error, AssertionError),
    *(LookupError, OverflowError, RecursionError, TypeError, ValueError),
)

_SCALARS = {
    TType.BOOL: "Bool",
    TType.BYTE: "Byte",
    TType.I16: "I16",
    TType.I32: "I32",
    TType.I64: "I64",
    TType.DOUBLE: "Double",
    TType.STRING: "Binary",
}


def leading_fields(data: bytes, until: int) -> tuple[Fields, int]:
    """A struct's fields up to the one with this number, and where that one ends."""
    transport = TMemoryBuffer(data)
    return _read_struct(TCompactProtocol(transport), until), transport.cstringio_buf.tell()


def _read_struct(protocol: TCompactProtocol, until: int | None = None) -> Fields:
    fields: Fields = {}
    protocol.readStructBegin()
    while until not in fields:
        _, kind, number = protocol.readFieldBegin()
        if kind == TType.STOP:
            break
        fields[number] = Field(kind, _read(protocol, kind))
        protocol.readFieldEnd()
    protocol.readStructEnd()
    return fields


def _read(protocol: TCompactProtocol, kind: int) -> object:
    if kind == TType.STRUCT:
        return _read_struct(protocol)
    if kind != TType.LIST:
        return getattr(protocol, f"read{_SCALARS[kind]}")()
    item_kind, length = protocol.readListBegin()
    items = [_read(protocol, item_kind) for _ in range(length)]
    protocol.readListEnd()
    return Items(item_kind, items)


def serialize(fields: Fields) -> bytes:
    transport = TMemoryBuffer()
    _write(TCompactProtocol(transport), TType.STRUCT, fields)
    return bytes(transport.getvalue())


def _write(protocol: TCompactProtocol, kind: int, value: Any) -> None:
    if kind == TType.STRUCT:
        protocol.writeStructBegin("")
        for number in sorted(value):
            protocol.writeFieldBegin("", value[number].kind, number)
            _write(protocol, *value[number])
            protocol.writeFieldEnd()
        protocol.writeFieldStop()
        protocol.writeStructEnd()
    elif kind == TType.LIST:
        item_kind, items = value
        protocol.writeListBegin(item_kind, len(items))
        for item in items:
            _write(protocol, item_kind, item)
        protocol.writeListEnd()
    else:
        getattr(protocol, f"write{_SCALARS[kind]}")(value)


class Excerpt(TBase):  # type: ignore[misc]
    """Some fields of a struct. The library's C code reads them, and skips the others."""

    thrift_spec: ClassVar[tuple[Any, ...]] = ()

    def __init_subclass__(cls, **fields: tuple[int, Any]) -> None:
        """Each field has a number, and is an Excerpt, a type in `_PLAIN` or a list of either."""
        spec: list[Any] = [None] * (1 + max((n for n, _ in fields.values()), default=0))
        for name, (number, kind) in fields.items():
            code, arguments = _described(kind)
            spec[number] = number, code, name, arguments, None
            setattr(cls, name, None)
        cls.thrift_spec = tuple(spec)

    def __init__(self, **values: Any) -> None:
        """Older versions of the library give a nested struct its values this way."""
        self.__dict__.update(values)

    def parse(self, data: bytes, parser: "Parser | None" = None) -> int:
        """Sets the fields, and returns the struct's length."""
        # A damaged length would otherwise be allocated.
        parser = parser or Parser(None, container_length_limit=len(data))
        parser.trans = transport = TMemoryBuffer(data)
        self.read(parser)
        return int(transport.cstringio_buf.tell())


class Long(int):
    """Marks a field of 64 bits."""


_PLAIN = {
    int: (TType.I32, None),
    Long: (TType.I64, None),
    bool: (TType.BOOL, None),
    bytes: (TType.STRING, "BINARY"),
}


def _described(kind: Any) -> tuple[int, Any]:
    if isinstance(kind, list):
        return TType.LIST, (*_described(kind[0]), False)
    if kind in _PLAIN:
        return _PLAIN[kind]
    return TType.STRUCT, [kind, kind.thrift_spec]


class Empty(Excerpt):
    pass


class Parser(TCompactProtocolAccelerated):  # type: ignore[misc]
    """Making one costs as much as parsing a small struct. It is of no use after a failure."""

    def readString(self) -> bytes:
        """Without its C code, the library would decode the binary bounds that it skips."""
        return bytes(self.readBinary())
