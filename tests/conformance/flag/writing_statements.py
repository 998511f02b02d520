"""Statements that change tables, caches or settings. Each run has tables of its own."""

from concurrent.futures import ThreadPoolExecutor

from tests.conformance.flag.jobs import both, native, served
from tests.conformance.flag.reading_statements import with_setting
from tests.support.jars import SPARK_LINE
from tests.support.reading import physical_plan


def keep(name, make):
    def keeping(job):
        job.kept[name] = make(job)

    return keeping


def again(name):
    """A DataFrame keeps the plan of its first action, so each look is a new query."""
    return lambda job: job.kept[name].select("*")


def from_the_cache(text):
    def cached(job):
        frame = job.sql(text)
        return sorted(frame.collect()), "InMemoryRelation" in physical_plan(frame)

    return cached


def reading_while_appending(job):
    """Each commit adds 10 rows, so a query that saw two snapshots would find a difference."""
    twice = "SELECT (SELECT count(id) FROM {u} WHERE id > -1) - count(id) FROM {u} WHERE id > -2"
    append = "INSERT INTO {u} SELECT id, 0 FROM range(0, 10, 1, 1)"
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(lambda: [job.sql(append) for _ in range(2)])
        differences = {job.sql(twice).first()[0]}
        while not writer.done():
            differences.add(job.sql(twice).first()[0])
        writer.result()
    # Before Spark 4.1, the Iceberg runtime itself takes a new snapshot for each scan.
    return differences if job.kind == "delta" or SPARK_LINE >= "4.1" else None


def stream(name, transform, sink):
    def streaming(job):
        source = transform(job, job.spark.readStream.table(job.u))
        writer = source.writeStream.option("checkpointLocation", str(job.folder / name))
        sink(job, writer.trigger(availableNow=True)).awaitTermination()

    return streaming


def merging(job, writer):
    target = job.v

    def merge(batch, _):
        batch.createOrReplaceTempView("batch")
        job.kept["live"] = batch.sparkSession.table(job.t).count()
        batch.sparkSession.sql(
            f"MERGE INTO {target} v USING batch b ON v.id = b.id WHEN MATCHED THEN DELETE"
        )

    return writer.foreachBatch(merge).start()


_MERGE = """
    MERGE INTO {t} t USING (SELECT * FROM {u} WHERE id IN (SELECT id FROM {t})) u ON t.id = u.id
    WHEN MATCHED AND u.p = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET s = 'merged'
"""
_UPDATE_OF_A_VIEW = "UPDATE named SET s = 'on a view' WHERE id = 78"
_DYNAMIC = "spark.sql.sources.partitionOverwriteMode", "dynamic"
_SELF_INSERT = "INSERT INTO {u} SELECT id + 1000, p FROM {u} WHERE id < 9"
_SELF_INSERT_BY_SUBQUERY = (
    "INSERT INTO {u} SELECT max(id) + 1, 0 FROM range(9) WHERE id IN (SELECT id FROM {u})"
)
_SELF_OVERWRITE = "INSERT OVERWRITE {v} SELECT * FROM {v} WHERE id > (SELECT min(id) + 20 FROM {v})"

