"""Finds a table's current metadata without a catalog, and its files if it has moved."""

import os
import re
from dataclasses import dataclass
from functools import cached_property

from dv_spark.errors import ConfigError, MissingFileError
from dv_spark.formats.iceberg.metadata.table import TableMetadata, reading
from dv_spark.storage import paths
from dv_spark.storage.store import Store

_METADATA_FILE = re.compile(r"(.+?)(\.gz)?\.metadata\.json(\.gz)?")
_HINT = "version-hint.text"


def is_metadata_file(location: str) -> bool:
    return bool(_METADATA_FILE.fullmatch(location))


def current_metadata_file(store: Store, root: str) -> str | None:
    """None where the folder is no Iceberg table."""
    folder = f"{root}/metadata"
    names = [file.name for file in store.list(folder)]
    by_stem = {match[1]: match[0] for match in map(_METADATA_FILE.fullmatch, names) if match}
    if not by_stem:
        return None
    # A catalog that takes a Hadoop table over numbers its own files from 0 again.
    newest = max(by_stem, key=lambda stem: (bool(re.match(r"\d+-", stem)), _number(stem), stem))
    problem = f"it has no {_HINT}"
    if _HINT in names:
        hint = store.read(f"{folder}/{_HINT}").decode(errors="replace").strip()
        named = _METADATA_FILE.sub(r"\1", hint)
        named = next((stem for stem in (f"v{named}", named) if stem in by_stem), "")
        # vN is committed by an atomic rename, and the hint is only written afterwards.
        if re.fullmatch(r"v\d+", newest) and (not named or re.fullmatch(r"v\d+", named)):
            if hint.isdecimal() and int(hint) > _number(newest):
                raise MissingFileError(
                    f"{folder}/{_HINT} names version {hint}, whose metadata file is missing. "
                    f"Restore it, or open {folder}/{by_stem[newest]} to read an older state."
                )
            named = newest
        is_as_new = _number(named) == _number(newest) and named[:1] == newest[:1]
        if named and (_number(named) < 0 or is_as_new):
            return f"{folder}/{by_stem[named]}"
        problem = f"its {_HINT} does not name the newest metadata file"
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
