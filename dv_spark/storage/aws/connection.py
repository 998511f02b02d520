"""The pool, retries, timeouts and proxy of a client of AWS."""

from typing import Any
from urllib.parse import quote

from dv_spark.storage.aws.values import Keys, is_true, number, seconds


def client_config(keys: Keys) -> dict[str, Any]:
    """The arguments of botocore's `Config` that hold for any service."""
    config: dict[str, Any] = {}
    if "connection.maximum" in keys:
        config["max_pool_connections"] = number(keys, "connection.maximum")
    if "attempts.maximum" in keys:
        config["retries"] = {"max_attempts": number(keys, "attempts.maximum")}
    for name, limits in (
        ("connect_timeout", ["connection.establish.timeout"]),
        ("read_timeout", ["connection.timeout", "connection.request.timeout"]),
    ):
        # Zero stands for no limit.
        if given := list(filter(None, (seconds(keys, key) for key in limits if key in keys))):
            config[name] = min(given)
    if proxy := keys.get("proxy.url") or _proxy(keys):
        config["proxies"] = {"http": proxy, "https": proxy}
    return config


def _proxy(keys: Keys) -> str | None:
    if "proxy.host" not in keys:
        return None
    scheme = "https" if is_true(keys, "proxy.ssl.enabled") else "http"
    login = ":".join(quote(keys.get(f"proxy.{k}", ""), "") for k in ("username", "password"))
    user = f"{login}@" if "proxy.username" in keys else ""
    port = f":{number(keys, 'proxy.port')}" if "proxy.port" in keys else ""
    return f"{scheme}://{user}{keys['proxy.host']}{port}"
