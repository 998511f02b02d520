"""Takes over the settings of the connector's S3 client, unless one exists only in the JVM."""

import re
from collections.abc import Mapping

from dv_spark.errors import UnsupportedTableError

_CLIENT_KEY = re.compile(r"(s3|client|http-client|aws)\..*")
_HONOURED = re.compile(
    r"s3\.(endpoint|path-style-access|access-key-id|secret-access-key|session-token|sse\..*)"
    r"|client\.region|aws\.region"
)
# They bear on writes, on speed or on nothing that Iceberg's client looks at.
_HARMLESS = re.compile(
    r"s3\.(acl|checksum-enabled|staging-dir|preload-client-enabled|cross-region-access-enabled"
    r"|region|delete-enabled|(write|delete|multipart|retry|crt|analytics-accelerator)[.-].*)"
    r"|http-client\.(?!proxy).*|aws\.java\..*|client\.assume-role\..*"
)


def from_file_io(settings: Mapping[str, str]) -> dict[str, str]:
    """`aws.*` are the JVM's system properties."""
    client = {key: value for key, value in settings.items() if _CLIENT_KEY.fullmatch(key)}
    for key, value in sorted(client.items()):
        if not (_HONOURED.fullmatch(key) or _HARMLESS.fullmatch(key) or value.lower() == "false"):
            raise UnsupportedTableError(f"Its S3 client has the setting {key}, which Python lacks.")
    honoured = {key: value for key, value in client.items() if _HONOURED.fullmatch(key)}
    others = {key: value for key, value in settings.items() if key.startswith(("gcs.", "adls."))}
    return {"client.region": honoured.pop("aws.region", ""), **honoured, **others}
