"""The kinds of deletes, and delete files as they travel from the plan to executors."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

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


def encode_scope(files: Iterable[DeleteFile]) -> bytes:
    return json.dumps(sorted(files)).encode()


@dataclass(frozen=True)
class DeleteRules:
    fields: Mapping[int, Reference] = field(default_factory=dict)
    ignores_origin: bool = False  # Paths then match without their scheme and authority.
