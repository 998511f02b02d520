"""Where the WebHDFS of one cluster is, and who we are to it, from Hadoop's settings."""

import getpass
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

from dv_spark.errors import ConfigError
from dv_spark.storage import paths
from dv_spark.storage.hadoop_keys import DEFAULT_FILE_SYSTEM, USER
from dv_spark.storage.keys import hdfs
from dv_spark.storage.patience import Patience
from dv_spark.storage.section_values import Values

_OWN_PREFIXES = (
    *("dfs.", "fs.permissions.", "hadoop.rpc.", "hadoop.security.auth", DEFAULT_FILE_SYSTEM),
)
_WEB_PORTS = {"http": "9870", "https": "9871"}
_RPC_PORT = "8020"
_ANY_HOST = "0.0.0.0"
_UNPROTECTED = ("", "false", "authentication")
_PROTECTIONS = (
    *("dfs.encrypt.data.transfer", "dfs.data.transfer.protection", "hadoop.rpc.protection"),
)


@dataclass(frozen=True, repr=False)
class HdfsSettings:
    name_nodes: tuple[str, ...]  # As URLs.
    is_guessed: bool  # No setting names the address, so it is Hadoop's default.
    user: str
    headers: dict[str, str]
    for_new_files: dict[str, str]  # Parameters of CREATE.
    folder_permission: str
    patience: Patience


def hdfs_settings(
    authority: str,
    options: Mapping[str, object],
    of_hadoop: Mapping[str, str],
    of_catalog: Mapping[str, str],
) -> HdfsSettings:
    hadoop = Values.of(hdfs.HADOOP, hdfs_keys(of_hadoop)).check()
    catalog = Values.of(hdfs.ICEBERG, of_catalog).check()
    default = _default_cluster(of_hadoop)
    of_the_catalog = catalog.get("host") and f"{catalog.get('host')}:{catalog.number('port', 8020)}"
    if not (cluster := authority or of_the_catalog or default):
        raise ConfigError(
            "The URL names no name node, and fs.defaultFS is not on HDFS. Give the table as "
            "hdfs://<name node>:<port>/<path>."
        )
    scheme = _scheme(hadoop)
    addresses = _configured_addresses(cluster, default, hadoop, f"dfs.namenode.{scheme}-address")
    guess = f"{_host(cluster)}:{_WEB_PORTS[scheme]}"
    user = options.get("user") or catalog.get("user") or of_hadoop.get(USER)
    umask = _umask(hadoop)
    for_new_files = {
        "permission": f"{0o666 & ~umask:o}",
        "replication": hadoop.get("dfs.replication"),
        "blocksize": _block_size(hadoop),
    }
    return HdfsSettings(
        tuple(f"{scheme}://{address}" for address in addresses or [guess]),
        not addresses,
        str(user or os.environ.get("HADOOP_USER_NAME") or getpass.getuser()),
        {hadoop.get("dfs.webhdfs.rest-csrf.custom-header") or "X-XSRF-HEADER": "true"},
        {name: value for name, value in for_new_files.items() if value},
        f"{0o777 & ~umask:o}",
        Patience(
            hadoop.seconds("dfs.webhdfs.socket.connect-timeout", Patience.connect_seconds, "s"),
            hadoop.seconds("dfs.webhdfs.socket.read-timeout", Patience.read_seconds, "s"),
            hadoop.number("dfs.http.client.retry.max.attempts", Patience.retries),
        ),
    )


def hdfs_keys(of_hadoop: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in of_hadoop.items() if key.startswith(_OWN_PREFIXES)}


def with_default_cluster(location: str, of_hadoop: Mapping[str, str]) -> str:
    """The spelling that the connectors record, for `hdfs:///t`."""
    authority, path = paths.split(location)
    is_bare = paths.protocol(location) == "hdfs" and not authority
    cluster = _default_cluster(of_hadoop)
    return f"hdfs://{cluster}{path}" if is_bare and cluster else location


def _default_cluster(of_hadoop: Mapping[str, str]) -> str:
    """The authority of `fs.defaultFS`, if that is on HDFS."""
    default = of_hadoop.get(DEFAULT_FILE_SYSTEM, "").strip()
    return paths.split(default)[0] if paths.protocol(default) == "hdfs" else ""


def _scheme(hadoop: Values) -> str:
    policy = hadoop.get("dfs.http.policy").upper()
    asking = [key for key in _PROTECTIONS if hadoop.get(key).lower() not in _UNPROTECTED]
    if asking and "HTTPS" not in policy:
        raise hadoop.refusal(asking[0], "By dfs.http.policy, WebHDFS has no HTTPS to protect it.")
    return "https" if policy == "HTTPS_ONLY" or asking else "http"


def _configured_addresses(cluster: str, default: str, hadoop: Values, key: str) -> list[str]:
    """Only those that are this cluster's: another may have other files under the same paths."""
    nodes = re.findall(r"[^\s,]+", hadoop.get(f"dfs.ha.namenodes.{cluster}"))
    endings = [f".{cluster}.{node}" for node in nodes]
    rpc_key = "dfs.namenode.rpc-address"
    served = {k[len(rpc_key) :]: v for k, v in hadoop.given.items() if k.startswith(rpc_key)}
    if not endings and hadoop.get(f"{key}.{cluster}", f"{rpc_key}.{cluster}"):
        endings = [f".{cluster}"]
    if not endings:
        endings = [end for end, rpc in served.items() if _with_port(rpc) == _with_port(cluster)]
    if not endings and hadoop.get(key):
        owner = served.get("", default)
        is_near = _host(hadoop.get(key)) in (_host(cluster), _ANY_HOST)
        if _with_port(owner) == _with_port(cluster) or (is_near and _host(owner) != _host(cluster)):
            endings = [""]
        elif _host(owner) == _host(cluster):
            raise hadoop.refusal(key, f"It belongs to another cluster on the host of {cluster!r}.")
    addresses = []
    for ending in endings:
        host, _, port = hadoop.get(key + ending).partition(":")
        if host in ("", _ANY_HOST):
            host = _host(served.get(ending, "" if nodes else cluster))
        if not host:
            raise ConfigError(f"The name service {cluster!r} needs {key + ending}. Set it.")
        addresses.append(f"{host}:{port or _WEB_PORTS['https' if 'https' in key else 'http']}")
    return addresses


def _host(address: str) -> str:
    return address.partition(":")[0].lower()


def _with_port(address: str) -> str:
    return f"{_host(address)}:{address.partition(':')[2] or _RPC_PORT}"


def _umask(hadoop: Values) -> int:
    text = hadoop.get("fs.permissions.umask-mode") or "022"
    if not re.fullmatch("0?[0-7]{1,3}", text):
        raise hadoop.invalid("fs.permissions.umask-mode", "an octal number such as 022")
    return int(text, 8)


def _block_size(hadoop: Values) -> str:
    match = re.fullmatch(r"(?:([0-9]+)([kmg]?))?", hadoop.get("dfs.blocksize").lower())
    if not match:
        raise hadoop.invalid("dfs.blocksize", "a size such as 128m")
    return str(int(match[1]) << 10 * " kmg".index(match[2] or " ")) if match[1] else ""
