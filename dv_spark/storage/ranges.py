"""Merges neighbouring byte ranges, since a request costs more than the bytes between them."""

from collections.abc import Iterable
from typing import NamedTuple


class Range(NamedTuple):
    start: int
    end: int  # Of the first byte that is left out.


def coalesce(ranges: Iterable[Range], largest_gap: int, largest_request: int) -> list[Range]:
    """Requests in ascending order, such that each given range lies wholly inside one."""
    merged: list[tuple[int, int]] = []
    for start, end in sorted(ranges):
        if merged:
            first, last = merged[-1]
            if end <= last or (start - last <= largest_gap and end - first <= largest_request):
                merged[-1] = (first, max(last, end))
                continue
        merged.append((start, end))
    return [Range(*request) for request in merged]
