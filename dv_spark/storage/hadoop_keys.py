"""Which of Hadoop's settings are about stores, and so travel with a table."""

from collections.abc import Mapping

DEFAULT_FILE_SYSTEM = "fs.defaultFS"
KEYSTORES = "hadoop.security.credential.provider.path"
USER = "hadoop.user.name"  # Hadoop has no key for whom its JVM acts as, so the session adds this.

PREFIXES = (
    *("fs.s3a.", "fs.gs.", "google.cloud.auth.", "fs.azure.", KEYSTORES),
    # HDFS has hundreds more, which are about its servers.
    *(DEFAULT_FILE_SYSTEM, USER, "fs.permissions.umask-mode", "dfs.blocksize", "dfs.replication"),
    *("dfs.ha.namenodes.", "dfs.namenode.http", "dfs.namenode.rpc-address", "dfs.http.policy"),
    *("dfs.client.https.need-auth", "dfs.webhdfs.", "dfs.http.client.retry.max.attempts"),
    *("dfs.encrypt.data.transfer", "dfs.data.transfer.protection", "hadoop.rpc.protection"),
    *("hadoop.security.authentication", "dfs.nameservices", "dfs.client.failover.proxy.provider."),
)
# For Hadoop's getValByRegex. It has no backslash, so it can stand in Java source as it is.
PATTERN = f"^({'|'.join(prefix.replace('.', '[.]') for prefix in PREFIXES)})"


def is_store_key(key: str) -> bool:
    return key.startswith(PREFIXES)


def store_keys(settings: Mapping[str, str | None], prefix: str = "") -> dict[str, str]:
    """Those that stand behind a prefix such as `spark.hadoop.`, without it."""
    behind = ((k[len(prefix) :], v) for k, v in settings.items() if k.startswith(prefix))
    return {key: value for key, value in behind if is_store_key(key) and value is not None}
