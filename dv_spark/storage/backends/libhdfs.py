"""Reads HDFS through pyarrow's libhdfs, where a machine has it and WebHDFS is not to be used."""

import os
from pathlib import Path
from typing import Any

from dv_spark.errors import ConfigError
from dv_spark.storage.backends.any_fsspec import FsspecBackend
from dv_spark.storage.backends.contract import Backend
from dv_spark.storage.backends.hdfs import HdfsBackend
from dv_spark.storage.hadoop_keys import USER
from dv_spark.storage.hdfs_settings import hdfs_keys, hdfs_settings
from dv_spark.storage.settings import StoreSettings

_FOLDERS = {"ARROW_LIBHDFS_DIR": "", "HADOOP_HOME": "lib/native"}  # Where Arrow looks.


class LibHdfsBackend(FsspecBackend):
    """It is Hadoop's own client, and so takes Hadoop's keys. Arrow's rename would overwrite."""

    def arguments(self) -> dict[str, Any]:
        hadoop, catalog = self.settings.hadoop_keys(), self.settings.from_catalog
        is_simple = hadoop.get("hadoop.security.authentication", "simple").lower() == "simple"
        found: dict[str, object] = {
            "extra_conf": hdfs_keys(hadoop),
            "user": catalog.get("hdfs.user") or (is_simple and hadoop.get(USER)),
            "kerb_ticket": catalog.get("hdfs.kerberos_ticket"),
        }
        if not self.authority:
            found |= {"host": catalog.get("hdfs.host"), "port": int(catalog.get("hdfs.port", 0))}
        return {name: value for name, value in found.items() if value} | super().arguments()


def web_or_libhdfs(settings: StoreSettings, protocol: str, authority: str) -> Backend:
    has_its_options = bool(settings.options_for(protocol).keys() - {"user"})
    is_chosen = has_its_options or (_is_installed() and not _suits_web(settings, authority))
    return (LibHdfsBackend if is_chosen else HdfsBackend)(settings, protocol, authority)


def _suits_web(settings: StoreSettings, authority: str) -> bool:
    try:
        found = hdfs_settings(authority, {}, settings.hadoop_keys(), settings.from_catalog)
    except ConfigError:
        return False
    return not found.is_guessed


def _is_installed() -> bool:
    folders = (Path(os.environ[name], at) for name, at in _FOLDERS.items() if name in os.environ)
    has_library = any(any(folder.glob("libhdfs.*")) for folder in folders)
    return has_library and bool(os.environ.get("CLASSPATH"))
