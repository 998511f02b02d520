"""The keys of Google's connector for Hadoop, in versions 2 to 4, and of Iceberg's GCSFileIO."""

from dv_spark.storage.keys.section import Section, harmless, honoured, refused

_IN_THE_JVM = "It supplies credentials only inside the JVM."

HADOOP = Section(
    "GCS in Hadoop's settings",
    "fs.gs.",
    (
        honoured(
            "auth.type",
            "All but `ACCESS_TOKEN_PROVIDER`. Each `auth.` key may also follow `google.cloud.`.",
        ),
        honoured(
            "auth.service.account.json.keyfile "
            "auth.workload.identity.federation.credential.config.file",
            "The file must be on every machine.",
        ),
        honoured(
            "auth.service.account.email auth.service.account.private.key "
            "auth.service.account.private.key.id auth.service.account.enable auth.null.enable",
            "As in version 2 of the connector.",
        ),
        honoured("auth.client.id auth.client.secret auth.refresh.token", "A user's credentials."),
        honoured("auth.impersonation.service.account token.server.url", ""),
        honoured("storage.root.url storage.http.headers.*", ""),
        honoured(
            "encryption.algorithm encryption.key encryption.key.hash",
            "The customer's key goes with every read and write.",
        ),
        honoured(
            "requester.pays.mode requester.pays.project.id requester.pays.buckets project.id",
            "The mode `AUTO` is refused.",
        ),
        honoured("http.connect-timeout http.read-timeout http.max.retry", ""),
        refused("auth.access.token.provider* delegation.token.binding", _IN_THE_JVM),
        refused(
            "auth.impersonation.service.account.for.*", "Only the JVM knows its user and groups."
        ),
        refused(
            "auth.service.account.keyfile auth.client.file",
            "Python cannot read that kind of file. Use a JSON key file.",
        ),
        refused("proxy.*", "Requests for tokens would bypass the proxy."),
        refused("storage.service.path", "Only the usual path is known.", unless="storage/v1/"),
        refused("universe.domain", "Only Google's own domain is known.", unless="googleapis.com"),
        refused(
            "grpc.server.address", "Reads and writes use the JSON API at `fs.gs.storage.root.url`."
        ),
        harmless("impl impl.disable.cache", "The flag serves only Google's own class."),
        harmless(
            "client.* grpc.* bidi.* storage.client.* analytics.* inputstream.* outputstream.* "
            "vectored.* fadvise.* write.* performance.* batch.* max.* list.* status.* glob.* "
            "copy.* rewrite.* operation.* hierarchical.* implicit.* create.* marker.* lazy.* "
            "block.size bucket.delete.enable checksum.type reported.permissions working.dir "
            "application.name.suffix cloud.logging.enable metrics.* tracelog.*",
            "They tune the JVM's client, or its imitation of folders.",
        ),
    ),
)

ICEBERG = Section(
    "GCS in an Iceberg catalog",
    "gcs.",
    (
        honoured("oauth2.token no-auth service.host", ""),
        honoured(
            "oauth2.token-expires-at oauth2.refresh-credentials-*",
            "The catalog is asked for a new token.",
        ),
        honoured("impersonate.*", "The machine's own identity asks for the account's token."),
        honoured("encryption-key decryption-key", "The customer's keys for writes and for reads."),
        honoured("user-project requester-pays project-id", "They say who pays."),
        refused("session-kwargs", "Give `session_kwargs` in `storage_options`.", unless="{}"),
        harmless(
            "channel.* delete.* analytics-core.* client-lib-token user-agent access consistency "
            "cache-timeout default-bucket-location version-aware",
            "They tune Iceberg's own clients.",
        ),
    ),
)
