import re
from dataclasses import replace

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


def off_the_second(file):
    """A time in whole seconds costs one more read, and one local file in a thousand has one."""
    is_whole = file.modified_ms and file.modified_ms % 1000 == 0
    return replace(file, modified_ms=file.modified_ms + 1) if is_whole else file


@pytest.fixture
def log_reads(monkeypatch):
    reads, fetch, listing = LogReads(), Store.fetch, Store.list

    def fetching(store, path, start=None, end=None):
        if "_delta_log" in path:
            reads.fetched.append((path.rpartition("/")[2], start, end))
        return fetch(store, path, start, end)

    def listed(store, folder, after=""):
        reads.listed.append(after)
        found = listing(store, folder, after)
        return [off_the_second(file) for file in found] if folder.startswith("/") else found

    monkeypatch.setattr(Store, "fetch", fetching)
    monkeypatch.setattr(Store, "list", listed)
    return reads
