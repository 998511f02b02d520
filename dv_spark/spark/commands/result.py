"""What the writers return."""

from dataclasses import dataclass

from dv_spark.model.pending_change import Change


@dataclass(frozen=True)
class Result:
    """What a writer did, or in a dry run would do. The files are data files."""

    version: int | None = None
    rows_deleted: int | None = 0  # None for equality deletes, which are written without reading.
    rows_added: int = 0
    files_added: int = 0
    files_removed: int = 0
    vectors_added: int = 0
    vectors_retired: int = 0
    skipped: int = 0  # Keys whose last change was no newer than the stored row.


def result_of(change: Change, version: int | None) -> Result:
    data = [file for file in change.files if not file.equality_ids]
    is_counted = len(data) == len(change.files)
    return Result(
        version,
        sum(each.rows_deleted for each in change.deletions) if is_counted else None,
        sum(file.num_rows for file in data),
        len(data),
        len(change.removed),
        sum(deletes.offset is not None for deletes in change.deletes),
        sum(each.had_vector for each in change.deletions),
        change.skipped,
    )
