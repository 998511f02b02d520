"""Describes a change in the words of delta-spark's history."""

import json

from dv_spark.formats.delta.write.definition import Definition
from dv_spark.formats.delta.write.row_tracking import row_id_columns
from dv_spark.model.pending_change import Change
from dv_spark.model.transaction import Intent, Operation

_NAMES = {Operation.DELETE: "DELETE", Operation.UPSERT: "MERGE", Operation.PURGE: "REORG"}


def described(table: Definition, intent: Intent, change: Change) -> dict[str, object]:
    operation = intent.operation
    parameters = {"predicate": json.dumps([change.predicate] if change.predicate else [])}
    if operation is Operation.PURGE:
        parameters["applyPurge"] = "true"
    info: dict[str, object] = {
        "operation": _NAMES[operation],
        "operationParameters": parameters,
        "operationMetrics": {name: str(n) for name, n in _metrics(operation, change).items()},
        "isBlindAppend": False,
        "engineInfo": "dv_spark",
    }
    if note := intent.session_settings.get("spark.databricks.delta.commitInfo.userMetadata"):
        info["userMetadata"] = note
    if "rowTracking" in table.features:
        moves_rows = bool(change.files and change.deletions)
        is_preserved = not moves_rows or bool(row_id_columns(table))
        info["tags"] = {"delta.rowTracking.preserved": str(is_preserved).lower()}
    return info


def _metrics(operation: Operation, change: Change) -> dict[str, int]:
    deleted = sum(each.rows_deleted for each in change.deletions)
    if operation is Operation.DELETE:
        return {"numDeletedRows": deleted}
    added_bytes = sum(file.size for file in change.files)
    retired = sum(each.had_vector for each in change.deletions)
    if operation is Operation.PURGE:
        return {
            "numAddedFiles": len(change.files),
            "numAddedBytes": added_bytes,
            "numRemovedFiles": len(change.removed),
            "numDeletionVectorsRemoved": retired,
        }
    added = sum(file.num_rows for file in change.files)
    metrics = {
        "numOutputRows": added,
        "numDeletedRows": deleted,
        "numTargetRowsCopied": 0,
        "numTargetFilesAdded": len(change.files),
        "numTargetBytesAdded": added_bytes,
        "numTargetFilesRemoved": len(change.removed),
        "numTargetChangeFilesAdded": len(change.change_data),
        "numTargetDeletionVectorsAdded": len(change.deletes),
        "numTargetDeletionVectorsRemoved": retired,
    }
    # How many new rows replace a deleted one is not counted, so these are known only where none
    # can. They must never be guessed: the change feed skips a MERGE whose three counts are zero.
    if not (added and deleted):
        metrics["numTargetRowsInserted"] = added
        metrics["numTargetRowsUpdated"] = 0
        metrics["numTargetRowsDeleted"] = deleted
    return metrics
