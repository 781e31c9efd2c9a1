"""Runs the product, and the programs that it measures, as a user would."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOL = [sys.executable, "-m", "itlbprof"]


def tool(*arguments, status=0, env=None, timeout=180, **options):
    """Run measure-perf-metric. `status=None` accepts any; a traceback never passes."""
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run(
        [*TOOL, *map(str, arguments)],
        capture_output=True,
        errors="surrogateescape",
        env={**os.environ, **(env or {})},
        timeout=timeout,
        **options,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert status in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}{done.stderr}"
    return done


def tool_json(*arguments, **options):
    """The same with `--json -`, placed before any `--`."""
    arguments = list(arguments)
    arguments.insert(arguments.index("--") if "--" in arguments else len(arguments), "--json=-")
    return json.loads(tool(*arguments, **options).stdout)


def warning_codes(document):
    return {warning["code"] for warning in document["warnings"]}


def need(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


def need_root():
    if os.geteuid() != 0:
        pytest.skip("needs root")


def shared_data(*parts):
    """A path under the public captures and vendor facts, which live beside the checkout."""
    path = ROOT.parent.joinpath("shared", "data", *parts)
    return path if path.exists() else pytest.skip(f"../shared/data/{'/'.join(parts)} is absent")


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value


@contextlib.contextmanager
def running(*command, **options):
    """A process in its own group, which ends with the block."""
    with subprocess.Popen(list(map(str, command)), start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
