"""What `history()` returns."""

from dataclasses import astuple, fields

import pyarrow as pa

from dv_spark.model.snapshot import Commit, Snapshot
from dv_spark.model.tallies import Tally

_SCHEMA = pa.schema(
    [
        ("version", pa.int64()),
        ("timestamp", pa.timestamp("us", "UTC")),
        ("operation", pa.string()),
        *((count.name, pa.int64()) for count in fields(Tally)),
    ]
)


def history_of(snapshot: Snapshot) -> pa.Table:
    rows = [(*_described(commit), *astuple(tally)) for commit, tally in snapshot.tallies()]
    return pa.Table.from_struct_array(pa.array(rows, pa.struct(_SCHEMA)))


def _described(commit: Commit) -> tuple[int | None, int, str | None]:
    # Some writers give a snapshot an id beyond the long that Iceberg's spec asks for.
    version = commit.version if commit.version < 1 << 63 else None
    return version, commit.timestamp_ms * 1000, commit.operation or None
