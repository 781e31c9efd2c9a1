import functools
import os
import shutil
import subprocess

import pytest

from tests.support import huge_pages


@functools.cache
def has_hardware_counters():
    if not shutil.which("perf"):
        return False
    done = subprocess.run(
        ["perf", "stat", "-x;", "-e", "cycles", "true"], capture_output=True, text=True
    )
    return any(line[:1] in set("123456789") for line in done.stderr.splitlines())


@pytest.fixture
def program_folder(tmp_path):
    with huge_pages.folder_for_collapsing(tmp_path) as folder:
        yield folder


def pytest_runtest_setup(item):
    if item.get_closest_marker("hardware") and not has_hardware_counters():
        reason = "`perf stat -e cycles true` counts nothing on this machine"
        if os.environ.get("ITLBPROF_REQUIRE_PMU") == "1":
            pytest.fail(reason)
        pytest.skip(reason)
