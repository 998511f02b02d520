"""Builds Iceberg tables entry by entry, from the spec, sharing no code with the package."""

import json
import uuid
from pathlib import Path

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.vectors import framed, payload

PATH_ID, POSITION_ID = 2147483546, 2147483545


def column(field_id, name, kind, **more):
    return {"id": field_id, "name": name, "type": kind, "required": False, **more}


def field(field_id, name, kind):
    return pa.field(name, kind, metadata={"PARQUET:field_id": str(field_id)})


def rows(**columns):
    """`rows(id_1=[...])` is a table whose column `id` has the field id 1."""
    arrays = {name: pa.array(values) for name, values in columns.items()}
    fields = [field(*name.rsplit("_", 1)[::-1], array.type) for name, array in arrays.items()]
    return pa.table(list(arrays.values()), pa.schema(fields))


def _record(name, required, optional):
    fields = [{"name": n, "type": t, "field-id": i} for i, n, t in required]
    fields += [
        {"name": n, "type": ["null", t], "field-id": i, "default": None} for i, n, t in optional
    ]
    return {"type": "record", "name": name, "fields": fields}


def _map(key_id, kind):
    pair = _record(
        f"k{key_id}_v{key_id + 1}", [(key_id, "key", "int"), (key_id + 1, "value", kind)], []
    )
    return {"type": "array", "logicalType": "map", "items": pair}


def _entry_schema(partition_fields):
    file = _record(
        "r2",
        [
            (134, "content", "int"),
            (100, "file_path", "string"),
            (101, "file_format", "string"),
            (102, "partition", _record("r102", [], partition_fields)),
            (103, "record_count", "long"),
            (104, "file_size_in_bytes", "long"),
        ],
        [
            (110, "null_value_counts", _map(121, "long")),
            (125, "lower_bounds", _map(126, "bytes")),
            (128, "upper_bounds", _map(129, "bytes")),
            (131, "key_metadata", "bytes"),
            (135, "equality_ids", {"type": "array", "items": "int", "element-id": 136}),
            (143, "referenced_data_file", "string"),
            (144, "content_offset", "long"),
            (145, "content_size_in_bytes", "long"),
        ],
    )
    numbers = [(1, "snapshot_id"), (3, "sequence_number"), (4, "file_sequence_number")]
    return _record(
        "manifest_entry",
        [(0, "status", "int"), (2, "data_file", file)],
        [(*n, "long") for n in numbers],
    )


_SUMMARY = _record(
    "r508",
    [(509, "contains_null", "boolean")],
    [(510, "lower_bound", "bytes"), (511, "upper_bound", "bytes")],
)
_LIST_SCHEMA = _record(
    "manifest_file",
    [
        (500, "manifest_path", "string"),
        (501, "manifest_length", "long"),
        (502, "partition_spec_id", "int"),
        (517, "content", "int"),
        (515, "sequence_number", "long"),
        (516, "min_sequence_number", "long"),
        (503, "added_snapshot_id", "long"),
        *(
            (504 + n, f"{s}_files_count", "int")
            for n, s in enumerate(("added", "existing", "deleted"))
        ),
        *(
            (512 + n, f"{s}_rows_count", "long")
            for n, s in enumerate(("added", "existing", "deleted"))
        ),
    ],
    [
        (507, "partitions", {"type": "array", "items": _SUMMARY, "element-id": 508}),
        (520, "first_row_id", "long"),
    ],
)


def bounds(field_id, lower, upper):
    sides = {"lower_bounds": lower, "upper_bounds": upper}
    return {name: [{"key": field_id, "value": value}] for name, value in sides.items()}


def read_avro(path):
    """The schema, the records and the header."""
    with open(str(path).removeprefix("file://"), "rb") as file:
        reader = fastavro.reader(file)
        return json.loads(reader.metadata["avro.schema"]), list(reader), reader.metadata


def rewrite_avro(path, change=lambda schema, records, header: None, **options):
    """`change` edits its arguments in place. The options are fastavro's."""
    schema, records, header = read_avro(path)
    change(schema, records, header)
    with open(path, "wb") as file:
        fastavro.writer(file, schema, records, metadata=header, **options)


