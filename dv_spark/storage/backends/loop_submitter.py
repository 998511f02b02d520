"""Hands coroutines to an event loop in another thread, and wakes it once for each burst."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from typing import Any

Work = Callable[[], Coroutine[Any, Any, bytes]]


class Submitter:
    """`run_coroutine_threadsafe` makes a system call for each, and with it a switch of threads."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._queued: deque[tuple[Work, Future[bytes]]] = deque()
        self._running: dict[Future[bytes], asyncio.Task[None]] = {}
        self._is_woken = False

    def submit(self, work: Work) -> Future[bytes]:
        future: Future[bytes] = Future()
        future.add_done_callback(self._stop_if_cancelled)
        self._queued.append((work, future))
        if not self._is_woken:
            self._is_woken = True
            self._loop.call_soon_threadsafe(self._start_queued)
        return future

    def _start_queued(self) -> None:
        self._is_woken = False
        while self._queued:
            work, future = self._queued.popleft()
            if not future.cancelled():
                task = self._running[future] = self._loop.create_task(_settle(work, future))
                task.add_done_callback(partial(self._running.pop, future))

    def _stop_if_cancelled(self, future: Future[bytes]) -> None:
        if future.cancelled():
            self._loop.call_soon_threadsafe(self._stop, future)

    def _stop(self, future: Future[bytes]) -> None:
        if task := self._running.get(future):
            task.cancel()


async def _settle(work: Work, future: Future[bytes]) -> None:
    with suppress(InvalidStateError):  # It was cancelled meanwhile.
        try:
            result = await work()
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(result)
