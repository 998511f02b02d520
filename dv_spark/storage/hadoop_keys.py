"""Which of Hadoop's settings are about stores, and so travel with a table."""

from collections.abc import Mapping

PREFIXES = ("fs.s3a.",)


def is_store_key(key: str) -> bool:
    return key.startswith(PREFIXES)


def store_keys(settings: Mapping[str, str | None], prefix: str = "") -> dict[str, str]:
    """Those that stand behind a prefix such as `spark.hadoop.`, without it."""
    behind = ((k[len(prefix) :], v) for k, v in settings.items() if k.startswith(prefix))
    return {key: value for key, value in behind if is_store_key(key) and value is not None}
