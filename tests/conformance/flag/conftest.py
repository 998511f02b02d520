import pytest

from dv_spark.spark.flag import reports
from tests.conformance.flag.jobs import Job
from tests.conformance.test_iceberg_spark import add_catalog
from tests.support import jars


@pytest.fixture(scope="session")
def new_job(connected, tmp_path_factory):
    folder = tmp_path_factory.mktemp("jobs")
    if jars.ICEBERG:
        add_catalog(connected, "jobs", {"type": "hadoop", "warehouse": str(folder)})
    catalogs = {"delta": "spark_catalog", "iceberg": "jobs"}
    return lambda kind: Job(connected, kind, catalogs[kind], folder)


@pytest.fixture
def said(caplog):
    """The lines that dv_spark has logged, from a state in which it has said nothing yet."""
    reports._warn_once.cache_clear()
    return lambda: [record.getMessage() for record in caplog.records if record.name == "dv_spark"]
