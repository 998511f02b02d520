"""A log store counts only for its own scheme, and there it is matched or refused."""

import pytest

from dv_spark import UnsupportedTableError
from dv_spark.formats.delta.write.writer_protocol import require_plain_log_store
from dv_spark.spark.compat.connectors import with_public_log_stores

DYNAMO = "io.delta.storage.S3DynamoDBLogStore"
TABLES = ("/t", "s3://b/t", "s3a://b/t", "gs://b/t", "abfss://c@a/t", "wasbs://c@a/t", "hdfs://n/t")


@pytest.mark.parametrize("prefix", ["spark.delta.logStore.", "delta.logStore."])
@pytest.mark.parametrize(
    ("key", "value", "refused"),
    [
        ("s3a.impl", DYNAMO, {"s3", "s3a"}),
        ("class", DYNAMO, {"/t", "s3", "s3a", "gs", "abfss", "wasbs", "hdfs"}),
        ("class", "org.apache.spark.sql.delta.storage.DelegatingLogStore", set()),
        ("class", "io.delta.storage.LocalLogStore", {"gs", "abfss", "wasbs", "hdfs"}),
        ("s3a.impl", "io.delta.storage.S3SingleDriverLogStore", set()),
        ("gs.impl", "io.delta.storage.GCSLogStore", set()),
        ("gs.impl", "com.example.GCSLogStore", {"gs"}),
        ("abfss.impl", "org.apache.spark.sql.delta.storage.AzureLogStore", set()),
        ("abfs.impl", "com.example.LeasingLogStore", {"abfss", "wasbs"}),
        ("hdfs.impl", "io.delta.storage.HDFSLogStore", set()),
        ("hdfs.impl", "com.example.ZooKeeperLogStore", {"hdfs"}),
    ],
)
def test_which_tables_a_log_store_keeps_us_from(prefix, key, value, refused):
    settings = with_public_log_stores({prefix + key: value})
    for table in TABLES:
        if table.partition(":")[0] in refused:
            with pytest.raises(UnsupportedTableError, match=prefix + key):
                require_plain_log_store(table, settings)
        else:
            require_plain_log_store(table, settings)
