"""How much of a snapshot is deleted, from its metadata alone."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from dv_spark.model.delete_files import SCOPES
from dv_spark.model.predicates import TRUE
from dv_spark.model.snapshot import Snapshot

_BUCKETS = ["none", *(f"{low}-{low + 10}%" for low in range(0, 100, 10))]


def summarise(snapshot: Snapshot, most_candidates: int) -> dict[str, Any]:
    """Only vectors are counted. What a delete file deletes is not in the metadata."""
    files = snapshot.candidate_files(TRUE)
    rows, deleted, sizes = (
        np.asarray(files[name].fill_null(0)) for name in ("num_rows", "dv_cardinality", "size")
    )
    is_known = (rows > 0) | (deleted == 0)
    shares = np.clip(deleted / np.maximum(rows, 1), 0, 1) * is_known
    buckets = np.clip(-(-10 * deleted // np.maximum(rows, 1)), 0, 10)[is_known]
    reclaimable = (shares * sizes).astype(np.int64)
    with_delete_files = np.zeros(files.num_rows, np.bool_)
    for name in set(SCOPES) & set(files.schema.names):
        with_delete_files |= np.asarray(files[name].is_valid())
    worst = np.argsort(-reclaimable, kind="stable")[:most_candidates]
    counts = np.bincount(buckets, minlength=len(_BUCKETS)).tolist()
    return {
        "table": snapshot.location,
        "version": snapshot.version,
        "files": files.num_rows,
        "files_without_row_count": files["num_rows"].null_count,
        "files_with_delete_files": int(with_delete_files.sum()),
        "vectors": pc.count(files["dv_size"]).as_py(),
        "rows": int(rows.sum()),
        "rows_deleted": int(deleted[is_known].sum()),
        "bytes": int(sizes.sum()),
        "bytes_reclaimable": int(reclaimable.sum()),
        "histogram": dict(zip(_BUCKETS, counts, strict=True)),
        "candidates": [
            {
                "path": files["path"][int(index)].as_py(),
                "rows": int(rows[index]),
                "rows_deleted": int(deleted[index]),
                "bytes_reclaimable": int(reclaimable[index]),
            }
            for index in worst
            if reclaimable[index]
        ],
    }