WRITES = [
    native(keep("early", lambda job: job.spark.table(job.t))),
    served("CREATE TABLE {v} {using} PARTITIONED BY (p) AS SELECT id, p FROM {t} WHERE id < 50"),
    served("INSERT INTO {v} SELECT id, p FROM {t} WHERE id >= 50"),
    served(
        lambda job: job.spark.table(job.u).selectExpr("id + 100 id", "p").writeTo(job.v).append()
    ),
    served("SELECT * FROM {v}"),
    # Delta must see a read of the table that it writes. Iceberg checks nothing of it.
    native(_SELF_INSERT, only="delta"),
    native(_SELF_INSERT_BY_SUBQUERY, only="delta"),
    both("INSERT INTO {u} SELECT id + 2000, t.p FROM {t} t JOIN {u} USING (id)", only="delta"),
    native(with_setting(*_DYNAMIC, _SELF_OVERWRITE), only="delta"),
    served(_SELF_INSERT, only="iceberg"),
    served(_SELF_INSERT_BY_SUBQUERY, only="iceberg"),
    served(with_setting(*_DYNAMIC, _SELF_OVERWRITE), only="iceberg"),
    served("SELECT * FROM {u} UNION ALL SELECT * FROM {v}"),
    native("UPDATE {t} SET s = 'updated' WHERE id % 10 = 2"),
    native("DELETE FROM {t} WHERE id % 10 = 3"),
    native("DELETE FROM {t} WHERE id IN (SELECT id + 5 FROM {u})", only="iceberg"),
    native(_MERGE),
    # Spark turns this one into an append before any rule sees it.
    served(
        "MERGE INTO {t} t USING (SELECT * FROM {t} WHERE id < 9) u ON t.id = u.id + 1 "
        "WHEN NOT MATCHED THEN INSERT *",
        only="iceberg",
    ),
    native(
        "MERGE INTO {t} t USING {u} u ON t.p = u.p WHEN MATCHED THEN UPDATE SET s = ''",
        error="(?i)multiple",
    ),
    native(lambda job: job.read.load(job.path).createOrReplaceTempView("loaded")),
    native(lambda job: job.spark.table(job.t).createOrReplaceTempView("named")),
    native("DELETE FROM loaded WHERE id = 77", only="delta"),
    native(
        "DELETE FROM loaded WHERE id = 77", only="iceberg", error="Cannot delete", may_fail=True
    ),
    native(_UPDATE_OF_A_VIEW, only="delta"),
    native(_UPDATE_OF_A_VIEW, only="iceberg", error="not support|UPDATE", may_fail=True),
    served("SELECT id, s FROM {t}"),
    served("SELECT id, s FROM named"),
    served(again("early")),
    served(lambda job: job.spark.table(job.t).write.parquet(str(job.folder / "copy"))),
    native(lambda job: job.spark.read.parquet(str(job.folder / "copy"))),
    served("INSERT OVERWRITE {u} SELECT id, p FROM {t} WHERE p = 2"),
    served("REPLACE TABLE {v} {using} AS SELECT s FROM {t}"),
    served("SELECT * FROM {v}"),
    native("DELETE FROM {t} WHERE p = 2"),
    native("DELETE FROM {v}"),
    native("TRUNCATE TABLE {v}", only="iceberg"),
    served("SELECT s FROM {t} UNION ALL SELECT s FROM {v}"),
    served(reading_while_appending),
]

SCHEMA_CHANGES = [
    native(keep("early", lambda job: job.spark.table(job.t).select("id", "st"))),
    native("ALTER TABLE {t} ADD COLUMNS (extra char(4), st.c int)", only="delta"),
    native("ALTER TABLE {t} ADD COLUMNS (extra string, st.c int)", only="iceberg"),
    native(
        "INSERT INTO {t} (id, p, extra, s, d, day, st, a, m) "
        "VALUES (100, 0, 'ab', 'x', NULL, NULL, struct(1, 'b', 3), NULL, NULL)"
    ),
    served("SELECT id, extra, st FROM {t} WHERE id > 85"),
    served("SELECT id FROM {t} WHERE extra = 'ab'"),
    served(again("early"), only="delta"),
    native("ALTER TABLE {t} RENAME COLUMN s TO renamed"),
    served("SELECT id, renamed FROM {t} WHERE renamed = 'n3'"),
    native(again("early"), only="delta", error="SCHEMA_CHANGE_SINCE_ANALYSIS"),
    native("ALTER TABLE {t} DROP COLUMN d"),
    native("ALTER TABLE {t} ADD COLUMN d string"),
    served("SELECT id, d FROM {t}"),
    served("SELECT id, s, d FROM {t} VERSION AS OF {first}"),
    native("ALTER TABLE {u} ALTER COLUMN p TYPE bigint", only="iceberg"),
    native("ALTER TABLE {u} ADD PARTITION FIELD bucket(2, id)", only="iceberg"),
    native("INSERT INTO {u} VALUES (50, 5), (51, 6)"),
    served("SELECT * FROM {u} WHERE id >= 32"),
    native(lambda job: job.sql("OPTIMIZE {t}").count(), only="delta"),
    native(lambda job: job.sql("RESTORE TABLE {u} TO VERSION AS OF 0").count(), only="delta"),
    native(
        lambda job: job.sql(
            f"CALL {job.db.partition('.')[0]}.system.rewrite_data_files(table => '{{database}}.t', "
            "options => map('rewrite-all', 'true'))"
        ).count(),
        only="iceberg",
    ),
    served("SELECT id, renamed FROM {t} UNION ALL SELECT id, string(p) FROM {u}"),
    native("DROP TABLE {u} PURGE", only="iceberg"),
    native("DROP TABLE {u}", only="delta"),
    native("CREATE TABLE {u} {using} AS SELECT 'anew' word"),
    served("SELECT * FROM {u}"),
]

