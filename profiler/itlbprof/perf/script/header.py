"""The comment block that `perf script --header` prints."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from itlbprof.perf.data.header import canonical_cpu_id
from itlbprof.run.machine import Machine

_FACT = re.compile(r"# ([a-z ]{1,20}?) *: (.*)")
_EVENT = re.compile(r"name = (\S+?),? ")
_PERIOD = re.compile(r"sample_freq \} = (\d{1,19})")
_PRECISE = re.compile(r"precise_ip = [1-3]")
_WHOLE_NUMBER = re.compile(r"\d{1,15}")


@dataclass
class EventSettings:
    fixed_period: int | None = None
    precise: bool = False
    may_have_code_page_size: bool = True


@dataclass
class ScriptHeader:
    machine: Machine
    events: dict[str, EventSettings] = field(default_factory=dict)
    command: list[str] = field(default_factory=list)  # what followed perf record's `--`


def read_header(comments: Iterable[str]) -> ScriptHeader:
    pairs = [(fact[1], fact[2].strip()) for fact in map(_FACT.match, comments) if fact]
    facts = dict(pairs)
    events = {
        name[1]: _settings(text)
        for key, text in pairs
        if key == "event" and (name := _EVENT.match(text))
    }
    command = facts.get("cmdline", "").partition(" -- ")[2].split()
    return ScriptHeader(_machine(facts), events, command)


def _machine(facts: dict[str, str]) -> Machine:
    cpus = _WHOLE_NUMBER.match(facts.get("nrcpus online", ""))
    memory_kib = _WHOLE_NUMBER.match(facts.get("total memory", ""))
    return Machine(
        hostname=facts.get("hostname", ""),
        architecture=facts.get("arch", ""),
        cpu_id=canonical_cpu_id(facts.get("cpuid", "")),
        cpu_model=facts.get("cpudesc", ""),
        cpu_count=int(cpus[0]) if cpus else None,
        memory_bytes=int(memory_kib[0]) << 10 if memory_kib else None,
        kernel=facts.get("os release", ""),
        perf_version=facts.get("perf version", ""),
    )


def _settings(text: str) -> EventSettings:
    period = _PERIOD.search(text)
    return EventSettings(
        fixed_period=int(period[1]) if period and " freq = 1" not in text else None,
        precise=_PRECISE.search(text) is not None,
        may_have_code_page_size="CODE_PAGE_SIZE" in text,
    )
