"""An Iceberg table's history, written by its Spark runtime, its Java library and us."""

import uuid
from datetime import datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq

import dv_spark
from tests.conformance.test_iceberg_spark import add_catalog, java_table
from tests.support.histories.expected import Commit, collected
from tests.support.histories.history import History, step
from tests.support.writing import sql_catalog

_FACTS = {
    "added-dvs": "vectors",
    "added-position-delete-files": "position deletes",
    "added-equality-delete-files": "equality deletes",
    "deleted-data-files": "removed files",
    "removed-delete-files": "removed deletes",
}


def new_catalog(spark, folder):
    name = f"c{uuid.uuid4().hex[:8]}"
    sql_catalog(folder)
    settings = {"type": "jdbc", "uri": f"jdbc:sqlite:{folder}/catalog.db", "warehouse": str(folder)}
    add_catalog(spark, name, settings)
    return name


class IcebergHistory(History):
    WIDE_DECIMAL = "decimal(22,2)"

    def __init__(
        self, spark, rng, folder, partition_by="", version=3, mode="merge-on-read", **more
    ):
        self._catalog = new_catalog(spark, folder)
        name = f"{self._catalog}.db.t"
        super().__init__(spark, rng, name, name)
        self._version, self._partitioning = version, [partition_by] if partition_by else []
        properties = {
            "format-version": version,
            **{f"write.{verb}.mode": mode for verb in ("delete", "update", "merge")},
            # Short row groups, so that a change touches only some of a file's.
            "write.parquet.row-group-size-bytes": 1,
            "write.parquet.row-group-check-min-record-count": 30,
            **more,
        }
        self._create("iceberg", partition_by, properties)

    def _java(self):
        table = java_table(self.spark, self.name)
        table.refresh()
        return table

    def _new_commits(self):
        for snapshot in self._java().snapshots():
            known = {commit.version: commit for commit in self.commits}
            if (version := snapshot.snapshotId()) not in known:
                frame = self.spark.sql(f"SELECT * FROM {self.name} VERSION AS OF {version}")
                facts = {_FACTS[key] for key in _FACTS if snapshot.summary().containsKey(key)}
                time = datetime(1970, 1, 1) + timedelta(milliseconds=snapshot.timestampMillis())
                parent = known.get(snapshot.parentId())
                yield Commit(version, parent, self.columns, collected(frame), facts, time)

    def _head(self):
        version = self._java().currentSnapshot().snapshotId()
        return next(commit for commit in self.commits if commit.version == version)

    def call(self, procedure, arguments):
        return f"CALL {self._catalog}.system.{procedure}(table => '{self.name}', {arguments})"

    def _our_mode(self):
        return {"delete_mode": "dv" if self._version == 3 else "pos"}

    def _hide_rows(self):
        self.our_delete()

    @step
    def rollback(self):
        """The next step's commit then has an older parent."""
        self.rng.choice([self.delete, self.update, self.append])()
        target = self.rng.choice(self.head.ancestry()[-3:-1])
        self.spark.sql(self.call("rollback_to_snapshot", f"snapshot_id => {target.version}"))
        self.record()
        assert self.head is target

    @step
    def overwrite_partitions(self):
        rows = self.spark.sql(self._nudged_rows()).where("p = 'a' OR id % 2 = 0 AND p IS NULL")
        # Only files of the present spec are replaced, so it needs some.
        self.append()
        rows.writeTo(self.name).overwritePartitions()
        self._replaced_rows()

    @step
    def equality_delete(self):
        """Spark writes none. This one is for the partition and the spec of some live rows."""
        key = self._some_keys(1)[0]
        query = f"SELECT _file FROM {self.name} WHERE id = {key} ORDER BY _spec_id, p"
        location, table = self.spark.sql(query).first()[0], self._java()
        tasks = table.newScan().planFiles().iterator()
        data = next(task.file() for task in tasks if task.file().location() == location)

        path, field_id = (
            f"{table.location()}/{uuid.uuid4()}.parquet",
            table.schema().findField("id").fieldId(),
        )
        field = pa.field("id", pa.int64(), metadata={"PARQUET:field_id": str(field_id)})
        keys = [key, *self._some_keys(12), *[None] * self.rng.randrange(2)]
        pq.write_table(pa.table([keys], pa.schema([field])), path)

        ids = self.spark.sparkContext._gateway.new_array(self.spark._jvm.int, 1)
        ids[0] = field_id
        builder = self.spark._jvm.org.apache.iceberg.FileMetadata.deleteFileBuilder
        file = builder(table.specs()[data.specId()]).ofEqualityDeletes(ids)
        file = file.withPartition(data.partition()).withInputFile(table.io().newInputFile(path))
        table.newRowDelta().addDeletes(file.withRecordCount(len(keys)).build()).commit()
        self._committed("delete", facts=["equality deletes"])

    @step
    def our_upsert_by_equality(self):
        self._upsert(["equality deletes"], delete_mode="eq")

    @step
    def our_migration(self):
        self.rng.choice([self.equality_delete, self.our_upsert_by_equality])()
        dv_spark.migrate(self.spark, self.table, to=self._our_mode()["delete_mode"])
        self._committed(facts=["removed deletes"])

    @step
    def our_upgrade(self):
        self._hide_rows()
        dv_spark.migrate(self.spark, self.table, upgrade=True)
        self._version = 3
        self._committed(facts=["vectors", "removed deletes"])

    @step
    def upgrade(self):
        """Position delete files stay, until a vector takes their place."""
        self._hide_rows()
        self._set("format-version", 3)
        self._version = 3

    @step
    def rewrite_data_files(self):
        self._hide_rows()
        options = self.rng.choice(["'rewrite-all', 'true'", "'delete-file-threshold', '1'"])
        statement = self.call("rewrite_data_files", f"options => map({options})")
        self._run(statement, facts=["removed files"])

    @step
    def rewrite_position_delete_files(self):
        self._hide_rows()
        options = "options => map('rewrite-all', 'true')"
        self._run(self.call("rewrite_position_delete_files", options), facts=["removed deletes"])

    @step
    def evolve_partitions(self):
        field = self.rng.choice(["p", "bucket(2, id)"])
        verb = "DROP" if field in self._partitioning else "ADD"
        self._partitioning = sorted({field} ^ set(self._partitioning))
        self._alter(f"{verb} PARTITION FIELD {field}")
        self.append()
