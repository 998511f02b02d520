import base64

import pytest

from dv_spark import ConfigError
from dv_spark.storage.s3_settings import s3fs_arguments

ENVIRONMENT = {"key": "env", "secret": "env", "token": "env", "endpoint_url": "http://env"}
GLOBAL = {"access.key": "all", "secret.key": "all", "session.token": "all"}


def arguments(keys, options=None):
    s3a = {f"fs.s3a.{key}": value for key, value in keys.items()}
    return s3fs_arguments("my.bucket", options or {}, s3a, ENVIRONMENT)


@pytest.mark.parametrize(
    ("keys", "options", "expected"),
    [
        ({}, {}, ("env", "env")),
        (GLOBAL, {}, ("all", "all")),
        ({**GLOBAL, "bucket.other.access.key": "x"}, {}, ("all", "all")),
        (
            GLOBAL | {f"bucket.my.bucket.{k}.key": "own" for k in ("access", "secret")},
            {},
            ("own", None),
        ),
        (GLOBAL, {"key": "given", "secret": "given"}, ("given", None)),
        (GLOBAL, {"anon": True}, (None, None)),
        ({"aws.credentials.provider": "a.b.AnonymousAWSCredentialsProvider"}, {}, (None, None)),
    ],
)
def test_credentials_come_whole_from_the_nearest_source(keys, options, expected):
    found = arguments(keys, options)
    assert (found.get("key"), found.get("token")) == expected


def test_connection_settings():
    found = arguments(
        {
            "endpoint": "store:9000",
            "connection.ssl.enabled": "false",
            "endpoint.region": "eu-west-1",
            "path.style.access": "true",
            "requester.pays.enabled": "true",
            "connection.maximum": "500",
            "connection.timeout": "2m",
            "connection.establish.timeout": "1500",
            "proxy.host": "proxy",
            "proxy.port": "8080",
            "proxy.username": "u",
            "proxy.password": "p@ss",
            "encryption.algorithm": "SSE-C",
            "encryption.key": base64.b64encode(bytes(32)).decode(),
        },
        {"config_kwargs": {"max_pool_connections": 7}},
    )
    assert found["endpoint_url"] == "http://store:9000"
    assert found["client_kwargs"] == {"region_name": "eu-west-1"}
    assert found["requester_pays"]
    assert found["s3_additional_kwargs"]["SSECustomerKey"] == bytes(32)
    assert found["config_kwargs"] == {
        "max_pool_connections": 7,
        "s3": {"addressing_style": "path"},
        "read_timeout": 120,
        "connect_timeout": 1.5,
        "proxies": dict.fromkeys(("http", "https"), "http://u:p%40ss@proxy:8080"),
    }


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"aws.credentials.provider": "com.acme.Vault"}, "com.acme.Vault .* only inside the JVM"),
        ({"delegation.token.binding": "x"}, "only inside the JVM"),
        ({"security.credential.provider.path": "jceks://x"}, "only inside the JVM"),
        ({"encryption.algorithm": "CSE-KMS"}, "client-side"),
        ({"access.key": "only"}, "both"),
        ({"connection.timeout": "soon"}, "such as 30s"),
    ],
)
def test_what_cannot_be_honoured_is_refused(keys, message):
    with pytest.raises(ConfigError, match=message):
        arguments(keys)
