import json
import sys

import pytest
from click.testing import CliRunner

from dv_spark.cli.main import main
from tests.support.delta import DeltaTable, ids
from tests.support.environment import run
from tests.support.iceberg import IcebergTable, rows
from tests.support.s3 import s3a_keys

pytestmark = pytest.mark.every_spark


def test_from_metadata_alone_and_without_spark(s3, proxy, tmp_path):
    table = DeltaTable(tmp_path)
    adds = [table.file(ids(100), range(n), name=f"{n}.parquet") for n in (1, 10, 11, 95)]
    table.commit(*adds, table.file(ids(100)), table.file(ids(9), {0}, stats=None))
    conf = [f"--conf={k}={v}" for k, v in s3a_keys(proxy.url, "spark.hadoop.fs.s3a.").items()]
    script = "import sys; sys.modules['pyspark'] = None; from dv_spark.cli.main import main; main()"
    url = s3.upload(table.root)
    result = run(sys.executable, "-c", script, "inspect", url, "--top", 2, "--json", *conf)
    found = json.loads(result.stdout)
    assert (found["files"], found["vectors"], found["rows"]) == (6, 5, 500)
    assert (found["rows_deleted"], found["files_without_row_count"]) == (117, 1)
    filled = {bucket: count for bucket, count in found["histogram"].items() if count}
    assert filled == {"none": 1, "0-10%": 2, "10-20%": 1, "90-100%": 1}
    assert [file["path"] for file in found["candidates"]] == [
        f"{url}/95.parquet",
        f"{url}/11.parquet",
    ]
    assert not proxy.requests_for(".bin", ".parquet")


def test_as_text_with_delete_files(tmp_path):
    table = IcebergTable(tmp_path)
    first, second = table.data(rows(id_1=[0, 1, 2, 3])), table.data(rows(id_1=[4]))
    table.commit(first, second, *table.vectors((first, {1})), table.positions((second, 0)))
    text = CliRunner().invoke(main, ["inspect", str(table)]).stdout
    assert "1 vector deletes 1 of 5 rows (20.0%)" in text and "apply to 1 file." in text
    assert ["25.0%", "data/00001.parquet"] in [line.split()[-2:] for line in text.splitlines()]
    assert text.split()[-3:] == ["dv-spark", "purge", str(table)]
