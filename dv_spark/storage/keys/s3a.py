"""Hadoop's S3A keys, as of Hadoop 3.5."""

from dv_spark.storage.keys.section import Section, harmless, honoured, refused

_JVM_ONLY = "It names code that exists only in the JVM."

S3A = Section(
    "Hadoop S3A",
    "fs.s3a.",
    (
        honoured("bucket.*", "`bucket.<name>.<key>` sets any of these keys for one bucket."),
        honoured("access.key secret.key session.token", "A token that is set here is not renewed."),
        honoured(
            "aws.credentials.provider aws.credentials.provider.mapping auth.profile.name "
            "auth.profile.file",
            "Hadoop's and the AWS SDK's own providers are followed. Any other class is refused, "
            "unless `storage_options` hold credentials.",
        ),
        honoured(
            "assumed.role.arn assumed.role.credentials.provider assumed.role.external.id "
            "assumed.role.policy assumed.role.session.duration assumed.role.session.name "
            "assumed.role.sts.endpoint assumed.role.sts.endpoint.region",
            "The role is assumed on each machine, and renewed.",
        ),
        honoured(
            "endpoint endpoint.region endpoint.fips path.style.access connection.ssl.enabled "
            "requester.pays.enabled proxy.host proxy.port proxy.username proxy.password "
            "proxy.ssl.enabled",
            "They say where and how we connect.",
        ),
        honoured(
            "encryption.algorithm encryption.key encryption.context "
            "server-side-encryption-algorithm server-side-encryption.key",
            "`AES256`, `SSE-KMS`, `DSSE-KMS` and `SSE-C` go on every object. Encryption on the "
            "client is refused.",
        ),
        honoured("acl.default create.storage.class", "They go on every object."),
        honoured(
            "connection.maximum attempts.maximum connection.establish.timeout connection.timeout "
            "connection.request.timeout connection.part.upload.timeout",
            "They bound how long a store may stall.",
        ),
        refused(
            "delegation.token.binding security.credential.provider.path",
            "Only the JVM can read it. Credentials in `storage_options` take its place. "
            "Beside such a keystore, a write with KMS needs `encryption.key` in the settings. "
            "Those of `hadoop.security.credential.provider.path` are read in a Spark session.",
            unless="",
        ),
        refused(
            "s3.client.factory.impl",
            _JVM_ONLY,
            unless="org.apache.hadoop.fs.s3a.defaults3clientfactory",
        ),
        refused(
            "custom.signers http.signer.enabled audit.execution.interceptors "
            "audit.request.handlers input.stream.custom.factory",
            _JVM_ONLY,
        ),
        refused(
            "signing-algorithm *.signing-algorithm",
            "Requests are signed with Signature Version 4.",
            unless="awss3v4signertype aws4signertype",
        ),
        refused("access.grants.enabled", "S3 Access Grants need a plugin of the JVM's."),
        refused("accesspoint.arn accesspoint.required", "Access points are not supported."),
        refused("proxy.domain proxy.workstation", "NTLM proxies are not supported."),
        refused("client.*.custom.headers", "Headers of the user's own are not sent."),
        harmless(
            "access.grants.fallback.to.iam http.signer.class encryption.cse.*",
            "They matter only beside a setting that is refused.",
        ),
        harmless(
            "create.conditional.enabled",
            "A commit is always conditional, and is refused where the store ignores that.",
        ),
        harmless("cross.region.access.enabled", "A bucket's redirect to its region is followed."),
        harmless(
            "change.detection.* etag.checksum.enabled checksum.* create.checksum.algorithm "
            "request.md5.header",
            "The files of a table never change, and botocore checks what it uploads.",
        ),
        harmless(
            "impl impl.disable.cache audit.* authoritative.path bucket.probe buffer.dir "
            "classloader.isolation committer.* create.header.* create.multipart create.performance "
            "directory.* downgrade.syncable.exceptions failinject.* metadatastore.* s3guard.* "
            "object.content.encoding select.* user.agent.prefix",
            "They are about Hadoop's own file system.",
        ),
        harmless(
            "analytics.accelerator.* block.size bulk.delete.page.size "
            "connection.acquisition.timeout connection.expect.continue connection.idle.time "
            "connection.keepalive connection.ttl executor.capacity experimental.* fast.* input.* "
            "internal.* io.rate.limit list.version max.total.tasks multiobjectdelete.enable "
            "multipart.* optimized.copy.from.local.enabled paging.maximum performance.flags "
            "prefetch.* readahead.range retry.* s3express.create.session socket.* "
            "ssl.channel.mode threads.* vectored.*",
            "They tune the JVM's client.",
        ),
    ),
)
