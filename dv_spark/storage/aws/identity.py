"""Who we are to AWS, by the providers that Hadoop's keys name."""

import os
import re
from dataclasses import dataclass, field
from typing import TypedDict

from dv_spark.errors import ConfigError
from dv_spark.storage.aws.values import Keys, below, pairs, seconds, with_scheme
from dv_spark.storage.hadoop_keys import KEYSTORES
from dv_spark.storage.keys.s3a import S3A

PROVIDER = "aws.credentials.provider"
STATIC = "SimpleAWSCredentialsProvider"
ANONYMOUS = "AnonymousAWSCredentialsProvider"
ASSUMED_ROLE = "AssumedRoleCredentialProvider"
PROFILE = "ProfileAWSCredentialsProvider"
DEFAULT_CHAIN = "DefaultCredentialsProvider"
OWN_KEYSTORES = "security.credential.provider.path"

_STATIC = (STATIC, "TemporaryAWSCredentialsProvider")
_ANONYMOUS = (ANONYMOUS, "AnonymousCredentialsProvider")
_DEFAULT_CHAIN = (DEFAULT_CHAIN, "DefaultAWSCredentialsProviderChain")
_WEB_IDENTITY = "assume-role-with-web-identity"
_IN_A_PROFILE = ("assume-role", "sso", "shared-credentials-file", "custom-process", "config-file")
# From the name of a Java class, whose package differs between SDKs, to botocore's methods.
_SOURCES = {
    "ContainerCredentialsProvider": ("container-role",),
    "EC2ContainerCredentialsProviderWrapper": ("container-role", "iam-role"),
    "EnvironmentVariableCredentialsProvider": ("env",),
    "IAMInstanceCredentialsProvider": ("container-role", "iam-role"),
    "InstanceProfileCredentialsProvider": ("iam-role",),
    PROFILE: _IN_A_PROFILE,
    "ProfileCredentialsProvider": _IN_A_PROFILE,
    "WebIdentityTokenCredentialsProvider": (_WEB_IDENTITY,),
    "WebIdentityTokenFileCredentialsProvider": (_WEB_IDENTITY,),
}
# Hadoop's own list, which is no choice of the user's.
_HADOOPS_SOURCES = ["env", "container-role", "iam-role"]
_WHOLE_CHAIN = ("env", _WEB_IDENTITY, *_IN_A_PROFILE, "container-role", "iam-role")


class Environment(TypedDict, total=False):
    """The names are s3fs's, but for the last."""

    key: str
    secret: str
    token: str | None
    endpoint_url: str
    client_kwargs: dict[str, str]
    sts_endpoint: str


@dataclass(frozen=True, repr=False)
class StaticKeys:
    key: str
    secret: str
    token: str | None


@dataclass(frozen=True)
class Anonymous:
    pass


@dataclass(frozen=True)
class OfMachine:
    """Found by botocore on each machine."""

    methods: tuple[str, ...] = ()  # Empty for its whole chain.
    profile: str | None = None
    profile_file: str | None = None


@dataclass(frozen=True, repr=False)
class Role:
    arn: str
    source: "Identity"
    endpoint: str | None
    region: str | None
    request: dict[str, object] = field(default_factory=dict)  # The rest of STS's AssumeRole.


Identity = StaticKeys | Anonymous | OfMachine | Role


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
    if endpoint := env.get("AWS_ENDPOINT_URL_STS") or env.get("AWS_ENDPOINT_URL"):
        arguments["sts_endpoint"] = endpoint
    if region := env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION"):
        arguments["client_kwargs"] = {"region_name": region}
    return arguments


def is_sdk_provider(java_class: str) -> bool:
    is_known = java_class.rpartition(".")[2] in (*_SOURCES, *_ANONYMOUS, *_DEFAULT_CHAIN)
    return is_known and java_class.startswith("software.amazon.awssdk.")


