"""Packs the files that a purge rewrites into bins, and the bins into tasks."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

# A file is rewritten to about its share of live rows, but not exactly, and a bin that overflows
# leaves a tiny second file.
_FULLEST = 0.9
# To keep cores busy, bins shrink to half of the target or to this, whichever is less.
_LARGE_ENOUGH = 128 << 20
# Opening a file costs about as much as rewriting this many bytes.
_OPEN_COST = 256 << 10
_SMALLEST_TASK = 8 << 20
_TASKS_OF_A_SLOT = 4


class Piece(NamedTuple):
    """One of the `parts` equal shares of a file's rows."""

    number: int
    part: int
    parts: int


class Bin(NamedTuple):
    """What is meant to become one file. The bins of a partition hold its rows in their order."""

    partition: Hashable
    pieces: list[Piece]
    size: float


def pack_bins(
    live_bytes: Sequence[float], partitions: Sequence[Hashable], target_bytes: int, slots: int
) -> list[Bin]:
    """Equal bins for each partition: as few as the target allows, or more to fill every slot."""
    members = defaultdict(list)
    for number, partition in enumerate(partitions):
        members[partition].append(number)
    total, largest = sum(live_bytes), target_bytes * _FULLEST
    in_whole_waves = max(1, math.ceil(total / largest / slots)) * slots
    smallest = max(total / in_whole_waves, min(target_bytes / 2, _LARGE_ENOUGH))
    bins: list[Bin] = []
    for partition, numbers in members.items():
        size = sum(live_bytes[number] for number in numbers)
        count = max(1, math.ceil(size / largest), math.floor(round(size / smallest, 6)))
        placed = _placed({number: live_bytes[number] for number in numbers}, size, count)
        for _, run in groupby(placed, lambda each: each[0]):
            pieces = [piece for _, piece in run]
            bins.append(Bin(partition, pieces, sum(live_bytes[p.number] / p.parts for p in pieces)))
    return bins


def _placed(sizes: dict[int, float], total: float, count: int) -> Iterator[tuple[int, Piece]]:
    """Each piece goes to the bin that its middle falls into. Only a large file is cut."""
    goal, filled = total / count or 1, 0.0
    for number, size in sizes.items():
        parts = 1 if count == 1 or size <= goal / 2 else math.ceil(4 * size / goal)
        for part in range(parts):
            middle = filled + size * (part + 0.5) / parts
            yield min(int(middle / goal), count - 1), Piece(number, part, parts)
        filled += size


def pack_work(sizes: Sequence[float], files: Sequence[int], slots: int) -> list[range]:
    """Runs of items for one task each, from each item's bytes and its number of files."""
    costs = [size + _OPEN_COST * count for size, count in zip(sizes, files, strict=True)]
    goal = max(sum(costs) / slots / _TASKS_OF_A_SLOT, _SMALLEST_TASK)
    tasks, start, held = [], 0, 0.0
    for index, cost in enumerate(costs):
        if held and held + cost > goal:
            tasks.append(range(start, index))
            start, held = index, 0.0
        held += cost
    return [*tasks, range(start, len(costs))] if costs else []
