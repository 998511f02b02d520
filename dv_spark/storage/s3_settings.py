"""Turns `storage_options`, Hadoop's `fs.s3a.*` keys and the AWS environment into s3fs arguments."""

import base64
import binascii
import os
import re
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any, TypedDict
from urllib.parse import quote

from dv_spark.errors import ConfigError

S3A_PREFIX = "fs.s3a."
_CREDENTIAL_ARGUMENTS = ("key", "secret", "token", "anon", "assume_role")
_OTHER_CREDENTIAL_ARGUMENTS = ("profile", "session", "username", "password")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


class _Provider(Enum):
    """Where one of Hadoop's credential providers looks."""

    STATIC = auto()
    ANONYMOUS = auto()
    ASSUMED_ROLE = auto()
    CHAIN = auto()  # Somewhere that botocore's own chain looks too.


# By the name of the Java class, whose package differs between the versions of the AWS SDK.
_PROVIDERS = {
    "SimpleAWSCredentialsProvider": _Provider.STATIC,
    "TemporaryAWSCredentialsProvider": _Provider.STATIC,
    "AnonymousAWSCredentialsProvider": _Provider.ANONYMOUS,
    "AnonymousCredentialsProvider": _Provider.ANONYMOUS,
    "AssumedRoleCredentialProvider": _Provider.ASSUMED_ROLE,
    "ContainerCredentialsProvider": _Provider.CHAIN,
    "DefaultAWSCredentialsProviderChain": _Provider.CHAIN,
    "DefaultCredentialsProvider": _Provider.CHAIN,
    "EC2ContainerCredentialsProviderWrapper": _Provider.CHAIN,
    "EnvironmentVariableCredentialsProvider": _Provider.CHAIN,
    "IAMInstanceCredentialsProvider": _Provider.CHAIN,
    "InstanceProfileCredentialsProvider": _Provider.CHAIN,
    "ProfileAWSCredentialsProvider": _Provider.CHAIN,
    "ProfileCredentialsProvider": _Provider.CHAIN,
    "WebIdentityTokenCredentialsProvider": _Provider.CHAIN,
    "WebIdentityTokenFileCredentialsProvider": _Provider.CHAIN,
}


class Credentials(TypedDict, total=False):
    """The names are s3fs's, but for `assume_role`. Empty leaves the search to botocore."""

    key: str
    secret: str
    token: str | None
    anon: bool
    assume_role: "Role"


class Role(TypedDict):
    arn: str
    request: dict[str, str | int]  # The other parameters of STS's AssumeRole.
    endpoint: str | None
    region: str | None
    source: Credentials


class Environment(Credentials, total=False):
    endpoint_url: str
    client_kwargs: dict[str, str]


def from_environment() -> Environment:
    """The driver's AWS variables. They travel with the scan, as Spark's own S3A settings do."""
    env = os.environ
    arguments: Environment = {}
    if env.get("AWS_ACCESS_KEY_ID") and env.get("AWS_SECRET_ACCESS_KEY"):
        arguments["key"] = env["AWS_ACCESS_KEY_ID"]
        arguments["secret"] = env["AWS_SECRET_ACCESS_KEY"]
        arguments["token"] = env.get("AWS_SESSION_TOKEN") or None
    if endpoint := env.get("AWS_ENDPOINT_URL_S3") or env.get("AWS_ENDPOINT_URL"):
        arguments["endpoint_url"] = endpoint
    if region := env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION"):
        arguments["client_kwargs"] = {"region_name": region}
    return arguments


