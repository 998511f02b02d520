"""Which of the settings for GCS reach the server, and in what form."""

import base64
import gzip
import hashlib
import json

import fsspec
import pytest
from google.oauth2.credentials import Credentials

from dv_spark import ConfigError, DvError
from dv_spark.storage import writing
from dv_spark.storage.gcs_settings import gcs_settings
from dv_spark.storage.store import Store
from tests.support.identities import as_pem, claims_of, new_key, token_server
from tests.support.stores import watched

pytestmark = pytest.mark.usefixtures("loopback_only")

KEY, OTHER_KEY = (base64.b64encode(bytes([n]) * 32).decode() for n in (1, 2))
EMAIL = "reader@project.example"


@pytest.fixture
def front(gcs):
    with watched(gcs) as proxy:
        proxy.file = f"{gcs.new_folder()}/file"
        gcs.put(proxy.file, b"data")
        yield proxy


def store_at(front, options=None, catalog=None, **keys):
    hadoop = {"fs.gs.storage.root.url": front.url}
    hadoop |= {f"fs.gs.{key.replace('_', '.')}": value for key, value in keys.items()}
    return Store("gs", options or {}, hadoop, catalog or {})


def identities(front):
    return {request.headers.get("authorization") for request in front.seen}


@pytest.mark.parametrize("spelling", ["typed", "older prefix", "inline"])
def test_a_service_account_logs_in_at_the_configured_server(front, tmp_path, spelling):
    key, file = as_pem(new_key()), tmp_path / "key.json"
    with token_server("of-the-account") as tokens:
        described = {"type": "service_account", "client_email": EMAIL, "private_key": key}
        file.write_text(json.dumps({**described, "token_uri": f"{tokens.url}/of-the-file"}))
        keys = {
            "typed": {
                "fs.gs.auth.type": "SERVICE_ACCOUNT_JSON_KEYFILE",
                "fs.gs.auth.service.account.json.keyfile": str(file),
            },
            "older prefix": {
                "google.cloud.auth.service.account.enable": "true",
                "google.cloud.auth.service.account.json.keyfile": str(file),
            },
            "inline": {
                "fs.gs.auth.service.account.email": EMAIL,
                "fs.gs.auth.service.account.private.key": key.replace("\n", "\\n"),
            },
        }[spelling]
        keys |= {"fs.gs.token.server.url": f"{tokens.url}/token", **store_at(front).hadoop}
        assert Store("gs", hadoop=keys).read(front.file) == b"data"
    (asked,) = tokens.asked
    assert (asked["path"], claims_of(asked["assertion"])["iss"]) == ("/token", EMAIL)
    assert identities(front) == {"Bearer of-the-account"}


def test_a_user_logs_in_with_a_refresh_token(front):
    with token_server("of-the-user") as tokens:
        keys = {"auth_client_id": "id", "auth_client_secret": "s", "auth_refresh_token": "refresh"}
        store = store_at(front, auth_type="USER_CREDENTIALS", token_server_url=tokens.url, **keys)
        assert store.read(front.file) == b"data"
    assert tokens.asked[0]["refresh_token"] == "refresh"
    assert identities(front) == {"Bearer of-the-user"}


def test_impersonation_names_the_account():
    keys = dict.fromkeys(("client.id", "client.secret", "refresh.token"), "of-a-user")
    keys["impersonation.service.account"] = EMAIL
    found = gcs_settings("b", {}, {f"fs.gs.auth.{key}": value for key, value in keys.items()}, {})
    assert found.arguments["token"].service_account_email == EMAIL


def test_a_refresh_endpoint_alone_does_not_end_in_the_machines_identity():
    with pytest.raises(ConfigError, match=r"gcs\.oauth2\.refresh-credentials-endpoint"):
        gcs_settings("b", {}, {}, {"gcs.oauth2.refresh-credentials-endpoint": "/v1"})


def test_options_win_over_the_catalog_and_that_over_hadoop(front):
    catalog = {"gcs.oauth2.token": "vended", "gcs.oauth2.token-expires-at": "1"}
    catalog |= {"gcs.service.host": front.url, "gcs.oauth2.refresh-credentials-endpoint": "/v1"}
    hadoop = {"fs.gs.auth.type": "ACCESS_TOKEN_PROVIDER", "fs.gs.auth.access.token.provider": "A"}
    assert Store("gs", {}, hadoop, catalog).read(front.file) == b"data"
    assert identities(front) == {"Bearer vended"}
    front.seen.clear()
    options = {"token": "anon", "endpoint_url": front.url, "project": "p"}
    assert Store("gcs", options, hadoop, catalog).read(front.file) == b"data"
    assert identities(front) == {None}


