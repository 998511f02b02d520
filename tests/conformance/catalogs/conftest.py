"""Spark keeps a catalog once it has loaded it, so each server lasts as long as the session."""

import pytest

from tests.conformance.test_iceberg_spark import add_catalog
from tests.support.glue import glue_server
from tests.support.hive_metastore import hive_metastore
from tests.support.rest_catalog import rest_catalog, s3_properties
from tests.support.s3 import KEY, SECRET


@pytest.fixture(scope="session")
def glue_catalog(oracle, tmp_path_factory):
    with glue_server() as server:
        files = {"io-impl": "org.apache.iceberg.hadoop.HadoopFileIO"}
        files["warehouse"] = str(tmp_path_factory.mktemp("glue"))
        add_catalog(oracle, "by_glue", server.settings | files)
        server.client.create_database(DatabaseInput={"Name": "lake"})
        yield server


@pytest.fixture
def glue(oracle, glue_catalog):
    system, login = oracle._jvm.System, {"aws.accessKeyId": KEY, "aws.secretAccessKey": SECRET}
    for key, value in login.items():
        system.setProperty(key, value)
    yield glue_catalog
    glue_catalog.reset()
    for key in login:
        system.clearProperty(key)


@pytest.fixture(scope="session")
def rest(oracle, s3, tmp_path_factory):
    """Its URL."""
    with rest_catalog(s3, tmp_path_factory.mktemp("rest")) as url:
        settings = {"type": "rest", "uri": url, "io-impl": "org.apache.iceberg.aws.s3.S3FileIO"}
        add_catalog(oracle, "by_rest", settings | s3_properties(f"http://127.0.0.1:{s3.port}"))
        yield url


@pytest.fixture(scope="session")
def sql(oracle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sql")
    settings = {"type": "jdbc", "uri": f"jdbc:sqlite:{folder}/catalog.db"}
    add_catalog(oracle, "by_sql", settings | {"warehouse": f"file:{folder}"})
    oracle.sql("SHOW NAMESPACES IN by_sql")  # Java makes the catalog's tables.


@pytest.fixture(scope="session")
def hive_catalog(oracle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hive")
    with hive_metastore(oracle, folder) as server:
        add_catalog(oracle, "by_hive", server.settings | {"warehouse": f"file:{folder}/own"})
        oracle.sql("CREATE NAMESPACE by_hive.lake")
        yield server


@pytest.fixture
def hive(hive_catalog):
    yield hive_catalog
    assert hive_catalog.locks() == []


@pytest.fixture(scope="session")
def hadoop(oracle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hadoop")
    add_catalog(oracle, "by_hadoop", {"type": "hadoop", "warehouse": f"file:{folder}"})
    return folder


@pytest.fixture
def kind(request, oracle):
    request.getfixturevalue(request.param)
    return request.param
