"""Glue is asked as whom the catalog's settings name, and never as the machine."""

import re

import pytest
from pyiceberg.catalog import load_catalog
from pyiceberg.utils.config import Config

import dv_spark
from dv_spark.formats.iceberg.catalogs.connecting import connect
from dv_spark.storage.aws.from_iceberg import ROLE_FACTORY
from tests.support.proxy import Proxy

ROLE = {
    "client.assume-role.arn": "arn:aws:iam::123456789012:role/lake",
    "client.assume-role.region": "eu-west-3",
    "client.assume-role.external-id": "outside",
    "client.assume-role.timeout-sec": "1200",
    "client.assume-role.tags.team": "data",
}
ASSUMED = b"""<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>of-role</AccessKeyId>
<SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken>
<Expiration>2099-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>"""

pytestmark = pytest.mark.on_server


@pytest.fixture
def aws(monkeypatch):
    """STS, and a Glue without tables. `callers` holds who has asked which, and what."""

    def answer(request, handler):
        scope = re.search(r"Credential=(.+?)/\d+/(.+?)/(.+?)/", handler.headers["Authorization"])
        server.callers.append((*scope.groups(), handler.body.decode()))
        absent = 400, [], b'{"__type": "EntityNotFoundException"}'
        return not handler.respond(*((200, [], ASSUMED) if scope[3] == "sts" else absent))

    with Proxy(None) as server:
        server.callers, server.intercept = [], answer
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", server.url)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "ambient")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "ambient")
        yield server
        server.shutdown()


@pytest.fixture(params=["by name", "as an object"])
def glue(request, aws):
    def with_settings(settings):
        settings = {
            "type": "glue",
            "glue.endpoint": aws.url,
            "client.region": "eu-west-3",
            **settings,
        }
        if request.param == "as an object":
            return connect(load_catalog("g", **settings), {})
        conf = {f"spark.sql.catalog.g.{key}": value for key, value in settings.items()}
        return connect(
            "g", {"spark.sql.catalog.g": "org.apache.iceberg.spark.SparkCatalog", **conf}
        )

    return with_settings


@pytest.mark.parametrize(
    ("more", "source"),
    [
        ({"client.factory": ROLE_FACTORY}, "ambient"),
        ({"glue.access-key-id": "own", "glue.secret-access-key": "own"}, "own"),
    ],
)
def test_the_role_is_assumed(aws, glue, more, source):
    assert glue(ROLE | more).load("db.t") is None
    assert [caller[:3] for caller in aws.callers] == [
        (source, "eu-west-3", "sts"),
        ("of-role", "eu-west-3", "glue"),
    ]
    for part in ("ExternalId=outside", "DurationSeconds=1200", "Tags.member.1.Value=data"):
        assert part in aws.callers[0][3]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"client.factory": "com.acme.Factory"}, "client.factory"),
        ({"client.factory": ROLE_FACTORY}, "needs client.assume-role.arn"),
        ({"client.credentials-provider": "com.acme.Vault"}, "client.credentials-provider"),
        ({"glue.lakeformation-enabled": "true"}, "glue.lakeformation-enabled"),
        (
            {
                "client.credentials-provider": "software.amazon.awssdk.auth.credentials."
                "WebIdentityTokenFileCredentialsProvider"
            },
            "NoCredentialsError",
        ),
    ],
)
def test_no_setting_ends_in_the_machines_identity(aws, glue, settings, message):
    with pytest.raises(dv_spark.ConfigError, match=message):
        glue(settings).load("db.t")
    assert not aws.callers


def test_a_catalog_that_is_named_by_its_class(aws, monkeypatch):
    for service in ("GLUE", "DYNAMODB"):
        monkeypatch.setenv(f"AWS_ENDPOINT_URL_{service}", aws.url)

    def named(kind):
        settings = {"py-catalog-impl": kind, "client.region": "eu-west-3", **ROLE}
        monkeypatch.setattr(Config, "get_catalog_config", lambda self, name: dict(settings))
        return connect("g", {})

    assert named("pyiceberg.catalog.glue.GlueCatalog").load("db.t") is None
    assert [caller[0] for caller in aws.callers] == ["ambient", "of-role"]
    with pytest.raises(dv_spark.ConfigError, match=r"client\.assume-role\.arn"):
        named("pyiceberg.catalog.dynamodb.DynamoDbCatalog")
    assert len(aws.callers) == 2
