"""Features whose duties an operation cannot meet."""

import pytest

from dv_spark import ConfigError, UnsupportedTableError
from dv_spark.model.delete_files import DeleteKind
from tests.support.delta import field, struct
from tests.support.delta_transactions import DELETE, PURGE, UPSERT, begin, built

IDENTITY = struct(field("id", "long", **{"delta.identity.start": 1}))
COLLATED = struct(field("id", "string", __COLLATIONS={"id": "spark.UTF8_LCASE"}))
SHREDDED = {"delta.enableVariantShredding": "true"}
ENCRYPTED = {"spark.hadoop.parquet.crypto.factory.class": "a.Factory"}


@pytest.mark.parametrize(
    ("table", "intent", "refused", "message"),
    [
        ({"schema": IDENTITY}, {}, [UPSERT], "identity"),
        ({"schema": COLLATED}, {}, [UPSERT], "collation"),
        ({"schema": struct(v="variant"), **SHREDDED}, {}, [PURGE], "shred"),
        ({"delta.appendOnly": "true"}, {}, [UPSERT, DELETE], "append-only"),
        ({"writers": ["icebergCompatV3"]}, {}, [UPSERT, DELETE, PURGE], "icebergCompatV3"),
        ({"delta.universalFormat.enabledFormats": "hudi"}, {}, [UPSERT, DELETE, PURGE], "UniForm"),
        ({}, {"delete_kind": DeleteKind.POSITION}, [UPSERT, DELETE], 'delete_mode="pos"'),
        ({}, {"session_settings": ENCRYPTED}, [UPSERT, PURGE], "encrypted"),
    ],
)
def test_each_operation_is_refused_for_its_own_duties(tmp_path, table, intent, refused, message):
    built(tmp_path, **table).commit()
    for operation in (UPSERT, DELETE, PURGE):
        if operation in refused:
            with pytest.raises((ConfigError, UnsupportedTableError), match=message):
                begin(tmp_path, operation, **intent)
        else:
            begin(tmp_path, operation, **intent)
