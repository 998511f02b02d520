"""Large manifests are decoded in step, and must give what fastavro gives entry by entry."""

import io
import json
import os
import random
import struct
from types import SimpleNamespace

import fastavro
import pytest

from dv_spark import DvError
from dv_spark.formats.iceberg.metadata import avro_columns, entry_columns
from dv_spark.formats.iceberg.metadata.manifest_schemas import entry_schema
from dv_spark.formats.iceberg.metadata.manifests import parse_manifest
from dv_spark.formats.iceberg.metadata.table import reading
from tests.support.environment import CORPUS
from tests.support.iceberg import PATH_ID

ROUNDS = int(os.environ.get("DV_SPARK_FUZZ_ROUNDS", 400))
SYNC = bytes(range(16))
FIELD_IDS = [1, 2, 70, 9000]
NUMBERS = [0, 1, -1, 63, 64, -65, 2**31, 2**56, 2**63 - 1, -(2**63)]
FIXED = {"type": "fixed", "name": "d", "size": 3, "logicalType": "decimal", "precision": 6}
PARTITIONS = [
    ("boolean", [True, False]),
    ("int", [0, -(2**31)]),
    ({"type": "int", "logicalType": "date"}, [3, 2**31 - 1]),
    ("long", NUMBERS),
    ("float", [0.0, -0.0, float("nan")]),
    ("double", [1.5, float("nan")]),
    ("string", ["", "é" * 40]),
    ("bytes", [b"", b"\xff"]),
    (FIXED, [b"abc", b"\xff\xff\xff"]),
]


def outcome(data, listed=None, field_ids=FIELD_IDS):
    """The entries with their partitions, as text in which NaN equals NaN, or the error."""
    listed = {"partition_spec_id": 0, "sequence_number": 7, "first_row_id": 5, **(listed or {})}
    try:
        with reading("manifest"):
            stored = json.loads(fastavro.block_reader(io.BytesIO(data)).metadata["avro.schema"])
            fields = child(child(stored, "data_file"), "partition")["fields"]
            spec = [SimpleNamespace(field_id=field.get("field-id")) for field in fields]
            manifest = parse_manifest(data, listed, SimpleNamespace(specs={0: spec}), field_ids)
    except DvError as error:
        return error
    manifest.entries.validate(full=True)
    return [
        repr({**entry, "partition": manifest.partitions[entry["partition"]]})
        for entry in manifest.entries.to_pylist()
    ]


def child(record, name):
    return next(field["type"] for field in record["fields"] if field["name"] == name)


