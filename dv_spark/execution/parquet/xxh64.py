"""The hash of Parquet's Bloom filters, with seed 0. It is only applied to a filter's literals."""

import struct

_P1, _P2, _P3 = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9
_P4, _P5 = 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5
_WORD = (1 << 64) - 1
_STRIPE = 32


def xxh64(data: bytes) -> int:
    striped = len(data) - len(data) % _STRIPE
    state = (_of_stripes(data[:striped]) if striped else _P5) + len(data)
    rest = data[striped:]
    while len(rest) >= 8:
        state = _rotated(state ^ _mixed(0, int.from_bytes(rest[:8], "little")), 27) * _P1 + _P4
        rest = rest[8:]
    if len(rest) >= 4:
        state = _rotated(state ^ int.from_bytes(rest[:4], "little") * _P1, 23) * _P2 + _P3
        rest = rest[4:]
    for byte in rest:
        state = _rotated(state ^ byte * _P5, 11) * _P1
    for shift, factor in ((33, _P2), (29, _P3), (32, 1)):
        state &= _WORD
        state = (state ^ state >> shift) * factor
    return state


def _of_stripes(data: bytes) -> int:
    lanes = [_P1 + _P2, _P2, 0, -_P1]
    for words in struct.iter_unpack("<4Q", data):
        lanes = list(map(_mixed, lanes, words))
    state = sum(map(_rotated, lanes, (1, 7, 12, 18)))
    for lane in lanes:
        state = (state ^ _mixed(0, lane)) * _P1 + _P4 & _WORD
    return state


def _mixed(lane: int, word: int) -> int:
    return _rotated(lane + word * _P2, 31) * _P1 & _WORD


def _rotated(word: int, bits: int) -> int:
    word &= _WORD
    return (word << bits | word >> 64 - bits) & _WORD
