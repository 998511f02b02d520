"""Which calendar a file's dates and timestamps are in, by Spark's rules."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum

# The hybrid calendar is that of Java's old date classes, and of engines that matched Hive.
_MAY_BE_HYBRID = re.compile(r"parquet-mr|parquet-java|impala|$")


class Rebase(Enum):
    CORRECTED = "CORRECTED"
    LEGACY = "LEGACY"
    EXCEPTION = "EXCEPTION"
    # Spark 3's default is EXCEPTION. Nobody asked for that, so it spares files that leave no doubt.
    IN_DOUBT = "IN_DOUBT"


@dataclass(frozen=True)
class LegacyZones:
    """What the executor's JVM would rebase a timestamp with."""

    tables_url: str  # Of the resource in which Spark keeps each zone's shifts.
    zone: str


@dataclass(frozen=True)
class Calendar:
    """That of one file's column. Without `zones`, early timestamps cannot be rebased."""

    mode: Rebase = Rebase.CORRECTED
    zones: LegacyZones | None = None


@dataclass(frozen=True)
class CalendarRules:
    """A session's `spark.sql.parquet.*`. The modes are for files that Spark did not write."""

    datetime_mode: Rebase = Rebase.CORRECTED
    int96_mode: Rebase = Rebase.CORRECTED
    shifts_int96: bool = False
    zones: LegacyZones | None = None  # With the JVM's default zone.

    def calendar_of(
        self, key_values: Mapping[bytes, bytes], created_by: str, int96: bool
    ) -> Calendar:
        zones = self.zones
        if zones and (writers := key_values.get(b"org.apache.spark.timeZone")):
            zones = replace(zones, zone=writers.decode(errors="replace"))
        return Calendar(self._mode_of(key_values, created_by, int96), zones)

    def _mode_of(self, key_values: Mapping[bytes, bytes], created_by: str, int96: bool) -> Rebase:
        version = key_values.get(b"org.apache.spark.version")
        if version is None:
            mode = self.int96_mode if int96 else self.datetime_mode
            if mode is not Rebase.IN_DOUBT:
                return mode
            return Rebase.EXCEPTION if _MAY_BE_HYBRID.match(created_by) else Rebase.CORRECTED
        marker, since = (b"legacyINT96", b"3.1.0") if int96 else (b"legacyDateTime", b"3.0.0")
        # Spark, too, compares the versions as text.
        is_legacy = version < since or b"org.apache.spark." + marker in key_values
        return Rebase.LEGACY if is_legacy else Rebase.CORRECTED
