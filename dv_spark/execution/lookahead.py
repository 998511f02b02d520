"""Starts work ahead of its consumer, within a memory budget."""

from collections import deque
from collections.abc import Generator, Iterable
from typing import Protocol, TypeVar

_GROWTH = 4


class Startable(Protocol):
    @property
    def cost(self) -> int:
        """Bytes held from the start until the consumer moves on."""

    def start(self) -> None: ...

    def cancel(self) -> None: ...


Work = TypeVar("Work", bound=Startable)


def look_ahead(
    work: Iterable[Work], budget: int, most: int, gradually: bool
) -> Generator[Work, None, None]:
    """Yields started work in order. An item that exceeds the budget by itself runs alone."""
    started: deque[Work] = deque()
    held, window = 0, 1 if gradually else most
    upcoming = iter(work)
    waiting = None
    try:
        while True:
            # Requests that start in bursts cost fewer switches between threads.
            has_room = len(started) <= window * 3 // 4
            while has_room and len(started) < window:
                waiting = waiting or next(upcoming, None)
                if waiting is None or (started and held + waiting.cost > budget):
                    break
                started.append(waiting)
                held += waiting.cost
                waiting.start()
                waiting = None
            if not started:
                return
            yield started[0]
            held -= started.popleft().cost
            window = min(most, window * _GROWTH)
    finally:
        for abandoned in started:
            abandoned.cancel()
