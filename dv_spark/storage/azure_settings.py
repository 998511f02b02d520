"""What a catalog's `adls.*` and Hadoop's `fs.azure.*` say about one container."""

import base64
import hashlib
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from dv_spark.errors import ConfigError
from dv_spark.storage.hadoop_keys import KEYSTORES
from dv_spark.storage.keys import azure
from dv_spark.storage.patience import Patience
from dv_spark.storage.section_values import Values

# A key for one account ends in its host, with perhaps a container before it.
_ENDS_IN_A_HOST = re.compile(r"\.(dfs|blob)\.(core|storage|fabric)(\.[a-z0-9-]+){2,}$")
_SCOPED_IN_CATALOGS = ("sas-token.", "connection-string.")
_TOKEN_ENDPOINT = re.compile(r"(https://[^/]+)/([^/]+)/oauth2/(?:v2\.0/)?token/?")
_ENCRYPTION_KEY = "encryption.encoded.client-provided-key"
_PROVIDER = "account.oauth.provider.type"
_OF_IDENTITY = ("account.auth", "account.key", "account.oauth", "sas", "enable.delegation")
_USUAL_DOMAIN = "dfs.core.windows.net"
_NAMING_AN_ACCOUNT = (
    *("connection_string", "account_name", "adls.connection-string", "adls.account-name"),
    *("AZURE_STORAGE_CONNECTION_STRING", "AZURE_STORAGE_ACCOUNT_NAME"),
)
_ACCOUNT_IN_TEXT = re.compile(r"(?:^|AccountName=)(\w+)(?:;|$)")
_ACCOUNT_IN_HOST = re.compile(r"://(\w+)(?:-secondary)?\.(?:\w+\.)?blob\.(?:core|storage)\.")
_ACCOUNT_IN_PATH = re.compile(r"://(?:localhost|[0-9.]+)(?::[0-9]+)?/(\w+)")
_ACCOUNT_OF_EMULATORS = "devstoreaccount1"  # It stands in for any.
_OPTIONS_OF_IDENTITY = (
    *("account_key", "anon", "client_id", "connection_string", "credential", "sas_token"),
)
_WORKLOAD_TOKEN_FILE = "/var/run/secrets/azure/tokens/azure-identity-token"


class Nobody(Enum):
    """In place of a credential."""

    ANONYMOUS = auto()
    UNSAID = auto()  # It is left to `storage_options`, and then to adlfs's own search.


@dataclass(frozen=True)
class Container:
    name: str
    host: str  # Empty if nothing names the account.

    @classmethod
    def at(cls, authority: str, *settings: Mapping[str, Any]) -> "Container":
        """adlfs's own spelling, `abfs://container/path`, leaves the account to the settings."""
        name, _, host = authority.partition("@")
        named = (each[key] for each in settings for key in _NAMING_AN_ACCOUNT if each.get(key))
        account = _ACCOUNT_IN_TEXT.search(str(next(named, "")))
        return cls(name, (host or (f"{account[1]}.{_USUAL_DOMAIN}" if account else "")).lower())

    @property
    def account(self) -> str:
        return self.host.partition(".")[0]

    @property
    def blob_host(self) -> str:
        """An account with folders answers here too, and has the same files."""
        host = f"{self.host}.{_USUAL_DOMAIN}" if self.host.isalnum() else self.host
        return host.replace(".dfs.", ".blob.", 1)

    def require_served_at(self, url: str) -> None:
        """Another account may have a container of the same name, with other files."""
        own, reached = _account_at(f"https://{self.blob_host}"), _account_at(url)
        if own and reached not in ("", own, _ACCOUNT_OF_EMULATORS):
            raise ConfigError(
                f"The settings lead to the account {reached!r}, but the container is in {own!r}. "
                "Check the connection string, account name and host in storage_options, in the "
                "catalog's adls.* and in AZURE_STORAGE_CONNECTION_STRING."
            )

    @property
    def hosts(self) -> tuple[str, ...]:
        """Those of its account. The later wins."""
        return self.blob_host.replace(".blob.", ".dfs.", 1), self.blob_host, self.host


def _account_at(url: str) -> str:
    """Empty for a custom domain, which does not tell."""
    address = url.partition("?")[0].lower()
    found = _ACCOUNT_IN_HOST.search(address) or _ACCOUNT_IN_PATH.search(address)
    return found[1] if found else ""


@dataclass(frozen=True, repr=False)
class AzureSettings:
    url: str  # Of the account. Empty if nothing but `storage_options` can say.
    credential: object  # As Azure's SDK takes it, or `Nobody`.
    encryption: dict[str, object]  # The arguments for a customer's key.
    patience: Patience
    hadoop: Values


