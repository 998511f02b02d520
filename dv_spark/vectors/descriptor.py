"""Where a deletion vector is, and what its table says about it."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class DvDescriptor:
    """`offset` and `size` cover the whole frame: length word, payload and CRC.

    An inline vector has no frame, so `path` and `offset` are None and `size` is its payload's.
    """

    path: str | None
    offset: int | None
    size: int
    cardinality: int
    _inline: str | None = field(default=None, repr=False)
