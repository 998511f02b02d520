"""What the tests need from outside Python: the corpus, jars, and processes of their own."""

import json
import os
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CORPUS = Path(os.environ.get("DV_SPARK_CORPUS") or ROOT.parent / "shared" / "corpus")


def corpus_cases(folder, key=None):
    """A parameter for each entry of a folder's expected.json."""
    if not CORPUS.is_dir():
        skip = pytest.mark.skip(reason="the corpus is absent; set DV_SPARK_CORPUS")
        return [pytest.param(None, None, marks=skip)]
    entries = json.loads((CORPUS / folder / "expected.json").read_text())
    entries = entries[key] if key else entries
    return [pytest.param(CORPUS / folder / name, entries[name], id=name) for name in entries]


def unavailable(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for_port(port, process, seconds=60):
    deadline = time.monotonic() + seconds
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    process.kill()
    raise RuntimeError(f"{process.args[0]} did not start listening")


def run(*command, check=True, timeout=300, cwd=None, text_in=None, **env):
    result = subprocess.run(
        [str(part) for part in command],
        env={**os.environ, **env},
        cwd=cwd,
        input=text_in,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr[-6000:]
    return result


def run_python(script, *arguments, **options):
    """Runs a script that needs a JVM of its own, and returns the JSON on its last line."""
    result = run(sys.executable, "-c", textwrap.dedent(script), *arguments, **options)
    return json.loads(result.stdout.splitlines()[-1])
