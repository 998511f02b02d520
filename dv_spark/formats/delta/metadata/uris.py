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
