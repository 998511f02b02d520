"""The metastore's exclusive lock on a table, which Iceberg's writers hold while they commit."""

import getpass
import logging
import socket
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from dv_spark.formats.iceberg.catalogs.commit_settings import HadoopConf

_TIMEOUT = "iceberg.hive.lock-timeout-ms"
_UNLOCK_TRIES = 3
_log = logging.getLogger("dv_spark")


class TableLock:
    """`call` takes the name of one of the metastore's methods, and its arguments."""

    def __init__(
        self, call: Callable[..., Any], database: str, name: str, conf: HadoopConf
    ) -> None:
        from hive_metastore import ttypes

        self._thrift, self._call, self._database, self._name = ttypes, call, database, name
        self._timeout = conf.number(_TIMEOUT, 180_000) / 1000
        self._first_pause = conf.number("iceberg.hive.lock-check-min-wait-ms", 50) / 1000
        self._longest_pause = conf.number("iceberg.hive.lock-check-max-wait-ms", 5000) / 1000
        self._interval = conf.number("iceberg.hive.lock-heartbeat-interval-ms", 240_000) / 1000
        self._agent = f"dv-spark-{uuid.uuid4()}"
        self._id: int | None = None
        self._released = threading.Event()

    def acquire(self) -> None:
        """Call `release` even if this fails: a request that still waits blocks later ones."""
        thrift = self._thrift
        table = thrift.LockComponent(
            thrift.LockType.EXCLUSIVE, thrift.LockLevel.TABLE, self._database, self._name
        )
        request = thrift.LockRequest(
            [table], user=user_name(), hostname=socket.gethostname(), agentInfo=self._agent
        )
        try:
            answer = self._call("lock", request)
        except Exception:
            if (answer := self._find()) is None:
                raise
        self._id, pause = answer.lockid, self._first_pause
        deadline = time.monotonic() + self._timeout
        while answer.state == thrift.LockState.WAITING and time.monotonic() < deadline:
            time.sleep(max(0, min(pause, deadline - time.monotonic())))
            pause = min(pause * 1.5, self._longest_pause)
            answer = self._call("check_lock", thrift.CheckLockRequest(self._id))
        if answer.state != thrift.LockState.ACQUIRED:
            raise TimeoutError(
                f"another writer held the table's lock for all of {_TIMEOUT}, "
                f"{self._timeout:g} s; SHOW LOCKS names it"
            )
        threading.Thread(target=self._keep_alive, name="dv-spark-hive-lock", daemon=True).start()

    def confirm(self) -> None:
        """Raises if the lock has expired, and otherwise starts its lifetime anew."""
        self._call("heartbeat", self._thrift.HeartbeatRequest(self._id, 0))

    def release(self) -> None:
        self._released.set()
        for _ in range(_UNLOCK_TRIES):
            with suppress(Exception):
                if self._id is None and (found := self._find()):
                    self._id = found.lockid
                if self._id is not None:
                    with suppress(self._thrift.NoSuchLockException):
                        self._call("unlock", self._thrift.UnlockRequest(self._id))
                return
        if self._id is not None:
            table = f"{self._database}.{self._name}"
            _log.warning("Lock %s on %r stays until the metastore expires it.", self._id, table)

    def _find(self) -> Any:
        """A request whose answer was lost may have made a lock all the same."""
        listed = self._call("show_locks", self._thrift.ShowLocksRequest(self._database, self._name))
        return next((lock for lock in listed.locks or () if lock.agentInfo == self._agent), None)

    def _keep_alive(self) -> None:
        while not self._released.wait(self._interval / 2):
            with suppress(Exception):  # The committing thread confirms the lock for itself.
                self.confirm()


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "dv-spark"