def azure_settings(
    protocol: str,
    container: Container,
    options: Mapping[str, Any],
    of_hadoop: Mapping[str, str],
    of_catalog: Mapping[str, str],
) -> AzureSettings:
    """Options win over the catalog, and that over Hadoop. An identity comes from one of them."""
    hadoop, catalog = _hadoop_values(container, of_hadoop), _catalog_values(container, of_catalog)
    url, credential = _from_connection_string(catalog.get("connection-string"))
    has_identity = any(options.get(name) for name in _OPTIONS_OF_IDENTITY)
    if has_identity:
        credential = _options_identity(container, options)
    elif credential is Nobody.UNSAID:
        credential = _catalogs_identity(container, catalog.check())
    if has_identity or credential is not Nobody.UNSAID:
        others = {k: v for k, v in hadoop.given.items() if not k.startswith(_OF_IDENTITY)}
        hadoop = Values(azure.HADOOP, others).check()
    else:
        credential = _hadoops_identity(container, hadoop.check())
        if credential is Nobody.UNSAID:
            _require_no_other_source(container, of_hadoop, of_catalog)
            is_public = protocol.startswith("wasb") and not catalog.given  # As it is to WASB.
            credential = Nobody.ANONYMOUS if is_public else credential
    patience = Patience(
        hadoop.seconds("http.connection.timeout", Patience.connect_seconds),
        hadoop.seconds("http.read.timeout", Patience.read_seconds),
        hadoop.number("io.retry.max.retries", Patience.retries),
    )
    url = url or _catalogs_url(container, catalog) or _hadoops_url(protocol, container, hadoop)
    return AzureSettings(url, credential, _encryption(hadoop), patience, hadoop)


def _hadoop_values(container: Container, settings: Mapping[str, str]) -> Values:
    """Without the endings, and without the keys of other accounts and containers."""
    given = Values.of(azure.HADOOP, settings).given
    of_account = [f".{host}" for host in container.hosts if host]
    found = {
        key: value
        for key, value in given.items()
        if not _ENDS_IN_A_HOST.search(key) and not key.endswith(tuple(of_account))
    }
    for ending in (*of_account, *(f".{container.name}{each}" for each in of_account)):
        own = ((k.removesuffix(ending), v) for k, v in given.items() if k.endswith(ending))
        found |= {key: value for key, value in own if _is_a_key(key)}
    return Values(azure.HADOOP, found)


def _is_a_key(text: str) -> bool:
    """As opposed to a known key with a container's name after it."""
    named = [key for row in azure.HADOOP.rows for key in row.keys if "*" not in key]
    return text in named or text.rpartition(".")[0] not in named


def _catalog_values(container: Container, settings: Mapping[str, str]) -> Values:
    given = Values.of(azure.ICEBERG, settings).given
    found = {key: value for key, value in given.items() if not key.startswith(_SCOPED_IN_CATALOGS)}
    for ending in (container.account, *container.hosts):
        found |= {k[:-1]: given[k + ending] for k in _SCOPED_IN_CATALOGS if k + ending in given}
    return Values(azure.ICEBERG, found)


def _from_connection_string(text: str) -> tuple[str, object]:
    """Iceberg's Java takes it for an address, which may hold a token."""
    from azure.storage.blob import BlobServiceClient

    if not text:
        return "", Nobody.UNSAID
    is_address = text.lower().startswith(("http://", "https://"))
    parsed = None if is_address else BlobServiceClient.from_connection_string(text)
    url, _, token = (parsed.url if parsed else text).partition("?")
    credential = _sas(token) if token else parsed and parsed.credential
    return url.replace(".dfs.", ".blob.", 1), credential or Nobody.UNSAID


def _options_identity(container: Container, options: Mapping[str, Any]) -> object:
    """adlfs would prefer a connection string of the environment's to any of these."""
    from azure.identity.aio import ClientSecretCredential

    if options.get("connection_string") or not container.host:
        return Nobody.UNSAID
    if options.get("credential"):
        return options["credential"]
    if key := options.get("account_key"):
        return _shared_key(options.get("account_name") or container.account, key)
    if token := options.get("sas_token"):
        return _sas(token)
    principal = [options.get(name, "") for name in ("tenant_id", "client_id", "client_secret")]
    if all(principal):
        return ClientSecretCredential(*principal)
    return Nobody.UNSAID if options.get("client_id") else Nobody.ANONYMOUS


def _catalogs_identity(container: Container, catalog: Values) -> object:
    from azure.identity.aio import ClientSecretCredential

    if token := catalog.get("sas-token"):
        return _sas(token)
    for name, key in (
        ("auth.shared-key.account.name", "auth.shared-key.account.key"),
        ("account-name", "account-key"),
    ):
        if catalog.get(key) or (catalog.get(name) and name != "account-name"):
            return _shared_key(catalog.get(name) or container.account, catalog.required(key, name))
    if token := catalog.get("token"):
        return _FixedToken(token)
    if text := catalog.get("credential"):  # As adlfs takes it.
        account = catalog.get("account-name") or container.account
        return _sas(text) if "sig=" in text else _shared_key(account, text)
    if catalog.get("client-id", "client-secret"):
        needed = ("tenant-id", "client-id", "client-secret")
        return ClientSecretCredential(*(catalog.required(key, "client-id") for key in needed))
    return Nobody.ANONYMOUS if catalog.is_true("anon") else Nobody.UNSAID


