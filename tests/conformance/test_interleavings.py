"""Seeded histories of our writes and the connector's, in one session, against a dictionary."""

import random

import pytest

import dv_spark
from dv_spark.formats.optimistic_commit import OptimisticTransaction
from tests.conformance import test_delta_spark, test_iceberg_spark
from tests.support.writing import sql_catalog

pytestmark = pytest.mark.oracle

FIRST_ROWS = "SELECT id, id % 3 AS p, id * 7 % 10 AS v FROM range(0, 60, 1, 2)"


def predicate(rng):
    """As SQL, and as a function of a row's id and value."""
    low, rest, value = rng.randrange(70), rng.randrange(7), rng.randrange(10)
    return rng.choice(
        [
            (f"id BETWEEN {low} AND {low + 6}", lambda id, v: low <= id <= low + 6),
            (f"id % 7 = {rest}", lambda id, v: id % 7 == rest),
            (f"v = {value} OR id > 1000", lambda id, v: v == value),
            (f"p = {rest % 3} AND id > {low}", lambda id, v: id % 3 == rest % 3 and id > low),
        ]
    )


class History:
    """Each step changes the table and the model. `p` is always `id % 3`."""

    def __init__(self, spark, monkeypatch, rng, name, ours):
        self.spark, self.monkeypatch, self.rng = spark, monkeypatch, rng
        self.name, self.ours = name, ours
        self.model = {id: id * 7 % 10 for id in range(60)}

    def _rows(self, keys):
        rows = {key: self.rng.randrange(10) for key in keys}
        listed = ", ".join(f"({id}L, {id % 3}L, {v}L)" for id, v in rows.items())
        return rows, f"SELECT /*+ COALESCE(1) */ * FROM VALUES {listed} AS s(id, p, v)"

    def _forget(self, matches):
        before = len(self.model)
        self.model = {id: v for id, v in self.model.items() if not matches(id, v)}
        return before - len(self.model)

    def their_insert(self):
        rows, query = self._rows(self.rng.sample(sorted(set(range(99)) - set(self.model)), 14))
        self.spark.sql(f"INSERT INTO {self.name} {query}")
        self.model |= rows

    def their_delete(self):
        text, matches = predicate(self.rng)
        self.spark.sql(f"DELETE FROM {self.name} WHERE {text}")
        self._forget(matches)

    def their_update(self):
        text, matches = predicate(self.rng)
        self.spark.sql(f"UPDATE {self.name} SET v = (v + 1) % 10 WHERE {text}")
        self.model |= {id: (v + 1) % 10 for id, v in self.model.items() if matches(id, v)}

    def their_merge(self):
        rows, query = self._rows(self.rng.sample(range(80), 8))
        self.spark.sql(
            f"MERGE INTO {self.name} t USING ({query}) s ON t.id = s.id "
            "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
        )
        self.model |= rows

    def our_delete(self):
        text, matches = predicate(self.rng)
        result = dv_spark.delete(self.spark, self.ours, text, upgrade=True)
        assert result.rows_deleted == self._forget(matches)

    def _upsert(self, mode):
        rows, query = self._rows(self.rng.sample(range(80), 10))
        options = {"keys": "id", "deleted": "v < 3", "delete_mode": mode, "upgrade": mode == "dv"}
        dv_spark.upsert(self.spark, self.ours, self.spark.sql(query), **options)
        self.model |= rows
        self._forget(lambda id, v: id in rows and v < 3)

    def _overtaken(self, ours, rivals):
        """The connector commits between our plan and our commit, so it comes first."""
        commit, rival = OptimisticTransaction.commit, self.rng.choice(rivals)

        def overtaken(*arguments):
            self.monkeypatch.undo()
            rival()
            return commit(*arguments)

        self.monkeypatch.setattr(OptimisticTransaction, "commit", overtaken)
        ours()
        self.monkeypatch.undo()

    def our_delete_overtaken(self):
        self._overtaken(self.our_delete, [self.their_insert, self.their_insert, self.their_update])

    def our_purge_overtaken(self):
        rivals = [self.their_insert, self.their_delete, self.their_merge, self.their_compaction]
        self._overtaken(lambda: dv_spark.purge(self.spark, self.ours), rivals)

    def check(self, cached):
        expected = sorted((id, id % 3, v) for id, v in self.model.items())
        theirs = self.spark.table(self.name)
        for frame in (theirs, cached.select("*"), dv_spark.read(self.spark, self.ours)):
            assert sorted(map(tuple, frame.collect())) == expected

    def run(self, rounds):
        names = [name for name in dir(self) if name.startswith(("our_", "their_"))]
        cached = self.spark.table(self.name).where("id >= 0").cache()
        try:
            self.check(cached)
            for _ in range(rounds):
                for name in self.rng.sample(names, len(names)):
                    print(name)
                    getattr(self, name)()
                    self.check(cached)
        finally:
            cached.unpersist()


class DeltaHistory(History):
    def their_compaction(self):
        self.spark.sql(f"OPTIMIZE {self.name} WHERE p = {self.rng.randrange(3)}")

    def our_upsert_overtaken(self):
        rivals = [self.their_update, self.their_merge, self.their_compaction]
        self._overtaken(lambda: self._upsert("dv"), rivals)


class IcebergHistory(History):
    def their_compaction(self):
        self.spark.sql(
            f"CALL interleaved.system.rewrite_data_files(table => '{self.name}', "
            f"where => 'p = {self.rng.randrange(3)}', options => map('rewrite-all', 'true'))"
        )

    def our_upsert_by_keys(self):
        self._upsert("eq")

    def our_upsert_by_positions(self):
        properties = self.spark.sql(f"SHOW TBLPROPERTIES {self.name} ('format-version')")
        self._upsert("pos" if properties.first().value == "2" else "dv")

    def our_migration(self):
        dv_spark.migrate(self.spark, self.ours, upgrade=True)


SEEDS = [(0, 1), *(pytest.param(seed, 2, marks=pytest.mark.long) for seed in (1, 2))]


@pytest.mark.parametrize(("seed", "rounds"), SEEDS)
def test_delta(oracle, monkeypatch, tmp_path, seed, rounds):
    """Each engine builds its checkpoints on the other's."""
    properties = {"checkpointInterval": "3", "checkpointPolicy": ("classic", "v2")[seed % 2]}
    name = test_delta_spark.create(oracle, tmp_path, FIRST_ROWS, "PARTITIONED BY (p)", **properties)
    DeltaHistory(oracle, monkeypatch, random.Random(seed), name, tmp_path).run(rounds)


@pytest.fixture(scope="module")
def catalog(oracle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("interleaved")
    sql_catalog(folder)
    settings = {"type": "jdbc", "uri": f"jdbc:sqlite:{folder}/catalog.db", "warehouse": str(folder)}
    test_iceberg_spark.add_catalog(oracle, "interleaved", settings)
    return "interleaved"


@pytest.mark.parametrize(("seed", "rounds"), SEEDS)
def test_iceberg(oracle, monkeypatch, catalog, seed, rounds):
    name = test_iceberg_spark.create(oracle, FIRST_ROWS, "p", 2 + seed % 2, catalog)
    IcebergHistory(oracle, monkeypatch, random.Random(seed), name, name).run(rounds)
