"""Seeded mutations of everything that the package parses itself. Only a DvError may come out.

DV_SPARK_FUZZ_ROUNDS makes the run longer.
"""

import json
import os
import random
from contextlib import suppress
from pathlib import Path

import fastavro
import pytest

from dv_spark import DvDescriptor, DvError
from dv_spark.formats.iceberg.metadata import avro_columns
from dv_spark.vectors import codec
from tests.support.delta import DeltaTable, field, ids, inline, remove, struct, with_vector
from tests.support.iceberg import IcebergTable, bounds, column, rows
from tests.support.reading import read_all
from tests.support.vectors import NATIVE, PORTABLE, framed, payload, z85

ROUNDS = int(os.environ.get("DV_SPARK_FUZZ_ROUNDS", 400))
ODD = [None, True, -1, 0, 2**31, 2**63 - 1, 2**70, 1.5, "", "x", "\0", "\ud800", "../x", [], {}]
ODD += [[None], [[]], {"type": "struct"}, "decimal(0,99)", "bucket[0]", "9" * 5000]


def mutated(rng, value):
    """The same JSON, with one value replaced or left out. JSON inside strings counts too."""
    if isinstance(value, str) and value.startswith("{") and rng.random() < 0.9:
        return json.dumps(mutated(rng, json.loads(value)))
    if not isinstance(value, dict | list) or not value or rng.random() < 0.07:
        return rng.choice(ODD)
    copy = value.copy()
    key = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if rng.random() < 0.1:
        del copy[key]
    else:
        copy[key] = mutated(rng, copy[key])
    return copy


def mangled(rng, data):
    start = rng.randrange(len(data))
    noise = rng.choice([rng.randbytes(rng.randint(0, 4)), b"\xff" * 4, b"\0" * 4])
    return data[:start] + noise + data[start + rng.choice([len(noise), 0, 1]) :]


def assert_only_known_errors(table, write):
    rng, escaped, refused = random.Random(0), {}, 0
    for _ in range(ROUNDS):
        write(rng)
        try:
            read_all(table)
            read_all(table, filters=[("id", ">", 1), ("p", "=", 1)])
        except DvError:
            refused += 1
        except Exception as error:
            place = pytest.ExceptionInfo.from_exception(error).traceback
            own = [entry for entry in place if "dv_spark" in Path(entry.path).parts][-1]
            escaped[f"{own.path.name}:{own.lineno + 1}"] = repr(error)[:90]
    assert not escaped, "\n".join(map(str, escaped.items()))
    assert 0 < refused < ROUNDS


@pytest.mark.parametrize("layout", [PORTABLE, NATIVE])
def test_payloads_whose_crc_is_right(layout):
    rng, accepted = random.Random(0), 0
    sound = payload([*range(5, 900), *range(70_000, 80_000, 2), 2**32 + 1], layout)
    for _ in range(5 * ROUNDS):
        data = mangled(rng, sound[:80]) + sound[80:]
        with suppress(DvError):
            found = codec.decode_frame(framed(data), DvDescriptor("v", 1, len(data) + 8, 0), "f")
            accepted += len(found) == len(set(found))
        text = mangled(rng, z85(sound[:60]).encode()).decode("latin-1")
        with pytest.raises(DvError):
            codec.decode_inline(DvDescriptor(None, None, 60, 0, text), "f")
    assert 0 < accepted < 5 * ROUNDS


def test_a_delta_log(tmp_path):
    items = {"type": "array", "elementType": "decimal(5,1)", "containsNull": True}
    changed = field(
        "id", "long", **{"delta.typeChanges": [{"fromType": "short", "toType": "long"}]}
    )
    table = DeltaTable(tmp_path, struct(changed, p="integer", s=struct(a=items)), ["p"])
    stats = {"minValues": {"id": 0}, "maxValues": {"id": 4}, "nullCount": {"id": 0}}
    first, second = (table.file(ids(5), {0}, {"p": "1"}, stats) for _ in range(2))
    table.commit(
        first, second, remove(table.file(ids(1))), with_vector(table.file(ids(3)), inline({1}))
    )
    actions = list(map(json.loads, table.commit_file(0).read_text().splitlines()))

    def write(rng):
        index = rng.choice([0, 2, 3, 4, 5, 5, 5])
        changed = [mutated(rng, a) if n == index else a for n, a in enumerate(actions)]
        table.commit_file(0).write_text("\n".join(map(json.dumps, changed)))

    assert_only_known_errors(table, write)


@pytest.fixture
def iceberg(tmp_path):
    columns = [column(1, "id", "long"), column(2, "p", "int", **{"initial-default": 1})]
    table = IcebergTable(tmp_path, columns, (2, "identity", "int"))
    stats = bounds(1, bytes(8), b"\x02" + bytes(7))
    first, second = (
        table.data(rows(id_1=[0, 1, 2]), partition={"p": 1}, **stats) for _ in range(2)
    )
    table.commit(first, second)
    keys, positions = (
        table.keys(rows(id_1=[2]), [1]),
        table.positions((second, 0), partition={"p": 1}),
    )
    return table.commit(*table.vectors((first, {1})), keys, positions)


def test_iceberg_metadata(iceberg):
    def write(rng):
        iceberg.metadata_file.write_text(json.dumps(mutated(rng, iceberg.metadata)))

    assert_only_known_errors(iceberg, write)


@pytest.mark.parametrize("in_step", [False, True])
def test_iceberg_manifests(iceberg, in_step, monkeypatch):
    if in_step:  # As large manifests are decoded.
        monkeypatch.setattr(avro_columns, "_FEWEST_RECORDS", 1)
    sound = {}
    for path in sorted((iceberg.root / "metadata").glob("*.avro")):
        with path.open("rb") as file:
            reader = fastavro.reader(file)
            schema, records = reader.writer_schema, list(reader)
        with path.open("wb") as file:
            # Uncompressed, so that a mutation reaches the records.
            fastavro.writer(file, schema, records, sync_marker=bytes(range(16)))
        sound[path] = path.read_bytes()

    def write(rng):
        victim = rng.choice(list(sound))
        for path, data in sound.items():
            start = rng.choice([0, data.index(bytes(range(16)))])
            path.write_bytes(data[:start] + mangled(rng, data[start:]) if path == victim else data)

    assert_only_known_errors(iceberg, write)
