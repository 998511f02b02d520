"""Iceberg's S3 settings as Hadoop's."""

from collections.abc import Mapping
from typing import Any


def to_s3a(settings: Mapping[str, Any]) -> dict[str, str]:
    """A catalog's S3 settings as Hadoop's keys, without their prefix."""

    def first(*names: str) -> str | None:
        return next((str(settings[name]) for name in names if settings.get(name)), None)

    keys = {
        "endpoint": first("s3.endpoint"),
        "endpoint.region": first("s3.region", "client.region"),
        "path.style.access": first("s3.path-style-access"),
    }
    for prefix in ("client.", "s3."):
        if key := first(f"{prefix}access-key-id"):
            keys["access.key"], keys["secret.key"] = key, first(f"{prefix}secret-access-key")
            keys["session.token"] = first(f"{prefix}session-token")
            keys["aws.credentials.provider"] = "SimpleAWSCredentialsProvider"
    if (first("s3.anonymous") or "").lower() == "true":
        keys["aws.credentials.provider"] = "AnonymousAWSCredentialsProvider"
    if (first("s3.sse.type") or "").lower() == "custom":
        keys["encryption.algorithm"], keys["encryption.key"] = "SSE-C", first("s3.sse.key")
    if role := first("client.assume-role.arn"):
        keys["assumed.role.arn"] = role
        keys["assumed.role.external.id"] = first("client.assume-role.external-id")
        keys["assumed.role.sts.endpoint.region"] = first("client.assume-role.region")
        keys["aws.credentials.provider"] = "AssumedRoleCredentialProvider"
    return {key: value for key, value in keys.items() if value}