def one_by_one(data, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(avro_columns, "_FEWEST_RECORDS", 10**9)
        return outcome(data, **options)


def in_step(data, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(avro_columns, "_FEWEST_RECORDS", 1)
        patch.setattr(entry_columns, "_one_by_one", lambda *_: pytest.fail("not in step"))
        return outcome(data, **options)


def random_manifest(rng, count):
    """Its schema has other orders, unions, types and fields than the usual one."""
    schema = entry_schema(rng.choice([2, 3]), ())
    file = child(schema, "data_file")
    partition = rng.sample(PARTITIONS, rng.choice([0, 1, 3, len(PARTITIONS)]))
    partition += [("d", [b"xyz"])] * any(kind == FIXED for kind, _ in partition)
    child(file, "partition")["fields"] = [
        {"name": f"p{n}", "field-id": 1000 + n, "type": [kind, "null"][:: rng.choice([1, -1])]}
        for n, (kind, _) in enumerate(partition)
    ]
    nested = {"type": "array", "items": {"type": "array", "items": ["null", "double"]}}
    file["fields"].append({"name": "foreign", "type": nested})
    for record in (schema, file):
        if rng.random() < 0.5:
            rng.shuffle(record["fields"])

    def maybe(value):
        return rng.choice([None, value, value])

    def pairs(values):
        keys = rng.sample([*FIELD_IDS, 3, PATH_ID], rng.randint(0, 6))
        return maybe([{"key": key, "value": rng.choice(values)} for key in keys])

    def entry():
        status, texts = rng.choice([0, 1, 1, 2]), [b"", b"/a.parquet", b"\xc3", b"x" * 70]
        data_file = {
            "content": rng.randrange(3),
            "file_path": "/é" * rng.randint(0, 40),
            "file_format": rng.choice(["PARQUET", "parquet", "PUFFIN", "Puffin"]),
            "partition": {f"p{n}": maybe(rng.choice(p[1])) for n, p in enumerate(partition)},
            "record_count": rng.randrange(10**6),
            "foreign": [[None, 1.0], []][: rng.randrange(3)],
            "key_metadata": maybe(b"k"),
            "equality_ids": maybe([1, 70][: rng.randrange(3)]),
            "split_offsets": maybe(NUMBERS[: rng.randrange(10)]),
            "referenced_data_file": maybe("/a"),
            "first_row_id": maybe(9),
            **{name: rng.choice(NUMBERS) for name in ("file_size_in_bytes", "content_offset")},
            **{f"{kind}_counts": pairs(NUMBERS) for kind in ("value", "null_value", "nan_value")},
            **{f"{side}_bounds": pairs(texts) for side in ("lower", "upper")},
        }
        number = maybe(3) if status else 3
        return {"status": status, "sequence_number": number, "data_file": data_file}

    return schema, [entry() for _ in range(count)]


def written(schema, entries, **options):
    data = io.BytesIO()
    fastavro.writer(data, schema, entries, sync_marker=SYNC, **options)
    return data.getvalue()


@pytest.mark.parametrize("seed", range(30))
def test_random_manifests_are_decoded_in_step(seed, monkeypatch):
    rng = random.Random(seed)
    schema, entries = random_manifest(rng, 80)
    codec = ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"][seed % 6]
    data = written(schema, entries, codec=codec, sync_interval=rng.choice([1, 900, 10**6]))
    expected = one_by_one(data)
    monkeypatch.setattr(entry_columns, "_CHUNK_BYTES", rng.choice([4000, 10**6]))
    assert in_step(data) == expected
    assert len(expected) == sum(entry["status"] != 2 for entry in entries)


@pytest.mark.skipif(not CORPUS.is_dir(), reason="the corpus is absent; set DV_SPARK_CORPUS")
def test_the_corpus_is_decoded_in_step():
    compared = 0
    for path in sorted(CORPUS.rglob("*.avro")):
        data = path.read_bytes()
        entries = list(fastavro.reader(io.BytesIO(data)))
        formats = {e["data_file"]["file_format"].lower() for e in entries if "data_file" in e}
        if formats and formats <= {"parquet", "puffin"}:
            options = {"listed": {"sequence_number": 0}, "field_ids": range(1, 20)}
            assert in_step(data, **options) == list(one_by_one(data, **options)), path
            compared += 1
    assert compared > 50


def test_arrays_in_several_blocks_that_state_their_sizes():
    """Go's writer and Java's blocking encoder write them so."""
    schema, entries = random_manifest(random.Random(0), 50)
    pairs = [{"key": key, "value": b"v%d" % key} for key in (1, 2, 3)]
    for entry in entries[::2]:
        entry["data_file"]["lower_bounds"] = pairs
    plain = b"\x06\x02\x04v1\x04\x04v2\x06\x04v3\x00"
    sized = b"\x01\x08\x02\x04v1\x03\x10\x04\x04v2\x06\x04v3\x00"
    header, block = written(schema, entries, sync_interval=10**6).split(SYNC)[:2]
    body = next(fastavro.block_reader(io.BytesIO(header + SYNC + block + SYNC))).bytes_.getvalue()
    assert body.count(plain) == 25
    data = io.BytesIO()
    fastavro.schemaless_writer(data, "long", len(entries))
    fastavro.schemaless_writer(data, "bytes", body.replace(plain, sized, 20))
    assert in_step(header + SYNC + data.getvalue() + SYNC) == one_by_one(written(schema, entries))


@pytest.mark.parametrize("oddity", ["a bound", "a format", "a map"])
def test_what_cannot_be_walked_in_step_is_still_read(oddity):
    schema, entries = random_manifest(random.Random(1), 100)
    entries[50] |= {"status": 1}
    if oddity == "a bound":
        entries[50]["data_file"]["lower_bounds"] = [{"key": 1, "value": b"PARQUET"}]
    if oddity != "a map":
        # With the bound as well, there are as many landmarks as entries.
        entries[60]["data_file"]["file_format"] = "ORC"
    else:
        schema["fields"].append({"name": "m", "type": {"type": "map", "values": "int"}})
        entries = [{**entry, "m": {"a": 1}} for entry in entries]
    data = written(schema, entries)
    assert outcome(data) == list(one_by_one(data))


def test_damage_gives_what_it_gives_entry_by_entry():
    rng, refused, accepted = random.Random(0), 0, 0
    sound = [written(*random_manifest(rng, 44), sync_interval=3000) for _ in range(4)]
    for _ in range(ROUNDS):
        data = bytearray(rng.choice(sound))
        start = rng.randrange(data.index(SYNC), len(data))
        huge = b"\xfe" + b"\xff" * rng.randrange(12) + b"\x01"
        noise = rng.choice([rng.randbytes(1), struct.pack("B", data[start] ^ 2), b"\0", huge])
        data[start : start + len(noise)] = noise
        found, expected = (read(bytes(data), field_ids=[1]) for read in (outcome, one_by_one))
        if isinstance(expected, DvError):
            assert type(found) is type(expected), expected
            refused += 1
        else:
            assert found == expected
            accepted += 1
    assert min(refused, accepted) > ROUNDS // 10
