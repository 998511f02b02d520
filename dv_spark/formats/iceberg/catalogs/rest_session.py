"""Sends requests to a REST catalog, from the driver or from an executor.

pyiceberg's client has no timeouts, does not back off, cannot be pickled, and is not installed
wherever the flag is on.
"""

from __future__ import annotations

import json
import logging
import os
import random
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from http import HTTPStatus
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, quote, quote_plus
from weakref import WeakKeyDictionary

from dv_spark.errors import CatalogBusyError
from dv_spark.formats.iceberg.catalogs import rest_auth
from dv_spark.formats.iceberg.catalogs.catalog import Settings, explained
from dv_spark.formats.iceberg.catalogs.rest_tokens import Tokens, given_token
from dv_spark.storage.aws.identity import from_environment
from dv_spark.storage.aws.values import below
from dv_spark.storage.fingerprints import digest
from dv_spark.storage.secrets import scrub

if TYPE_CHECKING:
    from requests import Response

UNAUTHORIZED = (HTTPStatus.UNAUTHORIZED, 419)
_OWN_KEYS = (
    "uri",
    "ssl",
    "auth",
    "credential",
    "oauth2-server-uri",
    "scope",
    "audience",
    "resource",
)
_OWN_PREFIXES = ("token", "header.", "rest.auth.", "rest.client.", "gcp.auth.")
_SIGNING_PREFIXES = ("rest.", "client.", "http-client.")
_PASSING = (HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.GATEWAY_TIMEOUT)
_TIMEOUT_MS = 120_000
_RETRIES = 5
_FIRST_PAUSE_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 60.0
_log = logging.getLogger("dv_spark")
# A user's own client may be logged in by means that its settings do not show.
_ids_of_clients: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


class RestSession:
    """Holds only settings, so it can travel. The connections and the token are the process's."""

    def __init__(self, name: str, settings: Settings, client: Any = None) -> None:
        """`client` is a user's own pyiceberg catalog, which then authenticates on the driver."""
        prefixes = _OWN_PREFIXES + _SIGNING_PREFIXES * rest_auth.is_signed(settings)
        own = (key for key in settings if key in _OWN_KEYS or key.startswith(prefixes))
        self.name, self.settings, self._client = name, {k: settings[k] for k in own}, client
        self.environment, self.token = from_environment(), given_token(settings)
        of_client = client and _ids_of_clients.setdefault(client, uuid.uuid4().hex)
        self.fingerprint = digest(self.settings, self.environment, {"client": of_client})
        self._has_foreign_session = "botocore_session" in settings

    def __getstate__(self) -> dict[str, object]:
        # An executor that starts late would find the first token expired.
        return {**vars(self), "_client": None, "token": self._link.tokens.token}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._link.tokens.offer(self.token)

    def url(self, endpoint: str, base: str | None = None) -> str:
        is_whole = endpoint.lower().startswith(("http://", "https://"))
        root = (base or self.settings["uri"]).rstrip("/")
        return endpoint if is_whole else f"{root}/{endpoint.lstrip('/')}"

    def keep_alive(self) -> None:
        """For a job that may need the catalog later."""
        self._link.tokens.keep_alive()

    @contextmanager
    def explained(self) -> Iterator[None]:
        with explained(self.name, "", self.settings):
            yield

    def call(
        self,
        method: str,
        url: str,
        body: object = None,
        *,
        changes_table: bool = False,
        headers: Mapping[str, str] | None = None,
        token: str | None = None,
    ) -> Response:
        """`token` takes the place of the session's own. Raises if the catalog stays busy."""
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json", **(headers or {})}
        send = partial(self._authenticated, token, method, url, data=data, headers=headers)
        return self.patiently(send, changes_table)

    def patiently(self, send: Callable[[], Response], changes_table: bool = False) -> Response:
        retries = int(self.settings.get("rest.client.max-retries", _RETRIES))
        for attempt in range(retries + 1):
            response = send() if changes_table else _on_a_live_connection(send)
            status = response.status_code
            # After any other status, the change may have been made.
            is_passing = status in _PASSING and not changes_table
            if status != HTTPStatus.TOO_MANY_REQUESTS and not is_passing:
                return response
            if attempt < retries:
                pause = _pause(response, attempt)
                _log.warning(
                    "The catalog %r is busy (HTTP %d). Retry %d of %d follows in %.1f s.",
                    *(self.name, status, attempt + 1, retries, pause),
                )
                time.sleep(pause)
        raise CatalogBusyError(
            f"The catalog {self.name!r} stayed busy through {retries + 1} tries "
            f"({self.described(response)}). Retry later, or raise its rest.client.max-retries."
        )

    def answer(self, response: Response) -> Any:
        if not response.ok:
            raise OSError(self.described(response))
        return response.json()

    def described(self, response: Response) -> str:
        """A server may quote what it was sent."""
        request, secret = response.request, self.settings.get("credential", "").partition(":")[2]
        form = dict(parse_qsl(request.body)) if isinstance(request.body, str) else {}
        sent = dict(request.headers)
        hidden = self.settings, form, sent, {"secret": secret, "encoded secret": quote_plus(secret)}
        return f"HTTP {response.status_code}: {scrub(response.text, *hidden)[:300]}"

    def send(self, method: str, url: str, **request: Any) -> Response:
        limits = (f"rest.client.{kind}-timeout-ms" for kind in ("connection", "socket"))
        timeout = tuple(float(self.settings.get(key, _TIMEOUT_MS)) / 1000 for key in limits)
        http = self._client._session if self._client else self._link.http
        # The environment's proxies and certificates would win over the session's.
        request["proxies"] = dict(http.proxies)
        if isinstance(http.verify, str):
            request["verify"] = http.verify
        # A redirected POST would arrive as a GET, and be answered as if it had succeeded.
        response: Response = http.request(
            method, url, timeout=timeout, allow_redirects=method == "GET", **request
        )
        return response

    def _authenticated(self, token: str | None, method: str, url: str, **request: Any) -> Response:
        send, link = partial(self.send, method, url, **request), self._link
        if self._client:
            if not (token or self.settings.get("credential") or self.settings.get("auth")):
                # pyiceberg would go on with the bare token that it was given.
                token = link.tokens.exchanged()
            response = send(auth=token and partial(_with_header, f"Bearer {token}"))
            if response.status_code in UNAUTHORIZED and not token:
                self._client._refresh_token()
                return send()
            return response
        if self._has_foreign_session and link.sign:
            raise OSError("its botocore_session cannot travel to executors")
        if token or link.authorization is None:
            own = token or link.tokens.current()
            response = send(auth=partial(link.authorized, own and f"Bearer {own}"))
            if response.status_code in UNAUTHORIZED and not token and link.tokens.replace(own):
                return send(auth=partial(link.authorized, f"Bearer {link.tokens.current()}"))
            return response
        return send(auth=partial(link.authorized, link.authorization()))

    @property
    def _link(self) -> _Link:
        return _shared(_Link(os.getpid(), self.fingerprint, self))


