"""What the formats' transactions share: try for the next version, and catch up or give way."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence

from dv_spark.errors import CommitConflictError, ConfigError, UnsupportedTableError
from dv_spark.model.pending_change import Change, Deletion
from dv_spark.model.snapshot import Snapshot
from dv_spark.model.transaction import Committed, Conflict, Isolation, Outcome, Transaction, Unknown
from dv_spark.storage import paths, writing

# How often a commit goes on to the next version, before its change is planned anew.
MOST_ROUNDS = 200


class OptimisticTransaction(Transaction):
    _change: Change  # It grows as the commit catches up with appends.

    def __init__(self, snapshot: Snapshot) -> None:
        if not snapshot.was_current:
            raise UnsupportedTableError(
                f"{snapshot.location!r} was opened in the past or on a branch, and dv_spark "
                "commits only to the present of the main one. Open it without a version."
            )
        self.snapshot = snapshot

    def commit(self, change: Change) -> Outcome:
        self._change = change
        try:
            return self._commit()
        except CommitConflictError as error:
            self._discard()
            return Conflict(error)

    @abstractmethod
    def _commit(self) -> Committed | Unknown:
        """Raises CommitConflictError only where surely nothing was committed."""

    def _catch_up(self, appended: Snapshot) -> Sequence[Deletion]:
        deletions = self._change.in_appended(appended)
        if deletions is None:
            raise self.conflict("another commit appended rows that the change depends on")
        self._change = self._change.deleting(deletions)
        return deletions

    def _isolation(self, key: str, spellings: Mapping[Isolation, str]) -> Isolation:
        """The level that a table property asks for. The first is the default."""
        text = self.snapshot.properties.get(key) or next(iter(spellings.values()))
        for level, spelling in spellings.items():
            if spelling.lower() == text.lower():
                return level
        raise ConfigError(
            f"{self.snapshot.location!r} sets {key} to {text!r}, which is no isolation level. "
            f"Set it to one of: {', '.join(spellings.values())}."
        )

    def _written(self) -> Iterable[str]:
        """The files that only this change names."""
        change = self._change
        files = [] if change.keeps_files else [*change.files, *change.change_data]
        deletes = [*change.deletes, *(each.deletes for each in change.files if each.deletes)]
        return {each.path for each in deletes} | {each.path for each in files}

    def _discard(self) -> None:
        writing.remove(self.snapshot.store, map(paths.without_file_scheme, self._written()))
