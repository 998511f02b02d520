"""The session's settings that change what a connector reads, and that dv_spark does not follow."""

import re
from collections.abc import Mapping

from dv_spark.errors import UnsupportedTableError

# Patterns of their names, and of the values with which they do.
Changing = Mapping[str, str]

OF_FILES: Changing = {
    r"spark\.sql\.files\.ignore(Missing|Corrupt)Files": r"true",
    r"spark\.sql\.parquet\.int96TimestampConversion": r"true",
    r"spark\.databricks\.delta\.checkLatestSchemaOnRead": r"false",
}
# A connector applies these itself while it resolves a table.
OF_SNAPSHOTS: Changing = {r"spark\.wap\..*|spark\.datasource\.iceberg\..*": r".*"}


def require_followed_settings(settings: Mapping[str, str], changing: Changing = OF_FILES) -> None:
    for key, value in settings.items():
        for name, pattern in changing.items():
            if re.fullmatch(name, key) and re.fullmatch(pattern, value.strip(), re.I):
                raise UnsupportedTableError(
                    f"dv_spark does not follow the setting {key}. Unset it, or use the connector."
                )
