"""Z85, in which Delta writes UUIDs and inline vectors. The standard library has it from 3.13."""

import numpy as np
from numpy.typing import NDArray

_ALPHABET = np.frombuffer(
    b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
    np.uint8,
)
_DIGITS = np.full(256, -1, np.int64)
_DIGITS[_ALPHABET] = np.arange(85)
_WEIGHTS: NDArray[np.int64] = 85 ** np.arange(4, -1, -1, dtype=np.int64)


def encode(data: bytes) -> str:
    words = np.frombuffer(data + bytes(-len(data) % 4), ">u4").astype(np.int64)
    return _ALPHABET[words[:, None] // _WEIGHTS % 85].tobytes().decode()


def decode(text: bytes) -> bytes:
    """Decodes whole five-character groups, or raises ValueError."""
    if len(text) % 5:
        raise ValueError(f"{len(text)} characters are not whole groups of 5")
    digits = _DIGITS[np.frombuffer(text, np.uint8)]
    if (digits < 0).any():
        raise ValueError("a character is outside the Z85 alphabet")
    words = digits.reshape(-1, 5) @ _WEIGHTS
    if (words >> 32).any():
        raise ValueError("a group overflows 32 bits")
    return words.astype(">u4").tobytes()


def decode_with_short_tail(text: bytes) -> bytes:
    """Also accepts Delta Kernel's last group, in which each leading `#` means one byte fewer."""
    tail = text[-5:]
    missing = len(tail) - len(tail.lstrip(b"#"))
    if not 0 < missing < 4:
        return decode(text)
    data = decode(text[:-5] + b"0" * missing + tail[missing:])
    if any(data[-4:][:missing]):
        raise ValueError("the short last group overflows")
    return data[:-4] + data[missing - 4 :]
