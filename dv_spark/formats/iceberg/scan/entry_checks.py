"""Refuses manifest entries that are incomplete, or whose files cannot be read here."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import CorruptVectorError, UnsupportedTableError
from dv_spark.formats.failures import Damage, blaming
from dv_spark.formats.iceberg.metadata.manifests import refuse_encrypted
from dv_spark.formats.iceberg.metadata.shapes import Content


def _require_readable(path: str, file_format: str, key_metadata: bytes | None) -> None:
    if key_metadata:
        raise refuse_encrypted(path)
    if file_format.lower() != "parquet":
        raise UnsupportedTableError(
            f"{path!r} is in the {file_format.upper()} format, and dv_spark reads only Parquet. "
            "Rewrite the table's files as Parquet, or use the Iceberg Spark runtime."
        )


def require_all_readable(entries: pa.Table, among: np.ndarray | bool = True) -> None:
    is_encrypted = pc.greater(pc.binary_length(entries["key_metadata"]), 0).fill_null(False)
    is_known = pc.or_(
        pc.equal(pc.ascii_lower(entries["file_format"]), "parquet"), is_vector(entries)
    )
    refused = entries.select(["file_path", "file_format", "key_metadata"])
    is_refused = np.asarray(pc.or_(is_encrypted, pc.invert(is_known))) & among
    for entry in refused.filter(pa.array(is_refused, pa.bool_())).slice(0, 1).to_pylist():
        _require_readable(*entry.values())


def is_vector(entries: pa.Table) -> pa.ChunkedArray:
    is_puffin = pc.equal(pc.ascii_lower(entries["file_format"]), "puffin")
    return pc.and_(pc.equal(entries["content"], Content.POSITION_DELETES), is_puffin)


def require_complete(path: str, entries: pa.Table, field_ids: Collection[int]) -> None:
    """Checks that each delete entry of the manifest at `path` says what it deletes."""
    contents = set(entries["content"].unique().to_pylist())
    if contents <= {Content.DATA}:
        return
    if unknown := contents - set(Content):
        raise NotImplementedError(f"an entry has the content {min(unknown)}")
    vectors = is_vector(entries)
    for name in ("referenced_data_file", "content_offset", "content_size_in_bytes"):
        lacking = entries["file_path"].filter(pc.and_(vectors, entries[name].is_null()))
        if len(lacking):
            message = (
                f"The entry in {path!r} of a deletion vector in {lacking[0].as_py()!r} has no "
                f"{name}. Read a snapshot from before it was written."
            )
            raise blaming(path, CorruptVectorError(message))
    keys = entries.filter(pc.equal(entries["content"], Content.EQUALITY_DELETES))
    for entry in keys.select(["file_path", "equality_ids"]).to_pylist():
        if not entry["equality_ids"]:
            raise Damage(f"the entry of {entry['file_path']!r} does not say what it deletes")
        for field_id in entry["equality_ids"]:
            if field_id not in field_ids:
                raise Damage(f"an equality delete has the key {field_id}, which no schema has")
