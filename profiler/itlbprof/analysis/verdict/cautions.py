"""Where huge pages may not help, or may hurt."""

from collections.abc import Iterator

from itlbprof.analysis.findings import Findings
from itlbprof.wording import number, page_label, percent

_SHORT_LIFE_S = 1.0
_MOSTLY = 0.8


def _few_large_entries(findings: Findings) -> str:
    footprint = findings.footprint
    reach = footprint and findings.reach_of(footprint.sizes.huge)
    if not (footprint and reach and reach.first_level):
        return ""
    pages = footprint.coverages[-1].pages[90]
    if pages <= reach.first_level:
        return ""
    return (
        f"The first-level TLB has only {reach.first_level} entries for "
        f"{page_label(reach.page_size)} pages, and 90% of the samples would need {pages:,}, so "
        "they may evict each other. `remap -p PID --hot RUN.itlb` moves only the hottest."
    )


def _short_life(findings: Findings) -> str:
    run, footprint = findings.run, findings.footprint
    if run.target.kind != "command" or run.fixed_window or not run.elapsed_s:
        return ""
    processes = footprint.processes if footprint else 1
    if run.elapsed_s < _SHORT_LIFE_S:
        life = f"The command ran for only {number(run.elapsed_s, 2)} s"
    elif processes * _SHORT_LIFE_S > run.elapsed_s * (run.machine.cpu_count or 1):
        life = f"The command ran {processes:,} short processes"
    else:
        return ""
    return f"{life}: copying code to huge pages at each start may cost more than it saves."


def _multihit(findings: Findings) -> str:
    machine = findings.run.machine
    if not machine.is_guest or machine.mitigations.get("itlb_multihit", "Not").startswith("Not"):
        return ""
    return (
        "This is a virtual machine on a CPU with the iTLB multihit erratum. A host that mitigates "
        "it, as KVM does by default, splits executable huge pages, which undoes most of the gain."
    )


def _walks_stay_small(findings: Findings) -> str:
    profile = findings.profile
    walks, small = findings.values_of("itlb_mpki"), findings.values_of("itlb_4k_mpki")
    if not (findings.run.machine.is_guest and profile and walks and small and walks[0].value):
        return ""
    share = (small[0].value or 0) / walks[0].value
    if min(share, profile.huge_share or 0) < _MOSTLY:
        return ""
    return (
        f"Most code is on huge pages, yet {percent(share, 0)} of its page walks end in 4K pages: "
        "the host probably backs this virtual machine with small ones."
    )


def find_cautions(findings: Findings) -> Iterator[str]:
    checks = (_few_large_entries, _short_life, _multihit, _walks_stay_small)
    return filter(None, (check(findings) for check in checks))
