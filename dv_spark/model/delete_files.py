"""The kinds of deletes, and delete files as they travel from the plan to executors."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.model.schema import Reference


class DeleteKind(Enum):
    """The values are what users give as `delete_mode`."""

    VECTOR = "dv"
    POSITION = "pos"
    EQUALITY = "eq"


# Columns of a `FileSet`. Each is a dictionary of lists of delete files, or absent if all null.
SCOPES = {
    "own_positions": DeleteKind.POSITION,
    "partition_positions": DeleteKind.POSITION,
    "partition_keys": DeleteKind.EQUALITY,
    "table_keys": DeleteKind.EQUALITY,
}


class DeleteFile(NamedTuple):
    path: str
    size: int
    reach: int  # It applies to data files up to this sequence number.
    equality_ids: tuple[int, ...]  # Empty for position deletes.


class Scope:
    """Delete files that apply to the same data files, as far as each one's reach goes."""

    def __init__(self, encoded: bytes) -> None:
        self.digest = hashlib.sha256(encoded).digest()
        self.files = [DeleteFile(a, b, c, tuple(ids)) for a, b, c, ids in json.loads(encoded)]
        self.key_groups: dict[tuple[int, ...], list[DeleteFile]] = {}
        for file in self.files:
            if file.equality_ids:
                self.key_groups.setdefault(file.equality_ids, []).append(file)


def encode_scopes(files: pa.Table) -> pa.Array:
    """What `Scope` decodes, for each number from 0 up in the column `scope`.

    The other columns are the fields of a `DeleteFile`, with `equality_ids` as JSON.
    """
    files = files.sort_by([(name, "ascending") for name in ("scope", *DeleteFile._fields)])
    path, size, reach, ids = (files[name].combine_chunks() for name in DeleteFile._fields)
    needs_escapes = pc.match_substring_regex(path, r'["\\\x00-\x1f]')
    escaped = [json.dumps(each)[1:-1] for each in path.filter(needs_escapes).to_pylist()]
    path = pc.replace_with_mask(path, needs_escapes, pa.array(escaped, pa.string()))
    each = _joined('["', path, '",', size, ",", reach, ",", ids, "]")
    offsets = np.append(0, np.cumsum(np.bincount(np.asarray(files["scope"]))))
    lists = pc.binary_join(pa.LargeListArray.from_arrays(offsets, each), _text(","))
    return _joined("[", lists, "]").cast(pa.large_binary())


def _joined(*parts: "str | pa.Array") -> pa.Array:
    return pc.binary_join_element_wise(*map(_text, parts), _text(""))


def _text(part: "str | pa.Array") -> "pa.Scalar | pa.Array":
    return (pa.scalar(part) if isinstance(part, str) else part).cast(pa.large_string())


@dataclass(frozen=True)
class DeleteRules:
    fields: Mapping[int, Reference] = field(default_factory=dict)
    ignores_origin: bool = False  # Paths then match without their scheme and authority.
