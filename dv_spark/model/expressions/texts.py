"""Functions of strings. Spark's need not be valid UTF-8, and it counts broken ones its own way."""

from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.model.expressions.tree import Call, Values

# The wildcards of a LIKE pattern, once its escapes are resolved. No UTF-8 text has these bytes.
ANY_TEXT, ANY_CHARACTER = b"\xff", b"\xfe"


def like(call: Call, texts: Values, pattern: pa.Scalar) -> Values:
    parts: bytes = pattern.as_py()
    if ANY_CHARACTER in parts:
        return pc.match_substring_regex(_valid(texts), _regex(parts, by_character=True))
    if ANY_TEXT not in parts[:-1] and parts.endswith(ANY_TEXT):
        return pc.starts_with(texts, parts[:-1])
    if ANY_TEXT not in parts[1:] and parts.startswith(ANY_TEXT):
        return pc.ends_with(texts, parts[1:])
    return pc.match_substring_regex(texts.cast(pa.binary()), _regex(parts, by_character=False))


@lru_cache(maxsize=64)
def _regex(parts: bytes, by_character: bool) -> str:
    def literal(text: bytes) -> str:
        codes = map(ord, text.decode()) if by_character else text
        return "".join(f"\\x{{{code:x}}}" for code in codes)

    runs = parts.strip(ANY_TEXT).split(ANY_TEXT)
    body = ".*".join(".".join(map(literal, run.split(ANY_CHARACTER))) for run in runs)
    # Without an anchor, RE2 skips ahead to the first byte of the pattern.
    start, end = r"\A" * (parts[:1] != ANY_TEXT), r"\z" * (parts[-1:] != ANY_TEXT)
    return f"(?s){start}{body}{end}"


def substring(call: Call, texts: Values, position: pa.Scalar, length: pa.Scalar) -> Values:
    start = max(position.as_py() - 1, 0)
    return pc.utf8_slice_codeunits(_valid(texts), start, min(start + length.as_py(), 2**31 - 1))


def length(call: Call, texts: Values) -> Values:
    return pc.utf8_length(_valid(texts))


def _valid(texts: Values) -> Values:
    texts.validate(full=True)
    return texts
