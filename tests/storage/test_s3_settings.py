import base64
import zipfile
from xml.etree import ElementTree

import pytest

from dv_spark import ConfigError
from dv_spark.storage.aws.identity import ASSUMED_ROLE, DEFAULT_CHAIN, STATIC, OfMachine
from dv_spark.storage.aws.sessions import blocking_session
from dv_spark.storage.aws.values import below
from dv_spark.storage.backends.s3_setup import require_can_write, setup_for
from dv_spark.storage.hadoop_keys import KEYSTORES
from dv_spark.storage.keys.s3a import S3A
from dv_spark.storage.store import Store
from tests.support.jars import SPARK_HOME
from tests.support.s3 import s3a_keys

ENVIRONMENT = {"key": "env", "secret": "env", "token": "env", "endpoint_url": "http://env"}
GLOBAL = {"access.key": "all", "secret.key": "all", "session.token": "all"}


def setup(keys, options=None, catalog=None):
    s3a = {f"fs.s3a.{key}": value for key, value in keys.items()}
    return setup_for("my.bucket", Store("s3", options or {}, s3a, catalog or {}, ENVIRONMENT))


def arguments(*sources):
    return setup(*sources).arguments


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
        ({"encryption.algorithm": "KMS"}, "one of: AES256, SSE-KMS"),
        ({"encryption.algorithm": "AES256", "encryption.key": "k"}, "takes no"),
        ({"bucket.my.bucket.accesspoint.arn": "arn"}, "fs.s3a.accesspoint.arn"),
        ({"s3.client.factory.impl": "com.acme.Factory"}, "fs.s3a.s3.client.factory.impl"),
        ({"s3.signing-algorithm": "S3SignerType"}, "fs.s3a.s3.signing-algorithm"),
        ({"stsAssumeRole.arn": "a vendor's key"}, "fs.s3a.stsAssumeRole.arn"),
    ],
)
def test_what_cannot_be_honoured_is_refused(keys, message):
    with pytest.raises(ConfigError, match=message):
        arguments(keys)


@pytest.mark.parametrize(
    "catalog",
    [
        {"client.factory": "com.acme.Factory"},
        {"client.credentials-provider": "com.acme.DefaultCredentialsProvider"},
        {"s3.access-grants.enabled": "true"},
        {"s3.access-points.my.bucket": "arn"},
        {"s3.sse.type": "rot13"},
        {"s3.secret-access-key": "alone"},
        {"s3.credentials-of-tomorrow": "hidden-value"},
    ],
)
def test_a_catalogs_setting_is_refused_by_name(catalog):
    with pytest.raises(ConfigError, match=next(iter(catalog))) as raised:
        setup(GLOBAL, None, catalog)
    assert "hidden-value" not in str(raised.value)


@pytest.mark.every_spark
def test_hadoops_own_defaults_ask_for_nothing():
    with zipfile.ZipFile(next((SPARK_HOME / "jars").glob("hadoop-client-api-*.jar"))) as jar:
        properties = ElementTree.fromstring(jar.read("core-default.xml")).iter("property")
    defaults = {each.findtext("name"): each.findtext("value") or "" for each in properties}
    found = setup_for("lake", Store("s3", {}, defaults, environment={}))
    assert found.identity is None and not found.arguments["s3_additional_kwargs"]
    unlisted = [key for key in below(defaults, "fs.s3a.") if not S3A.row_of(key)]
    assert len(below(defaults, "fs.s3a.")) > 50 and not unlisted


def test_a_provider_that_is_named_gives_way_to_no_other():
    sdk = "software.amazon.awssdk.auth.credentials."
    machine = sdk + "InstanceProfileCredentialsProvider"
    for found in (
        setup({**GLOBAL, "aws.credentials.provider": machine}),
        setup(GLOBAL, None, {"client.credentials-provider": machine}),
        setup(
            {
                "aws.credentials.provider": "ours",
                "aws.credentials.provider.mapping": f"ours={machine}",
            }
        ),
    ):
        assert found.identity == OfMachine(("iam-role",)) and "key" not in found.arguments


def test_a_profile_wins_over_the_environment(tmp_path, monkeypatch):
    (file := tmp_path / "keys").write_text(
        "[lake]\naws_access_key_id=of-lake\naws_secret_access_key=s"
    )
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "ambient")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "ambient")
    keys = {"auth.profile.name": "lake", "auth.profile.file": str(file)}
    identity = setup({"aws.credentials.provider": "ProfileAWSCredentialsProvider", **keys}).identity
    assert blocking_session(identity).get_credentials().access_key == "of-lake"


@pytest.mark.parametrize(
    ("keys", "options", "catalog", "expected"),
    [
        ({"bucket.my.bucket.server-side-encryption.key": "own"}, {}, {}, ("aws:kms", "own")),
        ({}, {}, {"s3.sse.type": "s3"}, ("AES256", None)),
        ({}, {}, {"s3.sse.type": "dsse-kms"}, ("aws:kms:dsse", None)),
        ({}, {"ServerSideEncryption": "AES256"}, {}, ("AES256", None)),
        ({}, {"SSEKMSKeyId": "given"}, {}, ("aws:kms", "given")),
    ],
)
def test_a_key_stays_with_its_algorithm(keys, options, catalog, expected):
    everywhere = {"encryption.algorithm": "SSE-KMS", "encryption.key": "global"}
    found = arguments(everywhere | keys, {"s3_additional_kwargs": options}, catalog)
    found = found["s3_additional_kwargs"]
    assert (found["ServerSideEncryption"], found.get("SSEKMSKeyId")) == expected


