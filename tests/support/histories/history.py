"""The steps that both formats can take. Each proves that it did what its name says."""

from dataclasses import replace
from itertools import count, islice

import dv_spark
from tests.support.histories.columns import (
    FIRST_COLUMNS,
    LARGE_KEYS,
    altered,
    column,
    paths,
    rows_sql,
)
from tests.support.histories.expected import changes_of

FIRST_NUMBERS = [*range(240), *range(0, 240, 9), *range(1000, 1240, 17)]
WRITING_SETTINGS = {
    # Short row groups in Delta, so that a change touches only some of a file's.
    "parquet.block.size": "1",
    "parquet.page.size.row.check.min": "30",
    # With its cache of deletes, Iceberg's runtime returns deleted rows after a key is widened.
    "spark.sql.iceberg.executor-cache.delete-files.enabled": "false",
    # For so few rows, planning and compiling take most of the time.
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.subexpressionElimination.enabled": "false",
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.sources.parallelPartitionDiscovery.parallelism": "1",
    "spark.databricks.delta.snapshotPartitions": "1",
}


def step(method):
    method.is_step = True
    return method


class History:
    """`name` is the table in SQL, and `table` is what dv_spark is given.

    `commits` has all that were ever made, and `head` is the present one. A subclass says how to
    read them (`_new_commits`, `_head`), and how we delete rows (`_our_mode`, `_hide_rows`).
    """

    def __init__(self, spark, rng, name, table):
        self.spark, self.rng, self.name, self.table = spark, rng, name, table
        self.columns, self.commits, self.head = FIRST_COLUMNS, [], None
        self._new_keys = (key for key in range(300, 1000) if key % 11)
        self._serial = count(1)

    @classmethod
    def steps(cls):
        return [name for name in dir(cls) if hasattr(getattr(cls, name), "is_step")]

    def take(self, *steps):
        for name in steps:
            if len(self._keys()) < 80:
                self._insert(FIRST_NUMBERS)
            known = len(self.commits)
            getattr(self, name)()
            print(name, *self.commits[known:])
        return self

    def changes(self, since=None, until=None, keys=None):
        return dv_spark.changes(self.spark, self.table, since, until, keys)

    def path(self, identity):
        return paths(self.columns)[identity]

    def record(self):
        known = len(self.commits)
        for commit in self._new_commits():
            self.commits.append(commit)
        self.head = self._head()
        return self.commits[known:]

    def _committed(self, *kinds, facts=()):
        """Something was committed, which changed rows in just these ways."""
        new = self.record()
        assert new, "the step committed nothing"
        assert {row["_change_type"] for row in changes_of(new, self.columns)} == set(kinds)
        assert set(facts) <= set().union(*(commit.facts for commit in new)), new

    def _replaced_rows(self):
        (commit,) = self.record()
        assert changes_of([commit], self.columns)
        assert commit.facts & {"removed files", "vectors"}

    def _run(self, statement, *kinds, facts=()):
        self.spark.sql(statement)
        self._committed(*kinds, facts=facts)

    def _create(self, provider, partition_by, properties):
        listed = ", ".join(f"'{key}' = '{value}'" for key, value in properties.items())
        partitioning = f"PARTITIONED BY ({partition_by})" if partition_by else ""
        self._run(
            f"CREATE TABLE {self.name} USING {provider} {partitioning} TBLPROPERTIES ({listed}) "
            f"AS {rows_sql(self.columns, FIRST_NUMBERS)}",
            "insert",
        )

    def _alter(self, clause, columns=None):
        self.spark.sql(f"ALTER TABLE {self.name} {clause}")
        self.columns = columns or self.columns
        self.record()

    def _set(self, key, value):
        self._alter(f"SET TBLPROPERTIES ('{key}' = '{value}')")

    def _keys(self):
        return sorted({row["id"] for row in self.head.rows} - {None})

    def _some_keys(self, number):
        return self.rng.sample([key for key in self._keys() if key < 1000], number)

    def _predicate(self):
        """True for a few rows, which lie together or far apart."""
        key, *others = self._some_keys(6)
        return self.rng.choice(
            [
                f"id BETWEEN {key} AND {key + 25}",
                f"id % 13 = {key % 13}",
                f"id IN ({', '.join(map(str, others))})",
                f"id = {key} OR id IS NULL AND {self.path('v')} > 1",
            ]
        )

    def _insert(self, numbers):
        self._run(f"INSERT INTO {self.name} {rows_sql(self.columns, numbers)}", "insert")

    def _source(self):
        """Distinct keys: stored ones with their first values or others, a new one, perhaps null.

        The key that is returned too is stored, and is to be deleted.
        """
        doomed, *keys = self._some_keys(14)
        numbers = [key + self.rng.choice((0, 1000)) for key in keys]
        numbers += [doomed, next(self._new_keys), *[0] * self.rng.randrange(2)]
        return rows_sql(self.columns, numbers), doomed

    def _nudged_rows(self):
        """Most of the first rows, some of them a little different, and a few new ones."""
        numbers = [*FIRST_NUMBERS[5:], *islice(self._new_keys, 12)]
        return rows_sql(self.columns, numbers, nudged=True)

    def _upsert(self, facts=(), **options):
        query, doomed = self._source()
        source = self.spark.sql(query)
        options |= {"keys": "id", "deleted": f"id <=> {doomed}"}
        dv_spark.upsert(self.spark, self.table, source, **options)
        self._committed("insert", "delete", facts=facts)

    def _new_column(self, name=None):
        identity = f"new{next(self._serial)}"
        return replace(column(identity, "string", "'old'", "'new'", "NULL"), name=name or identity)

    @step
    def append(self):
        """Copies of stored rows and of each other, other rows of stored keys, and null keys."""
        keys = [*self._some_keys(8), next(self._new_keys), 0, 11]
        self._insert([*keys, *keys[4:], *(key + 1000 for key in keys[::2])])

    @step
    def delete(self):
        self._run(f"DELETE FROM {self.name} WHERE {self._predicate()}", "delete")

    @step
    def delete_files(self):
        self._insert(range(LARGE_KEYS, LARGE_KEYS + 9))
        statement = f"DELETE FROM {self.name} WHERE id >= {LARGE_KEYS}"
        self._run(statement, "delete", facts=["removed files"])

    @step
    def delete_partition(self):
        value = self.rng.choice(sorted({row["p"] for row in self.head.rows} - {None}))
        self._run(f"DELETE FROM {self.name} WHERE p = '{value}'", "delete")

    @step
    def update(self):
        v, mark = self.path("v"), 10 + next(self._serial)
        moved = self.rng.choice(["", ", p = 'a'"])
        statement = f"UPDATE {self.name} SET {v} = {mark}{moved} WHERE {self._predicate()}"
        self._run(statement, "insert", "delete")

    @step
    def update_nothing(self):
        v = self.path("v")
        self._run(f"UPDATE {self.name} SET {v} = {v} WHERE {self._predicate()}")

    @step
    def update_signs(self):
        """It changes zeros, and leaves NaN and null as they are."""
        where = "id % 2 = 0 AND (abs(d) < 1 OR isnan(d) OR d IS NULL)"
        self._run(f"UPDATE {self.name} SET d = -d WHERE {where}", "insert", "delete")

    @step
    def merge(self):
        query, doomed = self._source()
        self._run(
            f"""MERGE INTO {self.name} t USING ({query}) source ON t.id <=> source.id
            WHEN MATCHED AND source.id = {doomed} THEN DELETE WHEN MATCHED THEN UPDATE SET *
            WHEN NOT MATCHED THEN INSERT *""",
            *("insert", "delete"),
        )

    @step
    def overwrite(self):
        self.spark.sql(f"INSERT OVERWRITE {self.name} {self._nudged_rows()}")
        self._replaced_rows()

    @step
    def our_delete(self):
        dv_spark.delete(self.spark, self.table, self._predicate(), **self._our_mode())
        self._committed("delete")

    @step
    def our_upsert(self):
        self._upsert(**self._our_mode())

    @step
    def our_upsert_of_a_new_column(self):
        self.columns += (self._new_column(),)
        self._upsert(merge_schema=True, **self._our_mode())

    @step
    def our_purge(self):
        self._hide_rows()
        dv_spark.purge(self.spark, self.table)
        self._committed(facts=["removed files"])

    @step
    def add_column(self):
        new = self._new_column()
        self._alter(
            f"ADD COLUMN {new.name} string AFTER p", altered(self.columns, "p", lambda p: [p, new])
        )

    @step
    def add_field(self):
        new = self._new_column()
        columns = altered(self.columns, "s", lambda s: [replace(s, fields=(*s.fields, new))])
        self._alter(f"ADD COLUMN {self.path('s')}.{new.name} string", columns)

    def _rename(self, identity):
        name = f"{identity}_{next(self._serial)}"
        columns = altered(self.columns, identity, lambda old: [replace(old, name=name)])
        self._alter(f"RENAME COLUMN {self.path(identity)} TO {name}", columns)

    @step
    def rename_column(self):
        self._rename("v")

    @step
    def rename_field(self):
        self._rename("a")

    def _drop(self, path):
        (identity,) = (key for key, value in paths(self.columns).items() if value == path)
        self._alter(f"DROP COLUMN {path}", altered(self.columns, identity, lambda old: []))

    @step
    def drop_column(self):
        present = paths(self.columns).values()
        spare = [path for path in present if path in ("at", "s.c") or "new" in path]
        if not spare:
            self.add_column()
            return self.drop_column()
        self._drop(self.rng.choice(spare))

    @step
    def add_column_again(self):
        self._drop("note")
        self._alter("ADD COLUMN note string", (*self.columns, self._new_column("note")))

    def _widen(self, identity, type):
        columns = altered(self.columns, identity, lambda old: [replace(old, type=type)])
        self._alter(f"ALTER COLUMN {self.path(identity)} TYPE {type}", columns)

    @step
    def widen_columns(self):
        wider = [("v", "bigint"), ("f", "double"), ("a", "bigint"), ("amount", self.WIDE_DECIMAL)]
        for identity, type in self.rng.sample(wider, 2):
            self._widen(identity, type)
