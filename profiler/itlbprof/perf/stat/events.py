"""What an event's printed name says about it."""

import re

_CLOCK = re.compile(r"(?:software/)?(?:task|cpu)-clock(?:-msecs|-ticks)?(?:[:/]\w*)*(?: \[\w+\])?")
_PMU = re.compile(r"^(\w+)/.*/|\[(\w+)\]$")
_MODIFIERS = re.compile(r"[:/]([ukhIGHpPSDWebRX]+)(?=$|:| \[)|:([ukhIGHpPSDWebRX]+)/")


def is_clock(event: str) -> bool:
    return _CLOCK.fullmatch(event) is not None


def pmu_of(event: str) -> str:
    """From `cpu_core/cycles/` or `cycles [cpu_core]`."""
    match = _PMU.search(event)
    return match[1] or match[2] if match else ""


def is_user_only(event: str) -> bool:
    modifiers = "".join(after + inside for after, inside in _MODIFIERS.findall(event))
    return "u" in modifiers and "k" not in modifiers
