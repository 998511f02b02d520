"""A REST catalog's tokens, credentials, signatures, rules and moods, without Spark."""

import base64
import json
import pickle
import time
import traceback
import uuid

import botocore.session
import pytest
from pyiceberg.catalog import load_catalog

import dv_spark
from dv_spark.formats.iceberg.catalogs import rest_session
from dv_spark.formats.opening import open_snapshot
from dv_spark.formats.table_request import TableRequest
from dv_spark.storage import leases, writing
from dv_spark.storage.aws.from_iceberg import ROLE_FACTORY
from dv_spark.storage.store import Store
from tests.support.gate import CLIENT_SECRET, gate_before
from tests.support.iceberg import IcebergTable, rows
from tests.support.reading import live_ids, scan_tasks
from tests.support.s3 import KEY, KMS_KEY, SECRET

FILES = 12
LIVE = [id for id in range(2 * FILES) if id % 2]


@pytest.fixture
def gate(real_s3, tmp_path):
    bucket = real_s3.new_bucket()
    table = IcebergTable(tmp_path, bound_for=f"s3://{bucket}/table")
    files = [table.data(rows(id_1=[2 * n, 2 * n + 1])) for n in range(FILES)]
    table.commit(*files, *(vector for file in files for vector in table.vectors((file, {0}))))
    real_s3.upload(table.root, bucket)
    with gate_before(real_s3) as gate:
        gate.bucket, gate.table = bucket, {"metadata": json.loads(table.metadata_file.read_text())}
        yield gate


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(rest_session, "time", type("Time", (), {"sleep": taken.append}))
    return taken


def catalogs(gate, settings=None, without=()):
    given = {**gate.settings, **(settings or {})}
    conf = {f"spark.sql.catalog.c.{k}": v for k, v in given.items() if k not in without}
    return {
        "spark_catalogs": {"spark.sql.catalog.c": "org.apache.iceberg.spark.SparkCatalog", **conf}
    }


def scanned(gate, *settings):
    found, _ = scan_tasks("c.db.t", {"prefetch_files": 2}, **catalogs(gate, *settings))
    return sorted(found["id"].to_pylist())


def store_of(gate, *settings):
    return open_snapshot(TableRequest("c.db.t", **catalogs(gate, *settings))).store


def later(monkeypatch, seconds):
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + seconds)


@pytest.mark.parametrize("endpoint", [None, "v1/namespaces/db/tables/t/credentials"])
def test_a_scan_outlives_its_credentials_and_tokens(gate, endpoint):
    gate.lifetime, gate.config = (
        7,
        {"client.refresh-credentials-endpoint": endpoint} if endpoint else {},
    )
    assert scanned(gate) == LIVE
    assert gate.expiries >= 3 and gate.grants.count("client_credentials") >= 3
    assert bool(gate.catalog.requests_for("/credentials")) == bool(endpoint)


def test_a_pyiceberg_catalog_is_renewed_too(gate):
    catalog, gate.lifetime = load_catalog("given", **gate.settings), 7
    assert live_ids("db.t", catalog=catalog) == LIVE
    assert gate.expiries >= 3


def test_every_kind_of_request_is_renewed(gate):
    store, folder = store_of(gate), f"s3://{gate.bucket}/table/new"
    for expected, use in (
        (None, lambda: writing.write(store, f"{folder}/a", b"ab")),
        (True, lambda: writing.create(store, f"{folder}/b", b"b")),
        (2, lambda: store.size(f"{folder}/a")),
        (None, lambda: writing.remove(store, [f"{folder}/a"])),
        (["b"], lambda: [each.name for each in store.list(folder)]),
    ):
        gate.expire()
        assert use() == expected


def test_credentials_are_renewed_before_their_end(gate, monkeypatch, caplog, pauses):
    gate.ends_ms = int(time.time() + 400) * 1000
    store = store_of(gate)
    first = store.lender.lease()
    later(monkeypatch, 250)
    assert store.lender.lease() is first

    gate.before_catalog = down
    later(monkeypatch, 100)
    assert store.lender.lease() is first and "could not be renewed" in caplog.text
    later(monkeypatch, 100)
    with pytest.raises(dv_spark.DvError, match="stayed busy"):
        store.lender.replace(store.lender.lease())

    later(monkeypatch, 30)
    gate.before_catalog, gate.ends_ms = lambda request, handler: False, gate.ends_ms + 3_600_000
    assert store.lender.lease().ends == gate.ends_ms / 1000 and not gate.refusals


