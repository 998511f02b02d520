"""The keys of Hadoop's ABFS and WASB, and of Iceberg's ADLSFileIO."""

from dv_spark.storage.keys.section import Section, harmless, honoured, refused

_IN_THE_JVM = "It supplies credentials only inside the JVM."

HADOOP = Section(
    "Azure in Hadoop's settings",
    "fs.azure.",
    (
        honoured(
            "account.auth.type",
            "`SharedKey`, `SAS` and `OAuth`. Any key may end in `.<host>` or "
            "`.<container>.<host>`, and then counts only there.",
        ),
        honoured("account.key sas.fixed.token sas", "The last is WASB's `sas.<container>.<host>`."),
        honoured(
            "account.oauth.provider.type",
            "`ClientCredsTokenProvider`, `MsiTokenProvider` and `WorkloadIdentityTokenProvider`.",
        ),
        honoured(
            "account.oauth2.client.id account.oauth2.client.secret account.oauth2.client.endpoint "
            "account.oauth2.msi.tenant account.oauth2.msi.authority account.oauth2.token.file",
            "Tokens are renewed.",
        ),
        honoured(
            "encryption.encoded.client-provided-key encryption.encoded.client-provided-key-sha",
            "The customer's key goes with every read and write.",
        ),
        honoured(
            "abfs.endpoint always.use.https",
            "Plain HTTP takes both `false` and the scheme `abfs` or `wasb`.",
        ),
        honoured("http.connection.timeout http.read.timeout io.retry.max.retries", ""),
        refused(
            "account.keyprovider",
            _IN_THE_JVM,
            unless="org.apache.hadoop.fs.azurebfs.services.simplekeyprovider "
            "org.apache.hadoop.fs.azure.simplekeyprovider",
        ),
        refused(
            "sas.token.provider.type",
            _IN_THE_JVM,
            unless="org.apache.hadoop.fs.azurebfs.services.fixedsastokenprovider",
        ),
        refused(
            "enable.delegation.token secure.mode authorization enable.kerberos.support",
            "It leaves access to a service that only the JVM can ask.",
        ),
        refused("encryption.context.provider.type", "It supplies keys only inside the JVM."),
        refused(
            "account.oauth2.msi.endpoint",
            "A managed identity is asked for at Azure's usual address.",
            unless="http://169.254.169.254/metadata/identity/oauth2/token",
        ),
        refused(
            "storage.emulator.account.name",
            "Give an emulator's address as `fs.azure.abfs.endpoint`.",
        ),
        refused(
            "appendblob.directories page.blob.dir",
            "dv_spark writes only block blobs.",
            on_write=True,
        ),
        harmless(
            "account.oauth2.user.* account.oauth2.refresh.* shellkeyprovider.* delegation.* "
            "delegationtokenservice.* cred.service.* authorization.* authorizer.* saskey* "
            "local.sas.key.mode sas.expiry.period sas.token.renew.* enable.spnego.* custom.token.*",
            "They count only beside a setting that is refused.",
        ),
        harmless(
            "oauth.token.fetch.* ssl.channel.mode networking.* apache.* io.* static.retry.* read* "
            "write.* footer.* block.* blob.* buffer* data.* enable.* list.* lease.* infinite-* "
            "atomic.* account.hns.* account.throttling.* account.expect.* fns.* ingress.* "
            "identity.* metric* tracingheader.* user.agent.* cluster.* client.correlationid",
            "They tune the JVM's client, or say how it shows owners and folders.",
        ),
    ),
)

ICEBERG = Section(
    "Azure in an Iceberg catalog",
    "adls.",
    (
        honoured(
            "sas-token connection-string",
            "Each may end in `.<host>` or `.<account>`. The second may be just an address.",
        ),
        honoured(
            "sas-token-expires-at-ms* refresh-credentials-*",
            "The catalog is asked for a new token.",
        ),
        honoured(
            "auth.shared-key.account.name auth.shared-key.account.key account-name account-key "
            "token credential tenant-id client-id client-secret anon",
            "",
        ),
        honoured("account-host blob-storage-authority blob-storage-scheme", ""),
        refused("token-credential-provider", _IN_THE_JVM),
        harmless(
            "read.* write.* dfs-storage-* token-credential-provider.*",
            "They tune Iceberg's own clients.",
        ),
    ),
)
