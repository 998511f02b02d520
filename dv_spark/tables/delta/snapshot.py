"""A version of a Delta table."""

import json
from dataclasses import replace
from functools import cache

import pyarrow as pa

from dv_spark.errors import ConfigError, DvError, UnsupportedTableError
from dv_spark.tables.delta.actions import reading
from dv_spark.tables.delta.descriptors import descriptor_columns
from dv_spark.tables.delta.history import version_at
from dv_spark.tables.delta.log import Log
from dv_spark.tables.delta.partitions import parse_partition_values
from dv_spark.tables.delta.protocol import check_protocol, column_mapping_mode
from dv_spark.tables.delta.replay import Replay
from dv_spark.tables.delta.schema import metadata_column, parse_columns
from dv_spark.tables.delta.stats import FileStats
from dv_spark.tables.files import FILE_SCHEMA, as_constants, constant_column, constants_of
from dv_spark.tables.limits import require_shallow, too_deep
from dv_spark.tables.predicates import Condition, Mask, Predicate, evaluate, fold
from dv_spark.tables.pruning import may_hold
from dv_spark.tables.snapshot import Snapshot


class DeltaSnapshot(Snapshot):
    version: int

    @classmethod
    def open(
        cls,
        log: Log,
        version: int | str | None,
        timestamp_ms: int | None,
        time_zone: str,
        keeps_faults: bool = False,
    ) -> "DeltaSnapshot":
        if version is not None and not str(version).removeprefix("-").isdecimal():
            raise ConfigError(f"{version!r} is not a Delta version. Give a whole number.")
        with reading(f"{log.root}/_delta_log"):
            if timestamp_ms is not None:
                latest = Replay(log, log.segment(log.latest_version))
                version = version_at(log, latest.properties, timestamp_ms)
            elif version is None:
                version = log.latest_version
            return cls(log, int(version), time_zone, keeps_faults)

    def __init__(self, log: Log, version: int, time_zone: str, keeps_faults: bool) -> None:
        segment = log.segment(version)
        replay = Replay(log, segment, keeps_faults)
        self._newest_file = segment.newest_file
        check_protocol(log.root, replay.protocol)
        self.location, self.version, self.store = log.root, version, log.store
        self.identity = repr((log.root, replay.metadata.get("id"), segment.newest_file))
        self._read_schema(replay)
        self._hide([metadata_column()])
        partitions = {c.constant_key: c for c in self.columns if c.constant_key is not None}

        adds, parsed_stats = replay.live_files(list(partitions))
        self._stats = FileStats(
            adds["stats"].combine_chunks(), adds["parsed_row"].combine_chunks(), parsed_stats
        )
        files = {"path": adds["path"], "size": adds["size"].fill_null(0)}
        files |= {"num_rows": self._stats.num_rows, **descriptor_columns(log.root, adds)}
        self._files, self.file_count = pa.table(files, FILE_SCHEMA), adds.num_rows
        for index, (key, column) in enumerate(partitions.items()):
            texts = adds[f"partition{index}"].combine_chunks()
            values = parse_partition_values(texts, column, time_zone)
            self._files = self._files.append_column(constant_column(key), as_constants(values))

    def is_surely_latest(self) -> bool:
        log = Log(self.store, self.location)
        return log.exists and log.segment(log.latest_version).newest_file == self._newest_file

    def _read_schema(self, replay: Replay) -> None:
        metadata = replay.metadata
        provider = (metadata.get("format") or {}).get("provider", "parquet")
        if provider != "parquet":
            raise UnsupportedTableError(
                f"{self.location!r} holds {provider!r} files, and dv_spark reads only Parquet. "
                "Read it with the engine that wrote it."
            )
        mode = column_mapping_mode(self.location, replay.protocol, replay.properties)
        self.matching = "id" if mode == "id" else "name"
        try:
            struct = json.loads(metadata["schemaString"])
            require_shallow(struct)
            columns = parse_columns(struct, mapped=mode != "none")
            partitions = set(metadata.get("partitionColumns") or ())
            for name in partitions - {column.name for column in columns}:
                raise ValueError(f"it lacks the partition column {name!r}")
        except RecursionError:
            raise too_deep() from None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DvError(
                f"The schema of {self.location!r} is damaged ({type(error).__name__}: {error}). "
                "Restore the log from a backup, or read an earlier version."
            ) from None
        self.partitioned_by = partitions
        self.columns = tuple(
            replace(c, constant_key=c.stored_names[0]) if c.name in partitions else c
            for c in columns
        )

    def candidate_files(self, predicate: Predicate) -> pa.Table:
        count, bounds_of = self._files.num_rows, cache(self._stats.bounds)

        def test(condition: Condition) -> Mask:
            values = constants_of(self._files, condition.reference.leaf.constant_key)
            if values is not None:
                return evaluate(condition, count, lambda _: values)
            return may_hold(condition, bounds_of(condition.reference), count)

        return self._files.filter(fold(predicate, count, test)) if count else self._files
