"""A table in a catalog that Iceberg's Java library writes to, beside us."""

import uuid
from itertools import count
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import dv_spark
from tests.conformance.test_iceberg_spark import java_table
from tests.support.iceberg import rows
from tests.support.reading import spark_ids
from tests.support.writing import listing

NO_LOCK = {"engine.hive.lock-enabled": "false"}


class Shared:
    """A table with the ids 0 to 9, which Java has made and keeps writing to."""

    def __init__(self, spark, kind, properties=None):
        self.spark, self.own_name = spark, f"t{uuid.uuid4().hex[:8]}"
        self.name, self._next = f"by_{kind}.lake.{self.own_name}", count(100)
        properties = {"format-version": "3", "commit.retry.min-wait-ms": "5", **(properties or {})}
        listed = ", ".join(f"'{key}' = '{value}'" for key, value in properties.items())
        spark.sql(f"CREATE TABLE {self.name} (id long) USING iceberg TBLPROPERTIES ({listed})")
        self.java = java_table(spark, self.name)
        self.folder = Path(self.java.location().removeprefix("file:"))
        self.append(*range(10))

    def append(self, *ids):
        ids = ids or [next(self._next)]
        path = self.folder / f"{uuid.uuid4()}.parquet"
        pq.write_table(rows(id_1=ids), path)
        file = self.spark._jvm.org.apache.iceberg.DataFiles.builder(self.java.spec())
        file = file.withPath(str(path)).withFileSizeInBytes(path.stat().st_size)
        self.java.newAppend().appendFile(file.withRecordCount(len(ids)).build()).commit()
        return ids[0]

    def delete(self, key=1, **options):
        name = self.name.partition(".")[2] if options else self.name
        return dv_spark.delete(self.spark, name, f"id = {key}", **options)

    def ids(self):
        self.java.refresh()
        return spark_ids(self.spark.table(self.name))

    def assert_deleted_once(self, *appended):
        assert self.ids() == [0, *range(2, 10), *appended]
        assert len(self.java.history()) == 2 + len(appended)

    def assert_refused(self, error, message, **options):
        before = listing(self.folder)
        with pytest.raises(error, match=message):
            self.delete(**options)
        assert listing(self.folder) == before
