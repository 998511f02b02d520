"""Takes over the settings of a connector's own client of a store, or refuses them."""

import json

from dv_spark.errors import UnsupportedTableError
from dv_spark.formats.iceberg.catalogs import rest_auth
from dv_spark.formats.iceberg.catalogs.rest_access import TableSession, delegated
from dv_spark.formats.iceberg.catalogs.rest_session import RestSession
from dv_spark.formats.table_request import Resolved
from dv_spark.storage.aws.from_iceberg import ROLE_FACTORY
from dv_spark.storage.keys.iceberg_aws import ICEBERG_AWS
from dv_spark.storage.keys.iceberg_rest import REST
from dv_spark.storage.settings import S3_KEYS, CatalogAccess

# The connector knows nothing of pyiceberg's keys, and takes Hadoop's only through Hadoop.
_UNREAD = (
    *("s3.anonymous", "s3.region", "s3.role-", "s3.profile-name", "s3.proxy-uri", "s3.sse-kms"),
    *("s3.force-virtual-addressing", "s3.server-side-encryption", "hadoop."),
    *("client.access-key-id", "client.secret-access-key", "client.session-token", "client.role-"),
    "client.profile-name",
)


def from_file_io(resolved: Resolved) -> CatalogAccess:
    """`aws.*` are the JVM's system properties."""
    given = dict(resolved.file_io)
    _refuse_unknown(given)
    REST.check(given, listed_only=True)
    assumes_role = given.get("client.factory") == ROLE_FACTORY
    unread = _UNREAD + (S3_KEYS if assumes_role else ("client.assume-role.",))
    settings = {k: v for k, v in given.items() if not k.startswith(unread) and k != "s3.signer"}
    if "aws.region" in settings:
        settings.setdefault("client.region", settings["aws.region"])
    answer = {"config": settings, "storage-credentials": json.loads(resolved.credentials)}
    access = delegated(
        TableSession(RestSession("of the connector", settings)), settings, answer, None
    )
    if access.signer or (access.lender and access.lender.can_renew):
        rest_auth.authorization(settings)  # Only now can the connector still take the scan.
    return access


def _refuse_unknown(settings: dict[str, str]) -> None:
    """The connector can take the scan, so a key that is not in the table is not guessed at."""
    for key, value in sorted(settings.items()):
        is_of_client = key.startswith(("s3.", "client.", "http-client.", "aws."))
        is_known = ICEBERG_AWS.row_of(key) or key.startswith(("aws.region", "aws.java."))
        if is_of_client and not is_known and value.lower() != "false":
            raise UnsupportedTableError(f"Its S3 client has the setting {key}, which Python lacks.")
