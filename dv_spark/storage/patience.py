"""How long a store may keep us waiting."""

import random
from dataclasses import dataclass

_LONGEST_PAUSE_SECONDS = 8.0
_SLOWEST_BYTES_A_SECOND = 100_000


@dataclass(frozen=True)
class Patience:
    connect_seconds: float = 20
    read_seconds: float = 60  # Of silence.
    retries: int = 5

    @staticmethod
    def pause_after(failures: int) -> float:
        return min(2.0**failures / 8, _LONGEST_PAUSE_SECONDS) * random.uniform(0.5, 1)

    def seconds_to_send(self, size: int) -> float:
        """For one attempt. aiohttp's own timeouts miss a server that stops taking a body."""
        return self.connect_seconds + self.read_seconds + size / _SLOWEST_BYTES_A_SECOND

    def seconds_with_retries(self, size: int) -> float:
        return (self.seconds_to_send(size) + _LONGEST_PAUSE_SECONDS) * (self.retries + 1)
