"""What a table asks of its catalog, whatever the kind."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from dv_spark.errors import ConfigError, DvError, MissingFileError, UnsupportedTableError
from dv_spark.formats.iceberg.catalogs.updates import Definition, Update
from dv_spark.formats.iceberg.metadata.shapes import TableRecord
from dv_spark.formats.iceberg.metadata.table import TableMetadata
from dv_spark.storage.secrets import scrub
from dv_spark.storage.settings import CatalogAccess
from dv_spark.storage.store import Store

Settings = Mapping[str, Any]  # By pyiceberg's keys. They may hold secrets.


@dataclass(frozen=True, repr=False)
class Listing:
    """Where a table is: its metadata file, or for a Hadoop catalog its folder."""

    location: str
    access: CatalogAccess
    metadata: TableRecord | None = None  # Where the catalog sends it along.


@dataclass(frozen=True, repr=False)
class Refusal:
    """A commit surely did not land."""

    reason: str
    may_pass: bool = False  # It is worth sending again, even if the table has not changed.


OVERTAKEN = Refusal("another commit came first", may_pass=True)
NAME_TAKEN = Refusal("something else has that name")


def refusal_by(error: Exception) -> Refusal:
    return Refusal(f"{type(error).__name__}: {error}")


class Unsettled(DvError):
    """A rival may be about to replace the commit, so finding it in the table proves nothing."""


class Catalog(ABC):
    def __init__(self, name: str, settings: Settings) -> None:
        self.name, self.settings = name, settings

    def load(self, table: str) -> Listing | None:
        """None if the catalog has no such Iceberg table."""
        with self.explained(table):
            try:
                return self._load(table)
            except Exception as error:
                if is_a(error, "pyiceberg.exceptions", "NoSuchTableError"):
                    return None
                raise

    @abstractmethod
    def _load(self, table: str) -> Listing | None: ...

    def explained(self, table: str) -> AbstractContextManager[None]:
        return explained(self.name, table, self.settings)


class CommittingCatalog(Catalog):
    """A catalog through which dv_spark can write."""

    def require_can_commit(
        self, table: str, store: Store, metadata: TableMetadata, session: Mapping[str, str]
    ) -> None:
        """Refuses, before anything is written, a table or a setting that it cannot honour."""

    @abstractmethod
    def stage(self, table: str, definition: Definition, dry_run: bool) -> Listing | None:
        """What a new table will be before its first snapshot. None if the table exists by now."""

    @abstractmethod
    def register(self, table: str, store: Store, update: Update) -> Refusal | None:
        """Commits to a staged table, which creates it. It answers as `commit` does."""

    @abstractmethod
    def commit(self, table: str, store: Store, update: Update) -> Refusal | None:
        """None once it has committed. A DvError leaves that open, and sending it again is safe."""


def committing(catalog: Catalog | None) -> CommittingCatalog:
    if not isinstance(catalog, CommittingCatalog):
        raise UnsupportedTableError(
            "A commit to an Iceberg table is atomic only through its catalog, and dv_spark commits "
            'through REST, SQL, Glue, Hive and Hadoop catalogs. Give the table as "db.name", with '
            "such a catalog=. If no catalog has the table, add one of the type hadoop to "
            "spark.sql.catalog.*, whose warehouse holds the table's folder."
        )
    return catalog


def is_a(value: object, module: str, name: str) -> bool:
    """`isinstance` for a class of an optional library. Until it is imported, it has no objects."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(value, kind)


def absent(catalog: str, table: str) -> MissingFileError:
    return MissingFileError(
        f"The catalog {catalog!r} has no Iceberg table {table!r}. Give it as namespace.name."
    )


@contextmanager
def explained(catalog: str, table: str, settings: Settings) -> Iterator[None]:
    try:
        yield
    except DvError:
        raise
    except Exception as error:
        if is_a(error, "pyiceberg.exceptions", "NoSuchTableError"):
            raise absent(catalog, table) from None
        is_missing = is_a(error, "pyiceberg.exceptions", "NotInstalledError")
        if is_missing or isinstance(error, ImportError):
            advice = "Install dv-spark's `catalogs` extra, and the catalog's own driver."
        else:
            advice = "Check its settings and credentials."
        cause = scrub(f"{type(error).__name__}: {error}", settings)
        raise ConfigError(f"Cannot use the catalog {catalog!r} ({cause}). {advice}") from None
