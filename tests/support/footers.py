"""Edits Parquet footers, to imitate writers that are not at hand. Numbers are parquet.thrift's."""

from contextlib import contextmanager

from thrift.protocol.TCompactProtocol import TCompactProtocol
from thrift.Thrift import TType
from thrift.transport.TTransport import TMemoryBuffer

_NAMES = {2: "Bool", 3: "Byte", 4: "Double", 6: "I16", 8: "I32", 10: "I64", 11: "Binary"}


class Struct(dict):
    """Values by field number. A new number needs an entry in `kinds`."""

    def __init__(self):
        self.kinds = {}


@contextmanager
def edited_footer(path):
    data = path.read_bytes()
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    footer = _read(TCompactProtocol(TMemoryBuffer(data[start:])), TType.STRUCT)
    yield footer
    out = TMemoryBuffer()
    _write(TCompactProtocol(out), TType.STRUCT, footer)
    new = out.getvalue()
    path.write_bytes(data[:start] + new + len(new).to_bytes(4, "little") + b"PAR1")


def chunks(footer):
    return [column[3] for group in footer[4] for column in group[1]]


def retype_as_int96(path):
    """For a file whose columns of twelve fixed bytes are meant as timestamps."""
    with edited_footer(path) as footer:
        for element in footer[2]:
            if element.get(1) == 7:
                element[1] = 3
                del element[2]
        for chunk in chunks(footer):
            chunk[1] = 3 if chunk[1] == 7 else chunk[1]


def _read(protocol, kind):
    if kind == TType.LIST:
        item_kind, length = protocol.readListBegin()
        items = [_read(protocol, item_kind) for _ in range(length)]
        protocol.readListEnd()
        return _List(items, item_kind)
    if kind != TType.STRUCT:
        return getattr(protocol, f"read{_NAMES[kind]}")()
    struct = Struct()
    protocol.readStructBegin()
    while (field := protocol.readFieldBegin())[1] != TType.STOP:
        _, field_kind, number = field
        struct.kinds[number], struct[number] = field_kind, _read(protocol, field_kind)
        protocol.readFieldEnd()
    protocol.readStructEnd()
    return struct


class _List(list):
    def __init__(self, items, kind):
        super().__init__(items)
        self.kind = kind


def _write(protocol, kind, value):
    if kind == TType.LIST:
        protocol.writeListBegin(value.kind, len(value))
        for item in value:
            _write(protocol, value.kind, item)
        protocol.writeListEnd()
    elif kind == TType.STRUCT:
        protocol.writeStructBegin("")
        for number in sorted(value):
            protocol.writeFieldBegin("", value.kinds[number], number)
            _write(protocol, value.kinds[number], value[number])
            protocol.writeFieldEnd()
        protocol.writeFieldStop()
        protocol.writeStructEnd()
    else:
        getattr(protocol, f"write{_NAMES[kind]}")(value)


@contextmanager
def edited_index(path, leaf, number):
    """Of the first row group. The number 4 is an offset index, and 6 a column index."""
    data = path.read_bytes()
    with edited_footer(path) as footer:
        chunk = footer[4][0][1][leaf]
        index = _read(TCompactProtocol(TMemoryBuffer(data[chunk[number] :])), TType.STRUCT)
        yield index
        out = TMemoryBuffer()
        _write(TCompactProtocol(out), TType.STRUCT, index)
        start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
        chunk[number], chunk[number + 1] = start, len(out.getvalue())
    edited = path.read_bytes()
    path.write_bytes(edited[:start] + out.getvalue() + edited[start:])
