"""What a table's properties ask of its checkpoints."""

from collections.abc import Mapping

from dv_spark.errors import ConfigError
from dv_spark.formats.delta.metadata.durations import parse_duration_ms
from dv_spark.formats.delta.metadata.protocol import is_set
from dv_spark.formats.delta.metadata.shapes import ProtocolAction


class Policy:
    """The defaults are delta-spark's, except that statistics are in one form unless asked."""

    def __init__(self, properties: Mapping[str, str]) -> None:
        self._properties = properties

    @property
    def interval(self) -> int:
        interval = self._number("delta.checkpointInterval", 10)
        if interval < 1:
            raise ConfigError(f"delta.checkpointInterval is {interval}. Set it to 1 or more.")
        return interval

    def is_v2(self, protocol: ProtocolAction) -> bool:
        is_asked = self._properties.get("delta.checkpointPolicy", "").lower() == "v2"
        return is_asked and "v2Checkpoint" in (protocol.get("readerFeatures") or ())

    def is_protected(self, protocol: ProtocolAction, version: int) -> bool:
        if "checkpointProtection" not in (protocol.get("writerFeatures") or ()):
            return False
        return version < self._number("delta.requireCheckpointProtectionBeforeVersion", 0)

    @property
    def stats_as_json(self) -> bool:
        return self._flag("delta.checkpoint.writeStatsAsJson", True)

    @property
    def stats_as_struct(self) -> bool:
        return self._flag("delta.checkpoint.writeStatsAsStruct", not self.stats_as_json)

    @property
    def indexed_columns(self) -> int | None:
        """How many of the leading columns may have statistics. None where any may."""
        count = self._number("delta.dataSkippingNumIndexedCols", 32)
        return None if count < 0 or "delta.dataSkippingStatsColumns" in self._properties else count

    def tombstones_expired_by(self, now_ms: int) -> int | None:
        return _ago(now_ms, self._properties.get("delta.deletedFileRetentionDuration", "1 week"))

    def transactions_expired_by(self, now_ms: int) -> int | None:
        return _ago(now_ms, self._properties.get("delta.setTransactionRetentionDuration", ""))

    def _flag(self, key: str, default: bool) -> bool:
        return is_set(self._properties, key) if key in self._properties else default

    def _number(self, key: str, default: int) -> int:
        text = self._properties.get(key, str(default))
        try:
            return int(text)
        except ValueError:
            raise ConfigError(f"{key} is {text!r}. Set it to a whole number.") from None


def _ago(now_ms: int, duration: str) -> int | None:
    """None where the duration is not understood, so that nothing expires by a guess."""
    length = parse_duration_ms(duration)
    return None if length is None or length >= now_ms else now_ms - int(length)
