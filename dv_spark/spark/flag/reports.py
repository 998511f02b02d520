"""Says on the logger `dv_spark` what the flag does not serve. Each line is said once."""

import logging
from functools import lru_cache

from dv_spark.storage.secrets import scrub

_log = logging.getLogger("dv_spark")
_MOST_LINES_REMEMBERED = 10_000


def left_to_connector(connector: str, table: str, reason: str) -> None:
    _warn_once(f"dv_spark leaves {table!r} to the {connector} connector: {reason}")


def unknown_version(what: str) -> None:
    _warn_once(
        f"dv_spark does not know {what}, so its scans stay with the connector. Upgrade dv_spark."
    )


def inactive(reason: str) -> None:
    _warn_once(f"spark.dv.enabled has no effect, because {reason}.")


@lru_cache(_MOST_LINES_REMEMBERED)
def _warn_once(line: str) -> None:
    _log.warning("%s", " ".join(scrub(line).split()))
