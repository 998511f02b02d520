"""The local disk. Sizes, listings and removals are fsspec's."""

import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from dv_spark.storage.backends.any_fsspec import FsspecBackend
from dv_spark.storage.backends.contract import Access, AtomicCreate, Fetch

_IDLE_DRAFT_SECONDS = 30


class DiskBackend(FsspecBackend):
    atomic_create = AtomicCreate.GUARANTEED
    what_to_check = "the path and disk"

    def arguments(self) -> dict[str, Any]:
        return {}

    def connect(self) -> None:
        """A disk has no settings to refuse, and a scan of one needs no filesystem object."""

    def cache_key(self, path: str) -> Hashable:
        # The files of a table never change, but on a local disk noticing that one did is free.
        status = os.stat(path)
        return path, status.st_ino, status.st_mtime_ns, status.st_size

    def fetch(self, path: str, start: int | None, end: int | None) -> Fetch:
        return Fetch(partial(_read, path, start or 0, end))

    def upload(self, local_file: str, path: str) -> None:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        shutil.copyfile(local_file, path)
        _sync(path)

    def publish(self, local_file: str, path: str) -> None:
        folder, name = os.path.split(path)
        draft = f"{folder}/.{uuid.uuid4()}.tmp"
        try:
            self.upload(local_file, draft)
            # Hadoop would hold the new file to the checksum that it keeps of the old one.
            Path(folder, f".{name}.crc").unlink(missing_ok=True)
            os.replace(draft, path)
            _sync(folder)
        finally:
            with suppress(OSError):
                os.remove(draft)

    def create(self, path: str, data: bytes) -> None:
        # Linking, unlike renaming, fails if the name is taken. No reader sees a partial file.
        folder = os.path.dirname(path)
        draft = f"{folder}/.{uuid.uuid4()}.tmp"
        try:
            self._write_draft(draft, data)
            _outwait_renames_to(path)
            os.link(draft, path)
            _outwait_renames_to(path)
            if Path(path).read_bytes() != data:
                raise FileExistsError(path)
            _sync(folder)
        finally:
            with suppress(OSError):
                os.remove(draft)

    def _write_draft(self, draft: str, data: bytes) -> None:
        try:
            with tempfile.NamedTemporaryFile(prefix="dv-spark-") as buffer:
                buffer.write(data)
                buffer.flush()
                self.upload(buffer.name, draft)
        except OSError as error:
            raise self.explain(error, draft, Access.WRITE) from None


def _read(path: str, start: int, end: int | None) -> bytes:
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        # Clamped, because read() allocates whatever it is asked for.
        file.seek(min(start, size))
        return file.read(max(0, (size if end is None else min(end, size)) - start))


def _outwait_renames_to(path: str) -> None:
    """delta-spark writes a draft, sees that the name is free, and renames over whatever is there.

    Once our file has the name, a rival without a draft can only find it taken. So when the drafts
    are gone, the file's content is final. Waiting beforehand too keeps readers from seeing a
    commit that is about to be replaced.
    """
    folder, name = os.path.split(path)
    for draft in Path(folder).glob(f".{name}.*.tmp"):
        with suppress(FileNotFoundError):
            while abs(time.time() - draft.stat().st_mtime) < _IDLE_DRAFT_SECONDS:
                time.sleep(0.002)
            # Its writer has died or stalled. Without a draft it fails, and replaces nothing.
            draft.unlink()


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
