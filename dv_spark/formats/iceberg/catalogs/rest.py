"""Iceberg's REST catalog."""

from collections.abc import Callable, Mapping
from functools import partial
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

from dv_spark.formats.iceberg.catalogs.catalog import CommittingCatalog, Listing, Refusal
from dv_spark.formats.iceberg.catalogs.client import ClientCatalog
from dv_spark.formats.iceberg.catalogs.updates import Definition, Request, Update
from dv_spark.storage import paths
from dv_spark.storage.store import Store

if TYPE_CHECKING:
    from requests import Response

_SECONDS = 120
_TOKEN_EXPIRED = 419
_MAY_PASS = (HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS)
_TABLES = "namespaces/{namespace}/tables"
_TABLE = _TABLES + "/{table}"


class RestCatalog(ClientCatalog, CommittingCatalog):
    def _load(self, table: str) -> Listing | None:
        response = self._call("GET", _TABLE, table)
        if response.status_code == HTTPStatus.NOT_FOUND:
            return None
        if not response.ok:
            raise OSError(_described(response))
        answer = response.json()
        metadata = answer["metadata"]
        folder = paths.canonical(metadata["location"] + "/")
        covering = [
            credential
            for credential in answer.get("storage-credentials") or ()
            if folder.startswith(_prefix(credential["prefix"]))
        ]
        vended: Mapping[str, Any] = max(
            covering, key=lambda credential: len(credential["prefix"]), default={}
        )
        settings = dict(self.settings)
        for layer in (answer.get("config") or {}, vended.get("config", {})):
            if "s3.access-key-id" in layer:
                settings.pop("s3.session-token", None)
            settings |= layer
        return Listing(answer.get("metadata-location") or metadata["location"], settings, metadata)

    def create(self, table: str, definition: Definition, store_at: Callable[[str], Store]) -> None:
        namespace, _, name = table.rpartition(".")
        with self.explained(table):
            self._create_namespace(namespace)
            body = {"name": name, **definition.as_request()}
            response = self._call("POST", _TABLES, table, body)
            if not _succeeded(response) and response.status_code != HTTPStatus.CONFLICT:
                raise OSError(_described(response))

    def commit(self, table: str, store: Store, update: Update) -> Refusal | None:
        namespace, _, name = table.rpartition(".")
        identifier = {"identifier": {"namespace": namespace.split("."), "name": name}}
        with self.explained(table):
            response = self._call("POST", _TABLE, table, {**identifier, **update.as_request()})
            status = response.status_code
            if _succeeded(response) and _holds_snapshot(response, update.snapshot_id):
                return None
            if not 300 <= status < 500 or status == HTTPStatus.REQUEST_TIMEOUT:
                raise OSError(_described(response))
        return Refusal(_described(response), status in _MAY_PASS)

    def _call(
        self, method: str, endpoint: str, table: str, body: Request | None = None
    ) -> "Response":
        url = self._client.url(endpoint, **self._client._split_identifier_for_path(table))
        # A redirected POST would arrive as a GET, and be answered as if it had succeeded.
        options = {"json": body, "timeout": _SECONDS, "allow_redirects": method == "GET"}
        send: Callable[[], Response]
        send = partial(self._client._session.request, method, url, **options)
        response: Response = send()
        if response.status_code in (HTTPStatus.UNAUTHORIZED, _TOKEN_EXPIRED):
            self._client._refresh_token()
            response = send()
        return response


def _succeeded(response: "Response") -> bool:
    return response.status_code < 300


def _holds_snapshot(response: "Response", snapshot_id: int) -> bool:
    """A proxy's own page, say, is no proof of a commit."""
    try:
        snapshots = response.json()["metadata"]["snapshots"]
        return any(snapshot["snapshot-id"] == snapshot_id for snapshot in snapshots)
    except (LookupError, TypeError, ValueError):
        return False


def _described(response: "Response") -> str:
    return f"HTTP {response.status_code}: {response.text[:300]}"


def _prefix(prefix: str) -> str:
    return paths.canonical(prefix) if paths.has_scheme(prefix) else prefix
