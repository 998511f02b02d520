"""How much of a snapshot is deleted, from its metadata alone."""

from typing import TypedDict

import numpy as np

from dv_spark.model.delete_files import DeleteKind
from dv_spark.model.snapshot import Snapshot

_BUCKETS = ["none", *(f"{low}-{low + 10}%" for low in range(0, 100, 10))]
_THRESHOLDS = (0.5, 0.3, 0.2, 0.1, 0.05, 0.01, 0.0)
_MOST_OF_THE_GAIN = 0.8


class Candidate(TypedDict):
    """A file that is worth rewriting."""

    path: str
    rows: int
    rows_deleted: int
    bytes_reclaimable: int


class Summary(TypedDict):
    """`dv-spark inspect --json` prints these keys."""

    table: str
    version: int | None
    files: int
    files_without_row_count: int
    files_with_delete_files: int
    vectors: int
    rows: int
    rows_deleted: int
    bytes: int
    bytes_reclaimable: int
    histogram: dict[str, int]
    candidates: list[Candidate]
    min_deleted: float | None  # For a purge. None if there is nothing to purge.


def summarise(snapshot: Snapshot, most_candidates: int) -> Summary:
    """Only vectors are counted. What a delete file deletes is not in the metadata."""
    files = snapshot.files()
    counted = (files.stored_rows, files.vector_cardinalities, files.sizes)
    rows, deleted, sizes = (np.asarray(column.fill_null(0)) for column in counted)
    is_known = (rows > 0) | (deleted == 0)
    shares = np.clip(deleted / np.maximum(rows, 1), 0, 1) * is_known
    buckets = np.clip(-(-10 * deleted // np.maximum(rows, 1)), 0, 10)[is_known]
    reclaimable = (shares * sizes).astype(np.int64)
    with_delete_files = files.has_deletes({DeleteKind.POSITION, DeleteKind.EQUALITY})
    paths = files.paths
    worst = np.argsort(-reclaimable, kind="stable")[:most_candidates]
    counts = np.bincount(buckets, minlength=len(_BUCKETS)).tolist()
    has_uncounted = with_delete_files.any() or not is_known.all()
    return {
        "table": snapshot.location,
        "version": snapshot.version,
        "files": len(files),
        "files_without_row_count": files.stored_rows.null_count,
        "files_with_delete_files": int(with_delete_files.sum()),
        "vectors": int(files.has_deletes({DeleteKind.VECTOR}).sum()),
        "rows": int(rows.sum()),
        "rows_deleted": int(deleted[is_known].sum()),
        "bytes": int(sizes.sum()),
        "bytes_reclaimable": int(reclaimable.sum()),
        "histogram": dict(zip(_BUCKETS, counts, strict=True)),
        "candidates": [
            {
                "path": paths[int(index)].as_py(),
                "rows": int(rows[index]),
                "rows_deleted": int(deleted[index]),
                "bytes_reclaimable": int(reclaimable[index]),
            }
            for index in worst
            if reclaimable[index]
        ],
        "min_deleted": 0.0 if has_uncounted else _threshold(shares, shares * sizes),
    }


def _threshold(shares: np.ndarray, gains: np.ndarray) -> float | None:
    """The highest that frees most of what can be freed, and so rewrites the least for that."""
    if not shares.any():
        return None
    enough = _MOST_OF_THE_GAIN * gains.sum()
    return next((each for each in _THRESHOLDS if gains[shares >= each].sum() >= enough), 0.0)