def _hadoops_identity(container: Container, hadoop: Values) -> object:
    kind = hadoop.get("account.auth.type")
    if not kind and not hadoop.get("account.key"):
        kind = "SAS" if hadoop.get("sas", "sas.fixed.token") else ""
        kind = kind or ("OAuth" if hadoop.get(_PROVIDER, "account.oauth2.client.id") else "")
        if not kind:
            return Nobody.UNSAID
    because = f"account.auth.type={kind}"
    if kind in ("", "SharedKey"):
        return _shared_key(container.account, hadoop.required("account.key", because))
    if kind == "SAS":
        return _sas(hadoop.get("sas") or hadoop.required("sas.fixed.token", because))
    if kind == "OAuth":
        return _oauth(hadoop, hadoop.required(_PROVIDER, because))
    raise hadoop.refusal("account.auth.type", "Python has only SharedKey, SAS and OAuth.")


def _oauth(hadoop: Values, provider: str) -> object:
    from azure.identity import aio

    def needed(key: str) -> str:
        return hadoop.required(f"account.oauth2.{key}", _PROVIDER)

    kind = provider.removeprefix("org.apache.hadoop.fs.azurebfs.oauth2.")
    if kind == "ClientCredsTokenProvider":
        endpoint = _TOKEN_ENDPOINT.fullmatch(needed("client.endpoint"))
        if not endpoint:
            expected = "a URL such as https://login.microsoftonline.com/<tenant>/oauth2/token"
            raise hadoop.invalid("account.oauth2.client.endpoint", expected)
        return aio.ClientSecretCredential(
            endpoint[2], needed("client.id"), needed("client.secret"), authority=endpoint[1]
        )
    if kind == "MsiTokenProvider":
        client = hadoop.get("account.oauth2.client.id") or None
        return aio.ManagedIdentityCredential(client_id=client)
    if kind == "WorkloadIdentityTokenProvider":
        return aio.WorkloadIdentityCredential(
            tenant_id=needed("msi.tenant"),
            client_id=needed("client.id"),
            token_file_path=hadoop.get("account.oauth2.token.file") or _WORKLOAD_TOKEN_FILE,
            authority=hadoop.get("account.oauth2.msi.authority") or "login.microsoftonline.com",
        )
    raise hadoop.refusal(_PROVIDER, "That provider exists only inside the JVM.")


def _require_no_other_source(
    container: Container, of_hadoop: Mapping[str, str], of_catalog: Mapping[str, str]
) -> None:
    """The machine's own identity must not stand in for one that was meant to be used."""
    vended = ("adls.sas-token.", "adls.refresh-credentials-endpoint")
    sources = [key for key in of_catalog if key.startswith(vended)]
    if sources := sources + [KEYSTORES] * bool(of_hadoop.get(KEYSTORES)):
        raise ConfigError(
            f"{min(sources)} is set, but gives Python no credentials for {container.host!r}. Set "
            "fs.azure.account.auth.type with its keys, or give credentials in storage_options."
        )


def _catalogs_url(container: Container, catalog: Values) -> str:
    scheme, authority = catalog.get("blob-storage-scheme"), catalog.get("blob-storage-authority")
    account = catalog.get("account-name") or container.account
    if authority:  # As Arrow takes it.
        host = account + authority if authority.startswith(".") else f"{authority}/{account}"
    else:
        host = catalog.get("account-host")
    return host and f"{scheme or 'https'}://{host}"


def _hadoops_url(protocol: str, container: Container, hadoop: Values) -> str:
    is_plain = protocol in ("abfs", "wasb") and hadoop.is_false("always.use.https")
    endpoint = hadoop.get("abfs.endpoint")
    if endpoint and not re.fullmatch(r"[^:/@]+:[0-9]+", endpoint):
        raise hadoop.invalid("abfs.endpoint", "a host and a port, such as 127.0.0.1:10000")
    if endpoint and not container.host:
        raise hadoop.refusal("abfs.endpoint", "The table's URL names no account.")
    host = f"{endpoint}/{container.account}" if endpoint else container.blob_host
    return host and f"{'http' if is_plain else 'https'}://{host}"


def _encryption(hadoop: Values) -> dict[str, object]:
    from azure.storage.blob import CustomerProvidedEncryptionKey

    if not hadoop.get(_ENCRYPTION_KEY, f"{_ENCRYPTION_KEY}-sha"):
        return {}
    digest = base64.b64encode(hashlib.sha256(hadoop.aes_key(_ENCRYPTION_KEY)).digest()).decode()
    return {"cpk": CustomerProvidedEncryptionKey(hadoop.get(_ENCRYPTION_KEY), digest)}


def _shared_key(account: str, key: str) -> object:
    from azure.core.credentials import AzureNamedKeyCredential

    return AzureNamedKeyCredential(account, key)


def _sas(token: str) -> object:
    from azure.core.credentials import AzureSasCredential

    return AzureSasCredential(token.removeprefix("?"))


@dataclass(frozen=True, repr=False)
class _FixedToken:
    token: str

    async def get_token(self, *scopes: str, **options: Any) -> object:
        from azure.core.credentials import AccessToken

        return AccessToken(self.token, int(time.time()) + 3600)
