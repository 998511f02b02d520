"""What `storage_options`, a catalog's `gcs.*` and Hadoop's `fs.gs.*` say about one bucket."""

# google-auth has no annotations.
# mypy: allow-untyped-calls

import base64
import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from dv_spark.errors import ConfigError
from dv_spark.storage.hadoop_keys import KEYSTORES
from dv_spark.storage.keys import gcs
from dv_spark.storage.patience import Patience
from dv_spark.storage.section_values import Values

_OTHER_PREFIX = "google.cloud."
_HEADERS = "storage.http.headers."
_KEY_FILE = "auth.service.account.json.keyfile"
_FEDERATION_FILE = "auth.workload.identity.federation.credential.config.file"
_BY_KEY_FILE = "SERVICE_ACCOUNT_JSON_KEYFILE"
_BY_FEDERATION = "WORKLOAD_IDENTITY_FEDERATION_CREDENTIAL_CONFIG_FILE"
_IMPERSONATED = "auth.impersonation.service.account"
_TOKEN_SERVER = "https://oauth2.googleapis.com/token"
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_REFRESH = "oauth2.refresh-credentials-endpoint"
_ANONYMOUS = "anon"


@dataclass(frozen=True, repr=False)
class GcsSettings:
    arguments: dict[str, Any]  # For gcsfs.
    headers: dict[str, str]
    reading_headers: dict[str, str]
    writing_headers: dict[str, str]
    patience: Patience


def gcs_settings(
    bucket: str,
    options: Mapping[str, Any],
    of_hadoop: Mapping[str, str],
    of_catalog: Mapping[str, str],
) -> GcsSettings:
    """Options win over the catalog, and that over Hadoop. An identity comes from one of them."""
    hadoop, catalog = _hadoop_values(of_hadoop), Values.of(gcs.ICEBERG, of_catalog)
    token = options.get("token") or _catalogs_identity(catalog)
    if token:  # Hadoop's way to log in is then of no account, even one that would be refused.
        others = {
            k: v for k, v in hadoop.given.items() if not k.startswith(("auth.", "delegation"))
        }
        hadoop = Values(gcs.HADOOP, others)
    hadoop.check()
    catalog.check()
    arguments: dict[str, Any] = {
        "endpoint_url": (catalog.get("service.host") or hadoop.get("storage.root.url")).rstrip("/"),
        "requester_pays": _payer(bucket, hadoop, catalog),
    }
    arguments = {name: value for name, value in arguments.items() if value} | dict(options)
    # Even a None would hide the token in fsspec's own configuration.
    if token := token or _hadoops_identity(hadoop, bool(of_hadoop.get(KEYSTORES))):
        arguments["token"] = token
    own_key = _hadoops_encryption(hadoop)
    reading, writing = (
        _key_headers(catalog.aes_key(key)) if catalog.get(key) else own_key
        for key in ("decryption-key", "encryption-key")
    )
    headers = {k[len(_HEADERS) :]: v for k, v in hadoop.given.items() if k.startswith(_HEADERS)}
    patience = Patience(
        hadoop.seconds("http.connect-timeout", Patience.connect_seconds),
        hadoop.seconds("http.read-timeout", Patience.read_seconds),
        hadoop.number("http.max.retry", Patience.retries),
    )
    return GcsSettings(arguments, headers, reading, writing, patience)


def names_an_identity(of_hadoop: Mapping[str, str]) -> bool:
    return bool(_auth_type(_hadoop_values(of_hadoop)))


def _hadoop_values(settings: Mapping[str, str]) -> Values:
    others = ((k, v) for k, v in settings.items() if k.startswith(_OTHER_PREFIX))
    respelt = {gcs.HADOOP.prefix + key.removeprefix(_OTHER_PREFIX): value for key, value in others}
    return Values.of(gcs.HADOOP, {**respelt, **settings})


def _catalogs_identity(catalog: Values) -> object:
    from google.oauth2.credentials import Credentials

    if token := catalog.get("oauth2.token"):
        return Credentials(token)  # Given as text, gcsfs would ask Google about it.
    if catalog.is_true("no-auth"):
        return _ANONYMOUS
    if account := catalog.get("impersonate.service-account"):
        return _impersonated(
            _machines_default(),
            account,
            _listed(catalog.get("impersonate.scopes")) or _SCOPES,
            delegates=_listed(catalog.get("impersonate.delegates")) or None,
            lifetime=catalog.number("impersonate.lifetime-seconds", 3600),
        )
    if catalog.get(_REFRESH) and not catalog.is_false("oauth2.refresh-credentials-enabled"):
        raise catalog.refusal(_REFRESH, "No REST catalog is named that could hand out a token.")
    return None


def _auth_type(hadoop: Values) -> str:
    """Version 2 of the connector has no such key, and goes by which others are set."""
    if named := hadoop.get("auth.type"):
        return named.upper()
    if hadoop.is_false("auth.service.account.enable"):
        return "UNAUTHENTICATED" if hadoop.is_true("auth.null.enable") else "USER_CREDENTIALS"
    implying = {
        "auth.service.account.private.key": "PRIVATE_KEY",
        _KEY_FILE: _BY_KEY_FILE,
        _FEDERATION_FILE: _BY_FEDERATION,
        "auth.service.account.email": "PRIVATE_KEY",
        "auth.refresh.token": "USER_CREDENTIALS",
        "auth.client.id": "USER_CREDENTIALS",
    }
    return next((kind for key, kind in implying.items() if hadoop.get(key)), "")


