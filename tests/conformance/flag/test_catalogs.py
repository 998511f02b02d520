"""Named tables of each kind of catalog: served by the flag, and taken by dv_spark's functions."""

import uuid

import pytest

import dv_spark
from tests.conformance.flag.jobs import Job, compare, native, served
from tests.conformance.test_iceberg_spark import add_catalog
from tests.support import jars
from tests.support.delta import DeltaTable, ids
from tests.support.reading import physical_plan, spark_ids
from tests.support.rest_catalog import rest_catalog, s3_properties
from tests.support.s3 import KEY, SECRET

STATEMENTS = [
    served("SELECT * FROM {t}"),
    served("SELECT id FROM {t} VERSION AS OF {first}"),
    native("DELETE FROM {t} WHERE id % 10 = 2"),
    served("INSERT INTO {u} SELECT id, p FROM {t}"),
    served("SELECT * FROM {u}"),
]
# The REST server borrows libraries from Spark 4.1.
KINDS = ["jdbc"] * bool(jars.ICEBERG) + [pytest.param("rest", marks=pytest.mark.oracle)]


@pytest.fixture(scope="module")
def rest(s3, tmp_path_factory):
    with rest_catalog(s3, tmp_path_factory.mktemp("rest")) as uri:
        yield {"type": "rest", "uri": uri, **s3_properties(f"http://127.0.0.1:{s3.port}")}


@pytest.fixture
def catalog(connected, request, tmp_path):
    if request.param == "rest":
        settings = request.getfixturevalue("rest")
    else:
        uri = f"jdbc:sqlite:{tmp_path}/catalog.db"
        settings = {"type": "jdbc", "uri": uri, "warehouse": str(tmp_path)}
    add_catalog(connected, name := f"c{uuid.uuid4().hex[:8]}", settings)
    return name


@pytest.mark.on_server
@pytest.mark.parametrize("catalog", KINDS, indirect=True)
def test_iceberg_catalogs(connected, configured, catalog, tmp_path):
    plain, flagged = (Job(connected, "iceberg", catalog, tmp_path) for _ in range(2))
    # The connector's own S3 client ignores Hadoop's settings, and so must the scan.
    with configured({"fs.s3a.access.key": "another", "fs.s3a.secret.key": "identity"}):
        compare(STATEMENTS, plain, flagged, configured)

    flagged.sql("USE {db}")
    try:
        assert dv_spark.delete(connected, "t", "id >= 4").rows_deleted == 70
        assert spark_ids(dv_spark.read(connected, f"{flagged.database}.`t`")) == [0, 3]
    finally:
        flagged.sql("USE spark_catalog.default")
    assert spark_ids(connected.table(flagged.t)) == [0, 3]


@pytest.mark.oracle
@pytest.mark.parametrize("catalog", ["rest"], indirect=True)
def test_credentials_that_only_the_jvm_has_stay_there(
    connected, configured, catalog, real_s3, rest, said, tmp_path
):
    job = Job(connected, "iceberg", catalog, tmp_path)
    provider = "software.amazon.awssdk.auth.credentials.SystemPropertyCredentialsProvider"
    add_catalog(connected, "jvm", {**rest, "client.credentials-provider": provider})
    properties = {"aws.accessKeyId": KEY, "aws.secretAccessKey": SECRET}
    try:
        for key, value in properties.items():
            connected._jvm.System.setProperty(key, value)
        with configured({"spark.dv.enabled": "true"}):
            frame = connected.table(f"jvm.{job.database}.t")
            assert frame.count() == 81 and "DvScan" not in physical_plan(frame)
    finally:
        for key in properties:
            connected._jvm.System.clearProperty(key)
    (line,) = said()
    assert "Its S3 client has the setting" in line and SECRET not in line


def test_a_delta_tables_name_works_in_every_function(connected, tmp_path):
    table = DeltaTable(tmp_path / "a b")
    table.commit(table.file(ids(5), {0}))
    connected.sql(f"CREATE TABLE by_name USING delta LOCATION '{table}'")
    connected.sql("CREATE TABLE of_parquet (id long) USING parquet")
    try:
        assert dv_spark.delete(connected, "default.BY_NAME", "id = 1").rows_deleted == 1
        assert dv_spark.verify(connected, "spark_catalog.`default`.by_name").ok
        assert spark_ids(dv_spark.read(connected, "by_name", version=0)) == [1, 2, 3, 4]
        assert spark_ids(dv_spark.read(connected, f"delta.`{table}`")) == [2, 3, 4]
        assert spark_ids(connected.table("by_name")) == [2, 3, 4]
        with pytest.raises(dv_spark.UnsupportedTableError, match="of the kind 'parquet'"):
            dv_spark.read(connected, "of_parquet")
        with pytest.raises(dv_spark.MissingFileError, match="none of that name"):
            dv_spark.read(connected, "nowhere.by_name")
        connected.range(3).createTempView("by_name")
        with pytest.raises(dv_spark.UnsupportedTableError, match="temporary view"):
            dv_spark.delete(connected, "by_name", "true")
    finally:
        connected.catalog.dropTempView("by_name")
        connected.sql("DROP TABLE by_name")
        connected.sql("DROP TABLE of_parquet")
