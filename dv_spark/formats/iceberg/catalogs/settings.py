"""Translates catalog settings: Spark's into pyiceberg's, and Iceberg's storage keys into s3fs's."""

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from dv_spark.errors import ConfigError
from dv_spark.formats.spark_catalogs import METASTORE_KEYS, SPARK_PREFIX

_OWN_S3A = "hadoop.fs.s3a."
_TYPES_BY_CLASS = {
    "GlueCatalog": "glue",
    "HadoopCatalog": "hadoop",
    "HiveCatalog": "hive",
    "JdbcCatalog": "jdbc",
    "RESTCatalog": "rest",
}
_LIBPQ_KEYS = ("sslmode", "sslrootcert", "sslcert", "sslkey", "options")
_DRIVERS = {"postgresql": "postgresql+psycopg2", "mysql": "mysql+pymysql"}


def from_spark(name: str, conf: Mapping[str, str]) -> dict[str, str]:
    prefix = f"{SPARK_PREFIX}{name}."
    settings = {k.removeprefix(prefix): v for k, v in conf.items() if k.startswith(prefix)}
    kind = settings.get("type", "hive").lower()
    if implementation := settings.pop("catalog-impl", None):
        kind = _TYPES_BY_CLASS.get(implementation.rpartition(".")[2], implementation)
    if kind not in _TYPES_BY_CLASS.values():
        raise ConfigError(
            f"The catalog {name!r} is of the kind {kind!r}, which only the JVM can reach. "
            "Use its REST endpoint, or give the table's metadata file."
        )
    if kind == "hive" and "uri" not in settings:
        for key in METASTORE_KEYS:
            settings |= {"uri": conf[key]} if key in conf else {}
    if kind == "jdbc":
        kind, settings["uri"] = "sql", _sqlalchemy_url(name, settings)
        settings["init_catalog_tables"] = "false"
    return {**settings, "type": kind}


def _sqlalchemy_url(name: str, settings: Mapping[str, str]) -> str:
    match = re.fullmatch(r"jdbc:(\w+):([^?]*)\??(.*)", settings.get("uri", ""))
    if match and match[1] == "sqlite":
        file = match[2].removeprefix("file:")
        if not os.path.exists(file):  # Connecting would create it.
            raise ConfigError(f"The catalog {name!r} is in {file!r}, which does not exist.")
        return f"sqlite:///{file}"
    if not match or match[1] not in _DRIVERS:
        raise ConfigError(
            f"The JDBC catalog {name!r} is not on SQLite, PostgreSQL or MySQL. "
            "Pass a pyiceberg catalog as catalog=."
        )
    query = {k.removeprefix("jdbc."): v for k, v in settings.items() if k.startswith("jdbc.")}
    query |= dict(parse_qsl(match[3]))
    login = ":".join(quote(query[key], "") for key in ("user", "password") if key in query)
    if query.get("ssl") == "true":
        query.setdefault("sslmode", "verify-full")
    carried = {k: v for k, v in query.items() if k in _LIBPQ_KEYS and match[1] == "postgresql"}
    if "currentSchema" in query and match[1] == "postgresql":
        carried["options"] = f"-csearch_path={query.pop('currentSchema')}"
    for key in query.keys() - carried.keys() - {"schema-version"}:
        is_implied = key == "ssl" and match[1] == "postgresql"
        if (
            re.search("ssl|tls|schema|options", key, re.I)
            and not is_implied
            and query[key] != "false"
        ):
            raise ConfigError(
                f"The JDBC catalog {name!r} sets {key}, which has no equal outside the JVM. "
                "Pass a pyiceberg catalog as catalog=."
            )
    tls = urlencode(carried)
    address = match[2].removeprefix("//")
    return f"{_DRIVERS[match[1]]}://{login}{'@' if login else ''}{address}{'?' if tls else ''}{tls}"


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
    own = {k.removeprefix(_OWN_S3A): v for k, v in settings.items() if k.startswith(_OWN_S3A)}
    return own | {key: value for key, value in keys.items() if value}
