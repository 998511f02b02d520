"""Every way in which dv_spark commits, each on a small table of its own and with its result."""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dv_spark
from tests.support.checkpoints import actions_in, checkpoint_versions
from tests.support.delta import DeltaTable, struct
from tests.support.iceberg import IcebergTable, column, rows
from tests.support.reading import read_all
from tests.support.writing import CatalogTable

# Before any writer, the row with the last id is deleted already.
_IDS, _ZEROS = list(range(10)), [0] * 10
FIRST_ROWS = dict.fromkeys(_IDS[:-1], (0,))


class State(NamedTuple):
    """What a reader finds."""

    rows: dict  # The other columns, by id.
    commits: int
    feed: Counter  # The kinds of change in Delta's change data files.


class Target:
    """A table with the columns `id` and `v`, or the place for one."""

    def __init__(self, spark, folder, writer):
        self.spark, self.folder, self.writer = spark, Path(folder), writer
        self.is_delta = writer.format == "delta"
        if self.is_delta:
            self.table, self.options = str(self.folder / "t"), {}
        else:
            self.folder.mkdir(exist_ok=True)
            self.iceberg = CatalogTable(spark, folder)
            self.table, self.options = "db.t", {"catalog": self.iceberg.catalog}
        if not writer.creates:
            self._build_delta() if self.is_delta else self._build_iceberg()

    def _build_delta(self):
        given = {"enableDeletionVectors": "true", **self.writer.properties}
        properties = {f"delta.{key}": value for key, value in given.items()}
        built = DeltaTable(
            self.table, struct(id="long", v="long"), (), ["v2Checkpoint"], properties
        )
        built.protocol["writerFeatures"] = [*built.protocol["writerFeatures"], "changeDataFeed"]
        built.commit(built.file(pa.table({"id": _IDS, "v": _ZEROS}), {9}))

    def _build_iceberg(self):
        columns, mode = [column(1, "id", "long"), column(2, "v", "long")], self.writer.mode
        version = {"format-version": 2 if mode == "pos" else 3}
        built = IcebergTable(self.folder / "t", columns, **version)
        built.has_ancestry = True
        data = built.data(rows(id_1=_IDS, v_2=_ZEROS))
        built.commit(data)
        if mode == "dv":
            built.commit(*built.vectors((data, [9])))
        else:
            built.commit(
                built.keys(rows(id_1=[9]), [1]) if mode == "eq" else built.positions((data, 9))
            )
        self.iceberg.register(built)

    def delete(self, predicate):
        mode = "pos" if self.writer.mode == "pos" else "dv"
        return dv_spark.delete(self.spark, self.table, predicate, delete_mode=mode, **self.options)

    def upsert(self, values, names="id, v", **options):
        query = f"SELECT /*+ COALESCE(1) */ * FROM VALUES {values} AS s({names})"
        options |= {"keys": "id", "deleted": "v < 0", "delete_mode": self.writer.mode}
        changes = self.spark.sql(query)
        return dv_spark.upsert(self.spark, self.table, changes, **options, **self.options)

    def migrate(self):
        return dv_spark.migrate(self.spark, self.table, **self.options)

    def purge(self):
        return dv_spark.purge(self.spark, self.table, **self.options)

    def state(self):
        """None where there is no table."""
        commits = sorted(Path(self.table).glob("_delta_log/" + "[0-9]" * 20 + ".json"))
        if not (commits if self.is_delta else self.iceberg.catalog.table_exists(self.table)):
            with pytest.raises(dv_spark.DvError):
                dv_spark.plan(self.table, **self.options)
            return None
        found = [tuple(row.values()) for row in read_all(self.table, **self.options).to_pylist()]
        by_id = {row[0]: row[1:] for row in found}
        assert len(by_id) == len(found)
        if not self.is_delta:
            return State(by_id, len(self.iceberg.metadata["snapshots"]), Counter())
        # A reader would pass over a broken checkpoint in silence.
        assert all(actions_in(self.table, v)["add"] for v in checkpoint_versions(self.table))
        return State(by_id, len(commits), self._feed(commits))

    def _feed(self, commits):
        actions = (json.loads(line) for each in commits for line in each.read_text().splitlines())
        files = (Path(self.table, unquote(a["cdc"]["path"])) for a in actions if "cdc" in a)
        return Counter(k for file in files for k in pq.read_table(file)["_change_type"].to_pylist())


@dataclass(frozen=True)
class Writer:
    name: str
    format: str
    run: Callable  # Takes a target.
    effect: Callable  # From the rows before it to those after it.
    mode: str = "dv"  # How the table's deletes are written.
    properties: dict = field(default_factory=dict)
    creates: bool = False
    feed: Counter = field(default_factory=Counter)

    def __repr__(self):
        return f"{self.format}-{self.name}"

    def state_after(self, before):
        before = before or State({}, 0, Counter())
        return State(self.effect(before.rows), before.commits + 1, self.feed)


def without(rows, id):
    return {key: row for key, row in rows.items() if key != id}


_DELETE = (lambda target: target.delete("id = 1"), lambda rows: without(rows, 1))
_UPSERT = (
    lambda target: target.upsert("(1L, -1L), (2L, 5L), (20L, 6L)"),
    lambda rows: without(rows, 1) | {2: (5,), 20: (6,)},
)
_NEW_COLUMN = (
    lambda target: target.upsert("(2L, 5L, 'new')", "id, v, w", merge_schema=True),
    lambda rows: {id: (*row, None) for id, row in rows.items()} | {2: (5, "new")},
)
_FEED = Counter(["delete", "update_preimage", "update_postimage", "insert"])
_EACH_COMMIT = {"checkpointInterval": "1"}

WRITERS = [
    *(
        writer
        for format in ("delta", "iceberg")
        for writer in (
            Writer("delete", format, *_DELETE),
            Writer("upsert", format, *_UPSERT),
            Writer("first-upsert", format, *_UPSERT, creates=True),
            Writer("merge-schema", format, *_NEW_COLUMN),
            Writer("purge", format, Target.purge, dict),
        )
    ),
    Writer("feed", "delta", *_UPSERT, properties={"enableChangeDataFeed": "true"}, feed=_FEED),
    Writer("checkpoint", "delta", *_DELETE, properties=_EACH_COMMIT),
    Writer(
        "checkpoint-v2", "delta", *_DELETE, properties=_EACH_COMMIT | {"checkpointPolicy": "v2"}
    ),
    Writer("delete-pos", "iceberg", *_DELETE, mode="pos"),
    Writer("upsert-pos", "iceberg", *_UPSERT, mode="pos"),
    Writer("upsert-eq", "iceberg", *_UPSERT, mode="eq"),
    Writer("migrate", "iceberg", Target.migrate, dict, mode="eq"),
]
