"""What holds on every kind of store. A new backend joins by adding a fixture to `place`."""

import os
import pickle
import time
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import fsspec
import pytest
from botocore.exceptions import NoCredentialsError

from dv_spark import ConfigError, DvError, MissingFileError, UnsupportedTableError
from dv_spark.storage import writing
from dv_spark.storage.store import Store
from tests.support.s3 import SECRET, storage_options

DATA = bytes(range(100))


@dataclass
class Place:
    """An empty folder, and a store whose settings hold `SECRET`."""

    store: Store
    folder: str
    creates_atomically: bool

    def file(self, name="file", data=DATA):
        writing.write(self.store, f"{self.folder}/{name}", data)
        return f"{self.folder}/{name}"

    def names(self):
        return sorted(listed.name for listed in self.store.list(self.folder))


@pytest.fixture
def on_disk(tmp_path):
    return Place(Store("file", {"secret": SECRET}, environment={}), str(tmp_path / "t"), True)


@pytest.fixture
def in_memory():
    folder = f"memory://{uuid.uuid4().hex}/t"
    yield Place(Store("memory", {"secret": SECRET}, environment={}), folder, False)
    memory = fsspec.filesystem("memory")
    for name in memory.find(folder):
        memory.rm_file(name)


@pytest.fixture
def on_s3(s3):
    store = Store("s3", storage_options(f"http://127.0.0.1:{s3.port}"), environment={})
    return Place(store, f"s3://{s3.new_bucket()}/t", True)


def _on(server):
    folder = server.new_folder()
    keys = {**server.hadoop_keys, "fs.s3a.secret.key": SECRET}
    return Place(Store(folder.partition(":")[0], hadoop=keys, environment={}), folder, True)


@pytest.fixture
def on_gcs(gcs, loopback_only):
    return _on(gcs)


@pytest.fixture
def on_azure(azure, loopback_only):
    return _on(azure)


@pytest.fixture
def on_hdfs(hdfs, loopback_only):
    return _on(hdfs)


_ON_SERVERS = [
    pytest.param(name, marks=pytest.mark.on_server)
    for name in ("on_s3", "on_gcs", "on_azure", "on_hdfs")
]


@pytest.fixture(params=["on_disk", "in_memory", *_ON_SERVERS])
def place(request):
    return request.getfixturevalue(request.param)


def test_what_is_written_is_read(place):
    for name, data in (("empty", b""), ("deep/é a+%20=.bin", DATA), ("a#1?b&c;d{0}", DATA)):
        path = place.file(name, data)
        assert (place.store.read(path), place.store.size(path)) == (data, len(data))


def test_a_published_file_replaces_another_and_leaves_no_draft(place):
    path = f"{place.folder}/_hint"
    for data in (DATA, b"shorter"):
        with writing.published_file(place.store, path) as file:
            file.write(data)
        assert (place.store.read(path), place.names()) == (data, ["_hint"])


def test_ranges_are_half_open_and_short_where_the_file_ends(place):
    path = place.file()
    inside, beyond = [(0, 1), (10, 20), (0, 100), (99, 100)], [(90, 101), (0, 1 << 40)]
    for start, end in [*inside, *beyond, (100, 101), (500, 600)]:
        fetch = place.store.fetch(path, start, end)
        assert fetch.result() == fetch.result() == DATA[start:end]


def test_many_files_come_in_order(place):
    contents = [b"%d" % number for number in range(40)]
    locations = [place.file(data.decode(), data) for data in contents]
    assert list(place.store.read_each(locations)) == contents


def test_a_cancelled_read_disturbs_no_other(place):
    path = place.file()
    cancelled, kept = place.store.fetch(path, 0, 5), place.store.fetch(path, 0, 5)
    cancelled.cancel()
    assert kept.result() == DATA[:5]


def test_a_missing_file_is_named_when_it_is_needed(place):
    place.file()
    store, path = place.store, f"{place.folder}/absent"
    fetch = store.fetch(path, 0, 5)
    for use in (fetch.result, lambda: store.read(path), lambda: store.size(path)):
        with pytest.raises(MissingFileError, match="absent' does not exist"):
            use()


