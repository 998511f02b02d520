"""Reads a table property such as "interval 1 week"."""

import re

_SECONDS_IN = {
    **{"week": 604_800, "day": 86_400, "hour": 3600, "minute": 60, "second": 1},
    **{"millisecond": 1e-3, "microsecond": 1e-6},
}
_AMOUNT = rf"\s*(\d{{1,18}}(?:\.\d+)?)\s+({'|'.join(_SECONDS_IN)})s?"
DURATION = rf"\s*(?:interval\s)?(?:{_AMOUNT})+\s*"


def parse_duration_ms(text: str) -> float | None:
    """None where the text is no duration."""
    if not re.fullmatch(DURATION, text.lower()):
        return None
    amounts = re.findall(_AMOUNT, text.lower())
    return sum(float(count) * _SECONDS_IN[unit] for count, unit in amounts) * 1000
