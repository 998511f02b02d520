"""A Hadoop catalog, which is only a folder of tables. Whoever creates the next vN has committed."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from operator import methodcaller

from dv_spark.errors import ConfigError, DvError, MissingFileError, UnsupportedTableError
from dv_spark.formats.iceberg.catalogs import metadata_files
from dv_spark.formats.iceberg.catalogs.catalog import (
    OVERTAKEN,
    CommittingCatalog,
    Listing,
    Refusal,
    Unsettled,
)
from dv_spark.formats.iceberg.catalogs.commit_settings import refuse_lock_managers
from dv_spark.formats.iceberg.catalogs.updates import Definition, Update
from dv_spark.formats.iceberg.metadata.locating import HINT, is_draft, is_metadata_file
from dv_spark.formats.iceberg.metadata.table import TableMetadata, decoded
from dv_spark.storage import paths, writing
from dv_spark.storage.backends.contract import AtomicCreate
from dv_spark.storage.hadoop_keys import DEFAULT_FILE_SYSTEM
from dv_spark.storage.settings import CatalogAccess
from dv_spark.storage.store import Store

_VERSION = re.compile(r"v(\d+)(\.gz)?\.metadata\.json(\.gz)?")
_IDLE_DRAFT_SECONDS = 30
_PAUSE_SECONDS = 0.02
_TRIES = 3
_NOT_ATOMIC = "its store does not refuse to overwrite a file, so commits could replace each other"


class HadoopCatalog(CommittingCatalog):
    _is_store_tried = False

    def require_same_place(self, hadoop: Mapping[str, str]) -> None:
        key = DEFAULT_FILE_SYSTEM
        default = self.settings.get(f"hadoop.{key}", hadoop.get(key, "")).strip()
        if not (paths.has_scheme(self.settings.get("warehouse", "")) or paths.is_local(default)):
            raise ConfigError(
                f"The warehouse of the catalog {self.name!r} has no scheme, so other engines look "
                f"for it on {key}, and dv_spark on the local disk. "
                "Give the warehouse as a full URL."
            )

    def _load(self, table: str) -> Listing:
        return Listing(self._root(table), CatalogAccess(self.settings))

    def require_can_commit(
        self, table: str, store: Store, metadata: TableMetadata, session: Mapping[str, str]
    ) -> None:
        refuse_lock_managers(self)
        root = self._root(table)
        names = _Versions(store, root).names()
        foreign = [n for n in names if is_metadata_file(n) and not (_number(n) or is_draft(n))]
        if foreign:
            problem = f"another catalog has written {max(foreign)!r} there, and may own it"
        elif not paths.are_same(root, metadata.location):
            problem = f"it records its location as {metadata.location!r}"
        elif "write.metadata.path" in metadata.properties:
            problem = "it sets write.metadata.path, which a Hadoop table cannot have"
        elif store.backend(root).atomic_create is AtomicCreate.UNSUPPORTED:
            problem = _NOT_ATOMIC
        else:
            return
        raise self._cannot_commit(table, problem)

    def stage(self, table: str, definition: Definition, dry_run: bool) -> Listing:
        if not all(table.split(".")) or "/" in table:
            raise ConfigError(f"{table!r} is no name for a new table. Give it as namespace.name.")
        root, warehouse = self._root(table), self.settings["warehouse"].rstrip("/")
        # Without its scheme, a local path would be on Hadoop's default filesystem.
        location = "/".join([warehouse, *table.split(".")]) if paths.has_scheme(warehouse) else root
        return metadata_files.staged(self, definition, location)

    def register(self, table: str, store: Store, update: Update) -> Refusal | None:
        return self.commit(table, store, update)

    def commit(self, table: str, store: Store, update: Update) -> Refusal | None:
        root, base = self._root(table), None if update.base.is_staged else update.base
        if not self._is_atomic(store, root):
            return Refusal(_NOT_ATOMIC)
        return None if _Versions(store, root).add(base, update.result()) else OVERTAKEN

    def _root(self, table: str) -> str:
        return "/".join([paths.from_user(self.settings.get("warehouse", "")), *table.split(".")])

    def _is_atomic(self, store: Store, root: str) -> bool:
        if not self._is_store_tried:
            with suppress(UnsupportedTableError):
                writing.require_atomic_create(store, f"{root}/metadata")
                self._is_store_tried = True
        return self._is_store_tried

    def _cannot_commit(self, table: str, problem: str) -> UnsupportedTableError:
        return UnsupportedTableError(
            f"Cannot commit to {self._root(table)!r} through the Hadoop catalog {self.name!r}: "
            f"{problem}. Write through a REST, SQL, Glue or Hive catalog that has the table."
        )


class _InDoubt(DvError):
    """Only the table's newest state tells whether it holds the commit."""


