"""Writes files: plainly, or only if there is none of that name."""

import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from operator import methodcaller
from typing import IO

from dv_spark.errors import DvError, MissingFileError, UnsupportedTableError
from dv_spark.storage.backends.contract import Access, AtomicCreate
from dv_spark.storage.store import Store

_TRIES = 4


@contextmanager
def new_file(store: Store, path: str) -> Iterator[IO[bytes]]:
    """For a unique name. The file is whole and durable once the block ends."""
    with tempfile.NamedTemporaryFile(prefix="dv-spark-") as buffer:
        yield buffer
        buffer.flush()
        store.using(path, lambda backend: backend.upload(buffer.name, path), Access.WRITE)


@contextmanager
def published_file(store: Store, path: str) -> Iterator[IO[bytes]]:
    """For a name that readers look for. They see none of the file until they can see all of it."""
    with tempfile.NamedTemporaryFile(prefix="dv-spark-") as buffer:
        yield buffer
        buffer.flush()
        store.using(path, lambda backend: backend.publish(buffer.name, path), Access.WRITE)


def write(store: Store, path: str, data: bytes) -> None:
    with new_file(store, path) as file:
        file.write(data)


def remove(store: Store, locations: Iterable[str]) -> None:
    """For files that nothing names, so one that stays behind does no harm."""
    for path in locations:
        with suppress(DvError):
            store.using(path, methodcaller("remove", path))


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
    support = store.backend(folder).atomic_create
    if support is AtomicCreate.GUARANTEED:
        return
    if support is AtomicCreate.UP_TO_THE_SERVER and _refuses_to_overwrite(store, folder):
        return
    raise UnsupportedTableError(
        f"The store of {folder!r} does not refuse to overwrite a file (If-None-Match), so two "
        "commits could replace each other. Write with delta-spark and a log store made for it."
    )


def _refuses_to_overwrite(store: Store, folder: str) -> bool:
    probe = f"{folder}/.dv-spark-probe-{uuid.uuid4()}"
    try:
        write(store, probe, b"first")
        return not create(store, probe, b"second")
    finally:
        remove(store, [probe])


def _put_if_absent(store: Store, path: str, data: bytes) -> None:
    store.using(path, lambda backend: backend.create(path, data), Access.WRITE)
