"""Threads that live only while there is work for them."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

Result = TypeVar("Result")

_NAME = "dv-spark-scan"


class Crew:
    """A ThreadPoolExecutor must be shut down, and Arrow does not say when a reader is closed."""

    def __init__(self, size: int) -> None:
        self._vacancies = size
        self._queued: deque[Callable[[], None]] = deque()
        self._lock = threading.Lock()

    def submit(self, work: Callable[[], Result], first: bool = False) -> Future[Result]:
        future: Future[Result] = Future()
        with self._lock:
            self._queued.insert(0 if first else len(self._queued), partial(_settle, work, future))
            if self._vacancies:
                # A daemon that is inside Arrow when Python exits would abort the process.
                threading.Thread(target=self._serve, name=_NAME, daemon=False).start()
                self._vacancies -= 1
        return future

    def _serve(self) -> None:
        while True:
            with self._lock:
                if not self._queued:
                    self._vacancies += 1
                    return
                run = self._queued.popleft()
            run()
            del run  # Its result may be large, and is not to be freed under the lock.


def join_crews() -> None:
    for thread in threading.enumerate():
        if thread.name == _NAME:
            thread.join()


def _settle(work: Callable[[], Result], future: Future[Result]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
