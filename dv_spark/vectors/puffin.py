"""The envelope of Iceberg's vector files:

magic | blobs | magic | JSON | u32 LE length of the JSON | 4 bytes of flags | magic
"""

import json
import struct
from collections.abc import Iterable
from typing import NamedTuple

MAGIC = b"PFA1"
_ROW_POSITION_FIELD_ID = 2147483645


class Blob(NamedTuple):
    data_file: str
    offset: int
    length: int
    cardinality: int


def footer(blobs: Iterable[Blob]) -> bytes:
    described = [
        {
            "type": "deletion-vector-v1",
            "fields": [_ROW_POSITION_FIELD_ID],
            "snapshot-id": -1,
            "sequence-number": -1,
            "offset": offset,
            "length": length,
            "properties": {"referenced-data-file": data_file, "cardinality": str(cardinality)},
        }
        for data_file, offset, length, cardinality in blobs
    ]
    text = json.dumps({"blobs": described, "properties": {"created-by": "dv_spark"}}).encode()
    return MAGIC + text + struct.pack("<II", len(text), 0) + MAGIC
