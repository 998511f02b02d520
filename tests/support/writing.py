"""A SQL catalog for the writers' tests, and what a table looks like from outside."""

import json
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import fastavro
from pyiceberg.catalog import load_catalog

import dv_spark
from tests.support.reading import read_all

CHANGES = "id long, part string, v long, lsn long, op string"


def sql_catalog(folder):
    return load_catalog("tests", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder}")


class CatalogTable:
    def __init__(self, spark, folder, name="db.t"):
        self.spark, self.folder, self.name = spark, Path(folder), name
        self.catalog = sql_catalog(folder)

    def upsert(self, rows, mode="dv", schema=CHANGES, **options):
        changes = (
            self.spark.createDataFrame(rows, schema).coalesce(1) if type(rows) is list else rows
        )
        options = {"keys": ["id"], "order_by": "lsn", "deleted": "op = 'D'", **options}
        return dv_spark.upsert(
            self.spark, self.name, changes, delete_mode=mode, catalog=self.catalog, **options
        )

    def delete(self, predicate, **options):
        return dv_spark.delete(self.spark, self.name, predicate, catalog=self.catalog, **options)

    def migrate(self, to="dv", **options):
        return dv_spark.migrate(self.spark, self.name, to=to, catalog=self.catalog, **options)

    def register(self, built):
        """Puts a table of the tests' own builder into the catalog."""
        self.catalog.create_namespace_if_not_exists("db")
        with closing(sqlite3.connect(self.folder / "catalog.db")) as database, database:
            row = ("tests", *self.name.split("."), str(built.metadata_file))
            database.execute("INSERT INTO iceberg_tables VALUES (?, ?, ?, ?, NULL, 'TABLE')", row)
        return self

    def rows(self, *columns, **options):
        found = read_all(self.name, catalog=self.catalog, columns=columns or ["id", "v"], **options)
        return Counter(tuple(row.values()) for row in found.to_pylist())

    def values(self, **options):
        rows = self.rows(**options)
        assert len(dict(rows.keys())) == rows.total()
        return dict(rows.keys())

    @property
    def metadata_file(self):
        with closing(sqlite3.connect(self.folder / "catalog.db")) as database:
            query = "SELECT metadata_location FROM iceberg_tables WHERE table_name = ?"
            location = database.execute(query, self.name.split(".")[1:]).fetchone()[0]
        return Path(location.removeprefix("file://"))

    @property
    def metadata(self):
        return json.loads(self.metadata_file.read_text())

    def live_files(self):
        """The current snapshot's files, by kind."""

        def records(location):
            with open(location.removeprefix("file://"), "rb") as file:
                return list(fastavro.reader(file))

        manifests = records(self.metadata["snapshots"][-1]["manifest-list"])
        entries = [entry for row in manifests for entry in records(row["manifest_path"])]
        files = [entry["data_file"] for entry in entries if entry["status"] != 2]
        return Counter(
            "dv" if file["file_format"] == "PUFFIN" else ("data", "pos", "eq")[file["content"]]
            for file in files
        )


def listing(folder):
    return {path for path in Path(folder).rglob("*") if path.is_file()}


class FolderTable(CatalogTable):
    """A Delta table, which the first upsert creates."""

    def __init__(self, spark, folder):
        self.spark, self.folder, self.catalog = spark, Path(folder), None
        self.name = str(self.folder / "t")
