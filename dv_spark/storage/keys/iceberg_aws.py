"""The AWS keys of an Iceberg catalog, as of Iceberg 1.12 and pyiceberg 0.12."""

from dv_spark.storage.keys.section import Section, harmless, honoured, refused

ICEBERG_AWS = Section(
    "Iceberg on AWS",
    "",
    (
        honoured(
            "s3.access-key-id s3.secret-access-key s3.session-token s3.anonymous s3.profile-name "
            "client.access-key-id client.secret-access-key client.session-token "
            "client.profile-name glue.access-key-id glue.secret-access-key glue.session-token "
            "glue.profile-name",
            "Those of `client.` serve S3 and Glue alike.",
        ),
        honoured(
            "client.assume-role.arn client.assume-role.external-id client.assume-role.region "
            "client.assume-role.session-name client.assume-role.timeout-sec "
            "client.assume-role.tags.* client.role-arn client.role-session-name s3.role-arn "
            "s3.role-session-name",
            "The role is assumed for S3, Glue and signed REST requests, and renewed.",
        ),
        honoured(
            "client.factory client.credentials-provider client.credentials-provider.*",
            "Iceberg's default and role-assuming factories and the AWS SDK's own providers are "
            "followed. Any other class is refused.",
        ),
        honoured(
            "s3.session-token-expires-at-ms client.refresh-credentials-endpoint "
            "client.refresh-credentials-enabled",
            "Credentials that a catalog hands out are renewed.",
        ),
        honoured(
            "s3.remote-signing-enabled s3.signer s3.signer.uri s3.signer.endpoint",
            "A REST catalog signs each request. With any other catalog they are refused.",
        ),
        honoured(
            "s3.endpoint s3.region client.region s3.path-style-access s3.force-virtual-addressing "
            "s3.acceleration-enabled s3.dualstack-enabled s3.proxy-uri http-client.proxy-endpoint "
            "glue.endpoint glue.region glue.id",
            "They say where and how we connect.",
        ),
        honoured(
            "s3.sse.type s3.sse.key s3.sse.md5 s3.server-side-encryption s3.sse-kms-key-id s3.acl "
            "s3.write.storage-class s3.write.tags.*",
            "They go on every object.",
        ),
        honoured(
            "http-client.*.connection-timeout-ms http-client.*.socket-timeout-ms "
            "http-client.apache.max-connections s3.connect-timeout s3.request-timeout "
            "s3.retry.num-retries glue.max-retries glue.retry-mode",
            "They bound how long a store may stall.",
        ),
        honoured("glue.skip-archive glue.skip-name-validation", "They apply to commits."),
        refused("s3.client-factory-impl", "It names code that exists only in the JVM."),
        refused("s3.access-grants.enabled", "S3 Access Grants need a plugin of the JVM's."),
        refused("s3.access-points.*", "Access points are not supported."),
        refused("glue.lakeformation-enabled", "Lake Formation's credentials are not supported."),
        refused(
            "http-client.proxy-use-environment-variable-values",
            "Python's clients always follow the environment's proxy.",
            unless="true",
        ),
        refused(
            "s3.write.table-tag-enabled s3.write.namespace-tag-enabled",
            "Objects are not tagged with their table's name.",
            on_write=True,
        ),
        harmless(
            "s3.access-grants.fallback-to-iam s3.use-arn-region-enabled glue.account-id "
            "lakeformation.* dynamodb.* kms.*",
            "They matter only beside a setting or a table that is refused.",
        ),
        harmless(
            "s3.cross-region-access-enabled s3.resolve-region",
            "A bucket's redirect to its region is followed.",
        ),
        harmless(
            "s3.delete-enabled s3.delete.*",
            "dv_spark removes only files of its own that no snapshot names.",
        ),
        harmless(
            "s3.analytics-accelerator.* s3.checksum-enabled s3.chunked-encoding-enabled s3.crt.* "
            "s3.directory-bucket.* s3.multipart.* s3.preload-client-enabled s3.retry.* "
            "s3.retry-strategy-impl s3.staging-dir client.legacy-md5-plugin-enabled "
            "http-client.type http-client.apache.* http-client.proxy-use-system-property-values",
            "They tune the connector's client.",
        ),
    ),
)