class IcebergTable:
    """Spec 0 is unpartitioned. Spec 1 has the field `partition`: source, transform, Avro type."""

    has_ancestry = False  # Whether a snapshot names its parent.
    summarises = False  # Whether the manifest list has bounds, for a partition of ints.

    def __init__(self, root, columns=None, partition=None, bound_for=None, **metadata):
        self.root = Path(root)
        self._url = bound_for or str(root)
        (self.root / "metadata").mkdir(parents=True)
        (self.root / "data").mkdir()
        self.sequence, self._files, self.manifests = 0, 0, []
        specs, self._partition_fields = [{"spec-id": 0, "fields": []}], [[]]
        if partition:
            source, transform, kind = partition
            spec = {"source-id": source, "field-id": 1000, "name": "p", "transform": transform}
            specs.append({"spec-id": 1, "fields": [spec]})
            self._partition_fields.append([(1000, "p", kind)])
        schema = {"type": "struct", "schema-id": 0, "fields": columns or [column(1, "id", "long")]}
        self.metadata = {
            **{"format-version": 3, "table-uuid": str(uuid.uuid4()), "location": self._url},
            **{"schemas": [schema], "current-schema-id": 0, "last-column-id": 100},
            **{
                "partition-specs": specs,
                "default-spec-id": len(specs) - 1,
                "last-partition-id": 1000,
            },
            **{"sort-orders": [{"order-id": 0, "fields": []}], "default-sort-order-id": 0},
            **{"snapshots": [], "snapshot-log": [], "next-row-id": 0, "properties": {}},
            **metadata,
        }
        self.save()

    def __fspath__(self):
        return str(self.root)

    def __str__(self):
        return str(self.root)

    def url(self, path):
        """Where a file will be once the table is copied to `bound_for`."""
        return str(path).replace(str(self.root), self._url, 1)

    def _new_file(self, suffix, content):
        self._files += 1
        path = self.root / "data" / f"{self._files:05}.{suffix}"
        pq.write_table(
            content, path, row_group_size=2
        ) if suffix == "parquet" else path.write_bytes(content)
        return path

    def entry(self, path, count, content=0, **more):
        """Give `partition={"p": value}` for spec 1."""
        size = path.stat().st_size if path.exists() else 1000
        entry = {
            "content": content,
            "file_path": self.url(path),
            "file_format": path.suffix[1:].upper(),
        }
        return {**entry, "record_count": count, "file_size_in_bytes": size, "partition": {}, **more}

    def data(self, content, **more):
        return self.entry(self._new_file("parquet", content), content.num_rows, **more)

    def keys(self, content, ids, **more):
        path = self._new_file("parquet", content)
        return self.entry(path, content.num_rows, 2, equality_ids=ids, **more)

    def positions(self, *pairs, **more):
        paths, positions = zip(*((data["file_path"], row) for data, row in pairs), strict=True)
        content = rows(**{f"file_path_{PATH_ID}": paths, f"pos_{POSITION_ID}": positions})
        return self.entry(self._new_file("parquet", content), len(pairs), 1, **more)

    def vectors(self, *pairs, header=b"PFA1"):
        """One file with a blob for each pair of a data entry and positions. It has no footer."""
        frames = [framed(payload(positions)) for _, positions in pairs]
        path, offset, entries = self._new_file("puffin", header + b"".join(frames)), len(header), []
        for (data, positions), frame in zip(pairs, frames, strict=True):
            place = {"content_offset": offset, "content_size_in_bytes": len(frame)}
            target = {"referenced_data_file": data["file_path"], "partition": data["partition"]}
            entries.append(self.entry(path, len(positions), 1, **place, **target))
            offset += len(frame)
        return entries

    def commit(self, *entries, per_manifest=5000):
        self.sequence += 1
        groups, first_row_id = {}, self.metadata["next-row-id"]
        for entry in entries:
            groups.setdefault((len(entry["partition"]), min(entry["content"], 1)), []).append(entry)
        for (spec_id, content), members in groups.items():
            for start in range(0, len(members), per_manifest):
                self._write_manifest(spec_id, content, members[start : start + per_manifest])
        path = self.root / "metadata" / f"snap-{self.sequence}.avro"
        with path.open("wb") as file:
            fastavro.writer(file, _LIST_SCHEMA, self.manifests)
        moment = {"snapshot-id": self.sequence, "timestamp-ms": 1000 * self.sequence}
        snapshot = {**moment, "sequence-number": self.sequence, "manifest-list": self.url(path)}
        snapshot |= {
            "schema-id": self.metadata["current-schema-id"],
            "summary": {"operation": "overwrite"},
        }
        snapshot |= {
            "first-row-id": first_row_id,
            "added-rows": self.metadata["next-row-id"] - first_row_id,
        }
        if self.metadata["format-version"] < 3:
            del snapshot["first-row-id"], snapshot["added-rows"]
        if self.sequence > 1 and self.has_ancestry:
            snapshot["parent-snapshot-id"] = self.sequence - 1
        self.metadata["snapshots"].append(snapshot)
        self.metadata["snapshot-log"].append(moment)
        self.metadata["current-snapshot-id"] = self.sequence
        return self.save()

    def _write_manifest(self, spec_id, content, entries):
        path = self.root / "metadata" / f"manifest-{len(self.manifests)}.avro"
        header = {"partition-spec-id": str(spec_id), "format-version": "3"}
        header |= {
            "content": ("data", "deletes")[content],
            "schema": json.dumps(self.metadata["schemas"][-1]),
        }
        header["partition-spec"] = json.dumps(self.metadata["partition-specs"][spec_id]["fields"])
        with path.open("wb") as file:
            records = (
                {"status": 1, "sequence_number": entry.get("sequence_number"), "data_file": entry}
                for entry in entries
            )
            schema = _entry_schema(self._partition_fields[spec_id])
            fastavro.writer(file, schema, records, codec="deflate", metadata=header)
        count = sum(entry["record_count"] for entry in entries)
        listed = {each["name"]: 0 for each in _LIST_SCHEMA["fields"]}
        listed |= dict.fromkeys(
            ("sequence_number", "min_sequence_number", "added_snapshot_id"), self.sequence
        )
        listed |= {"manifest_path": self.url(path), "manifest_length": path.stat().st_size}
        listed |= {"partition_spec_id": spec_id, "content": content, "added_rows_count": count}
        listed |= {"added_files_count": len(entries), "first_row_id": None, "partitions": None}
        if self.summarises and spec_id:
            found = [entry["partition"]["p"] for entry in entries]
            low, high = (pick(found).to_bytes(4, "little", signed=True) for pick in (min, max))
            listed["partitions"] = [
                {"contains_null": False, "lower_bound": low, "upper_bound": high}
            ]
        if not content and self.metadata["format-version"] >= 3:
            listed["first_row_id"] = self.metadata["next-row-id"]
            self.metadata["next-row-id"] += count
        self.manifests.append(listed)

    def save(self):
        self.metadata |= {
            "last-sequence-number": self.sequence,
            "last-updated-ms": 1000 * self.sequence,
        }
        self.metadata_file = self.root / "metadata" / f"v{self.sequence + 1}.metadata.json"
        self.metadata_file.write_text(json.dumps(self.metadata))
        (self.root / "metadata" / "version-hint.text").write_text(str(self.sequence + 1))
        return self
