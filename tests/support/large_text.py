"""Builds and starts the large-text example. `examples/large_text/main.c` lists its modes."""

import contextlib
import subprocess
import sys
from pathlib import Path

from tests.support.commands import ROOT, need, running

SCORE = r"throughput: ([\d.]+)"


def build(folder, hot_pages=4096, flags=(), name="large_text"):
    """A new file, on small pages. It is not PIE unless `flags` holds "-pie"."""
    need("cc")
    path = Path(folder) / name
    script = ROOT / "examples/large_text/build.py"
    command = [sys.executable, script, f"--hot-pages={hot_pages}", "-o", path, "--", *flags]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return path


@contextlib.contextmanager
def spinning(program, *switches, **options):
    """Yields the process once it is busy in its hot functions."""
    with running(program, *switches, "spin", stdout=subprocess.PIPE, **options) as process:
        assert process.stdout.readline() == b"ready\n"
        yield process


@contextlib.contextmanager
def serving(program, *switches, **options):
    """Yields the process and its port. It is idle until `PROGRAM load PORT` runs."""
    with running(program, *switches, "serve", 0, stdout=subprocess.PIPE, **options) as process:
        yield process, int(process.stdout.readline().rpartition(b":")[2])
