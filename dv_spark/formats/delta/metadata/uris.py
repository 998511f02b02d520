"""Turns the URIs of a log into locations."""

import os
import posixpath
from functools import cache
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.storage import paths


def resolve_uri(root: str, uri: str) -> str:
    if not paths.is_absolute(uri):
        return f"{root}/{unquote(uri).removeprefix('./')}"
    return paths.resolve(root, unquote(uri))


def resolve_uris(root: str, uris: pa.Array) -> pa.Array:
    """`resolve_uri` for a column. Plain relative paths, the usual kind, stay in Arrow."""
    resolved = pc.binary_join_element_wise(f"{root}/", uris, "")
    is_special = pc.match_substring_regex(uris, r"^\.?/|[%:]").fill_null(False)
    special = [resolve_uri(root, uri) for uri in uris.filter(is_special).to_pylist()]
    return pc.replace_with_mask(resolved, is_special, pa.array(special, pa.string()))


def one_spelling(root: str, locations: pa.Array) -> pa.Array:
    """Text that is equal for all the ways in which a log may name one file."""
    real_folder = cache(os.path.realpath)

    def normalised(location: str) -> str:
        folder, _, name = paths.canonical(location).rpartition("/")
        if paths.is_local(location):
            return f"{real_folder(folder)}/{name}"
        scheme, _, rest = folder.partition("://")
        return f"{scheme}://{posixpath.normpath(rest)}/{name}"

    below_root = pc.utf8_slice_codeunits(locations, len(root))
    is_plain = pc.and_not(
        pc.starts_with(locations, f"{root}/"), pc.match_substring_regex(below_root, r"/\.{0,2}/")
    )
    plain = pc.binary_join_element_wise(normalised(f"{root}/")[:-1], below_root, "")
    others = [
        normalised(location) for location in locations.filter(pc.invert(is_plain)).to_pylist()
    ]
    return pc.replace_with_mask(plain, pc.invert(is_plain), pa.array(others, pa.string()))


def file_keys(root: str, uris: pa.Array) -> tuple[pa.Array, pa.Array]:
    """A short text that tells each file from all others, and its location if that does not.

    The text is the path below the root where there is one, which is usually the URI itself.
    """
    is_special = pc.match_substring_regex(uris, r"^\.{0,2}/|[%:]|/\.{0,2}/")
    locations = pa.nulls(len(uris), pa.string())
    if not is_special.true_count:
        return uris, locations
    absolute = resolve_uris(root, uris.filter(is_special))
    spelt = one_spelling(root, absolute)
    prefix = one_spelling(root, pa.array([f"{root}/"]))[0].as_py()
    is_below = pc.starts_with(spelt, prefix)
    keys = pc.if_else(is_below, pc.utf8_slice_codeunits(spelt, len(prefix)), spelt)
    is_implied = pc.equal(absolute, pc.binary_join_element_wise(f"{root}/", keys, ""))
    return (
        pc.replace_with_mask(uris, is_special, keys),
        pc.replace_with_mask(locations, is_special, pc.if_else(is_implied, None, absolute)),
    )


def locations_of(root: str, actions: pa.Table) -> pa.Array:
    """From the columns `file` and `location`, which `file_keys` gave."""
    file, location = (actions[name].combine_chunks() for name in ("file", "location"))
    below_root = pc.binary_join_element_wise(f"{root}/", file, "")
    return below_root if location.null_count == len(file) else pc.coalesce(location, below_root)
