"""Makes a Run from the text of `perf script`."""

import re
from array import array
from collections.abc import Iterable, Iterator

from itlbprof.capture.script_tables import ScriptTables
from itlbprof.engine.catalogue import sample_meaning
from itlbprof.errors import InputError
from itlbprof.perf.script.fields import read_frame
from itlbprof.perf.script.header import EventSettings, ScriptHeader, read_header
from itlbprof.perf.script.output import PrintedSample, ScriptReader
from itlbprof.perf.stat.runs import HEADER
from itlbprof.run.notice import Notice
from itlbprof.run.records import Run
from itlbprof.run.samples import Profile, Samples
from itlbprof.run.target import Target
from itlbprof.wording import plural

_ALL_FIELDS = "perf script --header -F comm,pid,tid,time,period,event,ip,sym,dso"
_PRECISE_MODIFIER = re.compile(r"[:/][ukhHG]*[pP]+[ukhHG]*/?$")
_LOWEST_CODE_ADDRESS = 1 << 16


def looks_like_script(head: str) -> bool:
    """Decides from a file's first lines."""
    reader = ScriptReader("")
    samples = list(reader.samples(head.split("\n")))
    if any(comment.startswith("# captured on") for comment in reader.comments):
        return True
    if HEADER in head or not samples:
        return False
    timed = sum(bool(each.head.time_ns is not None and each.head.event) for each in samples)
    return any(map(_shows_code, samples)) or timed > reader.unread


def _shows_code(sample: PrintedSample) -> bool:
    """A count from perf stat is aligned much like an address, but has no hex letter."""
    leaf = sample.chain[0] if sample.chain else read_frame(sample.head.location)
    if not leaf:
        return False
    is_hex = leaf.address >= _LOWEST_CODE_ADDRESS and not f"{leaf.address:x}".isdecimal()
    return is_hex or bool(leaf.path)


def import_script(lines: Iterable[str], source: str) -> Run:
    reader, tables = ScriptReader(source), ScriptTables()
    for sample in reader.samples(lines):
        tables.add(sample)
    if not tables.located:
        raise InputError(
            f"{source} holds no samples with an address",
            "perf script's ip field, and sym and dso for names",
            f"give the perf.data itself, or the output of `{_ALL_FIELDS}`",
        )
    header, samples = read_header(reader.comments), tables.samples()
    warnings = list(_doubts(reader, tables))
    for profile in samples.profiles:
        warnings += _describe(profile, header)
    samples.profiles[0].lost = reader.lost
    _drop_data_page_sizes(samples, header)
    return Run(
        machine=header.machine,
        target=Target(command=header.command, source=source),
        elapsed_s=_span_s(samples),
        fixed_window=True,  # from the first sample to the last, which is not the work's time
        samples=samples,
        warnings=warnings,
    )


def _describe(profile: Profile, header: ScriptHeader) -> list[Notice]:
    """Completes a profile from the header, where the lines left something out."""
    if not profile.event:
        profile.event = next(iter(header.events)) if len(header.events) == 1 else "unnamed"
    settings = header.events.get(profile.event, EventSettings())
    profile.meaning = sample_meaning(profile.event, header.machine)
    profile.precise = settings.precise or bool(_PRECISE_MODIFIER.search(profile.event))
    if any(profile.periods):
        return []
    profile.periods = array("Q", [settings.fixed_period or 1]) * len(profile.periods)
    if settings.fixed_period or profile.meaning == "time":
        return []
    return [
        Notice(
            "no_periods",
            f"The samples of {profile.event} have no periods, so each weighs the same. That is "
            "exact only if perf recorded with -c. Print them with `perf script -F +period`.",
        )
    ]


def _drop_data_page_sizes(samples: Samples, header: ScriptHeader) -> None:
    """The two kinds of page size look alike."""
    events = header.events.values()
    if events and not any(settings.may_have_code_page_size for settings in events):
        samples.sites.page_sizes = array("Q", [0]) * len(samples.sites.page_sizes)


def _span_s(samples: Samples) -> float | None:
    first = min(profile.times_ns[0] for profile in samples.profiles)
    return (max(profile.times_ns[-1] for profile in samples.profiles) - first) / 1e9 or None


def _doubts(reader: ScriptReader, tables: ScriptTables) -> Iterator[Notice]:
    yield Notice(
        "script_without_mappings",
        "perf script prints no mappings, so page counts are approximate, and text that was "
        "remapped stays unnamed or shows as JIT code. The perf.data itself has them.",
    )
    if reader.unread:
        yield Notice(
            "unread_lines",
            f"{reader.source}: {plural(reader.unread, 'line')} belonged to no sample, starting "
            f"with line {reader.first_unread}.",
        )
    if not tables.has_objects:
        yield Notice("no_objects", f"{reader.source} names no objects. Use `{_ALL_FIELDS}`.")
    if tables.only_inlined:
        yield Notice(
            "inlined_without_object",
            f"perf printed (inlined) in place of the object of "
            f"{plural(tables.only_inlined, 'sample')}. Use `perf script --no-inline`.",
        )
    if reader.lost:
        yield Notice("lost_samples", f"perf lost {plural(reader.lost, 'sample')} while recording.")