@pytest.mark.parametrize("size", [10, 6 << 20], ids=["in one request", "resumable"])
def test_the_customers_key_goes_with_every_read_and_write(gcs, front, size):
    store = store_at(front, auth_type="UNAUTHENTICATED", encryption_key=KEY)

    def keep_uploads_behind_the_proxy(request, handler, note=front.intercept):
        note(request, handler)
        status, headers, body = handler.forward()
        handler.respond(status, [(k, v.replace(gcs.url, front.url)) for k, v in headers], body)
        return True

    front.intercept = keep_uploads_behind_the_proxy
    writing.write(store, f"{front.file}1", bytes(size))
    assert writing.create(store, f"{front.file}2", b"commit")
    assert store.read(f"{front.file}1") == bytes(size)
    digest = base64.b64encode(hashlib.sha256(base64.b64decode(KEY)).digest()).decode()
    sent = [
        [request.headers.get(f"x-goog-encryption-{part}") for part in ("key", "key-sha256")]
        for request in front.seen
    ]
    assert sent == [[KEY, digest]] * (3 if size == 10 else 4)


def test_a_catalog_has_one_key_to_write_and_one_to_read(front):
    catalog = {"gcs.no-auth": "true", "gcs.encryption-key": KEY, "gcs.decryption-key": OTHER_KEY}
    store = store_at(front, catalog=catalog)
    writing.write(store, front.file, b"new")
    store.read(front.file)
    assert [each.headers["x-goog-encryption-key"] for each in front.seen] == [KEY, OTHER_KEY]


def test_the_payer_and_headers_are_sent(front):
    bucket = front.file.split("/")[2]
    keys = {"auth_type": "UNAUTHENTICATED", "requester_pays_mode": "CUSTOM", "project_id": "ours"}
    keys["storage_http_headers_x-team"] = "lake"
    for buckets in (f"a,{bucket}", "another"):
        store_at(front, requester_pays_buckets=buckets, **keys).read(front.file)
    assert ["userProject=ours" in request.path for request in front.seen] == [True, False]
    assert [request.headers["x-team"] for request in front.seen] == ["lake"] * 2


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"auth_type": "ACCESS_TOKEN_PROVIDER"}, "auth.type"),
        ({"auth_access_token_provider_impl": "hidden"}, "auth.access.token.provider.impl"),
        ({"auth_type": "SERVICE_ACCOUNT_JSON_KEYFILE"}, "auth.service.account.json.keyfile"),
        ({"auth_service_account_json_keyfile": "/hidden"}, "auth.service.account.json.keyfile"),
        ({"auth_service_account_email": "hidden"}, "auth.service.account.private.key"),
        ({"auth_service_account_keyfile": "hidden"}, "auth.service.account.keyfile"),
        ({"auth_impersonation_service_account_for_user_a": "hidden"}, "auth.impersonation"),
        ({"auth_of_a_vendor": "hidden"}, "auth.of.a.vendor"),
        ({"delegation_token_binding": "hidden"}, "delegation.token.binding"),
        ({"proxy_address": "hidden"}, "proxy.address"),
        ({"requester_pays_mode": "AUTO"}, "requester.pays.mode"),
        ({"encryption_algorithm": "AES256"}, "encryption.key"),
        ({"encryption_key": "hidden"}, "encryption.key"),
        ({"http_read-timeout": "hidden"}, "http.read-timeout"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(front, keys, named):
    with pytest.raises(ConfigError, match=f"fs.gs.{named}") as raised:
        store_at(front, **keys).read(front.file)
    assert "hidden" not in str(raised.value) and not front.seen


def test_fsspecs_own_configuration_counts_where_nothing_else_is_said(front, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "gs", {"token": Credentials("of-fsspec")})
    assert store_at(front, {"session_kwargs": None}).read(front.file) == b"data"
    assert identities(front) == {"Bearer of-fsspec"}
    front.seen.clear()
    assert store_at(front, auth_type="UNAUTHENTICATED").read(front.file) == b"data"
    assert identities(front) == {None}


@pytest.mark.parametrize("end", [100, None])
def test_a_whole_file_is_not_taken_for_its_tail(front, end):
    def drop_the_range(request, handler):
        del handler.headers["Range"]

    front.intercept = drop_the_range
    with pytest.raises(DvError, match="whole file"):
        store_at(front, auth_type="UNAUTHENTICATED").fetch(front.file, 2, end).result()


def test_a_cancelled_request_is_no_success(front):
    def cancel(request, handler):
        handler.respond(499, [], b'{"error": {"code": 499, "message": "Cancelled"}}')
        return True

    front.intercept = cancel
    store = store_at(front, auth_type="UNAUTHENTICATED", http_max_retry="0")
    with pytest.raises(DvError, match="not confirmed"):
        writing.create(store, f"{front.file}.json", b"commit")
    for use in (store.read, store.size, store.list):
        with pytest.raises(DvError, match="499"):
            use(front.file)


def test_no_part_of_a_compressed_object_is_read(front):
    def compress(request, handler):
        headers = [("Content-Encoding", "gzip")]
        handler.respond(206 if request.range else 200, headers, gzip.compress(b"data"))
        return True

    front.intercept, store = compress, store_at(front, auth_type="UNAUTHENTICATED")
    assert store.read(front.file) == b"data"
    with pytest.raises(DvError, match="Content-Encoding: gzip"):
        store.fetch(front.file, 0, 30).result()
