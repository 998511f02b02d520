"""The OAuth token with which one process talks to a REST catalog."""

import base64
import json
import logging
import math
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from dv_spark.errors import DvError
from dv_spark.formats.iceberg.catalogs.catalog import Settings
from dv_spark.storage.leases import renewal_time, retry_time

_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
_ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"
_NOT_RENEWED = "The catalog's token will expire, and was not renewed. %s"
_log = logging.getLogger("dv_spark")

# Posts a form to the OAuth server, with a bearer token or none, and returns its answer.
Ask = Callable[[Mapping[str, str], str | None], Mapping[str, Any]]


@dataclass(frozen=True, repr=False)
class Token:
    text: str
    due: float  # When to renew it, in seconds since 1970.
    obtained: float = -math.inf  # The one in the settings is older than any other.

    @classmethod
    def lasting(cls, text: str, seconds: float | None) -> "Token":
        now = time.time()
        ends = now + seconds if seconds else _expiry_of_jwt(text)
        return cls(text, renewal_time(now, ends))


def given_token(settings: Settings) -> Token | None:
    lifetime = float(settings.get("token-expires-in-ms", 0)) / 1000
    return Token.lasting(settings["token"], lifetime) if settings.get("token") else None


def is_on(settings: Settings, key: str, default: bool = False) -> bool:
    return str(settings.get(key, default)).strip().lower() == "true"


class Tokens:
    """A `credential` buys new tokens at any time. A bare token must be exchanged while it holds."""

    def __init__(self, settings: Settings, token: Token | None, ask: Ask) -> None:
        self._settings, self.token, self._ask = settings, token, ask
        self._lock = threading.Lock()
        self._credential = settings.get("credential")
        self._renews = is_on(settings, "token-refresh-enabled", True)
        self._exchanges = self._renews and is_on(settings, "token-exchange-enabled", True)

    def current(self) -> str | None:
        self.keep_alive()
        with self._lock:
            if self._credential and self.token is None:
                self.token = self._bought()
            elif self._credential and self._renews and self.token and time.time() >= self.token.due:
                try:
                    self.token = self._bought()
                except DvError as error:
                    _log.warning(_NOT_RENEWED, error)
                    self.token = replace(self.token, due=retry_time())
            return self.token.text if self.token else None

    def exchanged(self) -> str | None:
        """What has taken the place of a bare token, if anything has."""
        token = self.current()
        return None if token == self._settings.get("token") else token

    def offer(self, brought: Token | None) -> None:
        """A worker that was idle has missed the time to exchange its own."""
        if brought and (self.token is None or brought.obtained > self.token.obtained):
            self.token = brought

    def replace(self, refused: str | None) -> bool:
        """Whether there is now another token than the one that the catalog has turned down."""
        with self._lock:
            if self.token and self.token.text == refused and self._credential and self._renews:
                self.token = self._bought()
            return self.token is not None and self.token.text != refused

    def keep_alive(self) -> None:
        if self._credential or not (self._exchanges and self.token):
            return
        with self._lock:
            if time.time() < self.token.due:
                return
            form = {"subject_token": self.token.text, "subject_token_type": _ACCESS_TOKEN}
            try:
                self.token = self._obtained({"grant_type": _EXCHANGE, **form}, self.token.text)
            except DvError as error:
                _log.warning(_NOT_RENEWED, error)
                self.token = replace(self.token, due=math.inf)

    def _bought(self) -> Token:
        client, colon, secret = str(self._credential).partition(":")
        login = (
            {"client_id": client, "client_secret": secret} if colon else {"client_secret": client}
        )
        return self._obtained({"grant_type": "client_credentials", **login}, None)

    def _obtained(self, form: Mapping[str, str], bearer: str | None) -> Token:
        names = filter(self._settings.get, ("scope", "audience", "resource"))
        wishes = {"scope": "catalog"} | {name: self._settings[name] for name in names}
        answer = self._ask({**wishes, **form}, bearer)
        token = Token.lasting(answer["access_token"], float(answer.get("expires_in") or 0))
        return replace(token, obtained=time.time())


def _expiry_of_jwt(token: str) -> float:
    try:
        return float(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"])
    except (LookupError, TypeError, ValueError):  # It is opaque.
        return math.inf
