import sqlite3
import sys
import threading
import traceback
from contextlib import closing, suppress

import pytest
from hive_metastore import ThriftHiveMetastore, ttypes
from moto.server import ThreadedMotoServer
from pyiceberg.catalog import load_catalog
from thrift.protocol import TBinaryProtocol
from thrift.transport import TSocket, TTransport

import dv_spark
from dv_spark.formats.iceberg.catalogs.settings import from_spark
from dv_spark.storage.backends.s3 import S3Backend
from dv_spark.storage.secrets import scrub
from dv_spark.storage.store import Store
from tests.support.environment import free_port, run_python
from tests.support.iceberg import IcebergTable, column, rows
from tests.support.reading import live_ids, spark_ids
from tests.support.s3 import KEY, SECRET


@pytest.fixture
def parameters(tmp_path):
    """Of a table that pyiceberg cannot parse, whose metadata file is away from its location."""
    table = IcebergTable(tmp_path / "t", [column(1, "id", "long"), column(2, "v", "variant")])
    data = table.data(rows(id_1=[0, 1]))
    table.metadata["location"] = str(tmp_path / "elsewhere")
    table.commit(data, *table.vectors((data, {0})))
    return {"table_type": "ICEBERG", "metadata_location": str(table.metadata_file)}


def assert_serves(catalog):
    assert live_ids("db.t", catalog=catalog) == [1]
    with pytest.raises(dv_spark.MissingFileError, match=r"no Iceberg table 'db\.absent'"):
        dv_spark.plan("db.absent", catalog=catalog)


def test_sql(parameters, tmp_path, spark, configured):
    database = tmp_path / "catalog.db"
    catalog = load_catalog("lake", uri=f"sqlite:///{database}")
    with closing(sqlite3.connect(database)) as connection, connection:
        row = (parameters["metadata_location"],)
        connection.execute(
            "INSERT INTO iceberg_tables VALUES ('lake', 'db', 't', ?, NULL, NULL)", row
        )
    assert_serves(catalog)
    script = "import dv_spark; print(len(dv_spark.plan('db.t', catalog='lake').files))"
    assert run_python(script, PYICEBERG_CATALOG__LAKE__URI=f"sqlite:///{database}") == 1

    settings = {
        "": "org.apache.iceberg.spark.SparkCatalog",
        ".type": "jdbc",
        ".uri": f"jdbc:sqlite:{database}",
    }
    with configured({f"spark.sql.catalog.lake{key}": value for key, value in settings.items()}):
        for frame in (
            dv_spark.read(spark, "lake.db.t"),
            spark.read.format("dv").option("catalog", "lake").load("db.t"),
            spark.sql("SELECT id FROM dv.lake.db.t"),
        ):
            assert spark_ids(frame) == [1]


def test_glue(parameters):
    server = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    server.start()
    try:
        settings = {"endpoint": f"http://127.0.0.1:{port}", "region": "us-east-1"}
        settings |= {"access-key-id": KEY, "secret-access-key": SECRET}
        catalog = load_catalog("g", type="glue", **{f"glue.{k}": v for k, v in settings.items()})
        catalog.glue.create_database(DatabaseInput={"Name": "db"})
        catalog.glue.create_table(
            DatabaseName="db", TableInput={"Name": "t", "Parameters": parameters}
        )
        assert_serves(catalog)
    finally:
        server.stop()


def test_hive(parameters):
    """Against Hive's Thrift protocol, with a handler that knows one table."""

    class Metastore:
        def set_ugi(self, user, groups):
            return []

        def get_table(self, database, name):
            if (database, name) != ("db", "t"):
                raise ttypes.NoSuchObjectException()
            return ttypes.Table(name, database, parameters=parameters)

    def serve():
        for _ in range(2):
            with closing(listener.accept()) as client, suppress(TTransport.TTransportException):
                protocol = TBinaryProtocol.TBinaryProtocol(TTransport.TBufferedTransport(client))
                while True:
                    ThriftHiveMetastore.Processor(Metastore()).process(protocol, protocol)

    with closing(TSocket.TServerSocket("127.0.0.1", port := free_port())) as listener:
        listener.listen()
        threading.Thread(target=serve, daemon=True).start()
        assert_serves(load_catalog("h", uri=f"thrift://127.0.0.1:{port}"))


def test_sparks_jdbc_settings():
    settings = {"catalog-impl": "org.apache.iceberg.jdbc.JdbcCatalog", "jdbc.user": "u"}
    settings |= {"jdbc.password": "p@ss", "uri": "jdbc:postgresql://db:5432/lake?sslmode=require"}
    found = from_spark(
        "c", {f"spark.sql.catalog.c.{key}": value for key, value in settings.items()}
    )
    assert found["uri"] == "postgresql+psycopg2://u:p%40ss@db:5432/lake?sslmode=require"
    with pytest.raises(dv_spark.ConfigError, match="only the JVM"):
        from_spark("c", {"spark.sql.catalog.c.type": "nessie"})


def test_failures_are_explained_and_show_no_secret(spark, configured, monkeypatch):
    settings = {"": "org.apache.iceberg.spark.SparkCatalog", ".type": "rest", ".token": SECRET}
    settings[".uri"] = f"http://user:{SECRET}@127.0.0.1:{free_port()}"
    with configured({f"spark.sql.catalog.down{key}": value for key, value in settings.items()}):
        with pytest.raises(dv_spark.ConfigError, match="Cannot use the catalog 'down'") as raised:
            dv_spark.read(spark, "db.t", catalog="down")
        assert SECRET not in "".join(traceback.format_exception(raised.value))
    monkeypatch.setitem(sys.modules, "pyiceberg.catalog", None)
    with pytest.raises(dv_spark.ConfigError, match="`catalogs` extra"):
        dv_spark.plan("db.t", catalog="any")


def test_no_catalog_setting_that_matters_is_dropped(tmp_path):
    def url_of(uri):
        conf = {"spark.sql.catalog.c.type": "jdbc", "spark.sql.catalog.c.uri": uri}
        return from_spark("c", conf)["uri"]

    assert url_of("jdbc:postgresql://db/l?currentSchema=prod").endswith("-csearch_path%3Dprod")
    for uri in ("jdbc:mysql://db/l?sslMode=VERIFY_IDENTITY", f"jdbc:sqlite:{tmp_path}/absent"):
        with pytest.raises(dv_spark.ConfigError, match=r"sslMode|does not exist"):
            url_of(uri)
    keys = {"hadoop.fs.s3a.endpoint": "http://e", "client.assume-role.arn": "arn"}
    found = S3Backend(Store("s3", from_catalog=keys), "s3", "lake").arguments()
    assert found["endpoint_url"] == "http://e" and "session" in found


def test_a_secret_is_hidden_however_it_is_quoted():
    for name in ("token", "header.Authorization"):
        message = f"Invalid header value {f'Bearer {SECRET}{chr(10)}'.encode()!r}"
        assert SECRET not in scrub(message, {name: f"{SECRET}\n"})
