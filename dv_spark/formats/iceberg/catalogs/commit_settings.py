"""The settings that decide how writers keep out of each other's way."""

from collections.abc import Mapping

from dv_spark.errors import ConfigError, UnsupportedTableError
from dv_spark.formats.iceberg.catalogs.catalog import Catalog, Settings


class HadoopConf:
    """Hadoop's keys as Iceberg finds them: the catalog's own, and then the session's."""

    def __init__(self, catalog: Settings, session: Mapping[str, str]) -> None:
        self._layers = [(catalog, "hadoop."), (catalog, ""), (session, "")]
        self._layers.append((session, "spark.hadoop."))

    def text(self, key: str) -> str | None:
        found = (layer[prefix + key] for layer, prefix in self._layers if prefix + key in layer)
        return next((str(value).strip() for value in found), None)

    def flag(self, key: str, default: bool) -> bool:
        return {"true": True, "false": False}.get((self.text(key) or "").lower(), default)

    def number(self, key: str, default: int) -> int:
        text = self.text(key)
        if text is not None and not text.isdecimal():
            raise ConfigError(f"{key} is {text!r}. Set it to a whole number.")
        return default if text is None else int(text)


def is_true(value: object) -> bool:
    return str(value).lower() == "true"


def refuse_lock_managers(catalog: Catalog) -> None:
    for key in ("lock-impl", "lock.table"):
        if catalog.settings.get(key):
            raise UnsupportedTableError(
                f"The catalog {catalog.name!r} sets {key}, so its other writers rely on a lock "
                "that only the JVM can take. Write with the Iceberg Spark runtime, or remove the "
                "setting from every writer."
            )