BRANCHES = [
    native("ALTER TABLE {t} CREATE BRANCH audit"),
    native("ALTER TABLE {t} CREATE TAG before"),
    native("DELETE FROM {t}.branch_audit WHERE id % 10 = 5"),
    native("DELETE FROM {t} WHERE id % 10 = 6"),
    native("ALTER TABLE {t} RENAME COLUMN s TO renamed"),
    served("SELECT * FROM {t}.branch_audit"),
    served("SELECT * FROM {t} VERSION AS OF 'audit'"),
    served("SELECT * FROM {t}.tag_before"),
    served("SELECT * FROM {t} VERSION AS OF 'before'"),
    served(lambda job: job.read.option("branch", "audit").load(job.t)),
    served(lambda job: job.spark.read.option("branch", "audit").table(job.t).select("id")),
    served(lambda job: job.read.option("tag", "before").load(job.t), needs=SPARK_LINE < "4.1"),
    native("SELECT * FROM {t}.branch_absent", error="absent"),
    native("ALTER TABLE {t} SET TBLPROPERTIES ('write.wap.enabled' = 'true')"),
    served(with_setting("spark.wap.branch", "audit", "SELECT id FROM {t}")),
    served(with_setting("spark.wap.branch", "unborn", "SELECT id FROM {t}")),
]

CACHES = [
    served("CACHE TABLE {t}"),
    served(from_the_cache("SELECT id FROM {t}")),
    native(keep("cached", lambda job: job.spark.table(job.u).where("id > 4").cache())),
    served(again("cached")),
    served("CACHE TABLE sums AS SELECT p, sum(id) n FROM {t} GROUP BY p"),
    native("INSERT INTO {u} VALUES (500, 1)"),
    served(again("cached")),
    native(lambda job: job.sql("DELETE FROM {t} WHERE id % 10 = 4").count(), only="iceberg"),
    native(
        lambda job: job.sql("DELETE FROM delta.`{path}` WHERE id % 10 = 4").count(), only="delta"
    ),
    served(from_the_cache("SELECT id FROM {t}")),
    served(from_the_cache("SELECT * FROM sums")),
    native("REFRESH TABLE {t}"),
    served(from_the_cache("SELECT count(*) FROM {t}")),
    native(lambda job: [job.spark.catalog.isCached(name) for name in (job.t, job.u, "sums")]),
    native("UNCACHE TABLE {t}"),
    served(from_the_cache("SELECT id FROM {t}")),
    native(lambda job: job.kept["cached"].unpersist().storageLevel.useMemory),
]

STREAMS = [
    native(
        stream(
            "plain", lambda job, rows: rows, lambda job, out: out.format(job.kind).toTable(job.v)
        )
    ),
    served("SELECT * FROM {v}"),
    served(
        stream(
            "joined",
            lambda job, rows: rows.join(job.spark.table(job.t).selectExpr("id - 1 id", "s"), "id"),
            lambda job, out: out.format("memory").queryName("joined").start(),
        )
    ),
    native("SELECT * FROM joined"),
    served(stream("merged", lambda job, rows: rows.where("p = 0"), merging), only="delta"),
    both(stream("merged", lambda job, rows: rows.where("p = 0"), merging), only="iceberg"),
    served(lambda job: (job.kept["live"], sorted(job.spark.table(job.v).collect()))),
    native(
        "ALTER TABLE {v} SET TBLPROPERTIES ('delta.enableChangeDataFeed' = 'true')", only="delta"
    ),
    native("INSERT INTO {v} VALUES (7, 7)", only="delta"),
    native("SELECT id, _change_type FROM table_changes('{v}', 3)", only="delta"),
]
