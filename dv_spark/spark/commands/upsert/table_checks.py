"""Refuses changes whose values the table forbids, before anything is written."""

from collections.abc import Iterator, Sequence

from pyspark.sql import Column as SparkColumn
from pyspark.sql import functions as F

from dv_spark.errors import ConfigError
from dv_spark.model.schema import Column
from dv_spark.model.transaction import RowRules
from dv_spark.spark.commands.upsert.bounded_text import most_characters
from dv_spark.spark.commands.upsert.last_per_key import Changes
from dv_spark.spark.commands.upsert.table_shape import generated, quoted


def require_allowed(changes: Changes, columns: Sequence[Column], rules: RowRules) -> None:
    checks = list(_checks(columns, rules))
    if not checks or changes.count == changes.deletes:
        return
    rows = changes.new_rows().toDF(*(column.name for column in columns))
    key = F.struct(*(quoted(column.name) for column in changes.key_columns))
    # In Delta, a check that is null fails.
    failing = (F.first(F.when(~holds.eqNullSafe(True), key), True) for _, holds in checks)
    for (demand, _), found in zip(checks, rows.select(*failing).collect()[0], strict=True):
        if found is not None:
            raise ConfigError(
                f"The change of {changes.describe(found)} cannot be written: {demand}. Correct it."
            )


def _checks(columns: Sequence[Column], rules: RowRules) -> Iterator[tuple[str, SparkColumn]]:
    for column in columns:
        name, value = column.name, quoted(column.name)
        if not column.nullable:
            yield f"the column {name!r} is required, and may not be null", value.isNotNull()
        if not column.nullable and name in rules.never_empty:
            demand = f"the column {name!r} is required, and an empty partition value reads as null"
            yield demand, F.length(value) > 0
        if (most := most_characters(column)) is not None:
            fits = value.isNull() | (F.length(value) <= most)
            yield f"the column {name!r} holds at most {most} characters", fits
        if sql := rules.generated.get(name):
            is_equal = value.eqNullSafe(generated(column, rules))
            yield f"the generated column {name!r} must equal {sql!r}", is_equal
    for label, sql in rules.checks.items():
        yield f"{label} needs {sql!r} to be true", F.expr(sql)
