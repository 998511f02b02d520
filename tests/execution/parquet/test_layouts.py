"""Lists and maps in every layout that parquet-mr can write, against Spark's own reader."""

import random

import pytest

import dv_spark
from dv_spark import UnsupportedTableError
from tests.support.delta import DeltaTable, struct
from tests.support.reading import live_ids, read_all

PAIR = "required int32 a; optional binary b (UTF8);"
# Each is the rest of `optional group NAME`.
LAYOUTS = [
    "(LIST) { repeated group list { optional int32 element; } }",
    "(LIST) { repeated group bag { optional int32 array_element; } }",
    "(LIST) { repeated group element { required int32 a; } }",
    "(LIST) { repeated int32 element; }",
    "(LIST) { repeated binary array (UTF8); }",
    "(LIST) { repeated group element { PAIR } }",
    "(LIST) { repeated group key_value { PAIR } }",
    "(LIST) { repeated group array { optional int32 a; } }",
    "(LIST) { repeated group NAME_tuple { required int32 a; } }",
    "(LIST) { repeated group other_tuple { required int32 a; } }",
    "(LIST) { repeated group array (LIST) { repeated int32 array; } }",
    "(LIST) { repeated group NAME_tuple (LIST) { repeated int32 NAME_tuple_tuple; } }",
    "(LIST) { repeated group array (LIST) { repeated group array { PAIR } } }",
    "(LIST) { repeated group array { repeated int32 a; } }",
    "(LIST) { repeated group array (MAP) { repeated group map { PAIR } } }",
    "(LIST) { repeated group list { optional group element (LIST) { repeated int32 a; } } }",
    "(LIST) { repeated group list { optional group element { repeated int32 a; } } }",
    "(LIST) { repeated group list (LIST) { optional int32 element; } }",
    "{ repeated int32 a; }",
    "{ repeated group g { PAIR } }",
    "{ repeated group key_value { PAIR } }",
    "{ repeated group g { repeated int32 a; } }",
    "(MAP) { repeated group key_value { required int32 key; optional int32 value; } }",
    "(MAP) { repeated group map (MAP_KEY_VALUE) { PAIR } }",
    "(MAP_KEY_VALUE) { repeated group map { PAIR } }",
    "(MAP) { repeated group map { required int32 value; required int32 key; } }",
    "(MAP) { repeated group map (MAP_KEY_VALUE) { optional int32 key; optional int32 value; } }",
    "(MAP) { repeated group map { optional group key { PAIR } optional group value { PAIR } } }",
    "(MAP) { repeated group map { required int32 k; optional group v { repeated int32 a; } } }",
]


def write(spark, path, layouts, absent=lambda name, draw: name != "key" and draw < 0.25):
    jvm, rng = spark._jvm, random.Random(0)
    parquet = jvm.org.apache.parquet
    fields = (
        f"optional group NAME {layout}".replace("NAME", f"c{n}").replace("PAIR", PAIR)
        for n, layout in enumerate(layouts)
    )
    schema = parquet.schema.MessageTypeParser.parseMessageType(
        f"message m {{ required int32 id; {' '.join(fields)} }}"
    )

    def described(group):
        return [
            (f.getName(), f.getRepetition().name(), f.toString(), f.isPrimitive() or described(f))
            for f in group.getFields()
        ]

    def fill(group, fields):
        for name, repetition, text, children in fields:
            count = rng.choice([0, 1, 2, 3]) if repetition == "REPEATED" else 1
            for _ in range(0 if repetition == "OPTIONAL" and absent(name, rng.random()) else count):
                if children is not True:
                    fill(group.addGroup(name), children)
                else:
                    number = rng.randrange(1 << 30)
                    group.add(name, str(number) if "binary" in text else number)

    builder = parquet.hadoop.example.ExampleParquetWriter.builder
    writer = builder(jvm.org.apache.hadoop.fs.Path(str(path))).withType(schema).build()
    fields = described(schema)
    for _ in range(8):
        fill(row := parquet.example.data.simple.SimpleGroup(schema), fields)
        writer.write(row)
    writer.close()


def table_over(path, schema):
    table = DeltaTable(path.parent, schema)
    add = {"path": path.name, "size": path.stat().st_size, "partitionValues": {}}
    return table.commit({"add": {**add, "modificationTime": 1, "dataChange": True}})


def test_what_spark_reads(spark, configured, tmp_path):
    write(spark, tmp_path / "f.parquet", LAYOUTS)
    theirs = spark.read.parquet(str(tmp_path / "f.parquet"))
    ours = dv_spark.read(spark, table_over(tmp_path / "f.parquet", theirs.schema.jsonValue()))
    parts = "c5.b", "get(c12, 0).b", "c19.g.b", "map_values(c27).b", "map_keys(c26)"
    whole = "string(struct(*))"
    # Spark cannot read one field of a two-level list, so it is made to read them all.
    with configured({"spark.sql.optimizer.nestedSchemaPruning.enabled": "false"}):
        expected = theirs.selectExpr(whole, *parts).collect()
    assert [row[0] for row in ours.selectExpr(whole).collect()] == [row[0] for row in expected]
    assert [row[:] for row in ours.selectExpr(*parts).collect()] == [row[1:] for row in expected]


@pytest.mark.one_spark
@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("optional int32 key; optional int32 value;", "has a null key"),
        ("required int32 key;", "holds the map column"),
        ("required int32 key; repeated int32 value;", "holds the integer column"),
    ],
)
def test_a_map_that_spark_cannot_hold_fails_only_its_readers(spark, tmp_path, entry, message):
    layout = f"(MAP) {{ repeated group map {{ {entry} }} }}"
    write(spark, tmp_path / "f.parquet", [layout], lambda name, draw: name == "key")
    kind = {"type": "map", "keyType": "integer", "valueType": "integer", "valueContainsNull": True}
    table = table_over(tmp_path / "f.parquet", struct(id="integer", c0=kind))
    with pytest.raises(UnsupportedTableError, match=message):
        read_all(table)
    assert len(live_ids(table, columns=["id"])) == 8
