"""A snapshot that shows another's files in its own way, and is the same table otherwise."""

from collections.abc import Iterator, Sequence

from dv_spark.model.changes import ChangedFiles
from dv_spark.model.snapshot import Commit, Protocol, Snapshot
from dv_spark.model.tallies import Tally
from dv_spark.model.transaction import Intent, Transaction


class DerivedSnapshot(Snapshot):
    def __init__(self, snapshot: Snapshot, identity: str) -> None:
        self._snapshot, self.identity = snapshot, identity
        self.location, self.version = snapshot.location, snapshot.version
        self.store, self.matching = snapshot.store, snapshot.matching
        self.delete_rules, self.partitioned_by = snapshot.delete_rules, snapshot.partitioned_by
        self.properties, self.rebases_dates = snapshot.properties, snapshot.rebases_dates

    @property
    def protocol(self) -> Protocol:
        return self._snapshot.protocol

    def commits(self) -> Iterator[Commit]:
        return self._snapshot.commits()

    def tallies(self) -> Sequence[tuple[Commit, Tally]]:
        return self._snapshot.tallies()

    def changed_files(self, since: int | str | None) -> ChangedFiles:
        return self._snapshot.changed_files(since)

    def begin(self, intent: Intent) -> Transaction:
        return self._snapshot.begin(intent)
