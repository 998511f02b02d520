"""The keys of Iceberg's REST specification and clients, and those of every kind of catalog."""

from dv_spark.storage.keys.section import Section, harmless, honoured, refused

_FILE_IOS = (
    *("aliyun.oss.ossfileio", "aws.s3.s3fileio", "azure.adlsv2.adlsfileio", "dell.ecs.ecsfileio"),
    *("gcp.gcs.gcsfileio", "hadoop.hadoopfileio", "io.resolvingfileio"),
)

ANY_CATALOG = Section(
    "Any Iceberg catalog",
    "",
    (
        honoured("type catalog-impl uri warehouse", "They say which catalog it is."),
        honoured("hadoop.fs.* hadoop.dfs.*", "They are Hadoop's keys for this catalog's tables."),
        refused(
            "io-impl",
            "A class of the user's own may have its own credentials or encryption.",
            unless=" ".join(f"org.apache.iceberg.{name}" for name in _FILE_IOS),
        ),
        honoured("table-default.* table-override.*", "They are the properties of new tables."),
        honoured(
            "hadoop.iceberg.hive.* hadoop.iceberg.engine.hive.lock-enabled",
            "They say how a Hive metastore is locked.",
        ),
        refused(
            "lock-impl lock.table",
            "Only the JVM can take such a lock, for Glue or a Hadoop catalog.",
            unless="",
            on_write=True,
        ),
        refused(
            "table-default.encryption.* table-override.encryption.*",
            "New tables would have to be encrypted.",
            on_write=True,
        ),
        harmless("encryption.*", "An encrypted table is refused."),
        harmless(
            "cache-enabled cache.* clients client.pool.* client-pool-cache-keys io.manifest.* "
            "metrics-reporter-impl py-io-impl",
            "They tune the connector.",
        ),
    ),
)

REST = Section(
    "Iceberg REST catalogs",
    "",
    (
        honoured("prefix namespace-separator header.* ssl", "They go into each request."),
        honoured(
            "credential token oauth2-server-uri scope audience resource token-expires-in-ms "
            "token-refresh-enabled token-exchange-enabled",
            "OAuth tokens are renewed, on executors too.",
        ),
        honoured(
            "rest.auth.type rest.auth.basic.* rest.auth.sigv4.delegate-auth-type auth "
            "gcp.auth.credentials-path gcp.auth.scopes",
            "`none`, `basic`, `oauth2`, `sigv4`, `google` and pyiceberg's own kinds are followed. "
            "Any other class is refused.",
        ),
        honoured(
            "rest.sigv4-enabled rest.signing-name rest.signing-region rest.access-key-id "
            "rest.secret-access-key rest.session-token",
            "Requests are signed with Signature Version 4.",
        ),
        honoured(
            "signer.uri signer.endpoint rest.remote-signing.*",
            "They say where the catalog signs requests to S3.",
        ),
        honoured(
            "rest.client.max-retries rest.client.connection-timeout-ms "
            "rest.client.socket-timeout-ms rest.client.proxy.*",
            "They bound how long a catalog may stall or be busy, and name a proxy.",
        ),
        refused(
            "scan-planning-mode rest-scan-planning-enabled",
            "The catalog applies its access rules when it plans a scan, and dv_spark plans scans "
            "itself.",
            unless="client false",
        ),
        refused(
            "read-restrictions",
            "The catalog asks readers to hide rows or columns.",
            unless="{}",
        ),
        refused("rest.client.tls.configurer-impl", "It names code that exists only in the JVM."),
        refused("urn:ietf:params:oauth:token-type:*", "Other kinds of token are not exchanged."),
        harmless(
            "auth.session-timeout-ms auth.manager idempotency-key-lifetime rest-page-size "
            "rest-metrics-reporting-enabled rest-scan-planning.* rest-table-cache.* "
            "rest.client.* rest.sigv4.max-retries snapshot-loading-mode view-endpoints-supported",
            "They tune the connector's client.",
        ),
    ),
)
