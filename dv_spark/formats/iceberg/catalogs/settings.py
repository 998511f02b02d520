"""Translates Spark's settings of a catalog into pyiceberg's."""

import os
import re
from collections.abc import Mapping
from urllib.parse import parse_qsl, quote, urlencode

from dv_spark.errors import ConfigError
from dv_spark.formats.spark_catalogs import METASTORE_CATALOG_KEYS, METASTORE_KEYS, SPARK_PREFIX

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
    if kind == "hive":
        for key in filter(conf.get, METASTORE_CATALOG_KEYS):
            settings.setdefault(METASTORE_CATALOG_KEYS[0], conf[key])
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
