"""Tells settings apart without revealing them."""

import hashlib
from collections.abc import Mapping


def digest(*settings: Mapping[str, object]) -> str:
    text = repr([sorted(mapping.items()) for mapping in settings])
    return hashlib.sha256(text.encode()).hexdigest()
