"""Iceberg's REST catalog."""

import json
import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

from dv_spark.errors import ConfigError
from dv_spark.formats.iceberg.catalogs.catalog import (
    CommittingCatalog,
    Listing,
    Refusal,
    Settings,
    refusal_by,
)
from dv_spark.formats.iceberg.catalogs.metadata_files import first_properties, staged
from dv_spark.formats.iceberg.catalogs.rest_access import TableSession, delegated
from dv_spark.formats.iceberg.catalogs.rest_session import RestSession
from dv_spark.formats.iceberg.catalogs.updates import Definition, Request, Update
from dv_spark.storage.keys.iceberg_rest import ANY_CATALOG, REST
from dv_spark.storage.store import Store

if TYPE_CHECKING:
    from requests import Response

_SIGN = "/v1/{prefix}/namespaces/{namespace}/tables/{table}/sign"
# How servers that cannot stage a table say so.
_CANNOT_STAGE = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.NOT_ACCEPTABLE,
    HTTPStatus.UNPROCESSABLE_ENTITY,
    HTTPStatus.NOT_IMPLEMENTED,
)
_log = logging.getLogger("dv_spark")


class RestCatalog(CommittingCatalog):
    def __init__(self, name: str, settings: Settings, client: Any = None) -> None:
        """`client` is the user's own pyiceberg catalog, which has fetched the server's settings."""
        endpoints = getattr(client, "_supported_endpoints", ())
        if client is None:
            settings, endpoints = _configured(name, settings)
        super().__init__(name, settings)
        self._signs_by_table = any(str(each).endswith(_SIGN) for each in endpoints)
        self._session = _session(name, settings, client)
        self._tables: dict[str, TableSession] = {}

    def _load(self, table: str) -> Listing | None:
        response = self._session.call("GET", self._table_url(table))
        if response.status_code == HTTPStatus.NOT_FOUND:
            return None
        return self._listing(table, self._session.answer(response))

    def _listing(
        self, table: str, answer: Mapping[str, Any], staging: Request | None = None
    ) -> Listing:
        url, metadata, config = (
            self._table_url(table),
            answer["metadata"],
            answer.get("config") or {},
        )
        restrictions = {"read-restrictions": answer.get("read-restrictions") or {}}
        for section in (ANY_CATALOG, REST):
            section.check({**self.settings, **config, **restrictions}, listed_only=True)
        settings, signing = dict(self.settings), answer.get("remote-signing-config")
        if signing is not None or self._signs_by_table:
            settings["rest.remote-signing.endpoint"] = f"{url}/sign"
            settings["rest.remote-signing.config"] = json.dumps(signing or {})
        session = TableSession(self._session, url, config.get("token"), staging)
        self._tables[table] = session
        access = delegated(session, settings, answer, metadata["location"] + "/")
        return Listing(answer.get("metadata-location") or metadata["location"], access, metadata)

    def stage(self, table: str, definition: Definition, dry_run: bool) -> Listing | None:
        """The server picks the location and the fields' ids, and may hand out credentials."""
        url = f"{self._namespace_url(table)}/tables"
        request = definition.as_request(first_properties(self, definition))
        request = {"name": table.rpartition(".")[2], **request}
        if dry_run:  # Some servers keep a record of what they stage.
            return staged(self, definition, f"/{quote(table, safe='')}")
        with self.explained(table):
            staging = {**request, "stage-create": True}
            response = self._session.call("POST", url, staging)
            if response.status_code == HTTPStatus.NOT_FOUND:
                self._create_namespace(table)
                response = self._session.call("POST", url, staging)
            if response.status_code in _CANNOT_STAGE:
                self._create_namespace(table)
                self._add(url, request)
                _log.warning(
                    "The catalog %r stages no tables, so %r starts empty.", self.name, table
                )
                return None
            if response.status_code == HTTPStatus.CONFLICT:
                return None
            answer = self._session.answer(response)
            staging["location"] = answer["metadata"]["location"]
            return self._listing(table, answer, staging)

    def register(self, table: str, store: Store, update: Update) -> Refusal | None:
        try:
            self._create_namespace(table)
        except Exception as error:
            return refusal_by(error)
        return self.commit(table, store, update)

    def commit(self, table: str, store: Store, update: Update) -> Refusal | None:
        *namespace, name = table.split(".")
        body = {"identifier": {"namespace": namespace, "name": name}, **update.as_request()}
        with self.explained(table):
            url = self._table_url(table)
            response = self._tables[table].call("POST", url, body, changes_table=True)
            status = response.status_code
            if status < 300 and _holds_snapshot(response, update.snapshot_id):
                return None
            if not 300 <= status < 500 or status == HTTPStatus.REQUEST_TIMEOUT:
                raise OSError(self._session.described(response))
        return Refusal(self._session.described(response), status == HTTPStatus.CONFLICT)

    def _create_namespace(self, table: str) -> None:
        url = self._namespace_url(table)
        if self._session.call("GET", url).status_code == HTTPStatus.NOT_FOUND:
            self._add(
                url.rpartition("/")[0], {"namespace": table.split(".")[:-1], "properties": {}}
            )

    def _add(self, url: str, body: Mapping[str, object]) -> None:
        response = self._session.call("POST", url, body, changes_table=True)
        if response.status_code >= 300 and response.status_code != HTTPStatus.CONFLICT:
            raise OSError(self._session.described(response))

    def _namespace_url(self, table: str) -> str:
        namespace = [quote(part, safe="") for part in table.split(".")[:-1]]
        if not namespace:
            raise ConfigError(f"Give {table!r} as namespace.name.")
        separator = quote(unquote(self.settings.get("namespace-separator") or "%1F"), safe="")
        parts = ("v1", self.settings.get("prefix", "").strip("/"), "namespaces")
        return self._session.url(f"{'/'.join(filter(None, parts))}/{separator.join(namespace)}")

    def _table_url(self, table: str) -> str:
        return f"{self._namespace_url(table)}/tables/{quote(table.rpartition('.')[2], safe='')}"


def _session(name: str, settings: Settings, client: Any = None) -> RestSession:
    """As in Iceberg's and pyiceberg's catalogs, a `credential` wins over a `token`."""
    unused = "token" if settings.get("credential") else None
    return RestSession(name, {k: v for k, v in settings.items() if k != unused}, client)


def _configured(name: str, settings: Settings) -> tuple[Settings, list[str]]:
    """With the server's defaults and overrides, and the endpoints that it names."""
    if not settings.get("uri"):
        raise ConfigError(f"The REST catalog {name!r} has no uri. Set it.")
    session, warehouse = _session(name, settings), settings.get("warehouse")
    query = f"?warehouse={quote(warehouse, safe='')}" if warehouse else ""
    answer = session.answer(session.call("GET", session.url(f"v1/config{query}")))
    merged = {**(answer.get("defaults") or {}), **settings, **(answer.get("overrides") or {})}
    return {k: v for k, v in merged.items() if v is not None}, answer.get("endpoints") or []


def _holds_snapshot(response: "Response", snapshot_id: int) -> bool:
    """A proxy's own page, say, is no proof of a commit."""
    try:
        snapshots = response.json()["metadata"]["snapshots"]
        return any(snapshot["snapshot-id"] == snapshot_id for snapshot in snapshots)
    except (LookupError, TypeError, ValueError):
        return False