def s3fs_arguments(
    bucket: str,
    storage_options: Mapping[str, Any],
    s3a: Mapping[str, str],
    environment: Environment,
    from_catalog: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Options win over the catalog, then S3A, then the environment. Credentials are never mixed."""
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
    explicit["client_kwargs"] = client

    keys = _keys_of_bucket(bucket, s3a, from_catalog or {})
    credentials: Credentials = {}
    if not any(explicit.get(name) for name in _CREDENTIAL_ARGUMENTS + _OTHER_CREDENTIAL_ARGUMENTS):
        credentials = _credentials(keys, _keys_in(environment))
    arguments: dict[str, Any] = {"config_kwargs": {"max_pool_connections": 128}}
    for layer in (
        {k: v for k, v in environment.items() if k not in _CREDENTIAL_ARGUMENTS},
        _connection(keys),
        _encryption(keys),
        credentials,
        explicit,
    ):
        arguments = _merge(arguments, layer)
    return arguments


def _keys_in(environment: Environment) -> Credentials:
    if "key" not in environment:
        return {}
    key, secret = environment["key"], environment["secret"]
    return {"key": key, "secret": secret, "token": environment.get("token")}


def _merge(low: Mapping[str, Any], high: Mapping[str, object]) -> dict[str, Any]:
    merged = dict(low)
    for name, value in high.items():
        if isinstance(value, Mapping):
            merged[name] = _merge(merged.get(name, {}), value)
        elif value is not None:
            merged[name] = value
    return merged


def _keys_of_bucket(
    bucket: str, s3a: Mapping[str, str], from_catalog: Mapping[str, str]
) -> dict[str, str]:
    keys: dict[str, str] = {}
    layers = [
        {k[len(prefix) :]: v.strip() for k, v in s3a.items() if k.startswith(prefix)}
        for prefix in (S3A_PREFIX, f"{S3A_PREFIX}bucket.{bucket}.")
    ]
    for layer in (*layers, from_catalog):
        if layer.get("access.key"):
            keys.pop("session.token", None)  # A token belongs to the key that it came with.
        keys.update(layer)
    return {key: value for key, value in keys.items() if value}


def _credentials(
    keys: Mapping[str, str], from_env: Credentials, is_for_role: bool = False
) -> Credentials:
    setting = "assumed.role.credentials.provider" if is_for_role else "aws.credentials.provider"
    if "delegation.token.binding" in keys:
        raise _jvm_only("delegation.token.binding")
    providers = keys.get(setting, "SimpleAWSCredentialsProvider")
    for provider in re.findall(r"[^\s,]+", providers):
        kind = _PROVIDERS.get(provider.rpartition(".")[2])
        if kind is _Provider.STATIC:
            if "access.key" in keys and "secret.key" in keys:
                token = keys.get("session.token")
                return {"key": keys["access.key"], "secret": keys["secret.key"], "token": token}
            if "security.credential.provider.path" in keys:
                raise _jvm_only("security.credential.provider.path")
            if "access.key" in keys or "secret.key" in keys:
                raise ConfigError("Set both fs.s3a.access.key and fs.s3a.secret.key, or neither.")
        elif kind is _Provider.ANONYMOUS:
            return {"anon": True}
        elif kind is _Provider.ASSUMED_ROLE and not is_for_role:
            return {"assume_role": _role(keys, _credentials(keys, from_env, is_for_role=True))}
        elif kind is _Provider.CHAIN:
            break
        else:
            raise _jvm_only(f"{setting}={provider}")
    return from_env


def _role(keys: Mapping[str, str], source: Credentials) -> Role:
    if "assumed.role.arn" not in keys:
        raise ConfigError("AssumedRoleCredentialProvider needs fs.s3a.assumed.role.arn. Set it.")
    request: dict[str, str | int] = {
        "RoleSessionName": keys.get("assumed.role.session.name", "dv-spark")
    }
    if "assumed.role.session.duration" in keys:
        request["DurationSeconds"] = int(_seconds(keys, "assumed.role.session.duration", "s"))
    for key, name in (
        ("assumed.role.policy", "Policy"),
        ("assumed.role.external.id", "ExternalId"),
    ):
        if key in keys:
            request[name] = keys[key]
    endpoint = keys.get("assumed.role.sts.endpoint")
    return {
        "arn": keys["assumed.role.arn"],
        "request": request,
        "endpoint": endpoint and _with_scheme(endpoint, secure=True),
        "region": keys.get("assumed.role.sts.endpoint.region"),
        "source": source,
    }


def _connection(keys: Mapping[str, str]) -> dict[str, Any]:
    config: dict[str, Any] = {}
    arguments: dict[str, Any] = {"config_kwargs": config}
    # Spark 3.5 fills in the global endpoint when none is set.
    if keys.get("endpoint", "s3.amazonaws.com") != "s3.amazonaws.com":
        secure = keys.get("connection.ssl.enabled", "true").lower() != "false"
        arguments["endpoint_url"] = _with_scheme(keys["endpoint"], secure)
    if "endpoint.region" in keys:
        arguments["client_kwargs"] = {"region_name": keys["endpoint.region"]}
    if _is_true(keys, "requester.pays.enabled"):
        arguments["requester_pays"] = True
    if _is_true(keys, "path.style.access"):
        config["s3"] = {"addressing_style": "path"}
    if "connection.maximum" in keys:
        config["max_pool_connections"] = _number(keys, "connection.maximum")
    if "attempts.maximum" in keys:
        config["retries"] = {"max_attempts": _number(keys, "attempts.maximum")}
    if "connection.establish.timeout" in keys:
        config["connect_timeout"] = _seconds(keys, "connection.establish.timeout")
    if "connection.timeout" in keys:
        config["read_timeout"] = _seconds(keys, "connection.timeout")
    if "proxy.host" in keys:
        scheme = "https" if _is_true(keys, "proxy.ssl.enabled") else "http"
        login = ":".join(quote(keys.get(f"proxy.{k}", ""), "") for k in ("username", "password"))
        user = f"{login}@" if "proxy.username" in keys else ""
        port = f":{_number(keys, 'proxy.port')}" if "proxy.port" in keys else ""
        proxy = f"{scheme}://{user}{keys['proxy.host']}{port}"
        config["proxies"] = {"http": proxy, "https": proxy}
    return arguments


def _encryption(keys: Mapping[str, str]) -> dict[str, Any]:
    algorithm = keys.get("encryption.algorithm") or keys.get("server-side-encryption-algorithm", "")
    if algorithm.upper().startswith("CSE"):
        raise ConfigError(
            f"fs.s3a.encryption.algorithm is {algorithm}, and client-side encryption works only in "
            "the JVM. Read this table with its native connector."
        )
    if algorithm.upper() != "SSE-C":
        return {}
    encoded = keys.get("encryption.key") or keys.get("server-side-encryption.key", "")
    try:
        key = base64.b64decode(encoded, validate=True)
    except binascii.Error:
        key = b""
    if len(key) != 32:
        raise ConfigError("SSE-C needs fs.s3a.encryption.key. Set it to 32 bytes in base64.")
    return {"s3_additional_kwargs": {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": key}}


def _with_scheme(endpoint: str, secure: bool) -> str:
    return endpoint if "://" in endpoint else f"{'https' if secure else 'http'}://{endpoint}"


def _is_true(keys: Mapping[str, str], key: str) -> bool:
    return keys.get(key, "").lower() == "true"


def _number(keys: Mapping[str, str], key: str) -> int:
    if not keys[key].isdecimal():
        raise ConfigError(f"{S3A_PREFIX}{key} is {keys[key]!r}. Set it to a whole number.")
    return int(keys[key])


def _seconds(keys: Mapping[str, str], key: str, default_unit: str = "ms") -> float:
    match = re.fullmatch(r"([0-9]+)\s*(ms|s|m|h|d)?", keys[key].lower())
    if not match:
        raise ConfigError(f"{S3A_PREFIX}{key} is {keys[key]!r}. Set it to a time such as 30s.")
    return int(match[1]) * _SECONDS[match[2] or default_unit]


def _jvm_only(setting: str) -> ConfigError:
    return ConfigError(
        f"{S3A_PREFIX}{setting} supplies credentials only inside the JVM. Give them in "
        "storage_options, or set fs.s3a.access.key and fs.s3a.secret.key with the default provider."
    )
