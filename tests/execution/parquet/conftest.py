import pytest

from dv_spark.execution.parquet import index_reader


@pytest.fixture
def small_files_count(monkeypatch):
    """Has the indexes of files consulted that are too small to repay it."""
    monkeypatch.setattr(index_reader, "_WORTH_A_LOOK_BYTES", 0)
