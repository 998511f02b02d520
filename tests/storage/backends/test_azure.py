"""Which of the settings for Azure reach the server, and in what form."""

import base64
import gzip
import json
import traceback

import pytest
from azure.storage.blob import ContentSettings

from dv_spark import ConfigError, DvError
from dv_spark.storage import paths, writing
from dv_spark.storage.azure_settings import Container, azure_settings
from dv_spark.storage.store import Store
from tests.support.environment import run_python
from tests.support.identities import azure_token, secure, token_server, write_certificate
from tests.support.stores import ACCOUNT, ACCOUNT_KEY, HOST, azure_server, watched

pytestmark = pytest.mark.usefixtures("loopback_only")

WRONG_KEY = base64.b64encode(bytes(32)).decode()
OAUTH = "org.apache.hadoop.fs.azurebfs.oauth2."
BLOB_HOST = HOST.replace(".dfs.", ".blob.")


@pytest.fixture
def front(azure):
    with watched(azure) as proxy:
        proxy.folder = azure.new_folder()
        proxy.file, proxy.container = f"{proxy.folder}/file", proxy.folder[7:].partition("@")[0]
        azure.put(proxy.file, b"data")
        yield proxy


def store_at(front, keys=(), options=(), catalog=()):
    hadoop = {key: value for key, value in front.hadoop_keys.items() if ".key." not in key}
    hadoop |= {f"fs.azure.{key}": value for key, value in dict(keys).items()}
    return Store("abfs", dict(options), hadoop, dict(catalog))


def test_the_most_particular_key_wins_and_the_environment_never(azure, front, monkeypatch):
    elsewhere = azure.connection_string.replace(ACCOUNT_KEY, WRONG_KEY)
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", elsewhere)
    of_others = {
        "account.auth.type.other.dfs.core.windows.net": "Custom",
        "account.keyprovider.other.dfs.core.windows.net": "a.Provider",
        f"account.key.another-container.{HOST}": WRONG_KEY,
    }
    for keys in (
        {"account.key": ACCOUNT_KEY},
        {"account.key": WRONG_KEY, f"account.key.{BLOB_HOST}": ACCOUNT_KEY},
        {f"account.key.{HOST}": ACCOUNT_KEY, f"account.key.{BLOB_HOST}": WRONG_KEY},
        {f"account.key.{front.container}.{HOST}": ACCOUNT_KEY, f"account.key.{HOST}": WRONG_KEY},
    ):
        assert store_at(front, keys | of_others).read(front.file) == b"data"
    assert store_at(front, options={"account_key": ACCOUNT_KEY}).read(front.file) == b"data"


