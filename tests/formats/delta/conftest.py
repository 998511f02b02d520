import re

import pytest

from dv_spark.storage.store import Store


class LogReads:
    def __init__(self):
        self.fetched, self.listed = [], []

    def short_names(self):
        """The log files fetched since the last call, without the zeros of their versions."""
        names = {re.sub(r"\b0+(?=\d)", "", name) for name, _, _ in self.fetched}
        self.fetched.clear()
        return sorted(names)


@pytest.fixture
def log_reads(monkeypatch):
    reads, fetch, listing = LogReads(), Store.fetch, Store.list

    def fetching(store, path, start=None, end=None):
        if "_delta_log" in path:
            reads.fetched.append((path.rpartition("/")[2], start, end))
        return fetch(store, path, start, end)

    def listed(store, folder, after=""):
        reads.listed.append(after)
        return listing(store, folder, after)

    monkeypatch.setattr(Store, "fetch", fetching)
    monkeypatch.setattr(Store, "list", listed)
    return reads
