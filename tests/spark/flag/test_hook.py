"""The start-up hook, each time in a process of its own that has no connector jar."""

import json
import sys

import pytest
from jupyter_client.manager import run_kernel

from tests.support.delta import DeltaTable, ids
from tests.support.environment import ROOT, run, run_python
from tests.support.iceberg import IcebergTable, rows
from tests.support.jars import SPARK_HOME
from tests.support.s3 import KEY, SECRET

SESSION = "from pyspark.sql import SparkSession; spark = SparkSession.builder.getOrCreate()\n"
FLAG = ("--conf", "spark.dv.enabled=true", "--conf", "spark.ui.enabled=false")


@pytest.fixture
def table(tmp_path):
    table = DeltaTable(tmp_path / "delta")
    return table.commit(table.file(ids(4), {1}))


def query(path, kind="delta"):
    frame = f"spark.read.format({kind!r}).load({str(path)!r})"
    return f"print('ids', sorted(row.id for row in {frame}.collect()))\n"


@pytest.mark.every_spark
def test_the_hook_is_light_and_can_be_turned_off():
    script = """
        import sys
        loaded = sorted(sys.modules)
        import json, pyspark.sql
        is_wrapped = hasattr(pyspark.sql.DataFrameReader.load, "__wrapped__")
        print(json.dumps([loaded, is_wrapped, "dv_spark" in sys.modules]))
    """
    hooked, unhooked = run_python(script), run_python(script, DV_SPARK_NO_HOOK="1")
    assert set(hooked[0]) - set(unhooked[0]) <= {"_dv_spark_hook", "__future__"}
    assert (hooked[1:], unhooked[1:]) == ([True, False], [False, False])


@pytest.mark.every_spark
def test_a_broken_hook_breaks_no_start(tmp_path):
    (tmp_path / "_dv_spark_hook.py").write_text("this is not Python")
    result = run(sys.executable, "-c", "print(1)", PYTHONPATH=str(tmp_path))
    assert (result.stdout, result.stderr) == ("1\n", "")


@pytest.mark.parametrize(
    "properties", [pytest.param("aws-s3", marks=pytest.mark.long), "s3-compatible"]
)
@pytest.mark.on_spark
def test_under_spark_submit_with_each_properties_file(table, tmp_path, s3, proxy, properties):
    iceberg = IcebergTable(tmp_path / "iceberg")
    file = iceberg.data(rows(id_1=[7, 8]))
    iceberg.commit(file, *iceberg.vectors((file, {0})))
    script = tmp_path / "job.py"
    url = s3.upload(table.root).replace("s3:", "s3a:")
    script.write_text(SESSION + query(url) + query(iceberg, "iceberg"))
    result = run(
        *(
            SPARK_HOME / "bin/spark-submit",
            "--properties-file",
            ROOT / f"conf/{properties}.properties",
        ),
        *("--conf", f"spark.hadoop.fs.s3a.endpoint={proxy.url}", *FLAG[2:], script),
        cwd=tmp_path,
        AWS_ACCESS_KEY_ID=KEY,
        AWS_SECRET_ACCESS_KEY=SECRET,
    )
    assert "ids [0, 2, 3]\n" in result.stdout and "ids [8]\n" in result.stdout
    assert SECRET not in result.stdout + result.stderr


@pytest.mark.on_spark
def test_in_the_shell_and_flipped_at_run_time(table, tmp_path):
    lines = [
        query(table),
        f"print('sql', spark.sql('SELECT count(*) FROM dv.`{table}` VERSION AS OF 0').first()[0])",
        f"spark.readStream.format('delta').load('{table}')",
        f"spark.range(1).write.save('{table}', 'delta')",
        f"spark.read.load('{table}', 'delta', readChangeFeed=True)",
        "spark.conf.set('spark.dv.enabled', False)",
        query(table),
    ]
    result = run(
        SPARK_HOME / "bin/pyspark",
        *FLAG,
        cwd=tmp_path,
        text_in="\n".join(lines),
        PYSPARK_DRIVER_PYTHON_OPTS="-i",
    )
    assert result.stdout.count("ids [0, 2, 3]") == 1 and "sql 3" in result.stdout
    assert result.stderr.count("Add the delta connector's jar") == 2
    assert (
        "no option 'readChangeFeed'" in result.stderr and "DATA_SOURCE_NOT_FOUND" in result.stderr
    )


@pytest.mark.on_spark
def test_in_a_notebook(table, tmp_path):
    settings = json.dumps({"spark.dv.enabled": "true", "spark.ui.enabled": "false"})
    cell = SESSION.replace("builder", f"builder.config(map={settings})") + query(table)
    shown = []
    with run_kernel(cwd=tmp_path) as kernel:
        kernel.execute_interactive(cell + "spark.stop()", output_hook=shown.append, timeout=200)
    assert "ids [0, 2, 3]" in "".join(message["content"].get("text", "") for message in shown)