class _Versions:
    """The metadata folder of one table."""

    def __init__(self, store: Store, root: str) -> None:
        self._store, self._folder = store, f"{root}/metadata"

    def names(self) -> list[str]:
        return [file.name for file in self._store.list(self._folder)]

    def add(self, base: TableMetadata | None, metadata: TableMetadata) -> bool:
        """False if the table has moved on from `base`."""
        previous = _number(base.path) if base else 0
        # A free name proves nothing: old versions are removed, and a table may be made anew.
        if max(map(_number, self._settled(previous)), default=0) != previous:
            return False
        if base and TableMetadata.read(self._store, base.path).content != base.content:
            return False
        version, (ending, data) = previous + 1, metadata_files.encoded(metadata)
        path = f"{self._folder}/v{version}{ending}"
        try:
            is_created = writing.create(self._store, path, data)
        finally:  # Also after a failure, since the file may be there all the same.
            numbers = list(map(_number, self._settled_after(path, previous)))
        if version not in numbers or max(numbers) > version:
            if is_created:
                raise _InDoubt(f"Other commits have followed {path!r}.")
            return False
        if not is_created or self._store.read(path) != data:
            return False
        if numbers.count(version) > 1:  # A rival has changed the compression, and so the name.
            self._store.using(path, methodcaller("remove", path))
            return False
        self._write_hint(version)
        return True

    def _settled_after(self, path: str, previous: int) -> list[str]:
        for _ in range(_TRIES):
            try:
                return self._settled(previous)
            except DvError as error:
                failure = error
        raise Unsettled(f"Another writer may still replace {path!r}. {failure}")

    def _settled(self, previous: int) -> list[str]:
        """The folder's names, once nobody is about to rename a file to the version that follows.

        Iceberg's Java library writes a draft, sees that the name is free, and renames the draft,
        which on most stores replaces whatever has come meanwhile. Once our file has the name, a
        rival without a finished draft can only find it taken. Waiting beforehand too keeps
        readers from seeing a commit that is about to be replaced.
        """
        first_seen: dict[str, float] = {}
        while True:
            names = self.names()
            drafts = [name for name in names if is_draft(name) and self._follows(name, previous)]
            if not drafts:
                return names
            for name in drafts:
                idle = time.monotonic() - first_seen.setdefault(name, time.monotonic())
                if idle >= _IDLE_DRAFT_SECONDS:
                    # Its writer has died or stalled, and without a draft it replaces nothing.
                    path = f"{self._folder}/{name}"
                    with suppress(MissingFileError):
                        self._store.using(path, methodcaller("remove", path))
            time.sleep(_PAUSE_SECONDS)

    def _follows(self, draft: str, previous: int) -> bool:
        try:
            data = self._store.read(f"{self._folder}/{draft}")
        except MissingFileError:
            return True  # It has just been renamed, so the listing is out of date.
        try:
            log = decoded(data).get("metadata-log")
            return not (previous and log) or _number(log[-1]["metadata-file"]) == previous
        except Exception:
            return False  # It is unfinished.

    def _write_hint(self, version: int) -> None:
        """Readers look past a hint that is stale, so a failure does no harm."""
        if paths.is_local(self._folder):  # Hadoop would check our hint by its own one's checksum.
            writing.remove(self._store, [f"{self._folder}/.{HINT}.crc"])
        with suppress(DvError):
            writing.write(self._store, f"{self._folder}/{HINT}", str(version).encode())


def _number(path: str) -> int:
    """0 for a file that is no version."""
    match = _VERSION.fullmatch(path.rpartition("/")[2])
    return int(match[1]) if match else 0