def test_the_environment_counts_where_nothing_else_is_said(azure, front, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", azure.connection_string)
    for file in (front.file, f"az://{front.container}/t/file"):
        assert Store("abfs").read(file) == b"data"


def test_an_account_that_only_options_name_has_its_keys(front):
    store = store_at(front, {f"account.key.{HOST}": ACCOUNT_KEY}, {"account_name": ACCOUNT})
    assert store.read(f"abfs://{front.container}/t/file") == b"data"


def test_a_signature_is_taken_in_every_spelling(azure, front):
    token, account = azure.sas(front.folder), f"{front.url}/{ACCOUNT}"
    wrong = {"account.key": WRONG_KEY}
    for store in (
        store_at(front, {"account.auth.type": "SAS", f"sas.fixed.token.{HOST}": token, **wrong}),
        store_at(front, {f"sas.{front.container}.{BLOB_HOST}": f"?{token}"}),
        store_at(front, wrong, {"sas_token": token}),
        store_at(front, wrong, catalog={f"adls.sas-token.{HOST}": token, "adls.sas-token.b": "x"}),
        store_at(front, wrong, catalog={f"adls.sas-token.{ACCOUNT}": token}),
        store_at(front, wrong, catalog={"adls.sas-token": token}),
        store_at(front, wrong, catalog={f"adls.connection-string.{HOST}": f"{account}?{token}"}),
    ):
        assert store.read(front.file) == b"data"
    assert ["sig=" in request.path for request in front.seen] == [True] * 7


def test_a_catalogs_key_is_taken_in_every_spelling(azure):
    file = f"{azure.new_folder()}/file"
    azure.put(file, b"data")
    shared = {"name": ACCOUNT, "key": ACCOUNT_KEY}
    of_java = {f"auth.shared-key.account.{name}": value for name, value in shared.items()}
    of_arrow = {"blob-storage-authority": f"127.0.0.1:{azure.port}", "blob-storage-scheme": "http"}
    for keys in (
        {**of_java, f"connection-string.{HOST}": azure.url},
        {"account-name": ACCOUNT, "account-key": ACCOUNT_KEY, **of_arrow},
        {"connection-string": azure.connection_string},
    ):
        catalog = {f"adls.{key}": value for key, value in keys.items()}
        assert Store("abfs", from_catalog=catalog).read(file) == b"data"


def test_adlfs_options_work_with_each_scheme(azure, front):
    options = {"connection_string": azure.connection_string}
    for url in (
        f"az://{front.container}/t/file",
        f"abfs://{front.container}/t/file",
        f"abfss://{front.container}@{HOST}/t/file",
        f"wasbs://{front.container}@{BLOB_HOST}/t/file",
    ):
        assert Store("abfss", options).read(paths.from_user(url)) == b"data"
    by_key = store_at(front, {"account.key": WRONG_KEY}, {"account_key": ACCOUNT_KEY})
    assert by_key.read(front.file) == b"data" and len(front.seen) == 1


@pytest.mark.parametrize(
    ("protocol", "keys", "url"),
    [
        ("abfs", {}, f"https://{BLOB_HOST}"),
        ("abfs", {"fs.azure.always.use.https": "false"}, f"http://{BLOB_HOST}"),
        ("abfss", {"fs.azure.always.use.https": "false"}, f"https://{BLOB_HOST}"),
    ],
)
def test_plain_http_is_used_only_where_hadoop_would(protocol, keys, url):
    assert azure_settings(protocol, Container.at(f"c@{HOST}"), {"anon": True}, keys, {}).url == url


@pytest.mark.parametrize(
    "host", ["a.z12.dfs.storage.azure.net", "a.dfs.core.chinacloudapi.cn", "a.lake.example.com"]
)
def test_an_account_in_another_domain_has_its_keys(host):
    keys = {f"fs.azure.account.key.{host}": WRONG_KEY, f"fs.azure.account.auth.type.{HOST}": "SAS"}
    keys[f"fs.azure.account.auth.type.{host}"] = "SharedKey"
    found = azure_settings("abfss", Container.at(f"c@{host}"), {}, keys, {})
    assert found.credential.named_key == ("a", WRONG_KEY)
    assert found.url == f"https://{host.replace('.dfs.', '.blob.')}"


def test_hadoops_marks_of_folders_are_no_files(azure, front):
    azure.put(f"{front.folder}/below", b"", metadata={"hdi_isfolder": "true"})
    listed = store_at(front, {"account.key": ACCOUNT_KEY}).list(front.folder)
    assert [each.name for each in listed] == ["file"]


def test_a_signature_that_may_not_write_is_denied_and_not_shown(azure, front):
    token = azure.sas(front.folder, "r")
    store = store_at(front, catalog={"adls.sas-token": token})
    with pytest.raises(ConfigError, match="Cannot access"):
        writing.write(store, front.file, b"new")
    quoted = f"{front.url}?{'&'.join(reversed(token.split('&')))}"
    with pytest.raises(DvError) as raised, store.explained(front.file):
        raise ConnectionError(quoted)
    assert token.partition("sig=")[2][:20] not in "".join(traceback.format_exception(raised.value))
    with pytest.raises(ConfigError, match="holds credentials"):
        paths.from_user(f"{front.folder}?{token}")


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"account.auth.type": "Custom"}, "account.auth.type"),
        ({f"account.auth.type.{HOST}": "SharedKey"}, "account.key"),
        ({"account.auth.type": "SAS"}, "sas.fixed.token"),
        ({"account.auth.type": "SAS", "sas.token.provider.type": "hidden"}, "sas.token.provider"),
        ({"account.auth.type": "OAuth"}, "account.oauth.provider.type"),
        ({"account.oauth.provider.type": f"{OAUTH}UserPasswordTokenProvider"}, "account.oauth.pro"),
        ({"account.oauth.provider.type": f"{OAUTH}ClientCredsTokenProvider"}, "account.oauth2.cl"),
        ({f"account.keyprovider.{HOST}": "hidden"}, "account.keyprovider"),
        ({f"encryption.context.provider.type.{HOST}": "hidden"}, "encryption.context"),
        ({"encryption.encoded.client-provided-key": "hidden"}, "encryption.encoded"),
        ({"enable.delegation.token": "true"}, "enable.delegation.token"),
        ({"secure.mode": "true"}, "secure.mode"),
        ({"vendors.credential": "hidden"}, "vendors.credential"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(front, keys, named):
    with pytest.raises(ConfigError, match=f"fs.azure.{named}") as raised:
        store_at(front, keys).read(front.file)
    assert "hidden" not in str(raised.value) and not front.seen


@pytest.mark.parametrize(
    "key",
    [
        "adls.token-credential-provider",
        "adls.sas-token.other.dfs.core.windows.net",
        "adls.refresh-credentials-endpoint",
        "hadoop.hadoop.security.credential.provider.path",
    ],
)
def test_an_identity_that_python_lacks_does_not_end_in_the_machines(front, key):
    with pytest.raises(ConfigError, match=key.removeprefix("hadoop.")):
        store_at(front, catalog={key: "set"}).read(front.file)
    assert not front.seen


_READS = """
import json, sys
from dv_spark.storage.store import Store
from tests.support.stores import loopback_only
with loopback_only():
    stores = [Store("abfss", {}, *each) for each in json.loads(sys.argv[2])]
    print(json.dumps([store.read(sys.argv[1]).decode() for store in stores]))
"""


def test_oauth_over_https(tmp_path):
    """In a process of its own, since aiohttp reads the trusted certificates once."""
    certificate, proof = write_certificate(tmp_path / "both.pem"), tmp_path / "proof"
    proof.write_text("of-the-pod")
    with azure_server(certificate) as azure, token_server(azure_token(), certificate) as tokens:
        file = f"{azure.new_folder()}/file".replace("abfs:", "abfss:")
        azure.put(file, b"data")
        where = {"fs.azure.abfs.endpoint": f"127.0.0.1:{azure.port}"}

        def oauth(provider, keys):
            own = {f"fs.azure.account.oauth2.{key}.{HOST}": value for key, value in keys.items()}
            own["fs.azure.account.oauth.provider.type"] = OAUTH + provider
            return [{**where, **own, "fs.azure.account.auth.type": "OAuth"}, {}]

        by_secret = {"client.id": "app", "client.secret": "of-the-app"}
        by_secret["client.endpoint"] = f"{tokens.url}/one/oauth2/token"
        by_proof = {"client.id": "pod", "msi.tenant": "two", "msi.authority": f"{tokens.url}/"}
        settings = [
            oauth("ClientCredsTokenProvider", by_secret),
            oauth("WorkloadIdentityTokenProvider", {**by_proof, "token.file": str(proof)}),
            [where, {"adls.token": tokens.token}],
        ]
        found = run_python(_READS, file, json.dumps(settings), SSL_CERT_FILE=str(certificate))
    assert found == ["data"] * 3
    first, second = tokens.asked
    assert (first["path"], first["client_secret"]) == ("/one/oauth2/v2.0/token", "of-the-app")
    assert (second["path"], second["client_assertion"]) == ("/two/oauth2/v2.0/token", "of-the-pod")


_WRITES = """
import json, sys
from dv_spark.storage import writing
from dv_spark.storage.store import Store
from tests.support.stores import loopback_only
with loopback_only():
    file, store = sys.argv[1], Store("abfss", hadoop=json.loads(sys.argv[2]))
    writing.write(store, file + "1", b"vector")
    writing.create(store, file + "2", b"commit")
    print(json.dumps([store.read(file + "1").decode(), store.size(file + "2")]))
"""


def test_the_customers_key_goes_with_every_read_and_write_and_only_over_https(front, tmp_path):
    keys = {
        **front.hadoop_keys,
        f"fs.azure.encryption.encoded.client-provided-key.{HOST}": WRONG_KEY,
    }
    with pytest.raises(ConfigError, match="over HTTPS"):
        writing.write(Store("abfs", hadoop=keys), front.file, b"vector")
    certificate = write_certificate(tmp_path / "both.pem")
    secure(front, certificate)
    file = front.file.replace("abfs:", "abfss:")
    found = run_python(_WRITES, file, json.dumps(keys), SSL_CERT_FILE=str(certificate))
    assert found == ["vector", 6]
    assert [each.headers.get("x-ms-encryption-key") for each in front.seen] == [WRONG_KEY] * 4


@pytest.mark.parametrize("source", ["environment", "options", "catalog", "catalog's account"])
def test_a_file_of_another_account_is_not_looked_for_in_ours(azure, front, monkeypatch, source):
    options, catalog = {}, {}
    if source == "environment":
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", azure.connection_string)
    elif source == "options":
        options["connection_string"] = azure.connection_string
    elif source == "catalog":
        catalog["adls.connection-string"] = azure.connection_string
    else:
        catalog = {"adls.account-name": ACCOUNT}
        catalog |= {"adls.account-key": ACCOUNT_KEY, "adls.blob-storage-scheme": "http"}
        catalog["adls.blob-storage-authority"] = f"127.0.0.1:{azure.port}"
    store = Store("abfs", options, {}, catalog)
    assert store.read(front.file) == b"data"
    with pytest.raises(ConfigError, match=f"lead to the account '{ACCOUNT}'.*'other'"):
        store.read(front.file.replace(f"@{ACCOUNT}.", "@other."))


def test_an_account_without_a_domain_is_in_the_usual_one():
    found = azure_settings("abfs", Container.at(f"c@{ACCOUNT}"), {"anon": True}, {}, {})
    assert found.url == f"https://{BLOB_HOST}"


def test_only_an_address_that_names_another_account_is_refused():
    container = Container.at(f"c@{HOST}")
    for host in (
        *(BLOB_HOST, "lake-secondary.blob.core.windows.net", "lake.z1.blob.storage.azure.net"),
        *("files.example.com/storage", "127.0.0.1:10000/devstoreaccount1"),
    ):
        container.require_served_at(f"https://{host}")
    for host in ("b.blob.core.windows.net/?sig=s", "b.privatelink.blob.core.windows.net"):
        with pytest.raises(ConfigError, match="account 'b'"):
            container.require_served_at(f"https://{host}")


def test_a_blob_is_read_as_it_is_stored(azure, front):
    file, stored = f"{front.file}.gz", gzip.compress(b"0123456789" * 5)
    azure.put(file, stored, content_settings=ContentSettings(content_encoding="gzip"))
    store = Store("abfs", hadoop=azure.hadoop_keys)
    for start, end in ((None, None), (0, 20), (3, 10)):
        assert store.fetch(file, start, end).result() == stored[start:end]
