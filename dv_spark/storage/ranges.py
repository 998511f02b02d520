"""Merges neighbouring byte ranges, since a request costs more than the bytes between them."""

from collections.abc import Iterable

Range = tuple[int, int]


def coalesce(ranges: Iterable[Range], largest_gap: int, largest_request: int) -> list[Range]:
    """Requests in ascending order, such that each given range lies wholly inside one."""
    merged: list[Range] = []
    for start, end in sorted(ranges):
        if merged:
            first, last = merged[-1]
            if end <= last or (start - last <= largest_gap and end - first <= largest_request):
                merged[-1] = (first, max(last, end))
                continue
        merged.append((start, end))
    return merged
