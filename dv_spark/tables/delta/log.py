"""Lists `_delta_log`, and picks the files that make up a version."""

import re
from collections import defaultdict
from dataclasses import dataclass

from dv_spark.errors import ConfigError, MissingFileError
from dv_spark.storage.store import Listed, Store

_COMMIT = re.compile(r"(\d{20})\.json")
_OF_A_VERSION = re.compile(r"(\d{20})\.(json$|crc$|checkpoint\.)")
_WHOLE_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint\.(parquet|[^.]+\.(json|parquet))")
_CHECKPOINT_PART = re.compile(r"(\d{20})\.checkpoint\.(\d{10})\.(\d{10})\.parquet")


@dataclass(frozen=True)
class Segment:
    """A checkpoint, if there is one, and the commits that follow it up to `version`."""

    version: int
    checkpoint: list[str]
    commits: list[str]
    newest_file: Listed


class Log:
    """`_last_checkpoint` is only a hint, and the listing says all that it could."""

    def __init__(self, store: Store, root: str) -> None:
        self.store = store
        self.root = root
        self.folder = f"{root}/_delta_log"
        self.commits: dict[int, Listed] = {}
        self._checkpoints: dict[int, list[Listed]] = {}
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
                self._checkpoints[int(match[1])] = [file]
            elif match := _CHECKPOINT_PART.fullmatch(file.name):
                parts[int(match[1]), int(match[3])][int(match[2])] = file
        for (version, total), found in parts.items():
            if len(found) == total and (min(found), max(found)) == (1, total):
                self._checkpoints.setdefault(version, list(found.values()))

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
        if not self.oldest_readable_version <= version <= self.latest_version:
            raise ConfigError(
                f"{self.root!r} has no version {version}. Choose one from "
                f"{self.oldest_readable_version} to {self.latest_version}."
            )
        base = max((v for v in self._checkpoints if v <= version), default=-1)
        checkpoint = self._checkpoints.get(base, [])
        commits = []
        for needed in range(base + 1, version + 1):
            if needed not in self.commits:
                raise MissingFileError(
                    f"The log of {self.root!r} has a gap: version {version} needs the commit "
                    f"{needed:020}.json, which is missing. Restore it, or read another version."
                )
            commits.append(self.commits[needed])
        return Segment(
            version,
            [self.path(file) for file in checkpoint],
            [self.path(file) for file in commits],
            (checkpoint + commits)[-1],
        )
