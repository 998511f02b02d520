"""Writes files: plainly, or only if there is none of that name."""

import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from dv_spark.errors import DvError, MissingFileError, UnsupportedTableError
from dv_spark.storage import paths
from dv_spark.storage.store import Store

_TRIES = 4
_IDLE_DRAFT_SECONDS = 30


@contextmanager
def new_file(store: Store, path: str) -> Iterator[IO[bytes]]:
    """For a unique name. The file is whole and durable once the block ends."""
    with tempfile.NamedTemporaryFile(prefix="dv-spark-") as buffer:
        yield buffer
        buffer.flush()
        with store.explained(path, "write"):
            if paths.is_local(path):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                shutil.copyfile(buffer.name, path)
                _sync(path)
            else:
                filesystem, name = store.filesystem(path)
                filesystem.put_file(buffer.name, name)


def write(store: Store, path: str, data: bytes) -> None:
    with new_file(store, path) as file:
        file.write(data)


def remove(store: Store, locations: Iterable[str]) -> None:
    """For files that nothing names, so one that stays behind does no harm."""
    for path in locations:
        with suppress(DvError), store.explained(path):
            filesystem, name = store.filesystem(path)
            filesystem.rm_file(name)


def create(store: Store, path: str, data: bytes) -> bool:
    """False if another writer's file has the name. `data` must be unlike any other writer's.

    After any failure the file itself tells who won, and sending the same bytes again is safe.
    """
    for _ in range(_TRIES):
        try:
            _put_if_absent(store, path, data)
            return True
        except DvError as error:
            failure = error
        try:
            return store.read(path) == data
        except MissingFileError:
            continue
        except DvError as error:
            failure = error
    raise type(failure)(
        f"The commit {path!r} was not confirmed, and may yet appear. Check the table's history "
        f"before repeating it. {failure}"
    )


def require_atomic_create(store: Store, folder: str) -> None:
    if paths.is_local(folder):
        return
    if paths.protocol(folder) == "s3":
        probe = f"{folder}/.dv-spark-probe-{uuid.uuid4()}"
        try:
            write(store, probe, b"first")
            if not create(store, probe, b"second"):
                return
        finally:
            remove(store, [probe])
    raise UnsupportedTableError(
        f"The store of {folder!r} does not refuse to overwrite a file (If-None-Match), so two "
        "commits could replace each other. Write with delta-spark and a log store made for it."
    )


def _put_if_absent(store: Store, path: str, data: bytes) -> None:
    if not paths.is_local(path):
        with store.explained(path, "write"):
            filesystem, name = store.filesystem(path)
            filesystem.pipe_file(name, data, mode="create")
        return
    # Linking, unlike renaming, fails if the name is taken. No reader sees a partial file.
    folder = os.path.dirname(path)
    draft = f"{folder}/.{uuid.uuid4()}.tmp"
    try:
        write(store, draft, data)
        with store.explained(path, "write"):
            _outwait_renames_to(path)
            os.link(draft, path)
            _outwait_renames_to(path)
            if Path(path).read_bytes() != data:
                raise FileExistsError(path)
            _sync(folder)
    finally:
        remove(store, [draft])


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
