"""What every kind of store provides. `tests/storage/test_contract.py` holds each to it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar

from dv_spark.errors import ConfigError, DvError, MissingFileError, out_of_memory
from dv_spark.storage import paths
from dv_spark.storage.settings import StoreSettings


class Access(Enum):
    """The values are the verbs in messages."""

    READ = "read"
    WRITE = "write"


@dataclass(frozen=True)
class Listed:
    name: str
    size: int
    modified_ms: int | None


@dataclass(frozen=True)
class Fetch:
    """A read that is under way, or for a local file one that waits until it is needed."""

    result: Callable[[], bytes]
    cancel: Callable[[], object] = lambda: None


class AtomicCreate(Enum):
    """Whether, of two writers that create the same file at once, one is sure to fail."""

    GUARANTEED = auto()
    UP_TO_THE_SERVER = auto()  # So it is tried before a commit relies on it.
    UNSUPPORTED = auto()


class Backend(ABC):
    """Serves one `protocol://authority` in one process.

    Making one costs nothing and cannot fail: its library is imported by `connect`, which comes
    before any use of the store. It raises that library's errors, and `explain` translates them.
    """

    atomic_create: ClassVar[AtomicCreate] = AtomicCreate.UNSUPPORTED
    what_to_check: ClassVar[str] = "that the store is reachable"

    def __init__(self, settings: StoreSettings, protocol: str, authority: str) -> None:
        self.settings, self.protocol, self.authority = settings, protocol, authority

    @abstractmethod
    def connect(self) -> None:
        """Raises where the settings cannot be used. Makes no request, and is cheap to repeat."""

    @abstractmethod
    def fetch(self, path: str, start: int | None, end: int | None) -> Fetch:
        """Reads `[start, end)`, or the whole file. The result is short where the file ends."""

    @abstractmethod
    def size(self, path: str) -> int: ...

    @abstractmethod
    def list(self, folder: str, after: str = "") -> list[Listed]:
        """The files directly inside a folder whose names sort after `after`.

        A folder that is not there has none.
        """

    @abstractmethod
    def subfolders(self, folder: str) -> set[str]:
        """The names of the folders directly inside a folder."""

    @abstractmethod
    def upload(self, local_file: str, path: str) -> None:
        """The copy is whole and durable once this returns."""

    def publish(self, local_file: str, path: str) -> None:
        """No reader sees a part of the copy, as with any upload to an object store."""
        self.upload(local_file, path)

    @abstractmethod
    def create(self, path: str, data: bytes) -> None:
        """Raises if the name is taken, as surely as `atomic_create` says."""

    @abstractmethod
    def remove(self, path: str) -> None: ...

    def cache_key(self, path: str) -> Hashable:
        """The files of a table never change, so the name and who asks for it are enough."""
        return self.settings.fingerprint, paths.canonical(path)

    def is_denied(self, error: Exception) -> bool:
        """Whether the store may have refused the credentials, so that newer ones could help."""
        return isinstance(error, PermissionError)

    def is_misconfigured(self, error: Exception) -> bool:
        """Whether the permissions, credentials or options are at fault, so no retry would help."""
        return isinstance(error, PermissionError | TypeError | ImportError)

    def explain(self, error: Exception, path: str, access: Access) -> DvError:
        """An error that names the file and shows no secret."""
        if isinstance(error, FileNotFoundError):
            return MissingFileError(
                f"{path!r} does not exist. If it was vacuumed or expired, read a newer version of "
                "the table; otherwise restore it."
            )
        if isinstance(error, MemoryError) and access is Access.READ:
            return out_of_memory(path, error)
        cause = self.settings.without_secrets(f"{type(error).__name__}: {error}")
        if self.is_misconfigured(error):
            return ConfigError(
                f"Cannot access {path!r} ({cause}). Check the permissions, credentials and "
                "storage options."
            )
        return DvError(
            f"Cannot {access.value} {path!r} ({cause}). Check {self.what_to_check}, then retry."
        )
