"""Each form in which a column may be sent, from Python's encoder to the JVM reader's rows."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from py4j.protocol import Py4JJavaError
from pyspark.errors import IllegalArgumentException

import dv_spark
from dv_spark.spark.bridge import wire
from dv_spark.spark.bridge.batch_frames import BatchEncoder, NewDictionary
from tests.support.delta import DeltaTable, struct
from tests.support.user_types import Shouted


def encoded(*batches):
    encoder = BatchEncoder()
    for columns, keep in batches:
        mask = None if keep is None else np.array(keep, np.bool_)
        yield from wire._announced(encoder.frames(columns, len(columns[0]), mask))


def received(spark, schema, frames):
    """Rows as text. All batches are read first, as Spark may hold one while it reads the next."""
    jvm = spark._jvm
    sent = jvm.java.util.ArrayList()
    for frame in frames:
        sent.add(bytearray(frame))
    kind = jvm.org.apache.spark.sql.types.StructType.fromDDL(schema)
    loader = jvm.Thread.currentThread().getContextClassLoader()
    (constructor,) = loader.loadClass("dvspark.DvReader").getDeclaredConstructors()
    constructor.setAccessible(True)
    arguments = spark.sparkContext._gateway.new_array(jvm.Object, 2)
    arguments[0] = jvm.scala.collection.JavaConverters.asScalaIterator(sent.iterator())
    arguments[1] = kind
    reader, batches = constructor.newInstance(arguments), []
    while reader.next():
        batches.append(reader.get())
    catalyst = jvm.org.apache.spark.sql.catalyst
    to_row = catalyst.CatalystTypeConverters.createToScalaConverter(kind)
    return [
        to_row.apply(batch.getRow(row)).mkString("|")
        for batch in batches
        for row in range(batch.numRows())
    ]


def coded(indices, entries, kind="int32"):
    return pa.DictionaryArray.from_arrays(pa.array(indices, kind), pa.array(entries, pa.string()))


def test_a_string_column_may_change_its_form_and_dictionary_with_every_batch(spark):
    columns = [
        coded([1, None, 0], ["a", "é"]),
        coded([0, 1, 1], ["a", "é"]),
        pa.array(["plain", None, ""]),
        coded([1, 0, 1], ["a", "é"], "int8"),
        coded([0, 0, 1, 0, 1], ["x", ""])[2:],
        pa.nulls(3),
        coded([4, 0, None], list("large")),
        coded([0, 1, 0], ["n", None]),
        coded([None] * 3, []),
        coded([1, 0, 0], pa.array(["cut", "b", "c"])[1:]),
    ]
    other = coded([0, 1, 0], ["p", "q"])
    for keep in (None, [True, False, True]):
        frames = encoded(*(([column, other], keep) for column in columns))
        assert received(spark, "s string, t string", frames) == [
            f"{'null' if s is None else s}|{t}"
            for column in columns
            for s, t, is_kept in zip(column.to_pylist(), "pqp", keep or [True] * 3, strict=True)
            if is_kept
        ]


def test_a_dictionary_is_sent_once_and_only_if_it_is_smaller_than_the_rows():
    entries, encoder = [f"{number:0100}" for number in range(20_000)], BatchEncoder()

    def dictionaries_and_bytes(rows):
        frames = list(encoder.frames([coded(np.arange(rows) % 20_000, entries)], rows))
        batches = [frame for frame in frames if not isinstance(frame, NewDictionary)]
        return len(frames) - len(batches), sum(map(len, batches)) // 1000

    assert dictionaries_and_bytes(100) == (0, 10)
    assert dictionaries_and_bytes(500_000) == (1, 2001)
    assert dictionaries_and_bytes(1000) == (0, 4)


def test_a_column_of_any_type_may_be_all_null_at_no_cost(spark):
    kinds = ["int", "string", "decimal(30,2)", "array<int>", "map<int,int>", "struct<a:array<int>>"]
    schema = ", ".join(f"c{number} {kind}" for number, kind in enumerate([*kinds, "long"]))
    columns = [pa.nulls(3)] * len(kinds) + [pa.array([7, 8, 9])]
    frames = [*encoded((columns, [True, False, True])), wire.batch_frame(columns, 3)]
    assert received(spark, schema, frames) == ["null|" * 6 + last for last in "79789"]
    assert len(wire.batch_frame([pa.nulls(1_000_000)], 1_000_000)) < 500


def test_a_decimal_may_be_unscaled_integers_of_either_width(spark):
    wide = [Decimal(2**64 + 5).scaleb(-2), Decimal(2**63).scaleb(-2), Decimal("-0.01")]
    columns = [
        pa.array([-125, None], pa.int32()),
        pa.array([-(2**63), 2**63 - 1]),
        pa.array(wide, pa.decimal128(30, 2)),
    ]
    frames = encoded(*(([column], None) for column in columns))
    extremes = ["-92233720368547758.08", "92233720368547758.07"]
    assert received(spark, "d decimal(30,2)", frames) == [
        "-1.25",
        "null",
        *extremes,
        *map(str, wide),
    ]


@pytest.mark.parametrize(
    ("length", "kept"), [(64, 1), (131, 1), (128, 0.7), (131, 0.7), (200, 0.1)]
)
def test_nulls_stay_with_their_rows_across_the_words_of_a_mask(spark, length, kept):
    rng = np.random.default_rng(length)
    keep, numbers = rng.random(length) < kept, np.arange(length + 3)
    kinds = {"int": "int32", "long": "int64", "double": "float64", "string": "string"}
    kinds |= {"decimal(9,0)": "int32", "decimal(10,0)": "int64", "decimal(18,0)": "int32"}
    columns = [
        pa.array(numbers, mask=rng.random(length + 3) < 0.3).cast(kind)[3:]
        for kind in kinds.values()
    ]
    schema = ", ".join(f"c{number} {kind}" for number, kind in enumerate(kinds))
    rows = zip(*(column.filter(keep).to_pylist() for column in columns), strict=True)
    assert received(spark, schema, encoded((columns, None if kept == 1 else keep))) == [
        "|".join("null" if value is None else str(value) for value in row) for row in rows
    ]


def test_a_frame_may_have_no_rows(spark):
    frames = [wire.batch_frame([pa.array([], pa.string()), pa.nulls(0)], 0)]
    assert received(spark, "s string, n int", frames) == []


@pytest.mark.parametrize(
    ("schema", "column"), [("n int", pa.array([1, 2])), ("n int", coded([0, 0], ["a"]))]
)
def test_a_form_that_does_not_fit_the_column_is_an_error(spark, schema, column):
    with pytest.raises(Py4JJavaError, match="does not fit"):
        received(spark, schema, encoded(([column], None)))


@pytest.mark.parametrize("index", [-1, 1])
def test_an_index_outside_its_dictionary_is_an_error(spark, index):
    column = pa.DictionaryArray.from_arrays(pa.array([index], "int32"), ["a"], safe=False)
    with pytest.raises(IllegalArgumentException, match="outside its dictionary"):
        received(spark, "s string", encoded(([column], None)))


def test_a_user_defined_type_may_be_a_dictionary(spark, tmp_path):
    table = DeltaTable(tmp_path, struct(word=Shouted().jsonValue()))
    table.commit(table.file(pa.table({"word": ["a", "b"] * 50}), {1}))
    words = [row.word for row in dv_spark.read(spark, table).collect()]
    assert words == ["A", *["A", "B"] * 49]
