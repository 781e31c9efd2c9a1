"""The program behind a run, and how much of its code each kind of remedy could act on."""

from collections import Counter
from dataclasses import dataclass
from posixpath import basename

from itlbprof.analysis.backing import whole_blocks
from itlbprof.analysis.findings import Findings
from itlbprof.run.runtime import RUNTIMES_BY_FILE, Runtime, runtime_of_file
from itlbprof.run.samples import ObjectKind
from itlbprof.run.target import Process

KINDS_OF_CODE = ("text", "collapsible", "runtime", "jit", "program", "layout", "runtime-layout")


@dataclass(frozen=True)
class Candidate:
    """An object. Its shares are of the samples, or of the code's bytes where there are none."""

    name: str
    kind: ObjectKind
    small_share: float
    movable_share: float
    misaligned: bool  # large enough for a huge page, but the file cannot be mapped with one
    collapsible: bool

    @property
    def is_library(self) -> bool:
        return ".so" in self.name


def leading_process(findings: Findings) -> Process | None:
    """The one with the most samples, else the busiest."""
    run = findings.run
    processes = {process.pid: process for process in run.target.processes}
    if findings.leading is not None and len(processes) > 1:
        samples: Counter[int] = Counter()
        for thread, count in Counter(run.samples.profiles[findings.leading].threads).items():
            samples[run.samples.threads[thread].pid] += count
        return processes[max(processes, key=samples.__getitem__)]
    return next(iter(processes.values()), None)


def leading_runtime(findings: Findings, process: Process | None) -> Runtime:
    """As detected; else as file names suggest; else one without a name."""
    run = findings.run
    for runtime in run.runtimes:
        if process is None or runtime.pid == process.pid:
            return runtime
    names = [basename(word) for word in run.target.command[:1]]
    if findings.profile:
        names += [each.name for each in findings.profile.objects if each.share >= 0.01]
    elif findings.simulation:
        names += [each.name for each in findings.simulation.models[0].objects]
    seen = {"jvm" if name == "java" else runtime_of_file(name) for name in names}
    return Runtime(0, next((name for name in RUNTIMES_BY_FILE if name in seen), ""))


def _misaligned_names(findings: Findings) -> set[str]:
    run, huge = findings.run, findings.backing.sizes.huge
    files = [(each.name, each) for each in run.pages.regions if each.backing == "file"]
    mapped = [(run.samples.objects[each.object].name, each) for each in run.samples.mappings]
    return {
        name
        for name, each in [*files, *((name, each) for name, each in mapped if not each.remapped)]
        if each.end - each.start >= huge and (each.start - each.file_offset) % huge
    }


def _shares_of_bytes(findings: Findings) -> list[tuple[str, ObjectKind, float, float]]:
    regions, huge = findings.run.pages.regions, findings.backing.sizes.huge
    small: Counter[tuple[str, ObjectKind]] = Counter()
    movable = small.copy()
    for each in regions:
        blocks = whole_blocks(each.start, each.end, huge)
        small[each.name, each.kind] += max(0, each.end - each.start - each.huge_bytes)
        movable[each.name, each.kind] += max(0, blocks.stop - blocks.start - each.huge_bytes)
    total = sum(each.end - each.start for each in regions if each.kind == "file") or 1
    return [(*key, min(1, small[key] / total), min(1, movable[key] / total)) for key in small]


def _shares(findings: Findings) -> list[tuple[str, ObjectKind, float, float]]:
    if not (profile := findings.profile):
        return _shares_of_bytes(findings)
    busy = (1 - profile.idle_share) or 1
    return [
        (o.name, o.kind, o.share * (1 - (o.huge_share or 0)) / busy, o.movable_share / busy)
        for o in profile.objects
    ]


def find_candidates(findings: Findings) -> list[Candidate]:
    misaligned = _misaligned_names(findings)
    barred = misaligned | {r.name for r in findings.run.pages.regions if r.file_thp is False}
    return [
        Candidate(name, kind, small, movable, name in misaligned, name not in barred)
        for name, kind, small, movable in _shares(findings)
    ]


def shares_by_kind(candidates: list[Candidate], runtime: Runtime) -> dict[str, float]:
    """For each of KINDS_OF_CODE. Where nothing is known of the code, any of it might move."""
    if not candidates:
        return dict.fromkeys(KINDS_OF_CODE, 0.0) | {"text": 1.0, "runtime": 1.0, "jit": 1.0}
    files = [each for each in candidates if each.kind == "file"]
    own = [each for each in files if runtime_of_file(each.name) == runtime.name]
    programs = [each for each in files if not each.is_library]
    return {
        "text": sum(each.movable_share for each in files),
        "collapsible": sum(each.movable_share for each in files if each.collapsible),
        "runtime": sum(each.movable_share for each in own),
        "jit": sum(each.small_share for each in candidates if each.kind == "jit"),
        "program": sum(each.small_share for each in programs if each.misaligned),
        "layout": sum(each.small_share for each in programs),
        "runtime-layout": sum(each.small_share for each in own),
    }