def test_a_listing_shows_the_files_directly_inside_as_they_are_now(place):
    assert place.names() == []
    place.file("a")
    place.file("below/b")
    (listed,) = place.store.list(place.folder)
    assert (listed.name, listed.size) == ("a", len(DATA))
    assert abs(listed.modified_ms / 1000 - time.time()) < 60
    place.file("c")
    assert place.names() == ["a", "c"]


def test_subfolders_are_listed_apart(place):
    assert place.store.subfolders(place.folder) == set()
    for name in ("a", "p=1/b", "p=2/below/c"):
        place.file(name)
    assert place.store.subfolders(place.folder) == {"p=1", "p=2"}


def test_a_listing_can_begin_after_a_name(place):
    for name in ("08", "09", "09.json", "10", "_last", "a/b"):
        place.file(name)
    found = place.store.list(place.folder, after="09")
    assert sorted(listed.name for listed in found) == ["09.json", "10", "_last"]


def test_a_new_file_appears_only_if_its_block_ends_well(place):
    with pytest.raises(KeyError), writing.new_file(place.store, f"{place.folder}/a") as file:
        file.write(DATA)
        raise KeyError
    with writing.new_file(place.store, f"{place.folder}/b") as file:
        file.write(DATA)
        assert place.names() == []
    assert place.names() == ["b"]


def test_removal_passes_over_what_is_not_there(place):
    place.file("kept")
    writing.remove(place.store, [f"{place.folder}/absent", place.file("removed")])
    assert place.names() == ["kept"]


def test_create_replaces_nothing_and_can_be_repeated(place):
    path = f"{place.folder}/commit"
    outcomes = [writing.create(place.store, path, data) for data in (b"ours", b"theirs", b"ours")]
    assert outcomes == [True, False, True]
    assert (place.store.read(path), place.names()) == (b"ours", ["commit"])


def test_one_of_many_writers_wins_or_the_store_is_refused(place):
    if not place.creates_atomically:
        with pytest.raises(UnsupportedTableError, match="does not refuse to overwrite"):
            writing.require_atomic_create(place.store, place.folder)
        return
    writing.require_atomic_create(place.store, place.folder)
    path, rivals = f"{place.folder}/commit", [b"%d" % number for number in range(8)]
    with ThreadPoolExecutor(len(rivals)) as pool:
        won = list(pool.map(lambda data: writing.create(place.store, path, data), rivals))
    assert won.count(True) == 1
    assert (place.store.read(path), place.names()) == (rivals[won.index(True)], ["commit"])


def test_a_store_that_was_used_can_still_travel(place):
    path = place.file()
    place.store.read(path)
    copy = pickle.loads(pickle.dumps(place.store))
    assert (copy.read(path), copy.fingerprint) == (DATA, place.store.fingerprint)
    assert copy.cache_key(path) == place.store.cache_key(path) != copy.cache_key(place.file("b"))


def test_each_process_has_its_own_backend(place, monkeypatch):
    backend = place.store.backend(place.folder)
    assert place.store.backend(f"{place.folder}/below") is backend
    with monkeypatch.context() as patch:
        patch.setattr(os, "getpid", lambda: -1)
        patch.setattr(type(backend), "connect", lambda self: None)
        assert place.store.backend(place.folder) is not backend


def test_no_repr_shows_a_secret(place):
    store, path = place.store, place.file()
    fetch = store.fetch(path)
    assert SECRET not in repr((store, store.backend(path), store.cache_key(path), fetch))
    assert fetch.result() == DATA


@pytest.mark.parametrize(
    ("failure", "kind"),
    [
        (ConnectionResetError(f"sent {SECRET}"), DvError),
        (PermissionError(f"sent {SECRET}"), ConfigError),
        (NoCredentialsError(), ConfigError),
    ],
)
def test_a_failure_names_the_file_and_no_secret(place, failure, kind):
    path = f"{place.folder}/file"
    with pytest.raises(DvError, match="/t/file") as raised, place.store.explained(path):
        raise failure
    assert type(raised.value) is kind
    assert SECRET not in "".join(traceback.format_exception(raised.value))
