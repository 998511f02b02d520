"""Replays a log segment into the table's protocol, metadata and live files."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import CommitConflictError, CorruptVectorError, DvError, MissingFileError
from dv_spark.formats.delta.metadata.actions import LogFile, read_log_files, reading, without
from dv_spark.formats.delta.metadata.checkpoints import Checkpoint
from dv_spark.formats.delta.metadata.log import Log, Segment
from dv_spark.formats.delta.metadata.parsed_stats import stats_text
from dv_spark.formats.delta.metadata.protocol import check_protocol, is_set
from dv_spark.formats.delta.metadata.schema import table_columns
from dv_spark.formats.delta.metadata.shapes import METADATA, PROTOCOL, ActionKind, FileAction, Shape
from dv_spark.formats.delta.metadata.uris import one_spelling, resolve_uris
from dv_spark.formats.failures import Damage, blaming

_VECTOR_KEY = ["storageType", "pathOrInlineDv", "offset"]
_ROW_IDS = ("baseRowId", "defaultRowCommitVersion")


class Replay:
    """Lets go of the log's bytes once it has given the live files.

    From then on it knows only which log file added each, and `add_actions` fetches just those.
    """

    def __init__(
        self,
        log: Log,
        segment: Segment,
        keeps_faults: bool = False,
        fetched: dict[str, LogFile] | None = None,
    ) -> None:
        """`fetched` shares commits between the attempts at one version."""
        self._store, self._root, self.keeps_faults = log.store, log.root, keeps_faults
        self._segment = segment
        fetched = {} if fetched is None else fetched
        sizes = {log.path(file): file.size for file in segment.checkpoint + segment.commits}
        files = read_log_files(log.store, {p: n for p, n in sizes.items() if p not in fetched})
        parts = [next(files) for _ in segment.checkpoint]
        self._checkpoint = Checkpoint(log, segment.base, parts) if parts else None
        self.is_in_doubt = bool(self._checkpoint and self._checkpoint.is_in_doubt)
        fetched.update((file.path, file) for file in files)
        self._commits = [fetched[log.path(file)] for file in segment.commits]
        self._sources: list[str] = []

        checkpoint, first_file = self._checkpoint, next(iter(sizes))
        path, self.protocol = self._newest(
            PROTOCOL, checkpoint.protocol if checkpoint else None, first_file
        )
        with reading(path):
            check_protocol(log.root, self.protocol)
        self.metadata_file, self.metadata = self._newest(
            METADATA, checkpoint.metadata if checkpoint else None, first_file
        )
        with reading(self.metadata_file):
            pairs = dict(self.metadata.get("configuration") or {}).items()
        self.properties: dict[str, str] = {key: text for key, text in pairs if text is not None}

    def _newest(
        self, kind: ActionKind[Shape], checkpointed: tuple[str, Shape] | None, first_file: str
    ) -> tuple[str, Shape]:
        for file in reversed(self._commits):
            if found := file.actions(kind):
                return file.path, found[-1]
        if checkpointed:
            return checkpointed
        with reading(first_file):
            raise Damage(f"it has no {kind.name} action")

    def live_files(self, partition_keys: Sequence[str]) -> tuple[pa.Table, list[pa.Array]]:
        """The live adds with absolute paths, and the checkpoint's `stats_parsed` arrays.

        The column `parsed_row` points into those arrays, taken one after another. Call it once.
        """
        parts = self._checkpoint.adds(partition_keys) if self._checkpoint else []
        parts += [(file.path, *file.file_actions(partition_keys)) for file in self._commits]
        self._checkpoint, self._commits = None, []
        tables, parsed_stats, parsed_rows = [], [], 0
        for _, actions, parsed in parts:
            rows = pa.nulls(actions.num_rows, pa.int64())
            if parsed is not None:
                rows = pa.array(np.arange(len(parsed)) + parsed_rows)
                parsed_stats.append(parsed)
                parsed_rows += len(parsed)
            tables.append(actions.append_column("parsed_row", rows))
        self._sources = [path for path, _, _ in parts]
        source = np.repeat(np.arange(len(tables)), [table.num_rows for table in tables])
        live = self._reconcile(pa.concat_tables(tables).append_column("source", pa.array(source)))
        self._paths = live["path"]
        self._source_ends = np.searchsorted(live["source"], np.arange(len(tables)), "right")
        return live, parsed_stats

    def by_source(self, live: pa.Table) -> Iterator[tuple[str, pa.Table]]:
        """Splits the live files by the log file that added them."""
        starts = [0, *self._source_ends]
        for path, start, end in zip(self._sources, starts, self._source_ends, strict=False):
            yield path, live.slice(start, end - start)

    def add_actions(self, data_files: Collection[str]) -> dict[str, FileAction]:
        """The live add action of each of these files, whole, for a writer to copy."""
        is_wanted = pc.is_in(self._paths, pa.array(list(data_files), pa.string()))
        sources = np.searchsorted(self._source_ends, np.flatnonzero(is_wanted), "right")
        by_source = defaultdict(set)
        for source, path in zip(sources, self._paths.filter(is_wanted).to_pylist(), strict=True):
            by_source[self._sources[source]].add(path)
        columns = table_columns(self._root, self.protocol, self.metadata, self.properties)
        # Row ids are being removed from such a table, and must not come back.
        unwanted = _ROW_IDS if is_set(self.properties, "delta.rowTrackingSuspended") else ()
        found: dict[str, FileAction] = {}
        try:
            for file in read_log_files(self._store, dict.fromkeys(by_source)):
                for path, add, parsed in file.adds_of(self._root, by_source[file.path]):
                    if path in found and not self._is_live(path, add, found[path]):
                        continue
                    if not add.get("stats") and parsed is not None and parsed.is_valid:
                        with reading(file.path):
                            add["stats"] = stats_text(parsed, columns, "deletionVector" in add)
                    found[path] = without(add, unwanted)
        except MissingFileError:
            found.clear()
        if len(found) < len(sources):
            raise CommitConflictError(
                f"The log of {self._root!r} was cleaned up or rewritten during the write. Retry."
            )
        return found

    def _is_live(self, path: str, add: FileAction, twin: FileAction) -> bool:
        """For a data file that one log file adds twice. That is too rare to keep anything for."""
        if _vector_key(add) == _vector_key(twin):
            return True
        live, _ = Replay(Log(self._store, self._root), self._segment).live_files(())
        (row,) = live.filter(pc.equal(live["path"], path)).select(_VECTOR_KEY).to_pylist()
        return list(row.values()) == _vector_key(add)

    def _reconcile(self, actions: pa.Table) -> pa.Table:
        """The newest action on each file and vector wins. `source` numbers their log files."""
        absolute = resolve_uris(self._root, actions["path"].combine_chunks())
        source = np.asarray(actions["source"])
        actions = actions.set_column(actions.schema.get_field_index("path"), "path", absolute)
        file = one_spelling(self._root, absolute)
        keys = actions.select(_VECTOR_KEY)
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
            error = DvError(
                f"One commit of {self._root!r} both adds and removes {file[row].as_py()!r}, "
                "and readers disagree on which wins. Read or restore a version from before it."
            )
            raise blaming(self._sources[source[row]], error)
        is_live = np.zeros(actions.num_rows, np.bool_)
        is_live[added[added > removed]] = True
        counts = pc.value_counts(file.filter(is_live))
        repeated = counts.filter(pc.greater(counts.field("counts"), 1))
        if self.keeps_faults:
            # One spelling, so that the audit sees the two entries as one file's.
            is_twin = pc.is_in(file, repeated.field("values"))
            index = actions.schema.get_field_index("path")
            actions = actions.set_column(index, "path", pc.if_else(is_twin, file, absolute))
        elif len(repeated):
            raise CorruptVectorError(
                f"The log of {self._root!r} has two live entries for "
                f"{repeated[0]['values'].as_py()!r}, with different deletion vectors. Read or "
                "restore a version from before the commit that added the second."
            )
        return actions.filter(is_live)


def _vector_key(action: FileAction) -> list[object]:
    return [(action.get("deletionVector") or {}).get(name) for name in _VECTOR_KEY]
