"""Puts the kernel's account of one run's pages into that run."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from itlbprof.analysis.backing import USUAL_HUGE_PAGE, whole_blocks
from itlbprof.analysis.pages import explain_pages
from itlbprof.lab.preload import Remapping
from itlbprof.run.notice import Notice
from itlbprof.run.pages import CodeRegion
from itlbprof.run.records import Run
from itlbprof.wording import byte_size, page_label


def _by_object(regions: Iterable[CodeRegion]) -> dict[tuple[int, str], list[CodeRegion]]:
    grouped = defaultdict(list)
    for region in regions:
        grouped[region.pid, region.name].append(region)
    return grouped


def _copied_bytes(regions: Iterable[CodeRegion]) -> int:
    return sum(region.anonymous_huge_bytes + region.hugetlb_bytes for region in regions)


def _uncontrolled(run: Run, logged: Sequence[CodeRegion]) -> list[Notice]:
    controlled = {region.name for region in logged}
    size = run.machine.huge_page_size or USUAL_HUGE_PAGE
    names = {
        region.name
        for region in run.pages.regions
        if region.kind == "file" and region.name not in controlled
        if whole_blocks(region.start, region.end, size)
    }
    text = (
        f"The code of {', '.join(sorted(names)[:5])} was left as it is in both arms. --dlopen "
        "reaches libraries that are loaded later; a static program cannot be reached."
    )
    return [Notice("code_not_reached", text)] if names and logged else []


def store_pages(run: Run, remappings: Sequence[Remapping]) -> None:
    """The library's log covers even the shortest process, and our own look may have come before
    the remap. That look counts only where the program has since moved its code by itself."""
    logged = [each.region for each in remappings]
    run.warnings += _uncontrolled(run, logged)
    seen = _by_object(run.pages.regions)
    regions = [
        region
        for key, own in _by_object(logged).items()
        for region in max(own, seen.get(key, []), key=_copied_bytes)
    ]
    jit = [region for region in run.pages.regions if region.kind == "jit"]
    run.pages.regions = regions + jit if regions else []


def obstacles_of(run: Run) -> list[str]:
    pages = explain_pages(run)
    if not (pages.main_object and pages.main_obstacle):
        return []
    if not any(each.blocks for each in pages.objects):
        largest = pages.objects[0]
        return [
            f"It is too small: no object holds a whole, aligned {page_label(pages.sizes.huge)} "
            f"block of code. The largest is {largest.name}, with {byte_size(largest.text_bytes)}."
        ]
    obstacle = pages.main_obstacle
    return [f"{pages.main_object.name}: {obstacle.text}", f"Fix: {obstacle.fix}"]
