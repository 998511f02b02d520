"""A Delta table's history, written by delta-spark and by us."""

import json

import dv_spark
from tests.support.histories.expected import Commit, changes_of, collected
from tests.support.histories.history import History, step


def _facts(log_file):
    actions = [json.loads(line) for line in log_file.read_text().splitlines()]
    added, removed = (
        {each[kind]["path"]: each[kind].get("deletionVector") for each in actions if kind in each}
        for kind in ("add", "remove")
    )
    facts = {
        "vectors": any(added.values()),
        "replaced vectors": any(added[path] and removed.get(path) for path in added),
        "removed files": removed.keys() - added.keys(),
        "change files": any("cdc" in each for each in actions),
    }
    return {fact for fact, holds in facts.items() if holds}


class DeltaHistory(History):
    WIDE_DECIMAL = "decimal(22,4)"

    def __init__(self, spark, rng, folder, partition_by="", **properties):
        super().__init__(spark, rng, f"delta.`{folder}`", folder)
        self._mapped = "columnMapping.mode" in properties
        self._oldest_restorable = 0
        properties = {"enableDeletionVectors": "true", "enableTypeWidening": "true", **properties}
        self._create("delta", partition_by, {f"delta.{k}": v for k, v in properties.items()})

    def log_file(self, version):
        return self.table / "_delta_log" / f"{version:020}.json"

    def _new_commits(self):
        while self.log_file(version := len(self.commits)).exists():
            rows = collected(self.spark.sql(f"SELECT * FROM {self.name} VERSION AS OF {version}"))
            parent = self.commits[-1] if version else None
            yield Commit(version, parent, self.columns, rows, _facts(self.log_file(version)))

    def _head(self):
        return self.commits[-1]

    def take(self, *steps):
        super().take(*steps)
        for row in self.spark.sql(f"DESCRIBE HISTORY {self.name}").collect():
            self.commits[row.version].timestamp = row.timestamp
        return self

    def _our_mode(self):
        return {"upgrade": True}

    def _hide_rows(self):
        if not any(file.dv for file in dv_spark.plan(self.table).files):
            self.our_delete()

    def _forbid_restores(self):
        """delta-spark cannot show the snapshots in between through a schema that comes back."""
        self._oldest_restorable = self.head.version

    def _map_columns(self):
        if not self._mapped:
            self._set("delta.columnMapping.mode", "name")
            self._mapped = True
            self._forbid_restores()

    def _rename(self, identity):
        self._map_columns()
        super()._rename(identity)

    def _drop(self, path):
        self._map_columns()
        super()._drop(path)
        self._forbid_restores()

    def _widen(self, identity, type):
        super()._widen(identity, type)
        self._forbid_restores()

    def _restore(self, commit):
        self.spark.sql(f"RESTORE TABLE {self.name} TO VERSION AS OF {commit.version}")
        self.columns = commit.columns
        (restored,) = self.record()
        kinds = {row["_change_type"] for row in changes_of([restored], self.columns)}
        assert kinds
        return kinds

    @step
    def restore(self):
        earlier = self.commits[self._oldest_restorable : -1]
        earlier = [each for each in earlier if len(each.rows) != len(self.head.rows)]
        if not earlier:
            earlier = [self.head]
            self.delete()
        self._restore(self.rng.choice(earlier))

    @step
    def restore_other_vectors(self):
        """To a vector that has positions which the present one lacks, and lacks some of its."""
        before, key = self.head, self._some_keys(1)[0] % 5
        dv_spark.delete(self.spark, self.table, f"id % 5 = {key} AND id % 3 > 0", upgrade=True)
        self._committed("delete")
        target = self.head
        self._restore(before)
        dv_spark.delete(self.spark, self.table, f"id % 5 = {key} AND id % 3 < 2", upgrade=True)
        self._committed("delete")
        assert self._restore(target) == {"insert", "delete"}
        assert "replaced vectors" in self.head.facts

    @step
    def replace_where(self):
        where = self.rng.choice(["p = 'a'", "id > 100"])
        writer = self.spark.sql(self._nudged_rows()).where(where).write.format("delta")
        writer.mode("overwrite").option("replaceWhere", where).save(str(self.table))
        self._replaced_rows()

    @step
    def optimize(self):
        self.append()
        self._run(f"OPTIMIZE {self.name}", facts=["removed files"])

    @step
    def reorg(self):
        self._hide_rows()
        self._run(f"REORG TABLE {self.name} APPLY (PURGE)", facts=["removed files"])

    @step
    def enable_feed(self):
        self._set("delta.enableChangeDataFeed", "true")
