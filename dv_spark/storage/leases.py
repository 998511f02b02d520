"""Credentials that a catalog hands out for a while. Each process renews them as it needs."""

import logging
import math
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from dv_spark.errors import DvError
from dv_spark.storage import paths
from dv_spark.storage.fingerprints import digest

# A lease is renewed when a quarter of it is left, or this much if that is less.
_MARGIN_SECONDS = 300
_RETRY_SECONDS = 30
_TRUST_SECONDS = 10
_log = logging.getLogger("dv_spark")


def renewal_time(begins: float, ends: float) -> float:
    """If it seems over as it begins, a clock may be wrong, and only a refusal can tell."""
    return ends - min((ends - begins) / 4, _MARGIN_SECONDS) if ends > begins else math.inf


def retry_time() -> float:
    """When to ask again after a renewal has failed."""
    return time.time() + _RETRY_SECONDS


@dataclass(frozen=True, repr=False)
class Grant:
    prefix: str  # Of the locations that it is for, in their canonical spelling.
    keys: Mapping[str, str]  # By Iceberg's names.

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.keys)


@dataclass(frozen=True, repr=False)
class Lease:
    grants: Sequence[Grant]
    ends: float = math.inf  # In seconds since 1970.
    begins: float = field(default_factory=time.time)

    def grant_for(self, path: str) -> Grant | None:
        location = paths.canonical(path)
        covering = (grant for grant in self.grants if location.startswith(grant.prefix))
        return max(covering, key=lambda grant: len(grant.prefix), default=None)


class Lender(ABC):
    """Travels to executors, with the newest lease that its process has."""

    can_renew: bool

    def __init__(self, fingerprint: str, lease: Lease) -> None:
        """`fingerprint` stays the same from one lease to the next."""
        self.fingerprint, self._brought = fingerprint, lease

    @abstractmethod
    def _new_lease(self) -> Lease:
        """Asks the catalog. Raises a DvError."""

    def lease(self) -> Lease:
        held = self._held()
        if self.can_renew and time.time() >= held.due:
            with held.lock:
                if time.time() >= held.due:
                    self._renew_in_time(held)
        return held.lease

    def replace(self, denied: Lease) -> bool:
        """Whether there is now another lease than the one that a store has turned down."""
        held = self._held()
        with held.lock:
            if held.lease is denied and self.can_renew and time.time() >= held.trusted_until:
                held.take(self._new_lease())
            return held.lease.grants != denied.grants

    def trust(self, denied: Lease) -> None:
        """New leases did not help, so the files that follow ask for none for a while."""
        held = self._held()
        with held.lock:
            if held.lease is denied:
                held.trusted_until = time.time() + _TRUST_SECONDS

    def known_keys(self) -> dict[str, object]:
        """For hiding them. It asks nobody."""
        grants = (*self._brought.grants, *self._held().lease.grants)
        return {str(index): grant.keys for index, grant in enumerate(grants)}

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_brought": self._held().lease}

    def _renew_in_time(self, held: "_Held") -> None:
        try:
            held.take(self._new_lease())
        except DvError as error:
            if not held.lease.grants:
                raise
            # Only the store can say that they are over: it may be reached with the user's own.
            _log.warning("The credentials could not be renewed, so they stay in use. %s", error)
            held.due = max((time.time() + held.lease.ends) / 2, retry_time())

    def _held(self) -> "_Held":
        with _lock_of(os.getpid()):
            return self._held_so_far(_held_by(os.getpid(), self.fingerprint))

    def _held_so_far(self, held: "_Held") -> "_Held":
        if self._brought.begins > held.newest_brought:
            held.newest_brought = self._brought.begins
            # Other credentials take a new client, so those that surely hold are kept.
            if not time.time() < renewal_time(held.lease.begins, held.lease.ends) < math.inf:
                held.take(self._brought)
        return held


class _Held:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.lease, self.due, self.newest_brought = Lease(()), -math.inf, -math.inf
        self.trusted_until = -math.inf

    def take(self, lease: Lease) -> None:
        self.lease, self.trusted_until = lease, -math.inf
        self.due = renewal_time(lease.begins, lease.ends) if lease.grants else -math.inf


@lru_cache(maxsize=1)
def _lock_of(pid: int) -> threading.Lock:
    return threading.Lock()


@lru_cache(maxsize=256)
def _held_by(pid: int, fingerprint: str) -> _Held:
    return _Held()
