"""The settings of the connector's S3 client are honoured or refused."""

import pytest

from dv_spark import DvError
from dv_spark.formats.iceberg.catalogs.file_io import from_file_io
from dv_spark.formats.table_request import Resolved, TableRequest
from dv_spark.storage.aws.from_iceberg import ROLE_FACTORY
from dv_spark.storage.aws.identity import OfMachine
from dv_spark.storage.backends.s3_setup import setup_for

ARN = "arn:aws:iam::1:role/r"
STATIC = {"s3.access-key-id": "static", "s3.secret-access-key": "static"}


def setup(settings):
    access = from_file_io(Resolved("id", None, frozenset(settings.items())))
    store = TableRequest("t").store_at("s3://lake/t", access)
    grant = store.lender and store.lender.lease().grant_for("s3://lake/t")
    return setup_for("lake", store.granted(grant))


@pytest.mark.parametrize(
    "key",
    [
        *("client.factory", "client.credentials-provider", "scan-planning-mode"),
        *("s3.access-grants.enabled", "s3.access-points.lake", "s3.client-factory-impl"),
        *("aws.accessKeyId", "aws.profile", "s3.not-invented-yet"),
    ],
)
def test_what_python_cannot_follow_is_refused_by_name(key):
    with pytest.raises(DvError, match=key) as refusal:
        setup({key: "hidden-value"})
    assert "hidden-value" not in str(refusal.value)


def test_only_what_the_client_uses_is_taken_over():
    settings = {
        "s3.endpoint": "http://127.0.0.1:9",
        "aws.region": "eu-west-3",
        "s3.remote-signing-enabled": "false",
        # Without the factory that assumes roles, Iceberg ignores this one.
        "client.assume-role.arn": ARN,
        "hadoop.fs.s3a.access.key": "another",
        "token": "the catalog's",
        **STATIC,
    }
    found = setup(settings)
    assert found.arguments["endpoint_url"] == "http://127.0.0.1:9"
    assert found.arguments["client_kwargs"] == {"region_name": "eu-west-3"}
    assert (found.identity, found.arguments["key"]) == (None, "static")

    role = setup({**settings, "client.factory": ROLE_FACTORY}).identity
    assert (role.arn, role.source) == (ARN, OfMachine())
