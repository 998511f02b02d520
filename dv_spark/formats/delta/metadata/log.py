"""Lists `_delta_log`, and picks the files that make up a version."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from dv_spark.errors import ConfigError, MissingFileError
from dv_spark.formats.failures import blaming
from dv_spark.storage.store import Listed, Store

_COMMIT = re.compile(r"(\d{20})\.json")
_OF_A_VERSION = re.compile(r"(\d{20})\.(json$|crc$|checkpoint\.)")
_WHOLE_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint\.(parquet|[^.]+\.(json|parquet))")
_CHECKPOINT_PART = re.compile(r"(\d{20})\.checkpoint\.(\d{10})\.(\d{10})\.parquet")


@dataclass(frozen=True)
class Segment:
    """A checkpoint, if there is one, and the commits that follow it up to `version`."""

    version: int
    checkpoint: list[Listed]
    commits: list[Listed]

    @property
    def base(self) -> int:
        """The checkpoint's version, or -1."""
        return self.version - len(self.commits)

    @property
    def newest_file(self) -> Listed:
        return (self.commits or self.checkpoint)[-1]


class Log:
    """`_last_checkpoint` is only a hint, and the listing says all that it could."""

    def __init__(self, store: Store, root: str) -> None:
        self.store = store
        self.root = root
        self.folder = f"{root}/_delta_log"
        self.commits: dict[int, Listed] = {}
        self._checkpoints: dict[int, list[list[Listed]]] = defaultdict(list)
        # A checksum or a broken checkpoint is of no use, but proves that its version exists.
        self._versions: set[int] = set()
        parts: dict[tuple[int, int], dict[int, Listed]] = defaultdict(dict)
        for file in sorted(store.list(self.folder), key=lambda file: file.name):
            if match := _OF_A_VERSION.match(file.name):
                self._versions.add(int(match[1]))
            if match := _COMMIT.fullmatch(file.name):
                self.commits[int(match[1])] = file
            elif not file.size:
                continue
            elif match := _WHOLE_CHECKPOINT.fullmatch(file.name):
                self._checkpoints[int(match[1])].insert(0, [file])
            elif match := _CHECKPOINT_PART.fullmatch(file.name):
                parts[int(match[1]), int(match[3])][int(match[2])] = file
        for (version, total), found in parts.items():
            if len(found) == total and (min(found), max(found)) == (1, total):
                self._checkpoints[version].append(list(found.values()))

    @property
    def exists(self) -> bool:
        return bool(self._versions)

    @property
    def latest_version(self) -> int:
        return max(self._versions)

    @property
    def oldest_readable_version(self) -> int:
        return 0 if 0 in self.commits else min(self._checkpoints, default=0)

    def path(self, file: Listed) -> str:
        return f"{self.folder}/{file.name}"

    def segment(self, version: int) -> Segment:
        """The shortest way to a version."""
        return next(self.segments(version))

    def segments(self, version: int) -> Iterator[Segment]:
        """Every way to a version, from the newest checkpoint to none. There is at least one."""
        if not self.oldest_readable_version <= version <= self.latest_version:
            raise ConfigError(
                f"{self.root!r} has no version {version}. Choose one from "
                f"{self.oldest_readable_version} to {self.latest_version}."
            )
        newest_first: list[Listed] = []
        is_reached = False
        for base in range(version, -1, -1):
            for checkpoint in self._checkpoints.get(base, ()):
                is_reached = True
                yield Segment(version, checkpoint, newest_first[::-1])
            if base not in self.commits:
                if is_reached:
                    return
                name = f"{base:020}.json"
                error = MissingFileError(
                    f"The log of {self.root!r} has a gap: version {version} needs the commit "
                    f"{name}, which is missing. Restore it, or read another version."
                )
                raise blaming(f"{self.folder}/{name}", error)
            newest_first.append(self.commits[base])
        yield Segment(version, [], newest_first[::-1])

    def version_of(self, path: str | None) -> int | None:
        """The version of a commit, from its path."""
        match = _COMMIT.fullmatch((path or "").removeprefix(f"{self.folder}/"))
        return int(match[1]) if match else None

    def reachable_below(self, version: int) -> int | None:
        """The newest earlier version to which the listing shows a way."""
        reached = -1
        for known in sorted(v for v in self._versions if v < version):
            if known in self._checkpoints or (known in self.commits and known == reached + 1):
                reached = known
        return reached if reached >= 0 else None
