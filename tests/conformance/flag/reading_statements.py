"""Statements that change nothing. Both runs read the very same tables."""

from concurrent.futures import ThreadPoolExecutor

from pyspark.sql import functions as F

from tests.conformance.flag.jobs import both, native, served
from tests.support.jars import OLDEST_CONNECTORS, SPARK_LINE


def with_setting(key, value, action):
    def under_a_setting(job):
        job.spark.conf.set(key, value)
        try:
            return sorted(map(repr, job.sql(action).collect()))
        finally:
            job.spark.conf.unset(key)

    return under_a_setting


def by_short_name(job):
    job.sql("USE {db}")
    try:
        return job.sql("SELECT sum(id) FROM t").collect()
    finally:
        job.sql("USE spark_catalog.default")


def in_threads(job):
    def query(number):
        text = f"SELECT p, sum(id) FROM {{t}} WHERE id > {number} GROUP BY p ORDER BY p"
        return job.sql(
            text if number % 2 else "SELECT count(*) FROM {t} JOIN {u} USING (id)"
        ).collect()

    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(query, range(8)))


QUERIES = [
    served(lambda job: job.spark.table(job.t)),
    served(lambda job: job.spark.read.table(job.t).where("id > 40").select("s", "st.b")),
    served(lambda job: job.read.load(job.path)),
    served(lambda job: job.read.load(job.t), only="iceberg"),
    served(lambda job: job.read.option("split-size", 9).option("unheard", "of").table(job.t)),
    served(lambda job: job.spark.table(job.t).count()),
    served(lambda job: job.spark.table(job.t).orderBy("id").toPandas()["id"].tolist()),
    served(lambda job: sorted(job.spark.table(job.t).select("id").toLocalIterator())),
    served(
        lambda job: job.spark.table(job.t).select(F.udf(lambda n: n + 1, "long")("id").alias("n"))
    ),
    served("SELECT * FROM delta.`{path}`", only="delta"),
    served(by_short_name),
    served("SELECT count(*), min(id), max(day) FROM {t}"),
    served("SELECT count(*) FROM {t} WHERE p = 1"),
    served("SELECT 1 FROM {t} WHERE id < 5"),
    served("SELECT p, sum(d), avg(id), count(DISTINCT s) FROM {t} GROUP BY p HAVING count(*) > 1"),
    served("SELECT p, s, sum(id) FROM {t} GROUP BY ROLLUP (p, s)"),
    served("SELECT ID, S FROM {t} WHERE Day BETWEEN '2026-01-09' AND '2026-02-01' OR s IS NULL"),
    served("SELECT st.a, a[0], m['k'] FROM {t} WHERE st.b LIKE '2%' AND id % 2 = 1"),
    served("SELECT id, explode(a) FROM {t} WHERE p IN (0, 2)"),
    served("SELECT id FROM {t} ORDER BY id DESC LIMIT 9"),
    served("SELECT count(*) FROM (SELECT * FROM {t} LIMIT 50)"),
    served("SELECT id, rank() OVER (PARTITION BY p ORDER BY id) FROM {t}"),
    served("SELECT count(*) FROM {t} WHERE rand() < 2 AND p = 2"),
    served("SELECT * FROM {t} JOIN {u} USING (id)"),
    served("SELECT x.id, y.s FROM {t} x LEFT JOIN {t} y ON x.id = y.id + 1"),
    served("SELECT /*+ BROADCAST(u) */ t.id FROM {t} t JOIN {u} u ON t.p = u.p WHERE u.id = 4"),
    served("SELECT id FROM {t} EXCEPT SELECT id FROM {u} UNION ALL SELECT id FROM {t} WHERE p = 0"),
    served("SELECT id FROM {t} WHERE id > (SELECT avg(id) FROM {t})"),
    served("SELECT (SELECT min(id) FROM {t} WHERE p = 1), (SELECT count(*) FROM {t} WHERE p = 1)"),
    served("SELECT id FROM {u} WHERE id + 1 NOT IN (SELECT id FROM {t})"),
    served("SELECT id FROM {u} u WHERE EXISTS (SELECT 1 FROM {t} t WHERE t.id = u.id + 1)"),
    served("SELECT id, (SELECT count(*) FROM {t} t WHERE t.id = u.id + 1) FROM {u} u"),
    served("SELECT * FROM {u} u, LATERAL (SELECT max(id) m FROM {t} t WHERE t.p = u.p)"),
    served("WITH c AS (SELECT * FROM {t} WHERE id < 30) SELECT * FROM c JOIN c e USING (id)"),
    served("WITH c AS (SELECT id, rand() r FROM {t}) SELECT id FROM c JOIN c e USING (id, r)"),
    native("CREATE TEMP VIEW odd AS SELECT id, s FROM {t} WHERE id % 2 = 1"),
    served("SELECT * FROM odd"),
    native(lambda job: job.spark.table(job.t).where("p = 1").createOrReplaceGlobalTempView("one")),
    served("SELECT sum(id) FROM global_temp.one"),
    native("CREATE OR REPLACE VIEW default.lasting AS SELECT p, sum(id) n FROM {t} GROUP BY p"),
    served("SELECT * FROM default.lasting"),
    native("DROP VIEW default.lasting"),
    served(in_threads),
    served(
        with_setting("spark.sql.adaptive.enabled", "false", "SELECT * FROM {t} JOIN {u} USING (p)")
    ),
    served(with_setting("spark.sql.caseSensitive", "true", "SELECT id FROM {t} WHERE s = 'n1'")),
    native(with_setting("spark.sql.files.ignoreMissingFiles", "true", "SELECT id FROM {t}")),
    native("SELECT absent FROM {t}", error="UNRESOLVED_COLUMN"),
    native("SELECT * FROM {db}.absent", error="TABLE_OR_VIEW_NOT_FOUND"),
    served("SELECT raise_error('stop') FROM {t} WHERE id = 2", error="stop"),
    served("SELECT raise_error('deleted') FROM {t} WHERE id = 1"),
]

