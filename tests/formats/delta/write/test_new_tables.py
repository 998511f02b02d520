"""The first commit of a table."""

import uuid

import pytest

from dv_spark import ConfigError, DvError
from dv_spark.model.pending_change import Change
from dv_spark.model.transaction import Conflict
from tests.support.delta import field, ids, struct
from tests.support.delta_transactions import append, built, creating, logged, numbered
from tests.support.reading import read_all
from tests.support.writing import listing


def test_a_new_table_gets_the_features_that_it_needs(tmp_path):
    nested = {"type": "array", "elementType": struct(at="timestamp_ntz"), "containsNull": False}
    schema = struct(field("my id", "long", comment="key", other=1), times=nested)
    transaction = creating(tmp_path, schema, enablerowtracking="true", checkpointInterval="5")
    assert (transaction.snapshot.file_count, transaction.last_batch("app")) == (0, None)
    assert not listing(tmp_path)
    assert append(transaction, [{"my id": 1}]) == 0
    (protocol,), (metadata,) = logged(tmp_path, 0, "protocol"), logged(tmp_path, 0, "metaData")
    readers = {"deletionVectors", "columnMapping", "timestampNtz"}
    assert set(protocol["readerFeatures"]) == readers
    assert set(protocol["writerFeatures"]) == readers | {"rowTracking", "domainMetadata"}
    assert metadata["configuration"]["delta.columnMapping.maxColumnId"] == "3"
    assert metadata["configuration"]["delta.checkpointInterval"] == "5"
    assert read_all(tmp_path).to_pylist() == [{"my id": 1, "times": None}]


@pytest.mark.parametrize(
    ("schema", "partition_by", "defaults", "message"),
    [
        (struct(id="long", ID="long"), [], {}, "Two columns"),
        (struct(id="long", v="void"), [], {}, "type void"),
        (struct(id="long"), ["id"], {}, "not in partition_by"),
        (struct(id="long"), ["bucket(4, id)"], {}, "no transforms"),
        (struct(id="long", s=struct(a="long")), ["s"], {}, "nested"),
        (struct(_change_type="long"), [], {"enableChangeDataFeed": "true"}, "feed"),
        (struct(**{"a b": "long"}), [], {"columnMapping.mode": "none"}, "column mapping"),
        (struct(id="long"), [], {"enableIcebergCompatV2": "true"}, "enableIcebergCompatV2"),
        (struct(id="long"), [], {"enableDeletionVectors": "false"}, "enableDeletionVectors"),
        (struct(id="long"), [], {"logRetentionDuration": "long"}, "logRetentionDuration"),
    ],
)
def test_tables_that_are_not_created(tmp_path, schema, partition_by, defaults, message):
    with pytest.raises(DvError, match=message):
        creating(tmp_path, schema, partition_by, **defaults)


@pytest.mark.parametrize(
    "name",
    [
        "part-0.parquet",
        "p=1/a.parquet",
        f"deletion_vector_{uuid.UUID(int=7)}.bin",
        "_delta_log/_last_checkpoint",
    ],
)
def test_a_folder_with_other_files_gets_no_table(tmp_path, name):
    numbered(creating(tmp_path, struct(id="long")), 1)
    creating(tmp_path, struct(id="long"))
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    with pytest.raises(ConfigError, match=name.partition("/")[0]):
        creating(tmp_path, struct(id="long"))


@pytest.mark.parametrize("begins_late", [False, True])
def test_the_second_to_create_a_table_meets_a_conflict(tmp_path, begins_late):
    early = creating(tmp_path, struct(id="long"))
    table = built(tmp_path)
    before = listing(table.commit(table.file(ids(2))))
    transaction = creating(tmp_path, struct(id="long")) if begins_late else early
    assert isinstance(transaction.commit(Change(files=numbered(transaction, 5))), Conflict)
    assert listing(table) == before
