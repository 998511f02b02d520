"""The access to a table's files that a REST catalog delegates: credentials, or signatures."""

import json
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from dv_spark.errors import ConfigError
from dv_spark.formats.iceberg.catalogs.catalog import Settings
from dv_spark.formats.iceberg.catalogs.rest_session import UNAUTHORIZED, RestSession
from dv_spark.formats.iceberg.catalogs.rest_tokens import is_on
from dv_spark.storage import paths
from dv_spark.storage.fingerprints import digest
from dv_spark.storage.keys.iceberg_aws import ICEBERG_AWS
from dv_spark.storage.leases import Grant, Lease, Lender
from dv_spark.storage.settings import S3_KEYS, CatalogAccess, catalog_keys

if TYPE_CHECKING:
    from requests import Response

_EXPIRY = (
    "s3.session-token-expires-at-ms",
    "gcs.oauth2.token-expires-at",
    "adls.sas-token-expires-at-ms",
)
_CREDENTIALS = (*S3_KEYS, "gcs.oauth2.token", "adls.sas-token", "adls.token")
_REFRESH = (
    "client.refresh-credentials-",
    "gcs.oauth2.refresh-credentials-",
    "adls.refresh-credentials-",
)
_SIGNER = "S3V4RestSigner"
_SIGNATURE_SECONDS = 30  # As long as Iceberg's Java client keeps one.
_MOST_SIGNATURES = 1024


@dataclass(repr=False)
class TableSession:
    """A catalog may hand out a token for the requests about one table."""

    catalog: RestSession
    url: str | None = None  # Unknown where a connector has loaded the table.
    token: str | None = None
    staging: Mapping[str, object] | None = None  # The request that staged it, if it is new.

    def load(self) -> Mapping[str, Any]:
        response = self.catalog.call("GET", f"{self.url}?snapshots=refs")
        if self.staging and response.status_code == HTTPStatus.NOT_FOUND:
            # Until its first commit, only staging it again brings new credentials.
            response = self.catalog.call("POST", str(self.url).rpartition("/")[0], self.staging)
        answer = self.catalog.answer(response)
        self.token = (answer.get("config") or {}).get("token")
        return dict(answer)

    def call(self, method: str, url: str, body: object = None, **options: Any) -> "Response":
        response = self.catalog.call(method, url, body, token=self.token, **options)
        if self.token and response.status_code in UNAUTHORIZED:
            self.load()
            return self.catalog.call(method, url, body, token=self.token, **options)
        return response


def delegated(
    table: TableSession, settings: Settings, answer: Mapping[str, Any], home: str | None
) -> CatalogAccess:
    """`answer` is like that to loading a table. What covers `home` serves any other location."""
    config = answer.get("config") or {}
    lease = _lease(answer, home)
    # What changes with each lease would keep every cache from hitting.
    is_replaced = any(key.startswith(_CREDENTIALS) for key in config)
    kept = {k: v for k, v in settings.items() if not (is_replaced and k.startswith(_CREDENTIALS))}
    kept |= {key: value for key, value in config.items() if not key.startswith(_CREDENTIALS)}
    of_table = lease.grant_for(home or "")
    everything = {**kept, **(of_table.keys if of_table else {})}
    vendor = _Vendor(table, everything, lease, home)
    lender = vendor if lease.grants or (vendor.endpoint and vendor.can_renew) else None
    return CatalogAccess(kept, lender, _signer(table, everything))


class _Vendor(Lender):
    def __init__(
        self, table: TableSession, settings: Settings, lease: Lease, home: str | None
    ) -> None:
        self._table, self._home = table, home
        told = {**settings, **{k: v for grant in lease.grants for k, v in grant.keys.items()}}
        endpoint = next(filter(None, (told.get(f"{key}endpoint") for key in _REFRESH)), None)
        self.endpoint = endpoint and table.catalog.url(endpoint)
        self._is_for_anywhere = not lease.grants or lease.grant_for("") is not None
        is_allowed = all(is_on(told, f"{key}enabled", True) for key in _REFRESH)
        source = self.endpoint or table.url
        self.can_renew = is_allowed and bool(source)
        # Without a source, only the keys say whose they are.
        keys = [] if self.can_renew else [grant.keys for grant in lease.grants]
        whose = {"catalog": table.catalog.fingerprint, "source": source, "home": home}
        super().__init__(digest(whose, *keys, dict.fromkeys(g.prefix for g in lease.grants)), lease)

    def lease(self) -> Lease:
        self._table.catalog.keep_alive()
        return super().lease()

    def _new_lease(self) -> Lease:
        catalog = self._table.catalog
        with catalog.explained():
            if self.endpoint:
                answer = catalog.answer(self._table.call("GET", self.endpoint))
            else:
                answer = self._table.load()
            lease = _lease(answer, self._home)
        if not lease.grants:
            raise ConfigError(
                f"The catalog {catalog.name!r} no longer hands out credentials for the table. "
                "Check your rights."
            )
        grants = list(lease.grants)
        if self._is_for_anywhere and not lease.grant_for(""):
            # They take the place of credentials that were for any location.
            grants.append(Grant("", grants[0].keys))
        return Lease(list(map(self._completed, grants)), lease.ends)

    def _completed(self, grant: Grant) -> Grant:
        """A renewal may bring only keys, where the first grant also named encryption, say."""
        # A grant for more locations than any before takes after the table's own.
        first = self._brought.grant_for(grant.prefix) or self._brought.grant_for(self._home or "")
        kept = (
            {k: v for k, v in first.keys.items() if not k.startswith(_CREDENTIALS)} if first else {}
        )
        return Grant(grant.prefix, {**kept, **grant.keys})


