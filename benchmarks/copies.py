"""Copies of a table that share its data files, for workloads that write."""

import json
import os
import shutil
import sqlite3
from contextlib import AbstractContextManager, closing
from pathlib import Path

from pyspark.sql import SparkSession

from benchmarks.session import spark_session
from tests.support.writing import sql_catalog


def catalog_session(scratch: Path) -> AbstractContextManager[SparkSession]:
    """With a new catalog `tests` in `scratch`, which is emptied."""
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    sql_catalog(scratch).create_namespace("db")
    settings = {"": "org.apache.iceberg.spark.SparkCatalog", ".type": "jdbc", ".warehouse": scratch}
    settings |= {".uri": f"jdbc:sqlite:{scratch}/catalog.db", ".jdbc.schema-version": "V1"}
    extra = {f"spark.sql.catalog.tests{key}": str(value) for key, value in settings.items()}
    return spark_session(extra=extra)


def delta_copy(table: Path, folder: Path) -> str:
    shutil.copytree(table, folder, copy_function=os.link)
    return str(folder)


def iceberg_copy(spark: SparkSession, table: Path, properties: str, folder: Path) -> str:
    """Its new files go to `folder`, which lies in the catalog's."""
    newest = max((table / "metadata").glob("*.metadata.json"))
    copy = folder / "metadata" / "00000-copy.metadata.json"
    copy.parent.mkdir(parents=True)
    copy.write_text(json.dumps(json.loads(newest.read_text()) | {"location": str(folder)}))
    with closing(sqlite3.connect(folder.parent / "catalog.db")) as database, database:
        row = ("tests", "db", folder.name, str(copy))
        database.execute("INSERT INTO iceberg_tables VALUES (?, ?, ?, ?, NULL, 'TABLE')", row)
    spark.sql(f"ALTER TABLE tests.db.{folder.name} SET TBLPROPERTIES ({properties})")
    return f"tests.db.{folder.name}"
