"""Turns `storage_options`, a catalog's and Hadoop's keys and the environment into s3fs's."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from dv_spark.errors import ConfigError
from dv_spark.storage.aws import from_iceberg
from dv_spark.storage.aws.connection import client_config
from dv_spark.storage.aws.identity import (
    OWN_KEYSTORES,
    Anonymous,
    Identity,
    OfMachine,
    StaticKeys,
    identity_of,
    keystore_setting,
)
from dv_spark.storage.aws.objects import object_parameters
from dv_spark.storage.aws.values import Keys, below, is_true, seconds, with_scheme
from dv_spark.storage.hadoop_keys import KEYSTORES
from dv_spark.storage.keys.iceberg_aws import ICEBERG_AWS
from dv_spark.storage.keys.s3a import S3A
from dv_spark.storage.settings import StoreSettings

_CREDENTIALS = ("key", "secret", "token", "anon", "profile", "session", "username", "password")
_OLD_NAMES = {
    "server-side-encryption-algorithm": "encryption.algorithm",
    "server-side-encryption.key": "encryption.key",
}
# `identity_of` refuses these where it would need them.
_ABOUT_CREDENTIALS = ("delegation.token.binding", OWN_KEYSTORES, KEYSTORES)
_ENCRYPTION = ("ServerSideEncryption", "SSE")


@dataclass(frozen=True, repr=False)
class S3Setup:
    arguments: dict[str, Any]
    identity: Identity | None  # Set where it takes a session of our own.
    is_signed_by_catalog: bool
    upload_seconds: float | None


def setup_for(bucket: str, settings: StoreSettings) -> S3Setup:
    """Options win over the catalog, then S3A, then the environment. Credentials are never mixed."""
    explicit = _flattened(settings.options_for("s3"))
    keys = _keys_of_bucket(bucket, settings.hadoop_keys())
    S3A.check({key: value for key, value in keys.items() if key not in _ABOUT_CREDENTIALS})
    of_catalog = from_iceberg.of_service(settings.from_catalog, "s3")
    ICEBERG_AWS.check(of_catalog)
    keys |= from_iceberg.s3_keys(of_catalog)

    has_credentials = any(explicit.get(name) for name in _CREDENTIALS)
    is_signed_by_catalog = settings.signer is not None and not has_credentials
    identity: Identity = Anonymous() if is_signed_by_catalog else OfMachine()
    if not has_credentials and not is_signed_by_catalog:
        named = from_iceberg.identity_keys(of_catalog, "s3")
        from_iceberg.require_no_delegation(of_catalog, bool(named))
        if named:
            keys |= {**named, KEYSTORES: ""}
        identity = identity_of(_given(keys), settings.environment)
    keys = _given(keys)
    of_objects = object_parameters(keys)
    if any(name.startswith(_ENCRYPTION) for name in explicit.get("s3_additional_kwargs") or ()):
        of_objects = _without_other_encryption(of_objects, explicit["s3_additional_kwargs"])

    arguments: dict[str, Any] = {"config_kwargs": {"max_pool_connections": 128}}
    for layer in (
        {k: v for k, v in settings.environment.items() if k in ("endpoint_url", "client_kwargs")},
        _connection(keys),
        {"s3_additional_kwargs": of_objects},
        asdict(identity) if isinstance(identity, StaticKeys) else {},
        {"anon": True} if isinstance(identity, Anonymous) else {},
        explicit,
    ):
        arguments = _merge(arguments, layer)
    is_plain = isinstance(identity, StaticKeys | Anonymous) or identity == OfMachine()
    limit = "connection.part.upload.timeout"
    upload_seconds = seconds(keys, limit) if limit in keys else None
    return S3Setup(arguments, None if is_plain else identity, is_signed_by_catalog, upload_seconds)


def require_can_write(bucket: str, settings: StoreSettings) -> None:
    """Raises for the settings that a read does not need, and a new object would lack."""
    of_catalog = from_iceberg.of_service(settings.from_catalog, "s3")
    ICEBERG_AWS.check(of_catalog, writing=True)
    keys = _keys_of_bucket(bucket, settings.hadoop_keys())
    explicit = settings.options_for("s3").get("s3_additional_kwargs") or ()
    is_decided = "encryption.algorithm" in from_iceberg.s3_keys(of_catalog) or any(
        name.startswith(_ENCRYPTION) for name in explicit
    )
    lacks_key = "KMS" in keys.get("encryption.algorithm", "").upper() and not keys.get(
        "encryption.key"
    )
    if lacks_key and not is_decided and (keystore := keystore_setting(keys)):
        raise ConfigError(
            f"The KMS key may be in the keystore that {keystore} names, which only the JVM can "
            "read. Set fs.s3a.encryption.key, to alias/aws/s3 for AWS's own key."
        )


def _flattened(storage_options: Mapping[str, Any]) -> dict[str, Any]:
    explicit = dict(storage_options)
    client = dict(explicit.pop("client_kwargs", None) or {})
    for nested, name in (
        ("endpoint_url", "endpoint_url"),
        ("aws_access_key_id", "key"),
        ("aws_secret_access_key", "secret"),
        ("aws_session_token", "token"),
    ):
        if nested in client:
            explicit.setdefault(name, client.pop(nested))
    return explicit | {"client_kwargs": client}


def _keys_of_bucket(bucket: str, hadoop: Keys) -> dict[str, str]:
    own = f"{S3A.prefix}bucket.{bucket}."
    of_all = {k: v for k, v in below(hadoop, S3A.prefix).items() if not k.startswith("bucket.")}
    of_bucket = {k: v for k, v in below(hadoop, own).items() if not _is_of_longer_name(k)}
    keys = {KEYSTORES: hadoop.get(KEYSTORES, "").strip()}
    # Hadoop also takes a bucket's secrets under their full names.
    for given in (of_all, below(hadoop, own + S3A.prefix) | of_bucket):
        layer = {key: value.strip() for key, value in given.items()}
        for old, new in _OLD_NAMES.items():
            if layer.get(old) and not layer.get(new):
                layer[new] = layer[old]
        if layer.get("access.key"):
            keys.pop("session.token", None)  # A token belongs to the key that it came with.
        keys.update(layer)
    return keys


def _is_of_longer_name(key: str) -> bool:
    """Below `bucket.data.`, the key `logs.endpoint` is the bucket `data.logs`'s."""
    if key.endswith(".signing-algorithm"):  # Its row would fit whatever stands before it.
        return key not in ("s3.signing-algorithm", "sts.signing-algorithm")
    parts = key.split(".")
    endings = (".".join(parts[start:]) for start in range(1, len(parts)))
    return not S3A.row_of(key) and any(map(S3A.row_of, endings))


