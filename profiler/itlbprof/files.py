"""Writes a file whole or not at all."""

import contextlib
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from itlbprof.errors import ItlbError
from itlbprof.wording import shell_line


def _is_stream(path: Path) -> bool:
    """Devices and pipes are written in place: renaming over one would replace it."""
    try:
        mode = path.stat().st_mode
    except OSError:
        return False
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))


def _create_beside(path: Path, mode: int = 0o600) -> tuple[int, Path]:
    scratch = path.with_name(f".{path.name[:100]}.{os.urandom(6).hex()}.tmp")
    return os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), scratch


def _cannot_write(path: Path, error: OSError) -> ItlbError:
    folder = path.absolute().parent
    if not folder.exists():
        needed, fix = "an existing folder", shell_line(["mkdir", "-p", str(folder)])
    else:
        needed = "a writable folder with free space"
        fix = f"choose another path, or check `{shell_line(['df', '-h', str(folder)])}`"
    return ItlbError(f"cannot write {path}: {error.strerror}", needed, fix)


def check_writable(path: Path) -> None:
    """Fail now, before any measuring, if `write_atomically` would be refused."""
    if _is_stream(path):
        return
    if os.path.isdir(path):
        raise ItlbError(f"cannot write {path}: it is a folder", "a file name")
    try:
        descriptor, scratch = _create_beside(Path(os.path.realpath(path)))
        try:
            os.write(descriptor, b"\0")  # a full disk still creates empty files
        finally:
            os.close(descriptor)
            scratch.unlink()
    except OSError as error:
        raise _cannot_write(path, error) from None


def write_atomically(path: Path, content: bytes, private: bool = False) -> None:
    """Replace `path` with `content`, or leave it as it was."""
    with _replacing(path, 0o600 if private else 0o666) as file:
        file.write(content)


def copy_atomically(source: Path, path: Path) -> None:
    """The copy is private, as perf's own recordings are."""
    with _replacing(path, 0o600) as file, source.open("rb") as original:
        shutil.copyfileobj(original, file)


@contextlib.contextmanager
def _replacing(path: Path, mode: int) -> Iterator[BinaryIO]:
    scratch = None
    try:
        if _is_stream(path):
            with path.open("wb") as file:
                yield file
            return
        final = Path(os.path.realpath(path))
        descriptor, scratch = _create_beside(final, mode)
        with open(descriptor, "wb") as file:
            with contextlib.suppress(FileNotFoundError):
                os.fchmod(descriptor, stat.S_IMODE(final.stat().st_mode))
            yield file
            file.flush()
            os.fsync(descriptor)
        scratch.replace(final)
    except OSError as error:
        raise _cannot_write(path, error) from None
    finally:
        if scratch:
            scratch.unlink(missing_ok=True)
