"""What a range of commits did to a table's files, whatever its format."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from dv_spark.errors import DvError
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
    # The rows of `ChangedFiles.files` in which its writer recorded the changes, to spare the steps.
    change_data: Sequence[int] = ()


class Obstacle(NamedTuple):
    """Why a range cannot begin before the version `start`."""

    start: int
    kind: type[DvError]
    reason: str
    advice: str = ""

    def followed_by(self, later: "Obstacle | None") -> "Obstacle":
        if later is None:
            return self
        return self._replace(start=later.start, reason=f"{self.reason}. Besides, {later.reason}")

    def error(self, table: str) -> DvError:
        advice = self.advice or f"Give since={self.start} or later, or read the whole table again."
        return self.kind(
            f"Cannot give all those changes of {table!r}: {self.reason}. The earliest usable start "
            f"is {self.start}. {advice}"
        )


@dataclass(frozen=True)
class ChangedFiles:
    columns: tuple[Column, ...]  # They can be read from any of the files.
    files: FileSet
    commits: Sequence[ChangedBy]  # Oldest first.
    obstacle: Obstacle | None = None  # The commits are then only those after it.


def no_ancestor(since: object, until: object) -> str:
    return f"they end at {until}, and {since!r} is not one of the commits that led there"
