"""Looks a table up in a catalog.

pyiceberg connects and authenticates, but its `load_table` is avoided for the catalogs known here:
it cannot parse every v3 schema, and it reads the metadata file without the user's storage options.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from dv_spark.errors import ConfigError, DvError, MissingFileError
from dv_spark.formats.iceberg.catalogs import settings as catalog_settings
from dv_spark.formats.spark_catalogs import is_spark_catalog
from dv_spark.storage import paths
from dv_spark.storage.secrets import scrub

_REST_SECONDS = 120


@dataclass(frozen=True, repr=False)
class Listing:
    """Where a table is: its metadata file, or for a Hadoop catalog its folder."""

    location: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    metadata: Mapping[str, Any] | None = None
    catalog: Any = None
    table: str = ""


def connect(catalog: Any, spark_conf: Mapping[str, str]) -> Any:
    """The pyiceberg catalog of that name, or the one given."""
    if not isinstance(catalog, str):
        if not hasattr(catalog, "name"):
            raise ConfigError("Give catalog= as a pyiceberg catalog, or as the name of a catalog.")
        return catalog
    settings = _spark_settings(catalog, spark_conf)
    with explained(catalog, "", settings):
        from pyiceberg.catalog import load_catalog

        return load_catalog(catalog, **settings)


def _spark_settings(catalog: Any, spark_conf: Mapping[str, str]) -> Mapping[str, str]:
    is_sparks = isinstance(catalog, str) and is_spark_catalog(catalog, spark_conf)
    return catalog_settings.from_spark(catalog, spark_conf) if is_sparks else {}


def look_up(catalog: Any, table: str, spark_conf: Mapping[str, str]) -> Listing:
    settings = _spark_settings(catalog, spark_conf)
    if settings.get("type") == "hadoop":
        warehouse = paths.from_user(settings.get("warehouse", ""))
        return Listing("/".join([warehouse, *table.split(".")]), settings)
    catalog = connect(catalog, spark_conf)
    with explained(catalog.name, table, catalog.properties):
        return replace(_in_catalog(catalog, table), catalog=catalog, table=table)


def _in_catalog(catalog: Any, table: str) -> Listing:
    kinds = [kind.__name__ for kind in type(catalog).__mro__]
    if "RestCatalog" in kinds:
        return _in_rest(catalog, table)
    locate = next((_LOCATORS[kind] for kind in kinds if kind in _LOCATORS), None)
    if locate is None:
        loaded = catalog.load_table(table)
        return Listing(loaded.metadata_location, loaded.io.properties)
    if location := locate(catalog, table):
        return Listing(location, catalog.properties)
    raise _absent(catalog.name, table)


def call_rest(catalog: Any, method: str, endpoint: str, table: str, body: Any = None) -> Any:
    url = catalog.url(endpoint, **catalog._split_identifier_for_path(table))
    # A redirected POST would arrive as a GET, and be answered as if it had succeeded.
    options = {"json": body, "timeout": _REST_SECONDS, "allow_redirects": method == "GET"}
    send = partial(catalog._session.request, method, url, **options)
    response = send()
    if response.status_code in (401, 419):
        catalog._refresh_token()
        response = send()
    return response


def _in_rest(catalog: Any, table: str) -> Listing:
    from pyiceberg.catalog.rest import Endpoints

    response = call_rest(catalog, "GET", Endpoints.load_table, table)
    if response.status_code == 404:
        raise _absent(catalog.name, table)
    if not response.ok:
        raise OSError(f"HTTP {response.status_code}: {response.text[:300]}")
    answer = response.json()
    metadata = answer["metadata"]
    covering = [
        credential
        for credential in answer.get("storage-credentials") or ()
        if paths.canonical(metadata["location"] + "/").startswith(_prefix(credential["prefix"]))
    ]
    vended: Any = max(covering, key=lambda credential: len(credential["prefix"]), default={})
    settings = dict(catalog.properties)
    for layer in (answer.get("config") or {}, vended.get("config", {})):
        if "s3.access-key-id" in layer:
            settings.pop("s3.session-token", None)
        settings |= layer
    return Listing(answer.get("metadata-location") or metadata["location"], settings, metadata)


def _prefix(prefix: str) -> str:
    return paths.canonical(prefix) if paths.has_scheme(prefix) else prefix


def _in_sql(catalog: Any, table: str) -> str | None:
    from sqlalchemy import text

    namespace, _, name = table.rpartition(".")
    query = text(
        "SELECT * FROM iceberg_tables "
        "WHERE catalog_name = :catalog AND table_namespace = :namespace AND table_name = :name"
    )
    with catalog.engine.connect() as connection:
        key = {"catalog": catalog.name, "namespace": namespace, "name": name}
        row = connection.execute(query, key).mappings().first()
    return row["metadata_location"] if row and row.get("iceberg_type") != "VIEW" else None


def _in_glue(catalog: Any, table: str) -> str | None:
    database, name = catalog.identifier_to_database_and_table(table)
    return _from_parameters(catalog._get_glue_table(database, name).get("Parameters"))


def _in_hive(catalog: Any, table: str) -> str | None:
    database, name = catalog.identifier_to_database_and_table(table)
    with catalog._client as client:
        return _from_parameters(catalog._get_hive_table(client, database, name).parameters)


def _from_parameters(parameters: Mapping[str, str] | None) -> str | None:
    if parameters and parameters.get("table_type", "").lower() == "iceberg":
        return parameters.get("metadata_location")
    return None


_LOCATORS = {"SqlCatalog": _in_sql, "GlueCatalog": _in_glue, "HiveCatalog": _in_hive}


def _absent(catalog: str, table: str) -> MissingFileError:
    error = MissingFileError(
        f"The catalog {catalog!r} has no Iceberg table {table!r}. Give it as namespace.name."
    )
    error._is_unlisted = True
    return error


@contextmanager
def explained(catalog: str, table: str, settings: Mapping[str, Any]) -> Iterator[None]:
    try:
        yield
    except DvError:
        raise
    except Exception as error:
        kind = type(error).__name__
        if kind == "NoSuchTableError":
            raise _absent(catalog, table) from None
        if isinstance(error, ImportError) or kind == "NotInstalledError":
            advice = "Install dv-spark's `catalogs` extra, and the catalog's own driver."
        else:
            advice = "Check its settings and credentials."
        cause = scrub(f"{kind}: {error}", settings)
        raise ConfigError(f"Cannot use the catalog {catalog!r} ({cause}). {advice}") from None
