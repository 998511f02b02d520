from datetime import date

import pytest
from pyspark.sql import types as T

from dv_spark.model.schema import Column
from dv_spark.spark.commands.upsert.casts import fitted, spark_type

TIME, UUID = Column("t", "time"), Column("u", "string", is_uuid=True)
AN_ID = "F79C3E09-677C-4BBD-A479-3F349CB785E7"


def fit(spark, sql, column, **options):
    frame = spark.sql(f"SELECT {sql} AS x")
    return frame.select(fitted(frame.schema[0], column, **options)).first()[0]


@pytest.mark.parametrize(
    ("sql", "microseconds"),
    [
        ("'12:30'", 45_000_000_000),
        ("'2:30:01.5'", 9_001_500_000),
        ("'23:59:59.999999000'", 86_399_999_999),
        ("INTERVAL '12:30:01.000001' HOUR TO SECOND", 45_001_000_001),
        ("INTERVAL 2 HOURS", 7_200_000_000),
        ("7L", 7),
        ("string(NULL)", None),
    ],
)
def test_a_time_of_day_is_microseconds_since_midnight(spark, sql, microseconds):
    assert fit(spark, sql, TIME) == microseconds


def test_sparks_own_time_type(spark, configured):
    if not hasattr(T, "TimeType"):
        pytest.skip("this Spark has no TIME")
    with configured({"spark.sql.timeType.enabled": "true"}):
        assert fit(spark, "TIME'12:30:01.5'", TIME) == 45_001_500_000


@pytest.mark.parametrize(
    ("sql", "column"),
    [
        *((f"'{text}'", TIME) for text in ("24:00", "12:60", "1230", "1:00:00.0000001", "1:00Z")),
        *((sql, TIME) for sql in ("INTERVAL 1 DAY", "INTERVAL -1 SECOND", "-1L", "1.5", "now()")),
        *((sql, UUID) for sql in (f"'{AN_ID}0'", f"'{AN_ID.replace('F', 'G')}'", "''", "7")),
    ],
)
def test_what_is_no_time_or_uuid_is_refused(spark, sql, column):
    with pytest.raises(Exception, match=f"(fit the column|changes hold) '{column.name}'"):
        fit(spark, sql, column)


def test_times_and_uuids_at_depth(spark):
    pairs = Column("m", "map", children=(UUID, Column("value", "array", children=(TIME,))))
    nest = Column("s", "struct", children=(pairs,))
    assert spark_type(nest).simpleString() == "struct<m:map<string,array<bigint>>>"
    for time in ("'0:01'", "60000000L"):
        found = fit(spark, f"struct(map('{AN_ID}', array({time}, NULL)) AS m)", nest)
        assert found.m == {AN_ID.lower(): [60_000_000, None]}


def test_a_date_drops_no_time_of_day(spark):
    day = Column("d", "date")
    assert fit(spark, "'2024-01-31 12:00:00 AM'", day) == date(2024, 1, 31)
    for time in ("1:30 PM", "12:00 PM", "25:00"):
        with pytest.raises(Exception, match="does not fit the column 'd'"):
            fit(spark, f"'2024-01-31 {time}'", day)


def test_text_fits_a_nested_column_only_as_null(spark):
    items = Column("x", "array", children=(Column("element", "struct", children=(TIME,)),))
    assert fit(spark, "string(NULL)", items) is None
    assert fit(spark, "array(string(NULL))", items) == [None]
    with pytest.raises(Exception, match="does not fit the column 'x', which is a nested array"):
        fit(spark, "'[]'", items)


def test_a_value_of_the_right_type_is_not_rebuilt(spark):
    frame = spark.sql("SELECT array(struct(1L AS a)) AS x")
    item = Column("element", "struct", children=(Column("a", "long"),))
    assert "transform" not in str(fitted(frame.schema[0], Column("x", "array", children=(item,))))
