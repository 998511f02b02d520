"""Locations. Inside the package each is an absolute local path or `scheme://authority/path`,
and is never percent-encoded."""

import os
import re
from urllib.parse import quote

from dv_spark.errors import ConfigError

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):/")
_FILE_PREFIX = re.compile(r"^file:(//(localhost)?(?=/))?", re.IGNORECASE)
_PASSWORD = re.compile(r"(s3[an]?://[^/@:]*:|[a-z0-9+.-]+://[^/@:]*:(?![0-9]+/))[^@]*@", re.I)
# What Java's URI class escapes. It leaves letters beyond ASCII alone.
_NOT_IN_URIS = re.compile(r'[\s\x00-\x1f\x7f-\x9f"#%<>?\[\\\]^`{|}]')
_S3_ALIASES = ("s3a", "s3n")
_KINDS = {"gcs": "gs", **dict.fromkeys(("abfss", "az", "wasb", "wasbs"), "abfs")}
_SIGNATURE = re.compile(r"[?&]sig=")


def from_user(table: "str | os.PathLike[str]") -> str:
    text = os.fspath(table) if isinstance(table, str | os.PathLike) else None
    if not isinstance(text, str) or not text:
        raise ConfigError("Give the table as a path or URL, in a str or a PathLike.")
    is_signed = store_kind(protocol(text)) == "abfs" and _SIGNATURE.search(text)
    if is_signed or _PASSWORD.match(text):
        raise ConfigError("The table's URL holds credentials. Pass them in storage_options.")
    location = without_file_scheme(text)
    return os.path.abspath(os.path.expanduser(location)) if is_local(location) else text.rstrip("/")


def without_file_scheme(location: str) -> str:
    return _FILE_PREFIX.sub("", location)


def protocol(location: str) -> str:
    """The fsspec protocol that serves a location."""
    match = _SCHEME.match(location)
    scheme = match[1].lower() if match else "file"
    return "s3" if scheme in _S3_ALIASES else scheme


def store_kind(protocol: str) -> str:
    """One name for the protocols that reach the same kind of store."""
    return _KINDS.get(protocol, protocol)


def is_local(location: str) -> bool:
    return protocol(location) == "file"


def has_scheme(location: str) -> bool:
    return bool(_SCHEME.match(location))


def is_absolute(location: str) -> bool:
    return location.startswith("/") or has_scheme(location)


def split(location: str) -> tuple[str, str]:
    """The authority (the bucket, on S3) and the path below it."""
    if not has_scheme(location):
        return "", location
    rest = location.partition(":")[2]
    if not rest.startswith("//"):
        return "", rest
    authority, slash, path = rest[2:].partition("/")
    return authority, slash + path


def resolve(root: str, location: str) -> str:
    """A location named in the metadata of the table at `root`."""
    if not is_absolute(location):
        return f"{root}/{location}"
    if location.startswith("/") and not is_local(root):
        return root.removesuffix(split(root)[1]) + location
    return without_file_scheme(location)


def canonical(location: str) -> str:
    """One spelling for all the ways to write a location."""
    authority, path = split(location)
    return path if is_local(location) else f"{protocol(location)}://{authority}{path}"


def are_same(first: str, second: str) -> bool:
    def normalised(location: str) -> str:
        spelt = canonical(location).rstrip("/")
        return os.path.realpath(spelt) if is_local(location) else spelt

    return normalised(first) == normalised(second)


def to_hadoop(location: str) -> str:
    """The form in which delta-spark's `inputFiles()` shows a file."""
    return f"file:{location}" if is_local(location) else location


def to_uri(location: str) -> str:
    """The form in which delta-spark's `input_file_name()` shows a file."""
    return _NOT_IN_URIS.sub(lambda match: quote(match[0]), to_hadoop(location))
