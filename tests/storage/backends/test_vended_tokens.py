"""A catalog's tokens for GCS and Azure run out, again and again, and the work goes on."""

import json
import pickle
import re

import pytest

from dv_spark import ConfigError
from dv_spark.formats.iceberg.catalogs.rest_access import TableSession, delegated
from dv_spark.formats.iceberg.catalogs.rest_session import RestSession
from dv_spark.storage import writing
from dv_spark.storage.store import Store
from tests.support.proxy import Proxy
from tests.support.stores import HOST, watched

pytestmark = [pytest.mark.on_server, pytest.mark.usefixtures("loopback_only")]

LIFETIME = 2  # In requests to the store.


class Vendor:
    """A catalog, and a guard before the store that knows only its newest token."""

    def __init__(self, kind, server, front, catalog):
        self.kind, self.server, self.folder = kind, server, server.new_folder()
        self.serial, self.served, self.is_stale = 0, 0, False
        front.intercept, catalog.intercept = self._guard, self._load
        table = TableSession(RestSession("lake", {"uri": catalog.url}), f"{catalog.url}/v1/t")
        access = delegated(table, {}, self._answer(), self.folder)
        protocol = self.folder.partition(":")[0]
        self.store = Store(protocol, {}, front.hadoop_keys, access.settings, lender=access.lender)

    def _answer(self):
        token = f"vended-{self.serial - self.is_stale}"
        if self.kind == "gcs":
            keys = {"gcs.oauth2.token": token, "gcs.oauth2.token-expires-at": "4000000000000"}
        else:
            keys = {f"adls.sas-token.{HOST}": f"{self.server.sas(self.folder)}&mark={token}"}
            keys[f"adls.sas-token-expires-at-ms.{HOST}"] = "4000000000000"
        return {"storage-credentials": [{"prefix": self.folder, "config": keys}]}

    def _load(self, request, handler):
        handler.respond(200, [], json.dumps(self._answer()).encode())
        return True

    def _guard(self, request, handler):
        shown = re.search(r"vended-(\d+)", f"{request.path} {handler.headers['Authorization']}")
        if not shown or int(shown[1]) != self.serial:
            handler.respond(401 if self.kind == "gcs" else 403, [], b"")
            return True
        self.served += 1
        self.serial += self.served % LIFETIME == 0


@pytest.fixture(params=["gcs", "azure"])
def vendor(request):
    server = request.getfixturevalue(request.param)
    with watched(server) as front, Proxy(None) as catalog:
        yield Vendor(request.param, server, front, catalog)
        catalog.shutdown()


def test_every_kind_of_request_outlives_its_token(vendor):
    store, file = pickle.loads(pickle.dumps(vendor.store)), f"{vendor.folder}/file"
    # Seven requests a round, so each kind meets an expired token in one round or the other.
    for _ in range(LIFETIME):
        writing.write(store, file, b"data")
        assert writing.create(store, f"{file}.json", b"commit")
        assert store.read(f"{file}.json") == b"commit"
        assert store.fetch(file, 1, 3).result() == b"at"
        assert store.size(file) == 4
        writing.remove(store, [f"{file}.json"])
        assert [each.name for each in store.list(vendor.folder)] == ["file"]
    assert vendor.serial == 7


def test_a_catalog_that_has_only_the_old_token_ends_in_an_error(vendor):
    vendor.serial, vendor.is_stale = 1, True
    with pytest.raises(ConfigError, match="Cannot access") as raised:
        vendor.store.read(f"{vendor.folder}/file")
    assert "vended-" not in str(raised.value) and not vendor.served
