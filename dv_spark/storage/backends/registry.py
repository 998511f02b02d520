"""Which backend serves which protocol."""

import pkgutil
from collections.abc import Callable

from dv_spark.storage import paths
from dv_spark.storage.backends.any_fsspec import FsspecBackend
from dv_spark.storage.backends.contract import Backend
from dv_spark.storage.settings import StoreSettings

# By name, so that a worker imports only the backends that it uses.
_BACKENDS = {
    "file": "dv_spark.storage.backends.disk:DiskBackend",
    "s3": "dv_spark.storage.backends.s3:S3Backend",
    "gs": "dv_spark.storage.backends.gcs:GcsBackend",
    "abfs": "dv_spark.storage.backends.azure:AzureBackend",
    "hdfs": "dv_spark.storage.backends.libhdfs:web_or_libhdfs",
}


def new_backend(settings: StoreSettings, protocol: str, authority: str) -> Backend:
    """A protocol without a backend of its own is left to fsspec."""
    name = _BACKENDS.get(paths.store_kind(protocol))
    kind: Callable[..., Backend] = pkgutil.resolve_name(name) if name else FsspecBackend
    return kind(settings, protocol, authority)
