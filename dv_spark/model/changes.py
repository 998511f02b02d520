"""What a range of commits did to a table's files, whatever its format."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from dv_spark.errors import ConfigError, DvError
from dv_spark.model.files import FileSet
from dv_spark.model.schema import Column

NO_FILE = -1


class ChangeType(str, Enum):
    INSERT = "insert"
    DELETE = "delete"
    UPDATE_PREIMAGE = "update_preimage"
    UPDATE_POSTIMAGE = "update_postimage"


class Step(NamedTuple):
    """One data file before and after a commit, as rows of `ChangedFiles.files`, or `NO_FILE`."""

    before: int
    after: int


@dataclass(frozen=True)
class ChangedBy:
    """A commit that may have changed rows."""

    version: int
    timestamp_ms: int
    is_a_delete: bool  # By its writer's word.
    steps: Sequence[Step] = ()
    # In place of steps, the rows of `ChangedFiles.files` in which its writer recorded the changes.
    change_data: Sequence[int] = ()


class Obstacle(NamedTuple):
    """Why a range cannot begin before the version `start`."""

    start: int
    kind: type[DvError]
    reason: str

    def error(self, table: str) -> DvError:
        return self.kind(
            f"Cannot give all those changes of {table!r}: {self.reason}. The earliest usable start "
            f"is {self.start}. Give since={self.start} or later, or read the whole table again."
        )


@dataclass(frozen=True)
class ChangedFiles:
    columns: tuple[Column, ...]  # They can be read from any of the files.
    files: FileSet
    commits: Sequence[ChangedBy]  # Oldest first.
    obstacle: Obstacle | None = None  # The commits are then only those after it.


def no_ancestor(table: str, since: object, until: object, earliest: int, advice: str) -> DvError:
    return ConfigError(
        f"{since!r} cannot start the changes of {table!r} up to {until}, because it is not one of "
        f"the commits that led there. The earliest usable start is {earliest}. {advice}"
    )