def test_the_drivers_sts_endpoint_travels(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", "http://127.0.0.1:9")
    store = Store("s3", from_catalog={"client.assume-role.arn": "arn"})
    monkeypatch.undo()
    assert setup_for("lake", store).identity.endpoint == "http://127.0.0.1:9"


@pytest.mark.parametrize(
    "keys",
    [
        {"bucket.my.bucket.logs.secret.key": "x", "bucket.my.bucket.logs.endpoint": "x"},
        {"bucket.my.bucket.logs.s3.signing-algorithm": "S3SignerType"},
        {"bucket.other.signing-algorithm": "S3SignerType"},
    ],
)
def test_another_buckets_keys_do_not_count(keys):
    assert arguments(GLOBAL | keys) == arguments(GLOBAL)


def test_a_buckets_key_may_repeat_the_prefix():
    long = {f"bucket.my.bucket.fs.s3a.{k}.key": "long" for k in ("access", "secret")}
    found = arguments(GLOBAL | long | {"bucket.my.bucket.secret.key": "short"})
    assert (found["key"], found["secret"], found.get("token")) == ("long", "short", None)


@pytest.mark.parametrize("keystore", [KEYSTORES, "fs.s3a.security.credential.provider.path"])
def test_what_a_keystore_may_hold_is_not_done_without(keystore):
    def of(keys, catalog=None):
        hadoop = {keystore: "jceks://file/keys", **{f"fs.s3a.{k}": v for k, v in keys.items()}}
        return Store("s3", {}, hadoop, catalog or {}, {"endpoint_url": "http://127.0.0.1:9"})

    with pytest.raises(ConfigError, match=f"{keystore} supplies"):
        setup_for("lake", of({}))
    named = {"aws.credentials.provider": "IAMInstanceCredentialsProvider"}
    assert setup_for("lake", of(named)).identity == OfMachine(("container-role", "iam-role"))

    kms = GLOBAL | {"encryption.algorithm": "SSE-KMS"}
    with pytest.raises(ConfigError, match=f"{keystore}.*encryption.key"):
        require_can_write("lake", of(kms))
    require_can_write("lake", of(kms | {"encryption.key": "alias/lake"}))
    require_can_write("lake", of(kms, {"s3.sse.type": "kms"}))


@pytest.mark.parametrize(
    "catalog",
    [
        {"s3.remote-signing-enabled": "true", "s3.signer.uri": "http://127.0.0.1:9"},
        {"s3.signer": "S3V4RestSigner"},
        {"client.refresh-credentials-endpoint": "http://127.0.0.1:9"},
    ],
)
def test_access_that_no_catalog_gives_is_not_replaced_by_the_machines(catalog):
    with pytest.raises(ConfigError, match=next(iter(catalog))):
        setup({}, None, catalog)
    assert arguments({}, {"key": "given", "secret": "given"}, catalog)["key"] == "given"


def test_providers_are_asked_in_their_order():
    first = {"aws.credentials.provider": "InstanceProfileCredentialsProvider," + DEFAULT_CHAIN}
    assert setup(first).identity.methods[:2] == ("iam-role", "env")

    providers = f"EnvironmentVariableCredentialsProvider,{STATIC}"
    keys = {f"fs.s3a.{k}": v for k, v in {**GLOBAL, "aws.credentials.provider": providers}.items()}
    for environment, expected in (({}, "all"), (ENVIRONMENT, "env")):
        assert setup_for("b", Store("s3", {}, keys, {}, environment)).arguments["key"] == expected


def test_a_profile_may_name_a_web_identity(tmp_path, monkeypatch):
    (file := tmp_path / "config").write_text(
        f"[profile lake]\nrole_arn=arn:aws:iam::1:role/r\nweb_identity_token_file={tmp_path}/token"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(file))
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    identity = setup({}, None, {"s3.profile-name": "lake"}).identity
    assert blocking_session(identity).get_credentials().method == "assume-role-with-web-identity"


def test_a_short_role_is_not_assumed_for_each_request(real_s3, proxy):
    role = {
        "aws.credentials.provider": ASSUMED_ROLE,
        "assumed.role.arn": "arn:aws:iam::123456789012:role/lake",
        "assumed.role.session.duration": "15m",
        "assumed.role.sts.endpoint": proxy.url,
        "assumed.role.sts.endpoint.region": "us-east-1",
    }
    store = Store("s3", {}, s3a_keys(proxy.url) | {f"fs.s3a.{k}": v for k, v in role.items()})
    bucket = real_s3.new_bucket()
    for _ in range(4):
        assert store.list(f"s3://{bucket}/t") == []
    assert [each.method for each in proxy.requests].count("POST") == 1