def test_a_bare_token_is_exchanged_while_it_holds_and_travels(gate, monkeypatch):
    store = store_of(gate, {"token": jwt(gate, 400)}, ["credential"])
    with monkeypatch.context() as patch:
        later(patch, 350)
        store.lender.lease()
    assert gate.grants == ["token-exchange"]

    gate.valid &= {gate.issued[-1]}
    sent = pickle.dumps(store)
    rest_session._shared.cache_clear()
    leases._held_by.cache_clear()
    assert pickle.loads(sent).list(f"s3://{gate.bucket}/table/metadata")


def test_a_second_query_keeps_its_client_and_its_caches(gate):
    assert scanned(gate) == LIVE
    gate.store.requests.clear()
    assert scanned(gate) == LIVE
    again = [each.path.rpartition("/")[2] for each in gate.store.requests_for(".avro", ".puffin")]
    assert gate.store.requests_for(".parquet") and again == ["snap-1.avro"]
    assert gate.grants == ["client_credentials"]


def test_each_location_gets_its_own_credentials(gate):
    folders = [f"{gate.bucket}/table/{name}" for name in ("data", "metadata")]
    gate.prefixes = {f"s3a://{folder}": f"{folder}/*" for folder in folders} | {"s3": "nothing"}
    assert scanned(gate) == LIVE


def test_what_cannot_be_renewed_fails_and_shows_no_secret(gate):
    off = {"client.refresh-credentials-enabled": "false"}
    for settings, without, message in (
        (off, [], "Cannot access .*expired"),
        ({"token": None}, ["credential"], "Cannot use the catalog 'c' .*401"),
        (
            {"credential": f"job:not-{CLIENT_SECRET}"},
            [],
            "Cannot use the catalog 'c' .*invalid_client",
        ),
    ):
        gate.lifetime = 7
        settings = {key: value or gate.new_token() for key, value in settings.items()}
        with pytest.raises(dv_spark.DvError, match=message) as raised:
            scanned(gate, settings, without)
        text = "".join(traceback.format_exception(raised.value))
        assert not [secret for secret in (*gate.issued, CLIENT_SECRET) if secret in text]


@pytest.mark.parametrize(
    ("config", "endpoint"),
    [({}, "/v1/aws/s3/sign"), ({"s3.signer.endpoint": "own/sign"}, "/own/sign")],
)
def test_the_catalog_signs(gate, config, endpoint):
    gate.signs, gate.lifetime, gate.config = True, 7, config
    assert scanned(gate, {"s3.access-key-id": "unused", "s3.secret-access-key": "unused"}) == LIVE
    assert gate.expiries >= 3 and gate.catalog.requests_for(endpoint)

    store, path = store_of(gate), f"s3://{gate.bucket}/table/é a+%20=.bin"
    assert writing.create(store, path, b"ours") and not writing.create(store, path, b"theirs")
    gate.catalog.requests.clear()
    assert [store.fetch(path, n, n + 1).result() for n in range(4)] == [b"o", b"u", b"r", b"s"]
    assert not gate.catalog.requests_for("/sign")


def test_the_signers_own_settings_are_passed_on(gate):
    gate.signs, seen = True, set()
    gate.table["remote-signing-config"] = {"properties": {"p": "1"}, "headers": {"X-Own": ["2"]}}

    def note(request, handler):
        if request.path.endswith("/sign"):
            seen.add(
                (
                    request.path,
                    json.loads(handler.body)["properties"]["p"],
                    handler.headers["X-Own"],
                )
            )

    gate.before_catalog = note
    assert scanned(gate) == LIVE
    assert seen == {("/v1/namespaces/db/tables/t/sign", "1", "2")}


@pytest.mark.parametrize("place", ["settings", "overrides", "config"])
def test_planning_on_the_server_is_never_bypassed(gate, place):
    server = {"scan-planning-mode": "SERVER"}
    gate.overrides, gate.config = (
        server if place == each else {} for each in ("overrides", "config")
    )
    with pytest.raises(dv_spark.ConfigError, match=r"scan-planning-mode.*access rules"):
        scanned(gate, server if place == "settings" else {})
    assert not gate.store.requests
    gate.config = {"scan-planning-mode": "client", "author": "a property of the table"}
    assert scanned(gate, server) == LIVE


@pytest.mark.parametrize(
    "setting",
    [
        {"rest.auth.type": "com.acme.AuthManager"},
        {"rest.client.tls.configurer-impl": "com.acme.Tls"},
        {"io-impl": "com.acme.EncryptingFileIO"},
        {"acme.oauth2.client-secret": "hidden"},
    ],
)
def test_what_only_the_jvm_can_do_is_refused_before_any_request(gate, setting):
    with pytest.raises(dv_spark.ConfigError, match=next(iter(setting))):
        scanned(gate, setting)
    assert not gate.catalog.requests


