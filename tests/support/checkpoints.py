"""Writes a checkpoint of a table that a test has built, and reads one back without the package."""

import json
from pathlib import Path

import pyarrow.parquet as pq

from dv_spark.formats.delta.checkpoints.schedule import after_commit
from dv_spark.formats.delta.metadata.kept_replays import forget_replays
from dv_spark.formats.table_request import TableRequest
from dv_spark.planning.table_view import open_table


def snapshot_of(table, **options):
    return open_table(TableRequest(table, **options)).snapshot


def commit(table, *actions):
    """Commits as a writer of ours does, to a table of the tests' builder."""
    before = snapshot_of(table)
    table.commit({"commitInfo": {}}, *actions)
    after_commit(before, table.version)


def checkpoint_versions(root):
    return sorted(int(path.name[:20]) for path in Path(root, "_delta_log").glob("0*.checkpoint.*"))


def last_checkpoint(root):
    return json.loads(Path(root, "_delta_log", "_last_checkpoint").read_text())


def remove_log_before(root, version):
    for path in Path(root, "_delta_log").iterdir():
        number = path.name.lstrip(".")[:20]
        if number.isdecimal() and int(number) < version:
            path.unlink()
    forget_replays()


def actions_in(root, version):
    """By kind, sidecars included, and without the fields that are null."""
    log = Path(root, "_delta_log")
    (path,) = log.glob(f"{version:020}.checkpoint.*")
    found, files = {}, [path]
    for file in files:
        for row in pq.read_table(file).to_pylist(maps_as_pydicts="strict"):
            ((kind, action),) = _present(row).items()
            found.setdefault(kind, []).append(action)
            if kind == "sidecar":
                files.append(log / "_sidecars" / action["path"])
                assert files[-1].stat().st_size == action["sizeInBytes"]
    return found


def _present(value):
    if not isinstance(value, dict):
        return value
    return {name: _present(each) for name, each in value.items() if each is not None}
