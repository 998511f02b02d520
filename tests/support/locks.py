"""Lets several test processes fill one cache."""

import fcntl
from contextlib import contextmanager


@contextmanager
def locked(folder):
    """Makes the folder, and waits until no other process holds it."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
