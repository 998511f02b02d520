"""Reads the Avro files that Iceberg keeps its manifests in."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import fastavro

from dv_spark.formats.failures import Damage

Schema = dict[str, Any]

_CODECS = ("null", "deflate", "snappy", "zstandard", "bzip2", "xz")


class Block(NamedTuple):
    size: int  # In records.
    data: bytes  # Decompressed.


class AvroFile:
    """Values keep their stored form. As Python dates and decimals, some would not fit.

    A field that the JSON schema `known` has under the same id takes the name that it has there.
    `stored` takes the place of the schema in the header.
    """

    def __init__(self, data: bytes, known: str, stored: str | None = None) -> None:
        try:
            # With a reader's schema, fastavro overlooks ill-typed defaults, as Java does.
            self._blocks: Any = fastavro.block_reader(io.BytesIO(data), "long")
        except (UnicodeDecodeError, fastavro.schema.SchemaParseException) as error:
            raise NotImplementedError(f"its Avro header: {error}") from None
        except IndexError:
            raise Damage("it ends within its header") from None
        self.header: dict[str, str] = self._blocks.metadata
        if self._blocks.codec not in _CODECS:
            raise NotImplementedError(f"the Avro codec {self._blocks.codec!r}")
        self.schema, self._array_schema = _schemas(stored or self.header["avro.schema"], known)
        self.plain_schema: Schema = self._array_schema["items"]
        self._made_from = data, known, stored

    def __reduce__(self) -> tuple[object, ...]:
        return AvroFile, self._made_from  # fastavro's reader cannot be pickled, and a plan can.

    def blocks(self) -> Iterator[Block]:
        with _decoding():
            for block in self._blocks:
                yield Block(block.num_records, block.bytes_.getvalue())

    def records(self) -> Iterator[list[Any]]:
        """Those of each block. Their shape follows from `known`."""
        return (self.records_in(block) for block in self.blocks())

    def records_in(self, block: Block) -> list[Any]:
        return _decoded(self._array_schema, block)


@lru_cache(maxsize=32)
def _schemas(stored: str, known: str) -> tuple[Schema, Any]:
    """The renamed schema, and that of an array of its records, whose values fastavro leaves be.

    The manifests of a table share a few, and making them takes longer than reading a small one.
    """
    schema = _renamed(json.loads(stored), json.loads(known))
    array = {"type": "array", "items": without(schema, "logicalType", "default")}
    return schema, fastavro.parse_schema(array)


def decoded(kind: Any, block: Block) -> list[Any]:
    return _decoded(fastavro.parse_schema({"type": "array", "items": kind}), block)


def _decoded(array_schema: Any, block: Block) -> list[Any]:
    with _decoding():
        # With its count in front and a zero behind, a block is an Avro array.
        array = io.BytesIO()
        if block.size:
            fastavro.schemaless_writer(array, "long", block.size)
        array.write(block.data + b"\0")
        array.seek(0)
        values: Any = fastavro.schemaless_reader(array, array_schema)
        if array.read(1):
            raise Damage(f"a block holds more than its {block.size} records")
        return list(values)


@contextmanager
def _decoding() -> Iterator[None]:
    """Bytes that do not follow the file's own codec and schema are damaged."""
    try:
        yield
    except (Damage, MemoryError, RecursionError):
        raise
    except Exception as error:  # Each codec's library has its own type.
        if "need to install" in str(error):
            raise NotImplementedError(error) from None
        raise Damage(f"a block does not decode: {type(error).__name__}: {error}") from None


def _renamed(stored: Any, known: Any) -> Any:
    if isinstance(stored, list):
        return [_renamed(branch, known) for branch in stored]
    known = not_null(known)
    if not (isinstance(stored, dict) and isinstance(known, dict)):
        return stored
    if "items" in stored and "items" in known:
        return {**stored, "items": _renamed(stored["items"], known["items"])}
    if not ("fields" in stored and known.get("fields")):
        return stored
    names = {field["field-id"]: field["name"] for field in known["fields"]}
    kinds = {field["name"]: field["type"] for field in known["fields"]}
    taken, fields = {field["name"] for field in stored["fields"]}, []
    for field in stored["fields"]:
        name = field["name"]
        # Early writers said "added_data_files_count", and some gave no ids.
        usual = names.get(field.get("field-id"), name.replace("_data_files_", "_files_"))
        if name not in kinds and usual in kinds and usual not in taken:
            name = usual
        fields.append({**field, "name": name, "type": _renamed(field["type"], kinds.get(name))})
    return {**stored, "fields": fields}


def without(schema: Any, *unwanted: str) -> Any:
    if isinstance(schema, dict):
        return {k: without(value, *unwanted) for k, value in schema.items() if k not in unwanted}
    return [without(part, *unwanted) for part in schema] if isinstance(schema, list) else schema


def field_type(record: Any, name: str) -> Any:
    return not_null({field["name"]: field["type"] for field in record["fields"]}[name])


def not_null(kind: Any) -> Any:
    return next((k for k in kind if k != "null"), "null") if isinstance(kind, list) else kind
