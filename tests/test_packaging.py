"""The package runs where the checkout is not, with only the dependencies that it declares."""

import json
import shutil
import sys

import pyspark
import pytest

from tests.support.environment import ROOT, run

pytestmark = [pytest.mark.on_spark, pytest.mark.packaging]
UV = (sys.executable, "-m", "uv", "--quiet")


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.long)])
def test_installed_outside_the_checkout(tmp_path, source):
    copy = tmp_path / "source"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    if source == "wheel":
        run(*UV, "build", "--wheel", "--out-dir", tmp_path / "dist", copy)
        (package,) = (tmp_path / "dist").glob("*.whl")
    else:
        git = ("git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
        for arguments in (["init"], ["add", "."], ["commit", "-m", "Test"]):
            run(*git, *arguments)
        package = f"git+{copy.as_uri()}"
    env = tmp_path / "env"
    run(*UV, "venv", "--python", sys.executable, env)
    install, spark = (*UV, "pip", "install", "--python", env), f"pyspark=={pyspark.__version__}"
    # Behind some indexes, uv would fetch and build pyspark again although it has it in its cache.
    run(*install, "--offline", "--no-deps", spark, check=False)
    run(*install, package, spark, timeout=900)
    shutil.rmtree(copy)

    def dv_spark(*arguments):
        command = ("env", "-u", "PYSPARK_PYTHON", "-u", "SPARK_HOME", env / "bin/dv-spark")
        return json.loads(run(*command, *arguments, "--json", cwd=tmp_path).stdout)

    assert dv_spark("demo", "--keep", "orders")["fetched"]["vectors_read"] == 4
    # The audit and the writers need more of pyspark than a scan does.
    if source == "wheel":
        assert dv_spark("verify", "orders")["problems"] == []
    else:
        # The demo has deleted every seventh row.
        assert dv_spark("delete", "orders", "id < 14")["rows_deleted"] == 12
