"""Many small files on a real S3 server, with latency added."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

import dv_spark
from benchmarks.arms import COMET, ICEBERG, OURS_DELTA, OURS_ICEBERG, Reader, readers, sum_arms
from benchmarks.measure import Arm, Figure, alternate, role
from benchmarks.session import COMET_CONF, CORES, spark_session
from benchmarks.tables import Shape, Tables, build, built_once
from tests.support.environment import free_port, wait_for_port
from tests.support.rest_catalog import s3_properties
from tests.support.s3 import KEY, SECRET, S3Server, find_minio, s3_server, s3a_keys, storage_options

_SHAPE = Shape(2461, 20_000, 1)
_DELAY_SECONDS = 0.04
# The JVM readers wait on one request at a time, so they get many slots on the same cores.
_PEER_SLOTS = 64
_BUCKET = "benchmark"
_URLS = {kind: f"s3a://{_BUCKET}/{kind}" for kind in ("delta", "iceberg", "plain")}


@dataclass(frozen=True)
class Remote:
    spark: SparkSession
    tables: Tables
    readers: dict[str, Reader]
    server: S3Server
    proxy: subprocess.Popen
    port: int

    def usage(self) -> tuple[dict[str, int], float, float]:
        """Requests since the last call, and the CPU seconds of server and proxy so far."""
        self.proxy.stdin.write(b"\n")
        self.proxy.stdin.flush()
        cpu = (sum(psutil.Process(p.pid).cpu_times()[:2]) for p in (self.server, self.proxy))
        return json.loads(self.proxy.stdout.readline()), *cpu


@contextmanager
def opened(data: Path) -> Iterator[Remote]:
    if not find_minio():
        raise RuntimeError("This workload needs a real S3 server. Run scripts/install-minio.")
    port = free_port()
    endpoint, catalog = f"http://127.0.0.1:{port}", "spark.sql.catalog.remote"
    iceberg = {"type": "hadoop", "warehouse": f"s3a://{_BUCKET}", "cache-enabled": "false"}
    iceberg |= {**s3_properties(endpoint), "io-impl": "org.apache.iceberg.aws.s3.S3FileIO"}
    iceberg |= {"s3.access-key-id": KEY, "s3.secret-access-key": SECRET}
    iceberg["http-client.apache.max-connections"] = "500"
    conf = {
        **COMET_CONF,
        **s3a_keys(endpoint, "spark.hadoop.fs.s3a."),
        **{f"{catalog}.{key}": value for key, value in iceberg.items()},
        catalog: "org.apache.iceberg.spark.SparkCatalog",
        "spark.hadoop.fs.s3a.endpoint.region": "us-east-1",
        "spark.hadoop.fs.s3a.experimental.input.fadvise": "random",
        "spark.sql.files.minPartitionNum": str(_PEER_SLOTS),
    }
    with spark_session(_PEER_SLOTS, conf) as spark, s3_server(data / "s3") as server:
        tables = build(spark, data, _SHAPE, _URLS["iceberg"])
        built_once(data / "s3-uploaded", lambda _: _upload(server, tables))
        command = [sys.executable, "-m", "benchmarks.latency", port, server.port, _DELAY_SECONDS]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(list(map(str, command)), **pipes) as proxy:
            wait_for_port(port, proxy)
            everyone = readers(spark, *_URLS.values())
            everyone[ICEBERG] = Reader(spark, partial(spark.table, "remote.iceberg"))
            everyone[COMET] = replace(everyone[COMET], load=everyone[ICEBERG].load)
            yield Remote(spark, tables, everyone, server, proxy, port)


def _upload(server: S3Server, tables: Tables) -> None:
    server.client.create_bucket(Bucket=_BUCKET)
    for kind in _URLS:
        server.upload(getattr(tables, kind), _BUCKET, kind)


def _serial_driver(remote: Remote, url: str) -> Reader:
    """Our own scan, after one GET for each vector on one kept-alive connection."""
    client = S3Server(remote.port, remote.proxy.pid).client

    options = storage_options(f"http://127.0.0.1:{remote.port}")
    vectors = [file.dv for file in dv_spark.plan(url, storage_options=options).files]

    def load() -> DataFrame:
        for dv in vectors:
            span = f"bytes={dv.offset}-{dv.offset + dv.size - 1}"
            key = dv.path.split("/", 3)[3]
            client.get_object(Bucket=_BUCKET, Key=key, Range=span)["Body"].read()
        return dv_spark.read(remote.spark, url)

    return Reader(remote.spark, load)


def _with_workers(arm: Arm, reader: Reader) -> Arm:
    """Spark ends Python workers that idle for a minute, as ours do while the peers run.

    The peers' JVM stays up, so a small scan, which caches nothing, starts ours before the clock.
    """

    def prepare() -> None:
        arm.prepare()
        reader.load().where(f"ticket < {64 * _SHAPE.rows}").groupBy().sum("quantity").collect()

    return replace(arm, prepare=prepare)


def _without_workers(arm: Arm) -> Arm:
    def prepare() -> None:
        arm.prepare()
        daemons = [p for p in psutil.Process().children(recursive=True) if role(p) == "worker"]
        workers = [process for process in daemons if process.parent() in daemons]
        for worker in workers:
            worker.terminate()
        psutil.wait_procs(workers, timeout=5)

    return replace(arm, prepare=prepare)


def timed(remote: Remote, query: str, arms: dict[str, Arm], rounds: int, skip: int) -> list[Figure]:
    """Notes the requests and the server's CPU time of each arm's last round."""
    notes = {}

    def watched(name: str, arm: Arm) -> Arm:
        before: list[float] = []

        def prepare() -> None:
            arm.prepare()
            before[:] = remote.usage()[1:]

        def answer(result: Any) -> Any:
            requests, server, proxy = remote.usage()
            counts = ", ".join(f"{count:,} for {kind}" for kind, count in requests.items())
            cpu = f"MinIO {server - before[0]:.1f} s, proxy {proxy - before[1]:.1f} s"
            slots = CORES if name.startswith(("dv_spark", "serial")) else _PEER_SLOTS
            notes[name] = f"{slots} slots; requests: {counts}; CPU: {cpu}"
            return arm.answer(result)

        return replace(arm, prepare=prepare, answer=answer)

    watching = {name: watched(name, arm) for name, arm in arms.items()}
    figures = alternate("S3", query, watching, rounds, "cold", skip)
    return [replace(figure, note=notes[figure.arm]) for figure in figures]


def run(data: Path, rounds: int) -> Iterator[Figure]:
    with opened(data) as remote:
        ours = {name: remote.readers[name] for name in (OURS_DELTA, OURS_ICEBERG)}
        live = pa.concat_tables(remote.tables.read(["ticket"]))["ticket"].to_numpy()
        previews: dict[str, tuple[Callable[[DataFrame], Any], int]] = {
            "LIMIT 5": (lambda frame: [row.ticket for row in frame.limit(5).collect()], 5),
            "count(*)": (lambda frame: frame.count(), len(live)),
        }

        def counted(result: Any) -> int:
            return int(np.isin(live, result).sum()) if isinstance(result, list) else result

        for query, (action, expected) in previews.items():
            arms = {
                name: Arm(
                    lambda r=r, f=action: f(r.load()), expected, partial(r.prepare, True), counted
                )
                for name, r in ours.items()
            }
            yield from timed(remote, query, arms, rounds, 1)
        serial = {
            f"serial driver, {kind.title()}": _serial_driver(remote, _URLS[kind])
            for kind in ("delta", "iceberg")
        }
        for query, keys, skip in (("sum", (), 1), ("grouped sum", ("store",), 0)):
            arms = sum_arms(remote.readers | serial, remote.tables, keys, "quantity", True)
            arms[f"{OURS_DELTA}, new workers"] = _without_workers(arms[OURS_DELTA])
            arms |= {name: _with_workers(arms[name], ours[OURS_DELTA]) for name in ours | serial}
            # A baseline's time is nearly all waiting, and hardly varies.
            arms |= {name: replace(arms[name], is_slow=True) for name in serial}
            yield from timed(remote, query, arms, rounds, skip)
