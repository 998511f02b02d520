"""Our commit to a local disk, beside the log store with which delta-spark makes its own."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from dv_spark.storage import writing
from dv_spark.storage.store import Store

STORE = Store("file", {}, {}, {})


def test_a_rename_that_lands_on_our_file_makes_us_lose(tmp_path, monkeypatch):
    """The rival drafts and finds the name free just before our link, and renames after it."""
    commit, draft, link = tmp_path / "1.json", tmp_path / ".1.json.abc.tmp", os.link
    rename = threading.Timer(0.05, os.rename, (draft, commit))

    def overtaken(*names):
        draft.write_bytes(b"theirs")
        link(*names)
        rename.start()

    monkeypatch.setattr(os, "link", overtaken)
    assert not writing.create(STORE, str(commit), b"ours")
    rename.join()
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"theirs"]


def test_an_abandoned_draft_can_no_longer_replace_our_file(tmp_path):
    for version in (1, 2):
        (tmp_path / f".{version}.json.abc.tmp").touch()
        os.utime(tmp_path / f".{version}.json.abc.tmp", (0, 0))
    assert writing.create(STORE, str(tmp_path / "1.json"), b"ours")
    assert sorted(os.listdir(tmp_path)) == [".2.json.abc.tmp", "1.json"]


@pytest.mark.oracle
def test_one_of_us_wins_and_keeps_its_commit(oracle, tmp_path):
    """Each of our commits starts once theirs has a draft, which is when a rename could hit it."""
    jvm, conf = oracle._jvm, oracle._jsc.hadoopConfiguration()
    log_store, drafts_seen = jvm.io.delta.storage.HDFSLogStore(conf), 0

    def theirs(path):
        lines = jvm.java.util.Collections.singleton("theirs").iterator()
        log_store.write(jvm.org.apache.hadoop.fs.Path(str(path)), lines, False, conf)

    with ThreadPoolExecutor(1) as pool:
        for version in range(20):
            path = tmp_path / f"{version}.json"
            rival = pool.submit(theirs, path)
            while not rival.done():
                if any(tmp_path.glob(f".{path.name}.*.tmp")):
                    drafts_seen += 1
                    break
            assert not writing.create(STORE, str(path), b"ours")
            rival.result()
            assert path.read_bytes() == b"theirs\n"
    assert drafts_seen
