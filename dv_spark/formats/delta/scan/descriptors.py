"""Turns the log's deletion vector fields into absolute descriptors."""

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import CorruptVectorError, UnsupportedTableError
from dv_spark.formats.delta.metadata.uris import resolve_uris
from dv_spark.model.uuids import format_uuids
from dv_spark.vectors import z85
from dv_spark.vectors.codec import FRAME_OVERHEAD

_UUID_CHARACTERS = 20
# Byte 0 of a vector file is its format version, so no frame can start there.
_FIRST_OFFSET = 1


def require_known_storage(root: str, storage: pa.Array | pa.ChunkedArray) -> None:
    for unknown in set(storage.unique().to_pylist()) - {None, "u", "p", "i"}:
        raise UnsupportedTableError(
            f"{root!r} has a deletion vector of the unknown storage type {unknown!r}. "
            "Upgrade dv_spark, or read the table with the engine that wrote it."
        )


def descriptor_columns(root: str, adds: pa.Table) -> dict[str, pa.Array]:
    storage, text = (adds[name].combine_chunks() for name in ("storageType", "pathOrInlineDv"))
    require_known_storage(root, storage)
    by_uuid, by_uri, inline = (pc.equal(storage, kind).fill_null(False) for kind in "upi")
    path = resolve_uris(root, pc.if_else(by_uri, text, None))
    path = pc.replace_with_mask(path, by_uuid, _uuid_paths(root, text.filter(by_uuid)))
    size = adds["sizeInBytes"]
    return {
        "dv_path": path,
        "dv_offset": pc.if_else(path.is_valid(), adds["offset"].fill_null(_FIRST_OFFSET), None),
        "dv_size": pc.if_else(inline, size, pc.add(size, FRAME_OVERHEAD)),
        "dv_cardinality": adds["cardinality"],
        "dv_inline": pc.if_else(inline, text, None),
    }


def _uuid_paths(root: str, texts: pa.Array) -> pa.Array:
    encoded = pc.utf8_slice_codeunits(texts, -_UUID_CHARACTERS).cast(pa.binary()).to_pylist()
    try:
        uuids = z85.decode(b"".join(encoded))
        if len(uuids) != 16 * len(texts):
            raise ValueError(f"expected {_UUID_CHARACTERS} characters")
    except ValueError as reason:
        raise CorruptVectorError(
            f"The log of {root!r} names a deletion vector file by an invalid UUID: {reason}. "
            "Restore the log from a backup, or read an earlier version."
        ) from None
    prefixes = pc.utf8_slice_codeunits(texts, 0, -_UUID_CHARACTERS)
    slashes = pc.if_else(pc.equal(prefixes, ""), "", "/")
    return pc.binary_join_element_wise(
        f"{root}/", prefixes, slashes, "deletion_vector_", format_uuids(uuids), ".bin", ""
    )