IN_THE_PAST = [
    served("SELECT id FROM {t} VERSION AS OF {first}"),
    served("SELECT id FROM {t} TIMESTAMP AS OF '{first_time}'"),
    served("SELECT id FROM {t} VERSION AS OF {first} EXCEPT SELECT id FROM {t}"),
    served(lambda job: job.read.option("versionAsOf", job.first).load(job.path)),
    served(lambda job: job.read.option("timestampAsOf", job.first_time).load(job.path)),
    served(lambda job: job.spark.read.option("versionAsOf", job.first).table(job.t)),
    served(lambda job: job.read.load(f"{job.path}@v0"), only="delta"),
    served("SELECT id FROM {t}.snapshot_id_{first}", only="iceberg"),
    served(
        lambda job: job.spark.read.option("snapshot-id", job.first).table(job.t),
        only="iceberg",
        needs=SPARK_LINE < "4.1",
    ),
    native("SELECT id FROM {t} VERSION AS OF 77", error="77"),
    native("SELECT id FROM {t} TIMESTAMP AS OF '2001-01-01'", error="2001-01-01"),
    native("SELECT operation FROM {t}.snapshots", only="iceberg"),
    native("SELECT id, _change_type FROM {t}.changes", only="iceberg", error="[Dd]elete files"),
    native(lambda job: job.read.option("start-snapshot-id", job.first).load(job.t), only="iceberg"),
]

METADATA_COLUMNS = [
    served("SELECT id, input_file_name() FROM {t}"),
    native("SELECT id, input_file_block_start(), input_file_block_length() FROM {t}"),
    native(lambda job: sorted(job.spark.table(job.t).inputFiles())),
    native(lambda job: sorted(job.spark.table(job.t).where("p = 1").inputFiles())),
    served("SELECT id, _metadata.file_path, _metadata.file_name FROM {t}", only="delta"),
    served("SELECT id, _metadata.file_size FROM {t} WHERE _metadata.row_index < 9", only="delta"),
    native("SELECT id, _metadata FROM {t}", only="delta"),
    native("SELECT id, _metadata.file_modification_time FROM {t}", only="delta"),
    both(
        "SELECT id, _metadata.file_block_start FROM {t} WHERE id IN (SELECT id + 1 FROM {t})",
        only="delta",
    ),
    served("SELECT id, _file, _pos FROM {t}", only="iceberg"),
    served(
        "SELECT id, _row_id, _last_updated_sequence_number FROM {t}",
        only="iceberg",
        needs=not OLDEST_CONNECTORS,
    ),
    native("SELECT id, _deleted FROM {t}", only="iceberg"),
    native("SELECT id, _spec_id, _partition FROM {t}", only="iceberg"),
    both("SELECT id, _spec_id FROM {t} WHERE id IN (SELECT id + 1 FROM {t})", only="iceberg"),
]
