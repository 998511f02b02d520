"""Builds Delta tables action by action, sharing no code with the package."""

import json
import uuid
from pathlib import Path
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.vectors import PORTABLE, framed, payload, z85


def field(name, kind, **metadata):
    return {"name": name, "type": kind, "nullable": True, "metadata": metadata}


def struct(*fields, **kinds):
    return {"type": "struct", "fields": [*fields, *(field(n, k) for n, k in kinds.items())]}


def ids(*bounds):
    return pa.table({"id": pa.array(range(*bounds), pa.int64())})


def remove(add):
    kept = {k: v for k, v in add["add"].items() if k in ("path", "deletionVector")}
    return {"remove": {**kept, "dataChange": True, "deletionTimestamp": 1}}


def with_vector(add, descriptor):
    return {"add": {**add["add"], "deletionVector": descriptor}}


class DeltaTable:
    """The first commit also holds the protocol and metadata."""

    def __init__(self, root, schema=None, partition_by=(), features=(), properties=None):
        self.root = Path(root)
        self.log = self.root / "_delta_log"
        self.log.mkdir(parents=True)
        self.version = -1
        self._files = 0
        features = ["deletionVectors", *features]
        self.protocol = {"minReaderVersion": 3, "minWriterVersion": 7}
        self.protocol |= {"readerFeatures": features, "writerFeatures": features}
        self.metadata = {
            "id": str(uuid.uuid4()),
            "format": {"provider": "parquet", "options": {}},
            "schemaString": json.dumps(schema or struct(id="long")),
            "partitionColumns": list(partition_by),
            "configuration": properties or {"delta.enableDeletionVectors": "true"},
        }

    def __fspath__(self):
        return str(self.root)

    def __str__(self):
        return str(self.root)

    def commit(self, *actions):
        self.version += 1
        if self.version == 0:
            actions = [*actions, {"protocol": self.protocol}, {"metaData": self.metadata}]
        self.commit_file(self.version).write_text("".join(json.dumps(a) + "\n" for a in actions))
        return self

    def commit_file(self, version):
        return self.log / f"{version:020}.json"

    @property
    def state(self):
        return [{"protocol": self.protocol}, {"metaData": self.metadata}]

    def checkpoint(self, *actions, ending="parquet", **add_types):
        """Writes exactly these actions as a checkpoint of the latest version."""
        path = self.log / f"{self.version:020}.checkpoint.{ending}"
        return write_actions(path, actions, **add_types)

    def sidecar(self, *adds):
        path = write_actions(self.log / "_sidecars" / f"{uuid.uuid4()}.parquet", adds)
        return {"sidecar": {"path": path.name, "sizeInBytes": path.stat().st_size}}

    def file(self, rows, deleted=None, partition=None, stats=(), name=None, **write_options):
        """Writes a data file, and returns its add action. `stats=None` leaves statistics out."""
        self._files += 1
        name = name or f"part-{self._files:05}.parquet"
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(rows, path, **write_options)
        add = {"path": quote(name), "size": path.stat().st_size, "dataChange": True}
        add |= {"partitionValues": partition or {}, "modificationTime": 1}
        if stats is not None:
            add["stats"] = json.dumps({"numRecords": rows.num_rows, **dict(stats)})
        if deleted is not None:
            add["deletionVector"] = self.vectors(deleted)[0]
        return {"add": add}

    def vectors(self, *position_sets, prefix="", layout=PORTABLE):
        """Writes one vector file, and returns a descriptor for each set."""
        name, content, descriptors = uuid.uuid4(), b"\x01", []
        for positions in position_sets:
            data = payload(positions, layout)
            descriptors.append(
                {
                    "storageType": "u",
                    "pathOrInlineDv": prefix + z85(name.bytes),
                    "offset": len(content),
                    "sizeInBytes": len(data),
                    "cardinality": len(set(positions)),
                }
            )
            content += framed(data)
        self.last_vector_file = self.root / prefix / f"deletion_vector_{name}.bin"
        self.last_vector_file.parent.mkdir(exist_ok=True)
        self.last_vector_file.write_bytes(content)
        return descriptors


def inline(positions):
    data = payload(positions)
    descriptor = {"storageType": "i", "pathOrInlineDv": z85(data), "sizeInBytes": len(data)}
    return {**descriptor, "cardinality": len(set(positions))}


def flip_bit(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


_TEXTS = pa.map_(pa.string(), pa.string())
_ACTION_FIELDS = {
    "add": {"partitionValues": _TEXTS, "tags": _TEXTS},
    "metaData": {
        "configuration": _TEXTS,
        "format": pa.struct({"provider": pa.string(), "options": _TEXTS}),
    },
}


def write_actions(path, actions, **add_types):
    """Writes a checkpoint or a sidecar. `add_types` are for fields that cannot be inferred."""
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".json":
        path.write_text("".join(json.dumps(action) + "\n" for action in actions))
        return path
    columns = {}
    for kind in dict.fromkeys(kind for action in actions for kind in action):
        rows = [action.get(kind) for action in actions]
        known = _ACTION_FIELDS.get(kind, {}) | (add_types if kind == "add" else {})
        types = {
            name: known.get(name) or pa.array([(row or {}).get(name) for row in rows]).type
            for name in dict.fromkeys(name for row in rows for name in row or ())
        }
        columns[kind] = pa.array(rows, pa.struct(types))
    pq.write_table(pa.table(columns), path, store_schema=False, write_page_checksum=True)
    return path
