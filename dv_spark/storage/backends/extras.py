"""Says what to install where a store's library is absent."""

from importlib import import_module

from dv_spark.errors import ConfigError


def require_extra(extra: str, module: str, protocol: str) -> None:
    try:
        import_module(module)
    except ImportError as error:
        raise ConfigError(
            f"A table on {protocol}:// needs the package {module} ({error}). Install dv-spark with "
            f"its extra, as in pip install '.[{extra}]', on the driver and on the executors."
        ) from None