def identity_of(keys: Keys, environment: Environment, is_for_role: bool = False) -> Identity:
    setting = "assumed.role.credentials.provider" if is_for_role else PROVIDER
    if "delegation.token.binding" in keys:
        raise _jvm_only(f"{S3A.prefix}delegation.token.binding")
    mapped, methods = pairs(keys, f"{PROVIDER}.mapping"), list[str]()
    for provider in re.findall(r"[^\s,]+", keys.get(setting, f"{STATIC},{DEFAULT_CHAIN}")):
        name = mapped.get(provider, provider).rpartition(".")[2]
        if name in _SOURCES:
            methods += _SOURCES[name]
        elif name in _DEFAULT_CHAIN:
            chain = methods and list(dict.fromkeys((*methods, *_WHOLE_CHAIN)))
            return _of_machine(keys, environment, chain)
        elif methods and (methods != ["env"] or "key" in environment or name not in _STATIC):
            break  # Whether the machine has credentials is known only there.
        elif name in _STATIC:
            if static := _static(keys):
                return static
        elif name in _ANONYMOUS:
            return Anonymous()
        elif name == ASSUMED_ROLE and not is_for_role:
            return _role(keys, environment)
        else:
            raise _jvm_only(f"{S3A.prefix}{setting}={provider}")
    if is_for_role and not methods:  # Hadoop's default for a role names only static keys.
        return _of_machine(keys, environment, [])
    # Spark copies the environment's keys to Hadoop's.
    return _of_machine(keys, environment, [] if methods == _HADOOPS_SOURCES else methods or ["env"])


def keystore_setting(keys: Keys) -> str | None:
    """The setting that names a keystore, in which Hadoop looks for any key that is a secret."""
    if keys.get(OWN_KEYSTORES):
        return S3A.prefix + OWN_KEYSTORES
    return KEYSTORES if keys.get(KEYSTORES) else None


def _static(keys: Keys) -> StaticKeys | None:
    if "access.key" in keys and "secret.key" in keys:
        return StaticKeys(keys["access.key"], keys["secret.key"], keys.get("session.token"))
    if keystore := keystore_setting(keys):
        raise _jvm_only(keystore)
    if "access.key" in keys or "secret.key" in keys:
        raise ConfigError("Set both fs.s3a.access.key and fs.s3a.secret.key, or neither.")
    return None


def _of_machine(keys: Keys, environment: Environment, methods: list[str]) -> Identity:
    if "key" in environment and methods[:1] in ([], ["env"]):
        return StaticKeys(environment["key"], environment["secret"], environment.get("token"))
    if _IN_A_PROFILE[0] not in methods:
        return OfMachine(tuple(methods))
    if "auth.profile.name" in keys:  # botocore then looks for a web identity only in the profile.
        methods = list(dict.fromkeys((*methods, _WEB_IDENTITY)))
    return OfMachine(tuple(methods), keys.get("auth.profile.name"), keys.get("auth.profile.file"))


def _role(keys: Keys, environment: Environment) -> Role:
    if "assumed.role.arn" not in keys:
        raise ConfigError(f"{ASSUMED_ROLE} needs fs.s3a.assumed.role.arn. Set it.")
    tags = [{"Key": k, "Value": v} for k, v in below(keys, "assumed.role.tags.").items()]
    request: dict[str, object] = {
        "RoleSessionName": keys.get("assumed.role.session.name", "dv-spark"),
        "Policy": keys.get("assumed.role.policy"),
        "ExternalId": keys.get("assumed.role.external.id"),
        "Tags": tags,
    }
    if "assumed.role.session.duration" in keys:
        request["DurationSeconds"] = int(seconds(keys, "assumed.role.session.duration", "s"))
    endpoint = keys.get("assumed.role.sts.endpoint") or environment.get("sts_endpoint")
    region = environment.get("client_kwargs", {}).get("region_name")
    return Role(
        keys["assumed.role.arn"],
        identity_of(keys, environment, is_for_role=True),
        endpoint and with_scheme(endpoint, secure=True),
        keys.get("assumed.role.sts.endpoint.region", region),
        {name: value for name, value in request.items() if value},
    )


def _jvm_only(setting: str) -> ConfigError:
    return ConfigError(
        f"{setting} supplies credentials only inside the JVM. Give them in storage_options, set "
        "fs.s3a.access.key and fs.s3a.secret.key with the default provider, or name only the "
        "machine's provider in fs.s3a.aws.credentials.provider."
    )
