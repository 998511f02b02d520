"""What a table must be for rows to be added to it, and a table that is yet to be made."""

import pytest
from pyiceberg.catalog import load_catalog

from dv_spark import UnsupportedTableError
from dv_spark.formats.iceberg.metadata.table import TableMetadata
from dv_spark.formats.iceberg.write.data_rules import require_writable_types
from dv_spark.formats.opening import find_table
from dv_spark.formats.table_request import TableRequest
from dv_spark.model.transaction import Intent, Operation
from tests.support.delta import struct
from tests.support.iceberg import IcebergTable, column
from tests.support.s3 import SECRET


@pytest.mark.parametrize("kind", ["Variant", "timestamp_ns", "geometry (srid:3857)"])
def test_a_type_that_cannot_be_written_is_refused_in_any_spelling(tmp_path, kind):
    table = IcebergTable(tmp_path, [column(1, "id", "long"), column(2, "odd", kind)])
    metadata = TableMetadata(str(table.metadata_file), table.metadata)
    with pytest.raises(UnsupportedTableError, match="cannot write"):
        require_writable_types(metadata)


def test_a_new_table_shows_no_secret_of_its_catalog(tmp_path):
    settings = {"uri": f"sqlite:///{tmp_path}/catalog.db", "s3.secret-access-key": SECRET}
    settings["warehouse"] = str(tmp_path)
    absent = find_table(TableRequest("db.t", catalog=load_catalog("tests", **settings)))
    assert SECRET not in repr(
        absent.begin(struct(id="long"), (), Intent(Operation.UPSERT)).__dict__
    )
