"""Creates tables and sends commits, through a REST or a SQL catalog.

pyiceberg connects and authenticates. Its own commits cannot write format version 3.
"""

import json
import re
import time
import uuid
from collections.abc import Callable, Mapping
from typing import Any

from dv_spark.errors import DvError, UnsupportedTableError
from dv_spark.formats.iceberg.catalogs import lookup as catalogs
from dv_spark.formats.iceberg.catalogs.updates import Update
from dv_spark.formats.iceberg.metadata.table import Json, TableMetadata
from dv_spark.storage import paths, writing
from dv_spark.storage.store import Store

_KEY = "catalog_name = :catalog AND table_namespace = :namespace AND table_name = :name"


def committer_for(catalog: Any, table: str) -> "RestCommitter | SqlCommitter":
    kinds = {kind.__name__ for kind in type(catalog).__mro__}
    if "RestCatalog" in kinds:
        return RestCommitter(catalog, table)
    if "SqlCatalog" in kinds:
        return SqlCommitter(catalog, table)
    raise UnsupportedTableError(
        "A commit to an Iceberg table is atomic only through its catalog, and dv_spark commits "
        'through REST and SQL catalogs. Give the table as "db.name", with such a catalog=.'
    )


class _Committer:
    """`send` returns None once it has committed, or why it surely has not.

    It raises a DvError where the outcome is unknown. Sending the same commit again is safe.
    """

    def __init__(self, catalog: Any, table: str) -> None:
        self._catalog, self._table = catalog, table
        self._namespace, _, self._name = table.rpartition(".")

    def _explained(self) -> Any:
        return catalogs.explained(self._catalog.name, self._table, self._catalog.properties)

    def _create_namespace(self) -> None:
        if not self._catalog.namespace_exists(self._namespace):
            self._catalog.create_namespace_if_not_exists(self._namespace)


class RestCommitter(_Committer):
    def send(self, store: Store, update: Update) -> str | None:
        from pyiceberg.catalog.rest import Endpoints

        name = {"identifier": {"namespace": self._namespace.split("."), "name": self._name}}
        assert update.snapshot is not None
        proof = str(update.snapshot["snapshot-id"])
        with self._explained():
            return self._post(Endpoints.update_table, {**name, **update.as_request()}, proof)

    def create(self, store_for: Callable[[str], Store], definition: Json) -> None:
        from pyiceberg.catalog.rest import Endpoints

        with self._explained():
            self._create_namespace()
            refusal = self._post(Endpoints.create_table, {"name": self._name, **definition})
            if refusal and not refusal.startswith("HTTP 409"):  # Another writer was first.
                raise OSError(refusal)

    def _post(self, endpoint: str, body: Json, proof: str = "") -> str | None:
        """Only an answer that holds `proof` counts as success."""
        response = catalogs.call_rest(self._catalog, "POST", endpoint, self._table, body)
        reason = f"HTTP {response.status_code}: {response.text[:300]}"
        if response.status_code < 300 and proof in response.text:
            return None
        if not 300 <= response.status_code < 500 or response.status_code == 408:
            raise OSError(reason)
        return reason


class SqlCommitter(_Committer):
    def send(self, store: Store, update: Update) -> str | None:
        location = _write_metadata(store, TableMetadata(update.base.path, update.applied()))
        changed = self._execute(
            "UPDATE iceberg_tables SET metadata_location = :new, previous_metadata_location = :old "
            f"WHERE {_KEY} AND metadata_location = :old",
            {"new": location, "old": update.base.recorded_path},
        )
        if changed:
            return None
        writing.remove(store, [paths.without_file_scheme(location)])
        return "another commit came first"

    def create(self, store_for: Callable[[str], Store], definition: Json) -> None:
        from sqlalchemy import inspect

        with self._explained():
            self._create_namespace()
            location = self._catalog._resolve_table_location(None, self._namespace, self._name)
            columns = [
                c["name"] for c in inspect(self._catalog.engine).get_columns("iceberg_tables")
            ]
        metadata = TableMetadata("", _first_metadata(location, definition))
        row = {"catalog_name": ":catalog", "table_namespace": ":namespace", "table_name": ":name"}
        row |= {"metadata_location": ":new"} | (
            {"iceberg_type": "'TABLE'"} if "iceberg_type" in columns else {}
        )
        new = _write_metadata(store_for(location), metadata)
        try:
            self._execute(
                f"INSERT INTO iceberg_tables ({', '.join(row)}) VALUES ({', '.join(row.values())})",
                {"new": new},
            )
        except DvError as error:
            if "IntegrityError" not in str(error):  # Otherwise another writer was first.
                raise

    def _execute(self, statement: str, values: Mapping[str, str]) -> int:
        from sqlalchemy import text

        key = {"catalog": self._catalog.name, "namespace": self._namespace, "name": self._name}
        with self._explained(), self._catalog.engine.begin() as connection:
            return connection.execute(text(statement), {**key, **values}).rowcount


def _write_metadata(store: Store, metadata: TableMetadata) -> str:
    previous = re.match(r"(\d+)-", metadata.path.rpartition("/")[2])
    name = f"{int(previous[1]) + 1 if previous else 0:05}-{uuid.uuid4()}.metadata.json"
    location = f"{metadata.folder('metadata')}/{name}"
    writing.write(store, paths.without_file_scheme(location), json.dumps(metadata.content).encode())
    return location


def _first_metadata(location: str, definition: Json) -> Json:
    version, spec = int(definition["properties"]["format-version"]), definition["partition-spec"]
    ids = re.findall(
        r'"(?:id|element-id|key-id|value-id)": (\d+)', json.dumps(definition["schema"])
    )
    return {
        "format-version": version,
        "table-uuid": str(uuid.uuid4()),
        "location": location,
        "last-sequence-number": 0,
        "last-updated-ms": int(time.time() * 1000),
        "last-column-id": max(map(int, ids)),
        "schemas": [definition["schema"]],
        "current-schema-id": 0,
        "partition-specs": [spec],
        "default-spec-id": 0,
        "last-partition-id": 999 + len(spec["fields"]),
        "sort-orders": [{"order-id": 0, "fields": []}],
        "default-sort-order-id": 0,
        "properties": {},
        **({"next-row-id": 0} if version >= 3 else {}),
    }