@dataclass(frozen=True, repr=False)
class _Link:
    """One process's connection to one catalog."""

    pid: int
    fingerprint: str
    session: RestSession = field(compare=False)

    @cached_property
    def http(self) -> Any:
        import requests

        http, settings = requests.Session(), self.session.settings
        http.headers["X-Iceberg-Access-Delegation"] = "vended-credentials"
        http.headers.update(below(settings, "header."))
        ssl = settings.get("ssl") or {}
        http.verify, client = ssl.get("cabundle", True), ssl.get("client") or {}
        http.cert = (client["cert"], client["key"]) if "key" in client else client.get("cert")
        if (proxy := below(settings, "rest.client.proxy.")).get("hostname"):
            login = ":".join(quote(proxy.get(k, ""), "") for k in ("username", "password"))
            user = f"{login}@" if "username" in proxy else ""
            address = f"http://{user}{proxy['hostname']}:{proxy['port']}"
            http.proxies = {"http": address, "https": address}
        return http

    @cached_property
    def tokens(self) -> Tokens:
        return Tokens(self.session.settings, self.session.token, self._ask_for_token)

    @cached_property
    def authorization(self) -> Callable[[], str | None] | None:
        return rest_auth.authorization(self.session.settings)

    @cached_property
    def sign(self) -> Callable[[Any], None] | None:
        session = self.session
        if not rest_auth.is_signed(session.settings):
            return None
        return rest_auth.signer(session.settings, session.environment)

    def authorized(self, header: str | None, request: Any) -> Any:
        _with_header(header, request)
        if self.sign:
            self.sign(request)
        return request

    def _ask_for_token(self, form: Mapping[str, str], bearer: str | None) -> Mapping[str, Any]:
        session = self.session
        url = session.url(session.settings.get("oauth2-server-uri") or "v1/oauth/tokens")
        auth = partial(_with_header, bearer and f"Bearer {bearer}")
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        send = partial(session.send, "POST", url, data=form, auth=auth, headers=headers)
        with session.explained():
            return dict(session.answer(session.patiently(send)))


@lru_cache(maxsize=32)
def _shared(link: _Link) -> _Link:
    return link


def _on_a_live_connection(send: Callable[[], Response]) -> Response:
    """One that has lain idle since the last renewal may have been dropped on the way."""
    import requests

    try:
        return send()
    except requests.ConnectionError as error:
        if isinstance(error, requests.Timeout):
            raise
    return send()


def _with_header(header: str | None, request: Any) -> Any:
    if header:
        request.headers["Authorization"] = header
    return request


def _pause(response: Response, attempt: int) -> float:
    asked = response.headers.get("Retry-After", "")
    own = _FIRST_PAUSE_SECONDS * 2 ** min(attempt, 10) * random.uniform(0.75, 1.25)
    return min(float(asked) if asked.isdecimal() else own, _LONGEST_PAUSE_SECONDS)
