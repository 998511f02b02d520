"""What a Delta table asks of the data files that are added to it."""

import re
from collections.abc import Mapping, Sequence

from dv_spark.errors import ConfigError
from dv_spark.formats.delta.metadata.newest_actions import NewestActions
from dv_spark.formats.delta.metadata.protocol import is_set
from dv_spark.formats.delta.metadata.schema import leaves
from dv_spark.formats.delta.write.definition import Definition
from dv_spark.formats.delta.write.row_tracking import row_id_columns
from dv_spark.model.column_kinds import Kind
from dv_spark.model.schema import ColumnPath, Reference
from dv_spark.model.transaction import Intent, NewFileRules, Operation

SIZE = r"\s*([1-9]\d{0,17})\s*([kmgt]?)b?\s*"
# pyarrow's names. Its "lz4" is Parquet's LZ4_RAW.
CODECS = {
    **{name: name for name in ("none", "snappy", "gzip", "zstd", "brotli", "lz4")},
    **{"uncompressed": "none", "lz4_raw": "lz4", "lz4raw": "lz4"},
}
_NAME = r"`(?:[^`]|``)*`|[^`.,\s]+"
_PATH = rf"(?:{_NAME})(?:\s*\.\s*(?:{_NAME}))*"


def new_file_rules(table: Definition, intent: Intent, log: NewestActions) -> NewFileRules:
    settings = _Settings(table, intent.session_settings)
    size = settings.matching(
        SIZE, "delta.targetFileSize", "spark.databricks.delta.optimize.maxFileSize", "1gb"
    )
    codec = settings.matching(
        "|".join(CODECS),
        "delta.parquet.compression.codec",
        "spark.sql.parquet.compression.codec",
        "snappy",
    )
    prefix = settings.matching(
        r"\d{1,9}",
        "delta.dataSkippingStringPrefixLength",
        "spark.databricks.delta.stats.stringPrefixLength",
        "32",
    )
    records_changes = table.has_change_feed and intent.operation is Operation.UPSERT
    return NewFileRules(
        target_bytes=int(size[1]) << 10 * " kmgt".index(size[2] or " "),
        longest_bound=int(prefix[0]),
        row_id_columns=row_id_columns(table),
        uses_stored_names=True,
        omitted=_omitted(table),
        measured=frozenset(each.path for each in _measured(table, settings, log)),
        compression=CODECS[codec[0]],
        change_data_folder=f"{table.root}/_change_data" if records_changes else None,
    )


def require_partitions(table: Definition, partition_by: Sequence[str]) -> None:
    names = [column.name for column in table.partition_columns]
    if [name.lower() for name in partition_by] != [name.lower() for name in names]:
        raise ConfigError(f"{table.root!r} has other partitions than partition_by. Leave it out.")


class _Settings:
    def __init__(self, table: Definition, session: Mapping[str, str]) -> None:
        self._table, self._session = table, session

    def matching(self, form: str, key: str, session_key: str, default: str) -> re.Match[str]:
        """A table property, or else the session's setting."""
        text = self._table.properties.get(key, self._session.get(session_key, default))
        if match := re.fullmatch(form, text.strip().lower()):
            return match
        if key in self._table.properties:
            raise self._table.bad_property(key, default)
        raise ConfigError(
            f"{session_key} is {text!r}, which dv_spark cannot use. "
            f"Set it to a value such as {default!r}."
        )


def _omitted(table: Definition) -> frozenset[str]:
    names = {column.name for column in table.columns if column.kind is Kind.VOID}
    is_asked = is_set(table.properties, "delta.writePartitionColumnsToParquet")
    if not is_asked and "materializePartitionColumns" not in table.features:
        names |= {column.name for column in table.partition_columns}
    return frozenset(names)


def _measured(table: Definition, settings: _Settings, log: NewestActions) -> list[Reference]:
    stored = list(leaves(table.columns))
    if (listed := table.properties.get("delta.dataSkippingStatsColumns")) is not None:
        named = [_folded(_parts(text)) for text in re.findall(_PATH, listed)]
        chosen = [r for r in stored if any(_folded(r.path)[: len(n)] == n for n in named)]
    else:
        count = int(
            settings.matching(r"-?\d{1,9}", "delta.dataSkippingNumIndexedCols", "", "32")[0]
        )
        chosen = stored if count < 0 else stored[:count]
    if "clustering" in table.features:
        keys = log.domain("delta.clustering").get("clusteringColumns") or ()
        chosen += [r for r in stored if [part.stored_names[0] for part in r.chain] in keys]
    return [reference for reference in chosen if reference.leaf.kind is not Kind.VOID]


def _parts(path: str) -> list[str]:
    names = re.findall(_NAME, path)
    return [name[1:-1].replace("``", "`") if name[0] == "`" else name for name in names]


def _folded(path: Sequence[str]) -> ColumnPath:
    return tuple(name.lower() for name in path)
