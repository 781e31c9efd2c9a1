"""Finds the C libraries that were compiled at installation."""

from pathlib import Path

from itlbprof.errors import ItlbError


def native_library(name: str, purpose: str) -> Path:
    """`name` is a folder under `lab/c`."""
    path = Path(__file__).with_name(f"libitlb{name}.so")
    if not path.exists():
        raise ItlbError(
            f"{purpose} was not built: itlbprof was installed without a working C compiler",
            "a C compiler at installation",
            "install gcc and libc6-dev (or glibc-devel), then `pip install --force-reinstall "
            "--no-cache-dir .` in itlbprof's source folder",
        )
    return path
