"""Collapses the code of running processes in place: no restart, no ptrace, no signal."""

import contextlib
import errno
import logging
import os
import time
from collections.abc import Sequence
from itertools import groupby

from itlbprof.analysis.pages.objects import PlannedRange
from itlbprof.capture.pages.survey import survey_pages
from itlbprof.run.pages import CodeRegion, PageSurvey
from itlbprof.system.huge_pages import MADV_COLLAPSE, process_handle, process_madvise
from itlbprof.system.maps import read_maps
from itlbprof.system.namespaces import open_mapped

_WAITS_S = (0.001, 0.01, 0.1, 0.5)
_REFUSAL_OF_ERRNO = {
    errno.ENOMEM: "no_memory",
    errno.EBUSY: "no_memory",  # how a collapse reports a full memory cgroup
    errno.EAGAIN: "busy",
    errno.EPERM: "denied",
    errno.EACCES: "denied",
}

Refusals = dict[tuple[int, int], str]  # by a region's PID and start


def _try_blocks(pidfd: int, blocks: Sequence[int], size: int) -> dict[int, int]:
    """One call a block: the kernel gives up on a range at the first that it cannot do."""
    errors = {}
    for block in blocks:
        try:
            process_madvise(pidfd, block, size, MADV_COLLAPSE)
        except OSError as error:
            logging.getLogger(__name__).debug("MADV_COLLAPSE at %#x: %s", block, error.strerror)
            errors[block] = error.errno or 0
    return errors


def _write_back(region: CodeRegion) -> None:
    """The pages of a file that was just deployed are dirty, and do not collapse until written."""
    for entry in read_maps(region.pid):
        if entry.start == region.start and (file := open_mapped(region.pid, entry)):
            with file, contextlib.suppress(OSError):
                os.fdatasync(file.fileno())


def _collapse_range(pidfd: int, planned: PlannedRange, size: int) -> str:
    errors = _try_blocks(pidfd, range(planned.start, planned.end, size), size)
    if errors and planned.region.backing == "file":
        _write_back(planned.region)
        errors = _try_blocks(pidfd, list(errors), size)
    for wait in _WAITS_S:
        if errno.EAGAIN in errors.values():
            time.sleep(wait)
            errors = _try_blocks(pidfd, list(errors), size)
    # The kernel declines an anonymous block in which nothing was ever written.
    other = "untouched" if planned.region.backing == "anonymous" else "unsupported"
    return next((_REFUSAL_OF_ERRNO.get(number, other) for number in errors.values()), "")


def _identity(region: CodeRegion) -> tuple[int, int, str, int]:
    return region.start, region.end, region.path, region.file_offset


def _collapse_process(pid: int, plan: Sequence[PlannedRange], size: int) -> Refusals:
    outcomes = []
    # While the user considered the plan, the process may have ended or run another program.
    with contextlib.suppress(OSError), process_handle(pid) as pidfd:
        current = set(map(_identity, survey_pages([pid]).regions))
        outcomes = [
            (each.region.start, _collapse_range(pidfd, each, size))
            for each in plan
            if _identity(each.region) in current
        ]
    return {(pid, start): refusal for start, refusal in outcomes if refusal}


def collapse(plan: Sequence[PlannedRange], pids: Sequence[int], size: int) -> PageSurvey:
    """Returns the kernel's accounting of `pids` afterwards, with what it refused."""
    refusals: Refusals = {}
    for pid, ranges in groupby(plan, lambda each: each.region.pid):
        refusals |= _collapse_process(pid, list(ranges), size)
    survey = survey_pages(pids)
    for region in survey.regions:
        region.refusal = refusals.get((region.pid, region.start), "")
    return survey
