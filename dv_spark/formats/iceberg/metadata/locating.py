"""Finds a table's current metadata without a catalog, and its files if it has moved."""

import os
import re
import time
from dataclasses import dataclass
from functools import cached_property

from dv_spark.errors import ConfigError, MissingFileError
from dv_spark.formats.iceberg.metadata.table import TableMetadata, reading
from dv_spark.storage import paths
from dv_spark.storage.store import Store

_METADATA_FILE = re.compile(r"(.+?)(\.gz)?\.metadata\.json(\.gz)?")
_DRAFT = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}(\.gz)?\.metadata\.json")
HINT = "version-hint.text"
_LOOKS = 5


def is_metadata_file(location: str) -> bool:
    return bool(_METADATA_FILE.fullmatch(location))


def is_draft(name: str) -> bool:
    """Iceberg's Java library commits to a Hadoop table by renaming such a file."""
    return bool(_DRAFT.fullmatch(name))


def current_metadata_file(store: Store, root: str, in_hadoop_catalog: bool = False) -> str | None:
    """None where the folder is no Iceberg table."""
    names, looks = _names(store, root), 1
    while True:
        try:
            return _current_among(store, root, names, in_hadoop_catalog)
        except (ConfigError, MissingFileError):
            # A writer may have moved the hint on since the listing, or be replacing it.
            time.sleep(0.02 * looks)
            before, names, looks = names, _names(store, root), looks + 1
            is_busy = names != before or any(n.endswith("-version-hint.temp") for n in names)
            if not is_busy or looks > _LOOKS:
                raise


def _names(store: Store, root: str) -> list[str]:
    return sorted(file.name for file in store.list(f"{root}/metadata"))


def _current_among(
    store: Store, root: str, names: list[str], in_hadoop_catalog: bool
) -> str | None:
    folder = f"{root}/metadata"
    by_stem = {match[1]: match[0] for match in map(_METADATA_FILE.fullmatch, names) if match}
    finished = [stem for stem, name in by_stem.items() if not is_draft(name)]
    if not (finished if in_hadoop_catalog else by_stem):
        return None
    # A catalog that takes a Hadoop table over numbers its own files from 0 again.
    newest = max(finished or by_stem, key=lambda s: (bool(re.match(r"\d+-", s)), _number(s), s))
    if in_hadoop_catalog and HINT not in names and re.fullmatch(r"v\d+", newest):
        return f"{folder}/{by_stem[newest]}"
    problem = f"it has no {HINT}"
    if HINT in names:
        hint = store.read(f"{folder}/{HINT}").decode(errors="replace").strip()
        named = _METADATA_FILE.sub(r"\1", hint)
        named = next((stem for stem in (f"v{named}", named) if stem in by_stem), "")
        # vN is committed by an atomic rename, and the hint is only written afterwards.
        if re.fullmatch(r"v\d+", newest) and (not named or re.fullmatch(r"v\d+", named)):
            if hint.isdecimal() and int(hint) > _number(newest):
                raise MissingFileError(
                    f"{folder}/{HINT} names version {hint}, whose metadata file is missing. "
                    f"Restore it, or open {folder}/{by_stem[newest]} to read an older state."
                )
            named = newest
        is_as_new = _number(named) == _number(newest) and named[:1] == newest[:1]
        if named and (_number(named) < 0 or is_as_new):
            return f"{folder}/{by_stem[named]}"
        problem = f"its {HINT} does not name the newest metadata file"
    raise ConfigError(
        f"Cannot tell which state of the Iceberg table {root!r} is current: {problem}, and the "
        "newest file may be a commit that failed. Open the table by name with catalog=, or give "
        f"its metadata file, which is probably {folder + '/' + by_stem[newest]!r}."
    )


def _number(stem: str) -> int:
    match = re.match(r"v?(\d+)(-|$)", stem)
    return int(match[1]) if match else -1


@dataclass(frozen=True)
class Locator:
    """Maps the paths that a table records to where its files are now."""

    recorded: str
    moved_to: str | None = None

    @classmethod
    def of(cls, metadata: TableMetadata, relocate: bool) -> "Locator":
        """For a table that was opened by path."""
        folder = metadata.path.rpartition("/")[0]
        root, _, name = folder.rpartition("/")
        with reading(metadata.path):
            custom = metadata.properties.get("write.metadata.path")
            if paths.are_same(root, metadata.location) or (
                custom and paths.are_same(folder, custom)
            ):
                return cls(metadata.location)
        if name != "metadata":
            if relocate:
                raise ConfigError(
                    f"Cannot tell where the table of {metadata.path!r} has moved to. "
                    "Open the metadata file inside the table's own metadata folder."
                )
            return cls(metadata.location)
        if not relocate:
            raise ConfigError(
                f"The Iceberg table in {root!r} records its location as {metadata.location!r}. If "
                "it was copied or moved, pass relocate=True (--relocate) to read the files here."
            )
        return cls(metadata.location, root)

    @cached_property
    def ignores_origin(self) -> bool:
        """A location without a scheme is on Hadoop's default filesystem, however it is spelt."""
        return not paths.has_scheme(self.recorded)

    def comparable(self, path: str) -> str:
        return paths.split(path)[1] if self.ignores_origin and path[:1] != "/" else path

    def actual(self, path: str) -> str:
        if self.moved_to is not None:
            prefix = paths.canonical(self.recorded) + "/"
            spelt = path if path.startswith(prefix) else paths.canonical(self.comparable(path))
            if spelt.startswith(prefix):
                return f"{self.moved_to}/{spelt[len(prefix) :]}"
        if path.startswith(("/", "s3://", "s3a://")):
            return path
        return paths.without_file_scheme(path) if paths.is_absolute(path) else os.path.abspath(path)