def _given(keys: Keys) -> dict[str, str]:
    return {key: value for key, value in keys.items() if value}


def _without_other_encryption(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> dict[str, Any]:
    """The options may name only a KMS key, but no key outlives its algorithm."""
    algorithm = theirs.get("ServerSideEncryption", ours.get("ServerSideEncryption"))
    if "SSECustomerKey" not in theirs and algorithm == ours.get("ServerSideEncryption"):
        return dict(ours)
    return {name: value for name, value in ours.items() if not name.startswith(_ENCRYPTION)}


def _merge(low: Mapping[str, Any], high: Mapping[str, object]) -> dict[str, Any]:
    merged = dict(low)
    for name, value in high.items():
        if isinstance(value, Mapping):
            merged[name] = _merge(merged.get(name, {}), value)
        elif value is not None:
            merged[name] = value
    return merged


def _connection(keys: Keys) -> dict[str, Any]:
    config = client_config(keys)
    arguments: dict[str, Any] = {"config_kwargs": config}
    secure = keys.get("connection.ssl.enabled", "true").lower() != "false"
    # Spark 3.5 fills in the global endpoint when none is set.
    if keys.get("endpoint", "s3.amazonaws.com") != "s3.amazonaws.com":
        arguments["endpoint_url"] = with_scheme(keys["endpoint"], secure)
    elif not secure:
        arguments["use_ssl"] = False
    if "endpoint.region" in keys:
        arguments["client_kwargs"] = {"region_name": keys["endpoint.region"]}
    for key, layer in (
        ("virtual.style.access", {"s3": {"addressing_style": "virtual"}}),
        ("path.style.access", {"s3": {"addressing_style": "path"}}),
        ("endpoint.accelerated", {"s3": {"use_accelerate_endpoint": True}}),
        ("endpoint.dualstack", {"use_dualstack_endpoint": True}),
        ("endpoint.fips", {"use_fips_endpoint": True}),
    ):
        if is_true(keys, key):
            config |= _merge(config, layer)
    if is_true(keys, "requester.pays.enabled"):
        arguments["requester_pays"] = True
    return arguments