def _hadoops_identity(hadoop: Values, has_keystores: bool) -> object:
    """None leaves the search to gcsfs."""
    kind, account = _auth_type(hadoop), hadoop.get(_IMPERSONATED)
    if not kind and has_keystores:
        raise ConfigError(
            f"{KEYSTORES} is set, and Python cannot read what it holds for GCS. Say who we are "
            "with fs.gs.auth.type, or give a token in storage_options."
        )
    if not kind and not account:
        return None
    source = _logged_in(hadoop, kind or "APPLICATION_DEFAULT")
    if account and source == _ANONYMOUS:
        raise hadoop.refusal(_IMPERSONATED, "It takes an identity to ask for another.")
    return _impersonated(source, account, _SCOPES) if account else source


def _logged_in(hadoop: Values, kind: str) -> object:
    import google.auth
    from google.auth import compute_engine
    from google.oauth2 import credentials, service_account

    def needed(key: str) -> str:
        return hadoop.required(key, f"auth.type={kind}")

    server = hadoop.get("token.server.url")
    if kind == "UNAUTHENTICATED":
        return _ANONYMOUS
    if kind == "COMPUTE_ENGINE":
        return compute_engine.Credentials()
    if kind == "USER_CREDENTIALS":
        return credentials.Credentials(
            None,
            refresh_token=needed("auth.refresh.token"),
            client_id=needed("auth.client.id"),
            client_secret=needed("auth.client.secret"),
            token_uri=server or _TOKEN_SERVER,
        )
    if kind == "PRIVATE_KEY":
        described = {
            "client_email": needed("auth.service.account.email"),
            "private_key": needed("auth.service.account.private.key").replace("\\n", "\n"),
            "private_key_id": hadoop.get("auth.service.account.private.key.id"),
            "token_uri": _TOKEN_SERVER,
        }
        found = service_account.Credentials.from_service_account_info(described, scopes=_SCOPES)
    elif kind == "APPLICATION_DEFAULT":
        found = _machines_default()
    elif kind == _BY_KEY_FILE:
        with _reading(hadoop, _KEY_FILE):
            load = service_account.Credentials.from_service_account_file
            found = load(needed(_KEY_FILE), scopes=_SCOPES)
    elif kind == _BY_FEDERATION:
        with _reading(hadoop, _FEDERATION_FILE):
            found, _ = google.auth.load_credentials_from_file(needed(_FEDERATION_FILE), _SCOPES)
    else:
        raise hadoop.refusal("auth.type", "Python has no such way to log in.")
    return found.with_token_uri(server) if server and hasattr(found, "with_token_uri") else found


@contextmanager
def _reading(hadoop: Values, key: str) -> Iterator[None]:
    from google.auth.exceptions import GoogleAuthError

    try:
        yield
    except (GoogleAuthError, OSError, ValueError):
        raise hadoop.invalid(key, "a JSON file of Google's that every machine has") from None


def _machines_default() -> Any:
    import google.auth

    return google.auth.default(scopes=_SCOPES)[0]


def _impersonated(source: object, account: str, scopes: list[str], **more: object) -> object:
    from google.auth import impersonated_credentials

    urls = [each if "/" in each else f"https://www.googleapis.com/auth/{each}" for each in scopes]
    return impersonated_credentials.Credentials(source, account, urls, **more)


def _payer(bucket: str, hadoop: Values, catalog: Values) -> str | bool:
    """A project, or whether that of the credentials pays."""
    if catalog.get("user-project") or catalog.is_true("requester-pays"):
        return catalog.get("user-project", "project-id") or True
    mode = hadoop.get("requester.pays.mode").upper() or "DISABLED"
    if mode not in ("DISABLED", "ENABLED", "CUSTOM"):
        raise hadoop.refusal("requester.pays.mode", "Only DISABLED, ENABLED and CUSTOM are known.")
    is_listed = bucket in _listed(hadoop.get("requester.pays.buckets"))
    pays = mode == "ENABLED" or (mode == "CUSTOM" and is_listed)
    return pays and (hadoop.get("requester.pays.project.id", "project.id") or True)


def _hadoops_encryption(hadoop: Values) -> dict[str, str]:
    if not hadoop.get("encryption.algorithm", "encryption.key", "encryption.key.hash"):
        return {}
    if hadoop.get("encryption.algorithm").upper() not in ("", "AES256"):
        raise hadoop.invalid("encryption.algorithm", "AES256")
    return _key_headers(hadoop.aes_key("encryption.key"))


def _key_headers(key: bytes) -> dict[str, str]:
    return {
        "x-goog-encryption-algorithm": "AES256",
        "x-goog-encryption-key": base64.b64encode(key).decode(),
        "x-goog-encryption-key-sha256": base64.b64encode(hashlib.sha256(key).digest()).decode(),
    }


def _listed(text: str) -> list[str]:
    return re.findall(r"[^\s,]+", text)
