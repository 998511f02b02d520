"""Keeps credentials out of messages that quote another library's error."""

import re
from collections.abc import Iterator, Mapping

_SECRET_NAME = re.compile(
    r"key|secret|token|password|credential|proxies|connection.string|authorization|header|\.sas\.",
    re.I,
)
# A library may quote only a part of a token or of a connection string, or spell it anew.
_SECRET_PART = re.compile(r"\b(sig|signature|AccountKey|upload_id|delegation)=[^&;\s'\"]+", re.I)
# Masking very short values would shred the message, and reveal them by its gaps.
_SHORTEST_SECRET = 4


def scrub(text: str, *settings: Mapping[str, object]) -> str:
    secrets = {secret for mapping in settings for secret in _secrets(mapping, False)}
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    text = _SECRET_PART.sub(r"\1=***", text)
    return re.sub(r"(?<=://)[^/\s:@]*:[^/\s@]+@", "***@", text)


def _secrets(value: object, under_secret_name: bool) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, child in value.items():
            yield from _secrets(child, under_secret_name or bool(_SECRET_NAME.search(str(name))))
    elif str(value) in ("true", "false"):
        return
    elif under_secret_name and isinstance(value, str) and len(value) >= _SHORTEST_SECRET:
        # An error may quote a value as Python would write it, or without the space around it.
        yield from (
            value,
            repr(value)[1:-1],
            *(p for p in value.split() if len(p) >= 2 * _SHORTEST_SECRET),
        )
