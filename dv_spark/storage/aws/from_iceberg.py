"""Iceberg's AWS settings as S3A keys, so that one set of rules reads both.

For what S3A has no key, one is made up here: tags, a whole proxy URL, and a few kinds of endpoint.
"""

from dv_spark.errors import ConfigError
from dv_spark.storage.aws import identity
from dv_spark.storage.aws.values import Keys, below, is_true, number
from dv_spark.storage.keys.iceberg_aws import ICEBERG_AWS

ROLE_FACTORY = "org.apache.iceberg.aws.AssumeRoleAwsClientFactory"
_DEFAULT_FACTORY = "org.apache.iceberg.aws.AwsClientFactories$DefaultAwsClientFactory"
_PROVIDER = "client.credentials-provider"
_ALGORITHMS = {
    **{"s3": "AES256", "kms": "SSE-KMS", "dsse-kms": "DSSE-KMS", "custom": "SSE-C"},
    **{"aes256": "AES256", "aws:kms": "SSE-KMS", "aws:kms:dsse": "DSSE-KMS"},  # pyiceberg's
}


def of_service(settings: Keys, service: str) -> dict[str, str]:
    """The settings that bear on `s3`, `glue` or `rest`."""
    prefixes = (f"{service}.", "client.", "http-client.")
    return {key: value for key, value in settings.items() if key.startswith(prefixes) and value}


def s3_keys(settings: Keys) -> dict[str, str]:
    keys = {
        "endpoint": settings.get("s3.endpoint"),
        "path.style.access": settings.get("s3.path-style-access"),
        "virtual.style.access": settings.get("s3.force-virtual-addressing"),
        "endpoint.accelerated": settings.get("s3.acceleration-enabled"),
        "endpoint.dualstack": settings.get("s3.dualstack-enabled"),
        "acl.default": settings.get("s3.acl"),
        "create.storage.class": settings.get("s3.write.storage-class"),
        **{f"object.tags.{k}": v for k, v in below(settings, "s3.write.tags.").items()},
    }
    if "s3.retry.num-retries" in settings:
        keys["attempts.maximum"] = str(number(settings, "s3.retry.num-retries", ""))
    given = {key: value for key, value in keys.items() if value}
    return given | _encryption(settings) | connection_keys(settings, "s3")


def connection_keys(settings: Keys, service: str) -> dict[str, str]:
    region = _first(settings, f"{service}.region", "client.region")
    if settings.get("client.factory") == ROLE_FACTORY:
        region = settings.get("client.assume-role.region") or region
    keys = {
        "endpoint.region": region,
        "proxy.url": _first(settings, f"{service}.proxy-uri", "http-client.proxy-endpoint"),
    }
    client = f"http-client.{settings.get('http-client.type', 'apache').lower()}."
    for key, of_java, of_python in (
        ("connection.establish.timeout", "connection-timeout-ms", "connect-timeout"),
        ("connection.timeout", "socket-timeout-ms", "request-timeout"),
        ("connection.maximum", "max-connections", None),
    ):
        if client + of_java in settings:
            keys[key] = str(number(settings, client + of_java, ""))
        elif of_python and (seconds := settings.get(f"{service}.{of_python}")):
            keys[key] = str(round(float(seconds) * 1000))
    return {key: value for key, value in keys.items() if value}


def identity_keys(settings: Keys, service: str) -> dict[str, str]:
    """Empty if the catalog leaves the identity open. An empty value undoes one of Hadoop's."""
    factory = settings.get("client.factory", _DEFAULT_FACTORY)
    if factory not in (_DEFAULT_FACTORY, ROLE_FACTORY):
        raise ICEBERG_AWS.refusal("client.factory", "It names code that exists only in the JVM.")
    if service == "rest" and settings.get("rest.access-key-id"):
        # As in Iceberg, they win over a provider and a role.
        return _source({k: v for k, v in settings.items() if k.startswith("rest.")}, service)
    keys = _source(settings, service)
    role = _first(settings, f"{service}.role-arn", "client.role-arn", "client.assume-role.arn")
    if not role:
        if factory == ROLE_FACTORY:
            raise ConfigError(f"{ROLE_FACTORY} needs client.assume-role.arn. Set it.")
        return keys
    own = below(settings, "client.assume-role.")
    name = _first(settings, f"{service}.role-session-name", "client.role-session-name")
    of_role = {
        "arn": role,
        "credentials.provider": keys.get(identity.PROVIDER),
        "external.id": own.get("external-id"),
        "session.duration": own.get("timeout-sec"),
        "session.name": name or own.get("session-name"),
        "sts.endpoint.region": own.get("region"),
        **{key: value for key, value in own.items() if key.startswith("tags.")},
    }
    keys |= {f"assumed.role.{key}": value for key, value in of_role.items() if value}
    return keys | {identity.PROVIDER: identity.ASSUMED_ROLE}


def require_no_delegation(settings: Keys, has_identity: bool) -> None:
    """For files that no REST catalog signs for."""
    why = "Only a REST catalog can give that access, and none does for this location."
    if is_true(settings, "s3.remote-signing-enabled"):
        raise ICEBERG_AWS.refusal("s3.remote-signing-enabled", why)
    if "s3.signer" in settings and "s3.remote-signing-enabled" not in settings:
        raise ICEBERG_AWS.refusal("s3.signer", why)
    renews = settings.get("client.refresh-credentials-enabled", "true").lower() == "true"
    if renews and "client.refresh-credentials-endpoint" in settings and not has_identity:
        raise ICEBERG_AWS.refusal("client.refresh-credentials-endpoint", why)


def _source(settings: Keys, service: str) -> dict[str, str]:
    if provider := settings.get(_PROVIDER):
        if not identity.is_sdk_provider(provider):
            raise ICEBERG_AWS.refusal(_PROVIDER, "It names code that exists only in the JVM.")
        return {identity.PROVIDER: provider}
    if is_true(settings, f"{service}.anonymous"):
        return {identity.PROVIDER: identity.ANONYMOUS}
    for prefix in (f"{service}.", "client."):
        key, secret = (settings.get(prefix + k) for k in ("access-key-id", "secret-access-key"))
        if key and secret:
            token = settings.get(f"{prefix}session-token", "")
            static = {"access.key": key, "secret.key": secret, "session.token": token}
            return {identity.PROVIDER: identity.STATIC, **static}
        if key or secret:
            raise ConfigError(
                f"Set both {prefix}access-key-id and {prefix}secret-access-key, or neither."
            )
    if profile := _first(settings, f"{service}.profile-name", "client.profile-name"):
        return {identity.PROVIDER: identity.PROFILE, "auth.profile.name": profile}
    return {}


def _encryption(settings: Keys) -> dict[str, str]:
    setting = "s3.sse.type" if "s3.sse.type" in settings else "s3.server-side-encryption"
    kind = settings.get(setting, "none").strip().lower()
    if kind == "none":
        return {}
    if kind not in _ALGORITHMS:
        raise ICEBERG_AWS.refusal(setting, "It is none of s3, kms, dsse-kms and custom.")
    algorithm = _ALGORITHMS[kind]
    key = None if algorithm == "AES256" else _first(settings, "s3.sse.key", "s3.sse-kms-key-id")
    # A key and a context belong to the algorithm that they came with.
    return {
        "encryption.algorithm": algorithm,
        "encryption.key": key or "",
        "encryption.context": "",
    }


def _first(settings: Keys, *names: str) -> str | None:
    return next(filter(None, map(settings.get, names)), None)
