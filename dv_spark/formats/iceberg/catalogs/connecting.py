"""Picks the adapter for the catalog that a user names or gives."""

from collections.abc import Mapping
from typing import Any

from dv_spark.errors import ConfigError
from dv_spark.formats.iceberg.catalogs.aws_session import aws_session
from dv_spark.formats.iceberg.catalogs.catalog import Catalog, Settings, explained, is_a
from dv_spark.formats.iceberg.catalogs.client import ClientCatalog
from dv_spark.formats.iceberg.catalogs.glue import GlueCatalog
from dv_spark.formats.iceberg.catalogs.hadoop import HadoopCatalog
from dv_spark.formats.iceberg.catalogs.hive import HiveCatalog
from dv_spark.formats.iceberg.catalogs.rest import RestCatalog
from dv_spark.formats.iceberg.catalogs.settings import from_spark
from dv_spark.formats.iceberg.catalogs.sql import SqlCatalog
from dv_spark.formats.spark_catalogs import is_spark_catalog
from dv_spark.storage.aws.from_iceberg import of_service
from dv_spark.storage.aws.identity import from_environment
from dv_spark.storage.keys.iceberg_aws import ICEBERG_AWS
from dv_spark.storage.keys.iceberg_rest import ANY_CATALOG, REST

# By the module and the name of pyiceberg's class.
_ADAPTERS: dict[tuple[str, str], type[ClientCatalog]] = {
    ("pyiceberg.catalog.sql", "SqlCatalog"): SqlCatalog,
    ("pyiceberg.catalog.glue", "GlueCatalog"): GlueCatalog,
    ("pyiceberg.catalog.hive", "HiveCatalog"): HiveCatalog,
}
_JAVAS_IDENTITY = ("client.assume-role.arn", "client.factory", "client.credentials-provider")
_UNKNOWN_TO_PYICEBERG = (*_JAVAS_IDENTITY, "client.role-arn", "http-client.proxy-endpoint")
# Other sections have these.
_OF_OTHERS = (
    "s3.",
    "client.",
    "http-client.",
    "glue.",
    "kms.",
    "gcs.",
    "adls.",
    "hdfs.",
    "hadoop.",
)


def connect(catalog: object, spark_conf: Mapping[str, str]) -> Catalog:
    """Takes a pyiceberg catalog, or a name in Spark's or pyiceberg's settings."""
    if not isinstance(catalog, str):
        if not hasattr(catalog, "name"):
            raise ConfigError("Give catalog= as a pyiceberg catalog, or as the name of a catalog.")
        return _given(catalog)
    settings = from_spark(catalog, spark_conf) if is_spark_catalog(catalog, spark_conf) else {}
    if settings.get("type") == "hadoop":
        ANY_CATALOG.check(settings, listed_only=True)
        return HadoopCatalog(catalog, settings)
    with explained(catalog, "", settings):
        from pyiceberg.utils.config import Config, merge_config

        merged = merge_config(Config().get_catalog_config(catalog) or {}, dict(settings))
    with explained(catalog, "", merged):
        return _named(catalog, merged)


def _named(name: str, settings: Settings) -> Catalog:
    ANY_CATALOG.check(settings, listed_only=True)
    is_http = str(settings.get("uri")).startswith("http") and "py-catalog-impl" not in settings
    kind = str(settings.get("type") or ("rest" if is_http else "")).lower()
    if kind == "rest":
        # The server has the last word on who plans scans.
        others = (*_OF_OTHERS, "table-", "view-", "scan-planning-mode")
        own = (k for k in settings if not (k.startswith(others) or ANY_CATALOG.row_of(k)))
        REST.check({key: settings[key] for key in own})
        return RestCatalog(name, settings)
    from pyiceberg.catalog import load_catalog

    if kind == "glue":
        return _adapted(load_catalog(name, **_for_glue(settings)))
    if "dynamodb" in f"{kind} {settings.get('py-catalog-impl')}":
        _refuse_javas_identity(settings)  # Making the client sends its first request.
    return _given(load_catalog(name, **settings))


def _given(client: Any) -> Catalog:
    settings = getattr(client, "properties", {})
    ANY_CATALOG.check(settings, listed_only=True)
    with explained(client.name, "", settings):
        if is_a(client, "pyiceberg.catalog.glue", "GlueCatalog"):
            ICEBERG_AWS.check(of_service(settings, "glue"))
            if any(map(settings.get, _UNKNOWN_TO_PYICEBERG)) and "botocore_session" not in settings:
                made = client.glue.meta
                where = {"glue.endpoint": made.endpoint_url, "glue.region": made.region_name}
                client = type(client)(client.name, **_for_glue({**where, **settings}))
        if is_a(client, "pyiceberg.catalog.dynamodb", "DynamoDbCatalog"):
            _refuse_javas_identity(settings)
        return _adapted(client)


def _refuse_javas_identity(settings: Settings) -> None:
    if key := next(filter(settings.get, _JAVAS_IDENTITY), None):
        raise ICEBERG_AWS.refusal(key, "pyiceberg's client of DynamoDB does not follow it.")


def _for_glue(settings: Settings) -> dict[str, Any]:
    """pyiceberg's own client of Glue knows neither roles nor providers."""
    ICEBERG_AWS.check(of_service(settings, "glue"))
    session = aws_session(settings, "glue", from_environment())
    from botocore.config import Config
    from pyiceberg.catalog.glue import _register_glue_catalog_id_with_glue_client

    retries = {"mode": settings.get("glue.retry-mode", "standard")}
    retries["max_attempts"] = int(settings.get("glue.max-retries", 10))
    glue = session.create_client(
        "glue", endpoint_url=settings.get("glue.endpoint"), config=Config(retries=retries)
    )
    if catalog_id := settings.get("glue.id"):
        _register_glue_catalog_id_with_glue_client(glue, catalog_id)
    return {**settings, "client": glue}


def _adapted(client: Any) -> Catalog:
    if is_a(client, "pyiceberg.catalog.rest", "RestCatalog"):
        return RestCatalog(client.name, client.properties, client)
    fitting = (adapter for kind, adapter in _ADAPTERS.items() if is_a(client, *kind))
    return next(fitting, ClientCatalog)(client)
