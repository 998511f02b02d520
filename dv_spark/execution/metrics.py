"""Counts what a task does."""

import time
from dataclasses import dataclass, field
from typing import Any

from dv_spark.storage.store import Fetch, Store


def _counter(label: str) -> Any:
    return field(default=0, metadata={"label": label})


@dataclass
class Metrics:
    files_read: int = _counter("data files read")
    files_skipped: int = _counter("data files skipped")
    row_groups_skipped: int = _counter("row groups skipped")
    values_decoded: int = _counter("values decoded")
    rows_deleted: int = _counter("rows deleted")
    rows_in_doubt: int = _counter("rows left to Spark to evaluate")
    vectors_read: int = _counter("vectors read")
    vector_bytes: int = _counter("vector bytes read")
    delete_files_read: int = _counter("delete files read")
    cache_hits: int = _counter("cache hits")
    requests: int = _counter("range requests")
    bytes_fetched: int = _counter("bytes fetched")
    wait_ms: float = _counter("time waiting for storage (ms)")

    def fetch(self, store: Store, path: str, start: int, end: int) -> Fetch:
        """A counted `store.fetch`, whose result may be asked for many times."""
        self.requests += 1
        pending = store.fetch(path, start, end)
        fetched: list[bytes] = []

        def result() -> bytes:
            if not fetched:
                began = time.perf_counter()
                fetched.append(pending.result())
                self.wait_ms += (time.perf_counter() - began) * 1000
                self.bytes_fetched += len(fetched[0])
            return fetched[0]

        return Fetch(result, pending.cancel)
