"""What says where the stores are and who we are. It can travel to executors."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from dv_spark.storage import s3_settings
from dv_spark.storage.hadoop_keys import store_keys
from dv_spark.storage.secrets import scrub

_CATALOG_PREFIXES = ("s3.", "client.", "http-client.", "gcs.", "adls.", "hdfs.", "hadoop.")


def catalog_keys(settings: Mapping[str, Any]) -> dict[str, str]:
    """Those of a catalog's settings that are about stores."""
    found = ((key, value) for key, value in settings.items() if key.startswith(_CATALOG_PREFIXES))
    return {key: str(value) for key, value in found if value is not None}


@dataclass(frozen=True, eq=False, repr=False)
class StoreSettings:
    """`options` apply to `protocol` alone, so credentials never go to another kind of store."""

    protocol: str
    options: Mapping[str, Any] = field(default_factory=dict)  # The user's, for fsspec.
    hadoop: Mapping[str, str] = field(default_factory=dict)  # By their full names.
    from_catalog: Mapping[str, str] = field(default_factory=dict)  # By Iceberg's names.
    environment: s3_settings.Environment = field(default_factory=s3_settings.from_environment)

    @property
    def _sources(self) -> tuple[Mapping[str, object], ...]:
        return self.options, self.hadoop, self.from_catalog, self.environment

    @cached_property
    def fingerprint(self) -> str:
        """Differs whenever the endpoint or credentials do, without revealing them."""
        text = repr((self.protocol, [sorted(mapping.items()) for mapping in self._sources]))
        return hashlib.sha256(text.encode()).hexdigest()

    def options_for(self, protocol: str) -> dict[str, Any]:
        return dict(self.options) if protocol == self.protocol else {}

    def hadoop_keys(self) -> dict[str, str]:
        """With those that a catalog sets for its own tables."""
        return {**self.hadoop, **store_keys(self.from_catalog, "hadoop.")}

    def without_secrets(self, text: str) -> str:
        return scrub(text, *self._sources)
