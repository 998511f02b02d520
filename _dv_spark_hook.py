"""The start-up hook that lets `spark.dv.enabled` act on an unmodified script.

`dv_spark.pth` loads it into every interpreter, so it stands outside the package and imports only
what Python has loaded already. It waits for pyspark, and wraps the methods through which a
session's flag can change, and those that fail without a connector's jar.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FLAG = "spark.dv.enabled"
_HANDLERS = "dv_spark.spark.flag.methods"
# A statement without one of these changes neither the flag, nor a catalog, nor the jars.
_TELLING_WORDS = ("spark.dv.enabled", "spark.sql.catalog", "reset", "jar")


def watch() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())


def wrap_loaded() -> None:
    for module, path, handler in _WRAPPED:
        *owners, method = path.split(".")
        target: Any = sys.modules.get(module)
        for owner in owners:
            target = getattr(target, owner, None)
        original = getattr(target, method, None) if target else None
        if original is not None and not hasattr(original, "_dv_spark_wrapped"):
            setattr(target, method, _wrapped(original, handler))


def adopt(spark: Any) -> None:
    """Follows a session's flag from now on."""
    from weakref import ref

    if "_jsparkSession" in vars(spark):  # Spark Connect's has no JVM.
        spark.conf._dv_spark_session = ref(spark)
        _settings_changed(spark)


def _wrapped(original: Any, handler: Any) -> Any:
    from functools import partial, wraps

    @wraps(original)
    def method(self: Any, /, *arguments: Any, **named: Any) -> Any:
        first = arguments[0] if arguments else named.get("key", named.get("sqlQuery"))
        return handler(partial(original, self, *arguments, **named), self, str(first))

    method._dv_spark_wrapped = True  # type: ignore[attr-defined]
    return method


def _new_session(run: Any, spark: Any, _: str) -> None:
    run()
    adopt(spark)


def _built_session(run: Any, builder: Any, _: str) -> Any:
    spark = run()  # One that was there already has taken the builder's settings.
    adopt(spark)
    return spark


def _set(run: Any, conf: Any, key: str) -> None:
    run()
    if key.startswith((_FLAG, "spark.sql.catalog.")) and hasattr(conf, "_dv_spark_session"):
        _settings_changed(conf._dv_spark_session())


def _sql(run: Any, spark: Any, text: str) -> Any:
    result = _handlers().sql(run, spark, text) if _is_on(spark) else run()
    if any(word in text.lower() for word in _TELLING_WORDS):
        _settings_changed(spark)
    return result


def _load(run: Any, reader: Any, _: str) -> Any:
    return _handlers().load(run, reader) if _is_on(reader._spark) else run()


def _write_or_stream(run: Any, owner: Any, _: str) -> Any:
    if _is_on(owner._spark):
        _handlers().require_connector(run, owner)
    return run()


def _settings_changed(spark: Any) -> None:
    is_on = _is_on(spark)
    if is_on or (spark is not None and _HANDLERS in sys.modules):
        _handlers().settings_changed(spark, is_on)


def _is_on(spark: Any) -> bool:
    try:
        setting: str = spark.conf.get(_FLAG, "false")
        return setting.strip().lower() != "false"
    except Exception:  # The session's own methods will say what is wrong with it.
        return False


def _handlers() -> Any:
    from importlib import import_module

    return import_module(_HANDLERS)


_WRAPPED = (
    ("pyspark.sql.session", "SparkSession.__init__", _new_session),
    ("pyspark.sql.session", "SparkSession.Builder.getOrCreate", _built_session),
    ("pyspark.sql.session", "SparkSession.sql", _sql),
    ("pyspark.sql.conf", "RuntimeConfig.set", _set),
    ("pyspark.sql.readwriter", "DataFrameReader.load", _load),
    ("pyspark.sql.readwriter", "DataFrameWriter.save", _write_or_stream),
    ("pyspark.sql.readwriter", "DataFrameWriter.saveAsTable", _write_or_stream),
    ("pyspark.sql.streaming.readwriter", "DataStreamReader.load", _write_or_stream),
    ("pyspark.sql.streaming.readwriter", "DataStreamWriter.start", _write_or_stream),
)
_MODULES = {module for module, *_ in _WRAPPED}


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _MODULES:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec: Any = hasattr(finder, "find_spec") and finder.find_spec(name, path, target)
            if spec:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec.loader)
                return spec
        return None


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        wrap_loaded()
