"""Saves an experiment as one folder of repeats for each arm, as `compare` reads them."""

from collections.abc import Sequence
from pathlib import Path

from itlbprof.errors import ItlbError, UsageError
from itlbprof.files import check_writable, write_atomically
from itlbprof.run.file import encode_run
from itlbprof.run.records import Run


def make_folders(root: Path, names: Sequence[str]) -> None:
    try:
        for folder in (root / name for name in names):
            if folder.is_dir() and any(folder.iterdir()):
                raise UsageError(
                    f"{folder} is not empty, and its runs would be mixed with the new ones",
                    "a new folder for each experiment",
                )
            folder.mkdir(parents=True, exist_ok=True)
            check_writable(folder / "0001.itlb")
    except OSError as error:
        raise ItlbError(
            f"cannot create {error.filename}: {error.strerror}", "a writable folder"
        ) from None


def save_run(root: Path, run: Run) -> None:
    assert run.trial
    name = f"{run.trial.round:04}" if run.trial.round else "recorded"
    write_atomically(root / run.trial.arm / f"{name}.itlb", encode_run(run))
