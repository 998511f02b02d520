"""The actions of the log, with the fields that are read here.

They stay dictionaries, because a commit must hand on the fields that it does not know.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, TypedDict, TypeVar

# The fields of a file action from which its rows' ids and commit versions follow.
ROW_ID_FIELDS = ("baseRowId", "defaultRowCommitVersion")


class ProtocolAction(TypedDict, total=False):
    minReaderVersion: int
    minWriterVersion: int
    readerFeatures: list[str] | None
    writerFeatures: list[str] | None


class FileFormat(TypedDict, total=False):
    provider: str
    options: Mapping[str, str]


class MetadataAction(TypedDict, total=False):
    id: str
    format: FileFormat | None
    schemaString: str
    partitionColumns: list[str] | None
    configuration: Mapping[str, str] | None


class Descriptor(TypedDict, total=False):
    storageType: str
    pathOrInlineDv: str
    offset: int | None
    sizeInBytes: int
    cardinality: int


class FileAction(TypedDict, total=False):
    """An add or a remove."""

    path: str
    partitionValues: Mapping[str, str | None] | None
    stats: str | None
    tags: Mapping[str, str] | None
    deletionVector: Descriptor | None
    baseRowId: int | None
    dataChange: bool | None


class SetTransaction(TypedDict, total=False):
    appId: str
    version: int
    lastUpdated: int | None


class DomainMetadata(TypedDict, total=False):
    domain: str
    configuration: str
    removed: bool


class CommitInfo(TypedDict, total=False):
    operation: str | None
    operationParameters: Mapping[str, object] | None
    operationMetrics: Mapping[str, object] | None
    timestamp: int | None
    inCommitTimestamp: int
    isBlindAppend: bool | None


class Sidecar(TypedDict, total=False):
    path: str
    sizeInBytes: int | None


class CheckpointMetadata(TypedDict, total=False):
    tags: Mapping[str, str] | None


# One line of a commit that is being written: an action under the name of its kind.
Line = Mapping[str, Mapping[str, object]]
Shape = TypeVar("Shape", covariant=True)


@dataclass(frozen=True)
class ActionKind(Generic[Shape]):
    """Unlike a member of an enum, it tells the type checker the shape of its actions."""

    name: str


ADD: ActionKind[FileAction] = ActionKind("add")
REMOVE: ActionKind[FileAction] = ActionKind("remove")
CHANGE_DATA: ActionKind[FileAction] = ActionKind("cdc")
PROTOCOL: ActionKind[ProtocolAction] = ActionKind("protocol")
METADATA: ActionKind[MetadataAction] = ActionKind("metaData")
COMMIT_INFO: ActionKind[CommitInfo] = ActionKind("commitInfo")
SIDECAR: ActionKind[Sidecar] = ActionKind("sidecar")
CHECKPOINT_METADATA: ActionKind[CheckpointMetadata] = ActionKind("checkpointMetadata")
TXN: ActionKind[SetTransaction] = ActionKind("txn")
DOMAIN_METADATA: ActionKind[DomainMetadata] = ActionKind("domainMetadata")
