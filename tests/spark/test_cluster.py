"""A standalone cluster on loopback, whose workers' Python has none of the packages."""

import json
import os
import subprocess
import sys
import threading
from contextlib import ExitStack

import psutil
import pyspark
import pytest

from tests.support.delta import DeltaTable, ids
from tests.support.environment import ROOT, free_port, run, wait_for_port
from tests.support.examples import follow
from tests.support.jars import SPARK_HOME
from tests.support.s3 import s3a_keys

pytestmark = [pytest.mark.on_spark, pytest.mark.packaging]
SUM = sum(id for id in range(400) if id % 10 != 3)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("cluster"), free_port()
    run(sys.executable, "-m", "venv", "--without-pip", folder / "bare")
    master = f"spark://127.0.0.1:{port}"

    def stop(process):
        family = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
        process.wait()
        for survivor in psutil.wait_procs(family, 10)[1]:
            survivor.kill()

    with ExitStack() as stack:

        def start(kind, port, *arguments):
            command = [SPARK_HOME / "bin/spark-class", f"org.apache.spark.deploy.{kind}"]
            command += ["--host", "127.0.0.1", "--port", port, "--webui-port", free_port()]
            process = subprocess.Popen(
                list(map(str, [*command, *arguments])),
                env={
                    **os.environ,
                    "SPARK_DAEMON_JAVA_OPTS": "-Dspark.master.rest.enabled=false",
                    "SPARK_SCALA_VERSION": "2.13",
                },
                stdout=subprocess.DEVNULL,
                stderr=subprocess.STDOUT,
            )
            stack.callback(stop, process)
            wait_for_port(port, process)
            return process

        start("master.Master", port)
        workers = [
            start("worker.Worker", free_port(), "-c", 1, "-m", "1g", "-d", folder / name, master)
            for name in ("first", "second")
        ]
        conf = {
            "spark.pyspark.python": folder / "bare/bin/python",
            "spark.pyspark.driver.python": sys.executable,
            "spark.scheduler.minRegisteredResourcesRatio": 1,
            "spark.cores.max": 2,
            "spark.ui.enabled": "false",
        }

        def submit(*arguments, **more):
            settings = (f"--conf={key}={value}" for key, value in (conf | more).items())
            command = (SPARK_HOME / "bin/spark-submit", "--master", master, *settings, *arguments)
            result = run(*command, check=False, cwd=folder)
            (line,) = (line for line in result.stdout.splitlines() if line.startswith('{"'))
            return json.loads(line)

        yield submit, workers


@pytest.fixture
def table(tmp_path):
    table = DeltaTable(tmp_path / "t")
    return table.commit(*(table.file(ids(n, n + 10), {3}) for n in range(0, 400, 10)))


def test_a_worker_without_the_package_says_how_to_fix_it(cluster, table):
    failure = cluster[0](ROOT / "jobs/scan.py", table, "--json")
    assert failure["error"] == "ConfigError"
    assert "cannot import dv_spark" in failure["message"] and "--archives" in failure["message"]


def test_a_shipped_environment_and_a_killed_executor(cluster, table, tmp_path, s3, proxy):
    submit, workers = cluster
    packages = tmp_path / "packages"
    (tmp_path / "excluded.txt").write_text("pyspark")
    install = (sys.executable, "-m", "uv", "--quiet", "pip", "install", "--python", sys.executable)
    run(*install, "--target", packages, "--excludes", tmp_path / "excluded.txt", ROOT, timeout=900)
    run("sh", "-c", "tar -cf ../packages.tar *", cwd=packages)
    archive = tmp_path / "packages.tar"
    killed, once = [], threading.Lock()

    def kill_the_executor(request, handler):
        if request.path.endswith(".bin") and once.acquire(blocking=False):
            for worker in workers:
                for executor in psutil.Process(worker.pid).children():
                    ports = [
                        c.laddr.port for p in executor.children(True) for c in p.net_connections()
                    ]
                    if handler.client_address[1] in ports:
                        executor.kill()
                        killed.append(executor)

    proxy.intercept = kill_the_executor
    answer = submit(
        *("--archives", f"{archive}#packages", ROOT / "jobs/scan.py", s3.upload(table.root)),
        *("--sql", "SELECT sum(id) FROM t", "--json"),
        **{"spark.executorEnv.PYTHONPATH": "packages"},
        **s3a_keys(proxy.url, "spark.hadoop.fs.s3a."),
    )
    assert (answer.get("rows"), len(killed)) == ([[SUM]], 1), answer


@pytest.mark.long
def test_the_manuals_page_with_only_the_wheel(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "clusters.md").read_text().replace("7077", str(free_port()))
    monkeypatch.chdir(tmp_path)
    uv = (sys.executable, "-m", "uv", "--quiet")
    run(*uv, "build", "--wheel", "--out-dir", tmp_path, ROOT)
    run(*uv, "venv", "--seed", "--python", sys.executable, "env")
    wheel, spark = next(tmp_path.glob("*.whl")), f"pyspark=={pyspark.__version__}"
    run(*uv, "pip", "install", "--python", "env", wheel, spark, timeout=900)
    monkeypatch.setenv("PATH", str(tmp_path / "env" / "bin"), prepend=os.pathsep)
    monkeypatch.delenv("PYSPARK_PYTHON")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.delenv("SPARK_HOME")
    try:
        follow(page, python=None, sh=lambda code: run("bash", "-ec", code, timeout=1200).stdout)
    except BaseException:  # The page's last step would have stopped its cluster.
        run("sh", "-c", "kill $(cat cluster.pids)", check=False)
        raise