def test_other_kinds_of_login(gate):
    seen = []

    def note_and_let_in(request, handler):
        seen.append(handler.headers["Authorization"])
        handler.headers.replace_header("Authorization", f"Bearer {gate.new_token()}")

    gate.before_catalog = note_and_let_in
    basic = {"rest.auth.basic.username": "u", "rest.auth.basic.password": "p"}
    assert scanned(gate, {"rest.auth.type": "basic", **basic}) == LIVE
    assert set(seen) == {"Basic dTpw"}

    seen.clear()
    keys = {"rest.access-key-id": KEY, "rest.secret-access-key": SECRET}
    signed = {"rest.auth.type": "sigv4", "rest.signing-name": "glue", **keys}
    assert scanned(gate, signed, ["credential"]) == LIVE
    assert all(f"={KEY}/" in each and "/us-east-1/glue/" in each for each in seen)


def test_a_signature_is_one_that_a_server_takes(real_s3):
    """MinIO checks it as Glue's REST endpoint would."""
    keys = {"rest.access-key-id": KEY, "rest.secret-access-key": SECRET, "rest.signing-name": "s3"}
    settings = {"uri": f"http://127.0.0.1:{real_s3.port}", "rest.sigv4-enabled": "true", **keys}
    session = rest_session.RestSession("c", {**settings, "rest.signing-region": "us-east-1"})
    url = session.url(f"{real_s3.new_bucket()}/{uuid.uuid4()}")
    assert session.call("PUT", url, {"a": 1}).ok
    assert session.call("GET", f"{url}?response-content-type=a%2Fb").json() == {"a": 1}


def test_a_busy_catalog_gets_a_logged_back_off(gate, pauses, caplog):
    answers = [(429, [("Retry-After", "7")]), (429, []), (503, [])]

    def be_busy(request, handler):
        return "/tables/" in request.path and answers and not handler.respond(*answers.pop(0), b"")

    gate.before_catalog = be_busy
    assert scanned(gate) == LIVE
    assert pauses[0] == 7 and 1.5 <= pauses[1] <= 2.5 and 3 <= pauses[2] <= 5
    assert caplog.text.count("The catalog 'c' is busy") == 3

    answers += [(429, [])] * 10
    with pytest.raises(dv_spark.DvError, match="stayed busy through 3 tries"):
        scanned(gate, {"rest.client.max-retries": "2"})


def test_a_silent_catalog_times_out(gate):
    gate.before_catalog = lambda request, handler: not handler.connection.recv(1)
    with pytest.raises(dv_spark.ConfigError, match="timed out"):
        scanned(gate, {"rest.client.socket-timeout-ms": "200"})


def down(request, handler):
    return not handler.respond(503, [], b"down")


def jwt(gate, seconds):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": time.time() + seconds}).encode())
    gate.valid.add(token := f"header.{claims.decode().rstrip('=')}.signature")
    return token


def test_a_renewal_keeps_the_settings_that_came_with_the_first_keys(gate):
    first, seen = gate._credentials, []
    kms = {"s3.sse.type": "kms", "s3.sse.key": KMS_KEY}
    gate._credentials = lambda: [{**each, "config": each["config"] | kms} for each in first()]
    gate.config = {"client.refresh-credentials-endpoint": "v1/credentials"}
    store, gate._credentials = store_of(gate), first
    gate.expire()
    admit = gate.store.intercept
    gate.store.intercept = lambda *both: seen.append(both[1].headers) or admit(*both)
    writing.write(store, f"s3://{gate.bucket}/table/new", b"new")
    assert [each["x-amz-server-side-encryption"] for each in seen] == ["aws:kms"] * 2


def test_the_factorys_role_replaces_only_the_keys_of_a_grant():
    keys = {"s3.access-key-id": "k", "s3.secret-access-key": "s", "s3.sse.type": "kms"}
    store = Store("s3", from_catalog={"client.factory": ROLE_FACTORY})
    found = store.granted(leases.Grant("", keys)).from_catalog
    assert found == {"client.factory": ROLE_FACTORY, "s3.sse.type": "kms"}


def test_files_that_are_forbidden_cause_no_storm(gate):
    gate.prefixes = {"s3": f"{gate.bucket}/table/*"}
    store = store_of(gate)
    gate.catalog.requests.clear()
    for number in range(6):
        with pytest.raises(dv_spark.ConfigError, match="Cannot access"):
            store.read(f"s3://{gate.bucket}/other/{number}")
    assert len(gate.catalog.requests) == 3