def _lease(answer: Mapping[str, Any], home: str | None) -> Lease:
    grants = [
        Grant(_canonical(each["prefix"]), catalog_keys(each["config"]))
        for each in answer.get("storage-credentials") or ()
    ]
    config = catalog_keys(answer.get("config") or {})
    elsewhere = {key: value for key, value in config.items() if key.startswith(_CREDENTIALS)}
    if home and (of_table := Lease(grants).grant_for(home)):
        elsewhere = dict(of_table.keys)
    if elsewhere:
        grants.append(Grant("", elsewhere))
    ends = (float(v) / 1000 for g in grants for k, v in g.keys.items() if k.startswith(_EXPIRY))
    return Lease(grants, min(ends, default=math.inf))


def _canonical(prefix: str) -> str:
    return paths.canonical(prefix) if paths.has_scheme(prefix) else prefix


class _RemoteSigner:
    def __init__(self, table: TableSession, url: str, config: Mapping[str, Any]) -> None:
        self._table, self._url, self._config = table, url, config
        self.fingerprint = digest({"catalog": table.catalog.fingerprint, "url": url}, config)
        self._kept: dict[object, tuple[float, tuple[str, Mapping[str, str]]]] = {}

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_kept": {}}

    def sign(
        self, method: str, url: str, region: str, headers: Mapping[str, str]
    ) -> tuple[str, Mapping[str, str]]:
        key, now = (method, url, region, *sorted(headers.items())), time.monotonic()
        if (kept := self._kept.get(key)) and now < kept[0]:
            return kept[1]
        sent = {"Host": urlsplit(url).netloc, **headers}
        request = {"provider": "s3", "method": method, "uri": url, "region": region}
        body = {
            **request,
            "headers": {name: [value] for name, value in sent.items()},
            "properties": self._config.get("properties") or {},
        }
        catalog, own = self._table.catalog, _joined(self._config.get("headers") or {})
        with catalog.explained():
            response = self._table.call("POST", self._url, body, headers=own)
            answer = catalog.answer(response)
            added = _joined(answer["headers"])
            added.pop("cache-control", None)
            signed = answer["uri"], added
        if response.headers.get("Cache-Control") == "private":
            if len(self._kept) >= _MOST_SIGNATURES:
                self._kept.clear()
            self._kept[key] = now + _SIGNATURE_SECONDS, signed
        return signed


def _signer(table: TableSession, settings: Settings) -> _RemoteSigner | None:
    if settings.get("s3.signer", _SIGNER) != _SIGNER:
        raise ICEBERG_AWS.refusal("s3.signer", f"The only signer that is known is {_SIGNER}.")
    if not is_on(settings, "s3.remote-signing-enabled", "s3.signer" in settings):
        return None
    base = settings.get("signer.uri") or settings.get("s3.signer.uri")
    if not (base or settings.get("uri")):
        raise ICEBERG_AWS.refusal("s3.remote-signing-enabled", "No catalog is named to sign.")
    names = ("signer.endpoint", "s3.signer.endpoint", "rest.remote-signing.endpoint")
    endpoint = next(filter(None, map(settings.get, names)), "v1/aws/s3/sign")
    config = json.loads(settings.get("rest.remote-signing.config") or "{}")
    return _RemoteSigner(table, table.catalog.url(endpoint, base), config)


def _joined(headers: Mapping[str, Sequence[str]]) -> dict[str, str]:
    return {name.lower(): ", ".join(values) for name, values in headers.items()}
