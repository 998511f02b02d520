"""The start-up hook that lets `spark.dv.enabled` act on an unmodified script.

`dv_spark.pth` loads it into every interpreter, so it stands outside the package and imports only
what Python has loaded already. It waits for pyspark, and wraps the methods below as they appear.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Module, class, method, and the function of the flag's `methods` that runs while it is on.
_WRAPPED = (
    ("pyspark.sql.readwriter", "DataFrameReader", "load", "load"),
    ("pyspark.sql.readwriter", "DataFrameWriter", "save", "native_only"),
    ("pyspark.sql.readwriter", "DataFrameWriter", "saveAsTable", "native_only"),
    ("pyspark.sql.streaming.readwriter", "DataStreamReader", "load", "native_only"),
    ("pyspark.sql.streaming.readwriter", "DataStreamWriter", "start", "native_only"),
    ("pyspark.sql.session", "SparkSession", "sql", "sql"),
    *(
        (module, "DataFrame", method, "cacheable")
        for module in ("pyspark.sql.dataframe", "pyspark.sql.classic.dataframe")
        for method in (
            *("cache", "persist", "createTempView", "createOrReplaceTempView"),
            *("createGlobalTempView", "createOrReplaceGlobalTempView"),
        )
    ),
)
_MODULES = {module for module, *_ in _WRAPPED}


def watch() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())


def wrap_loaded() -> None:
    for module, owner, method, handler in _WRAPPED:
        target: Any = getattr(sys.modules.get(module), owner, None)
        original = getattr(target, method, None)
        if original is not None and not hasattr(original, "_dv_spark_wrapped"):
            setattr(target, method, _wrapped(original, handler))


def _wrapped(original: Any, handler: str) -> Any:
    from functools import wraps

    @wraps(original)
    def method(self: Any, /, *arguments: Any, **named: Any) -> Any:
        if not _is_on(self):
            return original(self, *arguments, **named)
        from dv_spark.spark.flag import methods

        return getattr(methods, handler)(original, self, arguments, named)

    method._dv_spark_wrapped = True  # type: ignore[attr-defined]
    return method


def _is_on(owner: Any) -> bool:
    try:
        # Not by getattr, which a DataFrame answers with a column.
        spark = vars(owner).get("_spark") or vars(owner).get("_session") or owner
        setting: str = spark.conf.get("spark.dv.enabled", "false")
        return setting.strip().lower() != "false"
    except Exception:  # The method itself will say what is wrong with the session.
        return False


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
