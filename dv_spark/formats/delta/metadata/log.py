"""Lists `_delta_log`, and picks the files that make up a version."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from heapq import heappop, heappush
from typing import Any

from dv_spark.errors import ConfigError, DvError, MissingFileError
from dv_spark.formats.failures import blaming
from dv_spark.storage.store import Listed, Store

_COMMIT = re.compile(r"(\d{20})\.json")
_COMPACTED = re.compile(r"(\d{20})\.(\d{20})\.compacted\.json")
_OF_A_VERSION = re.compile(r"(\d{20})\.(json$|crc$|checkpoint\.)")
_WHOLE_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint\.(parquet|[^.]+\.(json|parquet))")
_CHECKPOINT_PART = re.compile(r"(\d{20})\.checkpoint\.(\d{10})\.(\d{10})\.parquet")
# Writers make a checkpoint every 10 or 100 commits, so this far back there is usually another.
_LOOK_BACK = 200


@dataclass(frozen=True)
class Segment:
    """A checkpoint, if there is one, and the commits that follow it up to `version`."""

    version: int
    base: int  # The checkpoint's version, or -1.
    checkpoint: list[Listed]
    commits: list[Listed]  # A compacted log stands for several.

    @property
    def files(self) -> list[Listed]:
        return self.checkpoint + self.commits


class Log:
    """The log's files from the version `start` on. It lists further back once that is needed."""

    def __init__(self, store: Store, root: str, start: int = 0) -> None:
        self.store = store
        self.root = root
        self.folder = f"{root}/_delta_log"
        self.commits: dict[int, Listed] = {}
        self.files: dict[str, Listed] = {}
        self._checkpoints: dict[int, list[list[Listed]]] = defaultdict(list)
        # By the last version of each, with the version that it builds on.
        self._compacted: dict[int, dict[int, Listed]] = defaultdict(dict)
        # A checksum or a broken checkpoint is of no use, but proves that its version exists.
        self._versions: set[int] = set()
        self._list_from(start)
        if not self.exists and self._start:
            self._list_from(0)

    @classmethod
    def near(cls, store: Store, root: str, version: int | None) -> "Log":
        """For reading one version, or the latest. A wrong hint costs only another listing."""
        try:
            hinted = read_hint(store, f"{root}/_delta_log/_last_checkpoint").get("version")
        except DvError:
            hinted = None  # If the store is at fault, the listing says so.
        start = hinted if type(hinted) is int and hinted < 1 << 63 else 0
        is_earlier = version is not None and version < start
        return cls(store, root, (version or 0) - _LOOK_BACK if is_earlier else start)

    def _list_from(self, start: int) -> None:
        self._start = max(start, 0)
        listed = self.store.list(self.folder, f"{start:020}" if start > 0 else "")
        parts: dict[tuple[int, int], dict[int, Listed]] = defaultdict(dict)
        # A second listing only goes further back, so the latest version stays what it was.
        end = f"{self.latest_version + 1:020}" if self.exists else "~"
        for file in sorted(listed, key=lambda file: file.name):
            if file.name in self.files or file.name >= end:
                continue
            self.files[file.name] = file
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
            elif (match := _COMPACTED.fullmatch(file.name)) and match[1] < match[2]:
                self._versions.add(int(match[2]))
                self._compacted[int(match[2])][int(match[1]) - 1] = file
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
        if self._start:
            self._list_from(0)
        return 0 if 0 in self.commits else min(self._checkpoints, default=0)

    def path(self, file: Listed) -> str:
        return f"{self.folder}/{file.name}"

    def has_checkpoint_between(self, after: int, up_to: int) -> bool:
        return any(after < version <= up_to for version in self._checkpoints)

    def segment(self, version: int) -> Segment:
        """The shortest way to a version."""
        return next(self.segments(version))

    def segments(
        self, version: int, skips: Callable[[Listed], bool] = lambda checkpoint: False
    ) -> Iterator[Segment]:
        """Every way to a version, from the newest checkpoint to none. There is at least one."""
        given = set()
        while True:
            for segment in self._listed_segments(version, skips):
                if (key := (*segment.checkpoint, len(segment.commits))) not in given:
                    given.add(key)
                    yield segment
            if not self._start:
                break
            self._list_from(0)
        if given:
            return
        if not self.oldest_readable_version <= version <= self.latest_version:
            raise ConfigError(
                f"{self.root!r} has no version {version}. Choose one from "
                f"{self.oldest_readable_version} to {self.latest_version}."
            )
        name = f"{next(v for v in range(version, -1, -1) if v not in self.commits):020}.json"
        error = MissingFileError(
            f"The log of {self.root!r} has a gap: version {version} needs the commit "
            f"{name}, which is missing. Restore it, or read another version."
        )
        raise blaming(f"{self.folder}/{name}", error)

    def _listed_segments(self, version: int, skips: Callable[[Listed], bool]) -> Iterator[Segment]:
        if not 0 <= version <= self.latest_version:
            return
        bases = sorted((base for base in self._checkpoints if base <= version), reverse=True)
        for base in [*bases, -1]:
            checkpoints = [c for c in self._checkpoints.get(base, [[]]) if not (c and skips(c[0]))]
            for commits in self.ways(base, version) if checkpoints else ():
                for checkpoint in checkpoints:
                    yield Segment(version, base, checkpoint, commits)

    def ways(self, base: int, version: int) -> Iterator[list[Listed]]:
        """What leads from one version to a later one: the fewest files, then only commits."""
        if (shortest := self._shortest_way(base, version, self._compacted)) is None:
            return
        yield shortest
        if len(shortest) < version - base and (plain := self._shortest_way(base, version, {})):
            yield plain

    def _shortest_way(
        self, base: int, version: int, compacted: Mapping[int, Mapping[int, Listed]]
    ) -> list[Listed] | None:
        # For each version from which the goal is reached: the files left, the next, and its end.
        steps: dict[int, tuple[int, Listed, int]] = {}
        pending = [-version]
        while pending and (end := -heappop(pending)) > base:
            files = {end - 1: self.commits[end]} if end in self.commits else {}
            left = steps[end][0] + 1 if end in steps else 1
            for start, file in {**files, **compacted.get(end, {})}.items():
                if start not in steps:
                    heappush(pending, -start)
                if start not in steps or left < steps[start][0]:
                    steps[start] = left, file, end
        way = []
        while base in steps:
            _, file, base = steps[base]
            way.append(file)
        return way if base == version else None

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


def compacted_versions(file: Listed) -> range:
    """Those that a compacted log stands for. Empty for any other file."""
    match = _COMPACTED.fullmatch(file.name)
    return range(int(match[1]), int(match[2]) + 1) if match else range(0)


def read_hint(store: Store, path: str) -> dict[str, Any]:
    """Empty where the file is missing or makes no sense."""
    try:
        return dict(json.loads(store.read(path)))
    except (MissingFileError, ValueError, TypeError, RecursionError):
        return {}
