"""Hands a scan's batches to another library, which may call from threads of its own."""

import atexit
import os
import threading
import time
from collections.abc import Iterator
from weakref import WeakSet

import pyarrow as pa

from dv_spark.errors import DvError
from dv_spark.execution.crew import join_crews

# Nothing tells when a library's thread has left Python, and that needs the GIL for a moment.
_SECONDS_TO_LEAVE = 0.1


class BatchStream(Iterator[pa.RecordBatch]):
    """After an error it raises that again, where a generator would seem to have ended."""

    def __init__(self, batches: Iterator[pa.RecordBatch]) -> None:
        self._batches, self._lock = batches, threading.Lock()
        self._pid: int | None = None  # Of the process that began to read.
        self._error: BaseException | None = None
        self._is_read_elsewhere = False
        _streams.add(self)

    def __next__(self) -> pa.RecordBatch:
        self._pid = self._pid or os.getpid()
        if self._pid != os.getpid():  # It would wait for threads that a fork leaves behind.
            raise DvError("This scan was begun before a fork. Start a new one in this process.")
        with self._lock:
            self._is_read_elsewhere = threading.get_ident() != threading.main_thread().ident
            if self._is_read_elsewhere and _is_exiting.is_set() and not self._error:
                self._error = DvError("The scan was stopped, because Python is exiting.")
            if self._error:
                raise self._error
            try:
                return next(self._batches)
            except StopIteration:
                raise
            except BaseException as error:
                self._error = error
                raise

    def _await_reader(self) -> bool:
        """Whether the last to read was another thread."""
        if self._pid != os.getpid():  # After a fork, nobody would release the lock.
            return False
        with self._lock:
            return self._is_read_elsewhere


_streams: WeakSet[BatchStream] = WeakSet()
_is_exiting = threading.Event()


@atexit.register
def _stop_other_threads() -> None:
    """DuckDB 1 reads ahead on Arrow's threads, even after a LIMIT is met.

    One that is still inside Python when that ends would hang or abort the process.
    """
    _is_exiting.set()
    must_wait = [stream._await_reader() for stream in list(_streams)]
    join_crews()
    if any(must_wait):
        time.sleep(_SECONDS_TO_LEAVE)
