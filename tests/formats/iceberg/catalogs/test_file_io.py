"""The settings of the connector's S3 client are honoured or refused."""

import pytest

from dv_spark import UnsupportedTableError
from dv_spark.formats.iceberg.catalogs.file_io import from_file_io


@pytest.mark.parametrize(
    "key",
    [
        *("client.factory", "client.credentials-provider", "client.refresh-credentials-endpoint"),
        *("s3.remote-signing-enabled", "s3.access-grants.enabled", "s3.access-points.lake"),
        *("http-client.proxy-endpoint", "aws.accessKeyId", "aws.profile", "s3.not-invented-yet"),
    ],
)
def test_what_python_cannot_follow_is_refused_by_name(key):
    with pytest.raises(UnsupportedTableError, match=key) as refusal:
        from_file_io({key: "hidden-value"})
    assert "hidden-value" not in str(refusal.value)


def test_only_what_the_client_uses_is_taken_over():
    settings = {
        "s3.endpoint": "http://127.0.0.1:9",
        "aws.region": "eu-west-3",
        "s3.remote-signing-enabled": "false",
        # Without the factory that assumes roles, Iceberg ignores this one.
        "client.assume-role.arn": "arn:aws:iam::1:role/r",
        "hadoop.fs.s3a.access.key": "another",
        "token": "the catalog's",
    }
    assert from_file_io(settings) == {
        "s3.endpoint": "http://127.0.0.1:9",
        "client.region": "eu-west-3",
    }
