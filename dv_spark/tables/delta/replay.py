"""Replays a log segment into the table's protocol, metadata and live files."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache, cached_property
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dv_spark.errors import CorruptVectorError, DvError
from dv_spark.storage import paths
from dv_spark.tables.delta.actions import LogFile
from dv_spark.tables.delta.log import Log, Segment


class Replay:
    def __init__(self, log: Log, segment: Segment, keeps_faults: bool = False) -> None:
        self._log, self._keeps_faults = log, keeps_faults
        files = self._read(segment.checkpoint + segment.commits)
        self._checkpoint = files[: len(segment.checkpoint)]
        self._commits = files[len(segment.checkpoint) :]

    def _read(self, locations: Sequence[str]) -> list[LogFile]:
        contents = self._log.store.read_each(locations)
        return [LogFile(path, data) for path, data in zip(locations, contents, strict=True)]

    @cached_property
    def protocol(self) -> dict[str, Any]:
        return self._newest("protocol")

    @cached_property
    def metadata(self) -> dict[str, Any]:
        return self._newest("metaData")

    @property
    def properties(self) -> dict[str, str]:
        return dict(self.metadata.get("configuration") or {})

    def _newest(self, kind: str) -> dict[str, Any]:
        for file in reversed(self._checkpoint + self._commits):
            if found := file.actions(kind):
                return found[-1]
        raise DvError(
            f"The log of {self._log.root!r} has no {kind} action. Restore it from a backup."
        )

    def live_files(self, partition_keys: Sequence[str]) -> tuple[pa.Table, list[pa.Array]]:
        """The live adds with absolute paths, and the checkpoint's `stats_parsed` arrays.

        The column `parsed_row` points into those arrays, taken one after another.
        """
        sidecars = [
            resolve_uri(f"{self._log.folder}/_sidecars", sidecar["path"])
            for file in self._checkpoint
            for sidecar in file.actions("sidecar")
        ]
        tables, parsed_stats, parsed_rows = [], [], 0
        self._sidecars = self._read(sidecars)
        for file in self._checkpoint + self._sidecars:
            actions, parsed = file.file_actions(partition_keys)
            rows = pa.nulls(actions.num_rows, pa.int64())
            if parsed is not None:
                rows = pa.array(np.arange(len(parsed)) + parsed_rows)
                parsed_stats.append(parsed)
                parsed_rows += len(parsed)
            tables.append(actions.append_column("parsed_row", rows).filter(actions["is_add"]))
        for file in self._commits:
            actions, _ = file.file_actions(partition_keys)
            tables.append(actions.append_column("parsed_row", pa.nulls(len(actions), pa.int64())))
        source = np.repeat(np.arange(len(tables)), [table.num_rows for table in tables])
        return self._reconcile(pa.concat_tables(tables), source), parsed_stats

    def add_actions(self, data_files: Collection[str]) -> dict[str, dict[str, Any]]:
        """The live add action of each of these files, whole, for a writer to copy."""
        live = self.live_files(())[0]
        live = live.filter(pc.is_in(live["path"], pa.array(list(data_files), pa.string())))
        by_source: dict[int, dict[tuple[Any, ...], str]] = defaultdict(dict)
        for row in live.select(
            ["source", "path", "spelling", "pathOrInlineDv", "offset"]
        ).to_pylist():
            by_source[row["source"]][row["spelling"], row["pathOrInlineDv"], row["offset"]] = row[
                "path"
            ]
        sources, found = self._checkpoint + self._sidecars + self._commits, {}
        for source, wanted in by_source.items():
            for add in sources[source].adds_of({key[0] for key in wanted}):
                vector = add.get("deletionVector") or {}
                key = (add["path"], vector.get("pathOrInlineDv"), vector.get("offset"))
                if key in wanted:
                    found[wanted[key]] = add
        return found

    def _reconcile(self, actions: pa.Table, source: NDArray[np.int_]) -> pa.Table:
        """The newest action on each file and vector wins. `source` numbers their log files."""
        absolute = resolve_uris(self._log.root, actions["path"].combine_chunks())
        actions = actions.append_column("spelling", actions["path"]).append_column(
            "source", pa.array(source)
        )
        actions = actions.set_column(actions.schema.get_field_index("path"), "path", absolute)
        file = _one_spelling(self._log.root, absolute)
        keys = actions.select(["storageType", "pathOrInlineDv", "offset"])
        keys = keys.append_column("file", file)
        is_add, rows = np.asarray(actions["is_add"]), np.arange(actions.num_rows)
        newest = (
            keys.append_column("add", pa.array(np.where(is_add, rows, -1)))
            .append_column("remove", pa.array(np.where(is_add, -1, rows)))
            .group_by(keys.schema.names, use_threads=False)
            .aggregate([("add", "max"), ("remove", "max")])
        )
        added, removed = np.asarray(newest["add_max"]), np.asarray(newest["remove_max"])
        for row in added[(added >= 0) & (removed >= 0) & (source[added] == source[removed])]:
            raise DvError(
                f"One commit of {self._log.root!r} both adds and removes {file[row].as_py()!r}, "
                "and readers disagree on which wins. Read or restore a version from before it."
            )
        is_live = np.zeros(actions.num_rows, np.bool_)
        is_live[added[added > removed]] = True
        counts = pc.value_counts(file.filter(is_live))
        repeated = counts.filter(pc.greater(counts.field("counts"), 1))
        if self._keeps_faults:
            # One spelling, so that the audit sees the two entries as one file's.
            is_twin = pc.is_in(file, repeated.field("values"))
            index = actions.schema.get_field_index("path")
            actions = actions.set_column(index, "path", pc.if_else(is_twin, file, absolute))
        elif len(repeated):
            raise CorruptVectorError(
                f"The log of {self._log.root!r} has two live entries for "
                f"{repeated[0]['values'].as_py()!r}, with different deletion vectors. Read or "
                "restore a version from before the commit that added the second."
            )
        return actions.filter(is_live)


def _one_spelling(root: str, locations: pa.Array) -> pa.Array:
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
