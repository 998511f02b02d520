"""The ways other than OAuth in which a request to a REST catalog says who sends it."""

import base64
import hashlib
from collections.abc import Callable
from typing import Any

from dv_spark.formats.iceberg.catalogs.aws_session import aws_session
from dv_spark.formats.iceberg.catalogs.catalog import Settings
from dv_spark.formats.iceberg.catalogs.rest_tokens import is_on
from dv_spark.storage.aws.identity import Environment
from dv_spark.storage.keys.iceberg_rest import REST

_TYPE = "rest.auth.type"
_DELEGATE = "rest.auth.sigv4.delegate-auth-type"
_KINDS_BY_CLASS = {
    "org.apache.iceberg.aws.RESTSigV4AuthManager": "sigv4",
    "org.apache.iceberg.gcp.auth.GoogleAuthManager": "google",
    "org.apache.iceberg.rest.auth.BasicAuthManager": "basic",
    "org.apache.iceberg.rest.auth.NoopAuthManager": "none",
    "org.apache.iceberg.rest.auth.OAuth2Manager": "oauth2",
}
_GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


def is_signed(settings: Settings) -> bool:
    return is_on(settings, "rest.sigv4-enabled") or _kind(settings, _TYPE) == "sigv4"


def authorization(settings: Settings) -> Callable[[], str | None] | None:
    """What gives the Authorization header. None stands for OAuth."""
    kind = _kind(settings, _DELEGATE if _kind(settings, _TYPE) == "sigv4" else _TYPE)
    if own := settings.get("auth"):
        return _of_pyiceberg(own.get("impl") or own["type"], own.get(own["type"], {}))
    if kind == "google":
        scopes = settings.get("gcp.auth.scopes", _GOOGLE_SCOPE).split(",")
        file = settings.get("gcp.auth.credentials-path")
        return _of_pyiceberg(kind, {"credentials_path": file, "scopes": scopes})
    if kind == "basic":
        login = ":".join(settings[f"rest.auth.basic.{part}"] for part in ("username", "password"))
        return lambda: f"Basic {base64.b64encode(login.encode()).decode()}"
    return (lambda: None) if kind == "none" else None


def signer(settings: Settings, environment: Environment) -> Callable[[Any], None]:
    """Signs a request that `requests` has prepared, with Signature Version 4."""
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.exceptions import NoCredentialsError

    session = aws_session(settings, "rest", environment)
    service = settings.get("rest.signing-name", "execute-api")
    region = settings.get("rest.signing-region") or session.get_config_variable("region")

    def sign(request: Any) -> None:
        if (credentials := session.get_credentials()) is None:
            raise NoCredentialsError()
        if "Authorization" in request.headers:
            request.headers["Original-Authorization"] = request.headers.pop("Authorization")
        request.headers["x-amz-content-sha256"] = hashlib.sha256(request.body or b"").hexdigest()
        headers = {k: v for k, v in request.headers.items() if k.lower() != "connection"}
        signed = AWSRequest(request.method, request.url, headers, request.body)
        SigV4Auth(credentials.get_frozen_credentials(), service, region).add_auth(signed)
        request.headers.update(signed.headers)

    return sign


def _kind(settings: Settings, key: str) -> str:
    given = settings.get(key) or "oauth2"
    kind = _KINDS_BY_CLASS.get(given, given.lower())
    if kind not in _KINDS_BY_CLASS.values():
        raise REST.refusal(key, "It names code that exists only in the JVM.")
    return str(kind)


def _of_pyiceberg(kind: str, arguments: Settings) -> Callable[[], str | None]:
    from pyiceberg.catalog.rest.auth import AuthManagerFactory

    return AuthManagerFactory.create(kind, dict(arguments)).auth_header