def test_own_keys_need_no_catalog_on_executors(gate, monkeypatch, pauses):
    gate.ends_ms, gate.store.intercept = int(time.time() + 100) * 1000, lambda *_: False
    options = {"key": KEY, "secret": SECRET}
    store = open_snapshot(TableRequest("c.db.t", storage_options=options, **catalogs(gate))).store
    gate.before_catalog = down
    later(monkeypatch, 200)
    for _ in range(2):
        assert store.list(f"s3://{gate.bucket}/table/metadata")
    assert len(pauses) == 5


def test_a_token_that_holds_is_used_while_no_new_one_is_given(gate, monkeypatch, pauses):
    store_of(gate)
    gate.before_catalog = lambda *both: both[0].path.endswith("/tokens") and down(*both)
    later(monkeypatch, 3400)
    assert store_of(gate) and len(pauses) == 5


def test_a_worker_that_was_idle_takes_the_drivers_newer_token(gate, monkeypatch):
    store = store_of(gate, {"token": jwt(gate, 400)}, ["credential"])
    early = pickle.dumps(store)
    with monkeypatch.context() as patch:
        later(patch, 350)
        store.lender.lease()
    gate.valid &= {gate.issued[-1]}
    late = pickle.dumps(store)
    rest_session._shared.cache_clear()
    leases._held_by.cache_clear()
    pickle.loads(early).lender.lease()
    assert pickle.loads(late).list(f"s3://{gate.bucket}/table/metadata")


def test_a_pyiceberg_catalogs_bare_token_is_exchanged_too(gate, monkeypatch):
    settings = {k: v for k, v in gate.settings.items() if k != "credential"}
    catalog = load_catalog("given", **settings, token=jwt(gate, 400))
    store = open_snapshot(TableRequest("db.t", catalog=catalog)).store
    with monkeypatch.context() as patch:
        later(patch, 350)
        store.lender.lease()
    gate.valid &= {gate.issued[-1]}
    assert live_ids("db.t", catalog=catalog) == LIVE


def test_a_credential_wins_over_a_token(gate):
    store_of(gate, {"token": gate.new_token()})
    assert gate.grants == ["client_credentials"]


def test_catalogs_with_sessions_of_their_own_share_nothing(gate):
    def let_in(request, handler):
        del handler.headers["Authorization"]
        handler.headers["Authorization"] = f"Bearer {gate.new_token()}"

    def store_as(key):
        (session := botocore.session.Session()).set_credentials(key, "secret")
        settings = {k: v for k, v in gate.settings.items() if k != "credential"}
        settings |= {"rest.sigv4-enabled": "true", "botocore_session": session}
        return open_snapshot(TableRequest("db.t", catalog=load_catalog("c", **settings))).store

    gate.before_catalog = let_in
    first, second = store_as("first"), store_as("second")
    assert first.fingerprint != second.fingerprint
    assert first.lender.lease().grants != second.lender.lease().grants


def test_the_keys_for_signing_win_and_stay_hidden(gate, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.setenv(name, f"ambient-{name}")
    monkeypatch.setenv("AWS_ENDPOINT_URL", gate.store.url)
    seen = []

    def quote(request, handler):
        seen.append(handler.headers["Authorization"])
        return not handler.respond(403, [], str(handler.headers["X-Amz-Security-Token"]).encode())

    gate.before_catalog = quote
    provider = "software.amazon.awssdk.auth.credentials.DefaultCredentialsProvider"
    signed = {"rest.auth.type": "sigv4", "client.credentials-provider": provider}
    for keys in ({"rest.access-key-id": KEY, "rest.secret-access-key": SECRET}, {}):
        with pytest.raises(dv_spark.ConfigError, match="403") as raised:
            store_of(gate, signed | keys, ["credential"])
        assert "ambient" not in str(raised.value)
    assert f"={KEY}/" in seen[0] and "=ambient" in seen[1]


@pytest.mark.parametrize(("changes_table", "requests"), [(False, 2), (True, 1)])
def test_a_dropped_connection_is_tried_again_unless_by_a_commit(gate, changes_table, requests):
    gate.before_catalog = lambda request, handler: not handler.hang_up()
    session = rest_session.RestSession("c", {"uri": gate.catalog.url})
    with pytest.raises(OSError, match="aborted"):
        session.call("POST", session.url("v1/any"), {}, changes_table=changes_table)
    assert len(gate.catalog.requests) == requests


def test_a_catalogs_own_authorities_win_over_the_environments(monkeypatch, tmp_path):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ambient"))
    settings = {"uri": "https://127.0.0.1:9", "ssl": {"cabundle": str(tmp_path / "named")}}
    with pytest.raises(OSError, match=r"invalid path: .*named"):
        rest_session.RestSession("c", settings).call("GET", settings["uri"])
