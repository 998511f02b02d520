"""Streams the file actions that stand after the commits that follow a checkpoint.

The commits are held, and the old checkpoint passes by them. Where they are too large for that,
both are first dealt by file name into shares on the local disk, and one share is held at a time.
"""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.formats.delta.checkpoints.layout import FILE_ACTIONS
from dv_spark.formats.delta.metadata.action_columns import child
from dv_spark.formats.delta.metadata.action_runs import VECTOR_KEY
from dv_spark.formats.delta.metadata.live_files import byte_sums
from dv_spark.formats.delta.metadata.uris import file_keys

SHARE_BYTES = 32 << 20
BATCH_BYTES = 16 << 20
_MOST_SHARES = 256  # As many as `byte_sums` tells apart.
_MOST_PIECES = 256  # Of one batch. Each costs memory beyond its rows.
_KEYED = FILE_ACTIONS.append(pa.field("key", pa.string()))


def reconciled(
    root: str, old: Iterable[pa.Table], commits: Iterable[pa.Table], commit_bytes: int
) -> Iterator[pa.Table]:
    """The newest action on each file and vector. All tables have the columns `FILE_ACTIONS`."""
    old, commits = ((_keyed(root, t) for t in in_batches(side)) for side in (old, commits))
    count = min(commit_bytes // SHARE_BYTES + 1, _MOST_SHARES)
    if count == 1:
        yield from _overridden(old, commits)
        return
    with _dealt(commits, count) as later, _dealt(old, count) as earlier:
        for old_share, share in zip(earlier, later, strict=True):
            yield from _overridden(in_batches(old_share), in_batches(share))


def in_batches(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Joins small neighbours. Each result has rows, in one chunk."""
    pieces: list[pa.Table] = []
    size = 0
    for table in filter(len, tables):
        pieces.append(table)
        size += table.nbytes
        if len(pieces) >= _MOST_PIECES:
            pieces = [pa.concat_tables(pieces).combine_chunks()]
        if size >= BATCH_BYTES:
            joined, pieces, size = pa.concat_tables(pieces).combine_chunks(), [], 0
            yield joined
    if pieces:
        yield pa.concat_tables(pieces).combine_chunks()


def _keyed(root: str, actions: pa.Table) -> pa.Table:
    adds, removes = (actions[name].chunk(0) for name in FILE_ACTIONS.names)
    path, vector = (
        pc.if_else(adds.is_valid(), child(adds, name), child(removes, name))
        for name in ("path", "deletionVector")
    )
    parts = [child(vector, name).cast(pa.string()).fill_null("") for name in VECTOR_KEY]
    key = pc.binary_join_element_wise(file_keys(root, path)[0], *parts, "\0")
    return actions.append_column("key", key).filter(key.is_valid())


def _overridden(old: Iterable[pa.Table], commits: Iterable[pa.Table]) -> Iterator[pa.Table]:
    later = pa.concat_tables([_KEYED.empty_table(), *commits])
    numbered = pa.table({"key": later["key"], "row": np.arange(len(later))})
    newest = numbered.group_by("key", use_threads=False).aggregate([("row", "max")])
    is_newest = np.zeros(len(later), np.bool_)
    is_newest[np.asarray(newest["row_max"])] = True
    for actions in old:
        # The smaller side is the one that is hashed, as that is done again for each batch.
        keys, touched = actions["key"], newest["key"]
        if len(touched) > len(keys):
            touched = touched.filter(pc.is_in(touched, keys))
        yield actions.drop_columns("key").filter(pc.invert(pc.is_in(keys, touched)))
    start = 0
    for batch in later.drop_columns("key").to_batches():
        yield pa.table(batch.filter(is_newest[start : start + len(batch)]))
        start += len(batch)


@contextmanager
def _dealt(tables: Iterable[pa.Table], count: int) -> Iterator[list[Iterator[pa.Table]]]:
    """Each share keeps the order of its rows."""
    places: list[list[int]] = [[] for _ in range(count)]
    with tempfile.TemporaryFile(prefix="dv-spark-") as file:
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_file(file, _KEYED, options=options) as writer:
            for batch in (batch for table in tables for batch in table.to_batches()):
                shares = byte_sums(batch["key"]).astype(np.int16) % count
                for share in np.unique(shares):
                    places[share].append(writer.stats.num_record_batches)
                    writer.write_batch(batch.take(np.flatnonzero(shares == share)))
        reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
        yield [(pa.table(reader.get_batch(place)) for place in own) for own in places]
