"""Times arms in turn, checks each answer, and watches memory."""

import multiprocessing
import os
import re
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

_SAMPLE_SECONDS = 0.5


class WrongAnswer(Exception):
    pass


@dataclass
class Figure:
    workload: str
    query: str
    arm: str
    cache: str = ""
    seconds: list[float] = field(default_factory=list)
    peak_mb: dict[str, int] = field(default_factory=dict)
    note: str = ""

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def __str__(self) -> str:
        times = "not timed"
        if self.seconds:
            times = f"{self.median:.2f} ({min(self.seconds):.2f} to {max(self.seconds):.2f})"
        memory = ", ".join(f"{name} {size} MB" for name, size in self.peak_mb.items())
        cells = (self.workload, self.query, self.arm, self.cache, times, memory, self.note)
        return f"| {' | '.join(cells)} |"


@dataclass(frozen=True)
class Arm:
    """`prepare` and `answer` are not timed. `answer` turns what `run` gave into the result."""

    run: Callable[[], Any]
    expected: Any
    prepare: Callable[[], object] = lambda: None
    answer: Callable[[Any], Any] = lambda result: result
    is_slow: bool = False  # It then runs in every third round only.


def alternate(
    workload: str, query: str, arms: Mapping[str, Arm], rounds: int, cache: str = "", skip: int = 0
) -> list[Figure]:
    """The first `skip` rounds are checked but not counted."""
    figures = {name: Figure(workload, query, name, cache) for name in arms}
    for number in range(skip + rounds):
        for name, arm in arms.items():
            if arm.is_slow and (number < skip or (number - skip) % 3):
                continue
            arm.prepare()
            with peak_memory(figures[name].peak_mb):
                began = time.perf_counter()
                result = arm.run()
                seconds = time.perf_counter() - began
            if (found := arm.answer(result)) != arm.expected:
                raise WrongAnswer(f"{workload}, {query}: {name} gave {str(found)[:300]}")
            if number >= skip:
                figures[name].seconds.append(seconds)
    return list(figures.values())


def in_new_processes(figure: Figure, count: Callable[[], int], expected: int, rounds: int) -> None:
    """Adds rounds to the figure. Each has a new process, to show its peak memory."""
    for _ in range(rounds):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            rows, seconds, peak = pool.submit(_measured, count).result()
        if rows != expected:
            raise WrongAnswer(f"{figure.workload}, {figure.query}: {figure.arm} gave {rows:,} rows")
        figure.seconds.append(seconds)
        figure.peak_mb["process"] = max(figure.peak_mb.get("process", 0), peak)


def _measured(count: Callable[[], int]) -> tuple[int, float, int]:
    began = time.perf_counter()
    return count(), time.perf_counter() - began, peak_mb(os.getpid())


@contextmanager
def peak_memory(peaks: dict[str, int]) -> Iterator[None]:
    """Raises `peaks` to the most that the JVM and any Python worker have had resident so far."""
    finished = threading.Event()

    def sample(processes: list[psutil.Process]) -> None:
        for process in processes:
            with suppress(OSError, TypeError):
                if name := role(process):
                    peaks[name] = max(peaks.get(name, 0), peak_mb(process.pid))

    def watch() -> None:
        while not finished.is_set():
            processes = psutil.Process().children(recursive=True)
            finished.wait(_SAMPLE_SECONDS)
            sample(processes)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()


def peak_mb(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 // 10**6


def role(process: psutil.Process) -> str | None:
    try:
        command = process.cmdline()
    except psutil.Error:
        return None
    if "org.apache.spark.deploy.SparkSubmit" in command:
        return "JVM"
    return "worker" if "pyspark.daemon" in command else None
