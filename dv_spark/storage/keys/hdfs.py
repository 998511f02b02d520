"""The keys of HDFS that bear on a client of WebHDFS, and pyiceberg's."""

from dv_spark.storage.keys.section import Section, harmless, honoured, refused

_NO_KERBEROS = "dv_spark does not log in to WebHDFS with Kerberos."

HADOOP = Section(
    "HDFS in Hadoop's settings",
    "",
    (
        honoured("fs.defaultFS", "It is the cluster of a URL such as `hdfs:///t`."),
        honoured(
            "dfs.ha.namenodes.* dfs.namenode.http* dfs.namenode.rpc-address* dfs.http.policy",
            "They say where a cluster's WebHDFS is. The active name node is found by asking.",
        ),
        honoured("hadoop.user.name", "Unless it is set, it is the user that the JVM acts as."),
        honoured(
            "fs.permissions.umask-mode dfs.replication dfs.blocksize", "They apply to new files."
        ),
        honoured(
            "dfs.webhdfs.socket.* dfs.http.client.retry.max.attempts dfs.webhdfs.rest-csrf.*", ""
        ),
        honoured(
            "dfs.encrypt.data.transfer* dfs.data.transfer.protection hadoop.rpc.protection",
            "If one asks to protect the traffic, it is refused unless WebHDFS has HTTPS.",
        ),
        refused("hadoop.security.authentication", _NO_KERBEROS, unless="simple"),
        refused("dfs.client.https.need-auth", "Its certificate is in a Java keystore."),
        refused("dfs.webhdfs.oauth2.enabled", "It supplies credentials only inside the JVM."),
        harmless(
            "dfs.webhdfs.* dfs.client.failover.* dfs.nameservices",
            "They are about the servers, or the JVM's own search for the active one.",
        ),
    ),
)

ICEBERG = Section(
    "HDFS in an Iceberg catalog",
    "hdfs.",
    (
        honoured("host port user", "The first two are the cluster of a URL without one."),
        refused("kerberos_ticket", _NO_KERBEROS),
    ),
)
