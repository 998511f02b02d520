"""What says where the stores are and who we are. It can travel to executors."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

from dv_spark.storage.aws.from_iceberg import ROLE_FACTORY
from dv_spark.storage.aws.identity import Environment, from_environment
from dv_spark.storage.fingerprints import digest
from dv_spark.storage.hadoop_keys import store_keys
from dv_spark.storage.leases import Grant, Lender
from dv_spark.storage.secrets import scrub

_CATALOG_PREFIXES = ("s3.", "client.", "http-client.", "gcs.", "adls.", "hdfs.", "hadoop.")
S3_KEYS = ("s3.access-key-id", "s3.secret-access-key", "s3.session-token")
_REPLACED_BY_S3_KEYS = ("s3.session-token", "s3.role-arn", "client.role-", "client.assume-role.")


def catalog_keys(settings: Mapping[str, Any]) -> dict[str, str]:
    """Those of a catalog's settings that are about stores."""
    found = ((key, value) for key, value in settings.items() if key.startswith(_CATALOG_PREFIXES))
    return {key: str(value) for key, value in found if value is not None}


class Signer(Protocol):
    """Signs requests to S3 in our place."""

    fingerprint: str

    def sign(
        self, method: str, url: str, region: str, headers: Mapping[str, str]
    ) -> tuple[str, Mapping[str, str]]:
        """The URL to send the request to, and the headers to add. Raises a DvError."""


@dataclass(frozen=True, repr=False)
class CatalogAccess:
    """How a catalog lets us reach a table's files."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    lender: Lender | None = None
    signer: Signer | None = None


@dataclass(frozen=True, eq=False, repr=False)
class StoreSettings:
    """`options` apply to `protocol` alone, so credentials never go to another kind of store."""

    protocol: str
    options: Mapping[str, Any] = field(default_factory=dict)  # The user's, for fsspec.
    hadoop: Mapping[str, str] = field(default_factory=dict)  # By their full names.
    from_catalog: Mapping[str, str] = field(default_factory=dict)  # By Iceberg's names.
    environment: Environment = field(default_factory=from_environment)
    lender: Lender | None = None  # A backend never sees it, but only what it has granted.
    signer: Signer | None = None

    @property
    def _sources(self) -> tuple[Mapping[str, object], ...]:
        return self.options, self.hadoop, self.from_catalog, self.environment

    @cached_property
    def fingerprint(self) -> str:
        """Differs whenever the endpoint or the identity does, without revealing them."""
        delegated = [each and each.fingerprint for each in (self.lender, self.signer)]
        return digest({"protocol": self.protocol, "delegated": delegated}, *self._sources)

    def options_for(self, protocol: str) -> dict[str, Any]:
        return dict(self.options) if protocol == self.protocol else {}

    def hadoop_keys(self) -> dict[str, str]:
        """With those that a catalog sets for its own tables."""
        return {**self.hadoop, **store_keys(self.from_catalog, "hadoop.")}

    def granted(self, grant: Grant | None) -> "StoreSettings":
        """For a backend. The fingerprint stays, so that caches outlive a renewal."""
        settings = replace(self, from_catalog=self._with(grant), lender=None)
        vars(settings)["fingerprint"] = self.fingerprint
        return settings

    def _with(self, grant: Grant | None) -> dict[str, str]:
        keys = dict(self.from_catalog)
        if grant and "s3.access-key-id" in grant.keys:
            if keys.get("client.factory") == ROLE_FACTORY:
                # As in Iceberg, the factory's role wins.
                return keys | {k: v for k, v in grant.keys.items() if not k.startswith(S3_KEYS)}
            keys = {k: v for k, v in keys.items() if not k.startswith(_REPLACED_BY_S3_KEYS)}
        return keys | dict(grant.keys if grant else {})

    def without_secrets(self, text: str) -> str:
        return scrub(text, *self._sources, self.lender.known_keys() if self.lender else {})
