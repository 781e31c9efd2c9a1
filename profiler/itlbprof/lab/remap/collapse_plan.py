"""Chooses the blocks of a running process that `remap -p` collapses."""

from collections import Counter
from collections.abc import Iterable, Sequence

from itlbprof.analysis.pages.objects import PlannedRange
from itlbprof.analysis.pages.obstacles import block_bytes
from itlbprof.analysis.profile.backing import whole_blocks
from itlbprof.errors import InputError
from itlbprof.run.pages import CodeRegion
from itlbprof.run.records import Run
from itlbprof.run.samples import CodeObject, Samples
from itlbprof.symbols.elf import same_build
from itlbprof.wording import PROGRAM

HOT_SHARE = 0.99  # the rest of the samples would each claim a scarce TLB entry

# A block is named by its file and offset, which outlast a restart; JIT code's by PID and address.
_Block = tuple[str | int, int]


def _can_collapse(region: CodeRegion, run: Run, size: int) -> bool:
    misplaced = region.backing != "anonymous" and (region.start - region.file_offset) % size
    return not (
        region.huge_bytes >= block_bytes(region, size)
        or misplaced
        or region.file_thp is False
        or region.backing == "hugetlb"
        or region.advice == "small"
        or region.pid in run.pages.thp_disabled_pids
    )


def _block_at(region: CodeRegion, address: int) -> _Block:
    if region.kind == "jit":
        return region.pid, address
    return region.path, address - region.start + region.file_offset


def _is_same_build(code: CodeObject, region: CodeRegion) -> bool:
    return not (code.build_id and region.build_id) or same_build(code.build_id, region.build_id)


def _live_regions_of(code: CodeObject, regions: Sequence[CodeRegion]) -> list[CodeRegion]:
    """One process's mappings of each file that is the recorded object."""
    if code.kind != "file":
        return []
    named = [each for each in regions if each.name == code.name]
    distinct = {(each.path, each.file_offset): each for each in named}.values()
    return [each for each in distinct if _is_same_build(code, each)]


def _block_weights(samples: Samples, regions: Sequence[CodeRegion], size: int) -> Counter[_Block]:
    site_weights: Counter[int] = Counter()
    for site, period in zip(samples.profiles[0].sites, samples.profiles[0].periods, strict=True):
        site_weights[site] += period
    live = [_live_regions_of(code, regions) for code in samples.objects]
    jit = [each for each in regions if each.kind == "jit"]
    weights: Counter[_Block] = Counter()
    for site, weight in site_weights.items():
        mapping = samples.mappings[samples.sites.mappings[site]]
        address = samples.sites.addresses[site]
        offset = address - mapping.start + mapping.file_offset
        places = [(each, each.start + offset - each.file_offset) for each in live[mapping.object]]
        places += [(each, address) for each in jit if each.pid == mapping.pid]
        for region, place in places:
            if place in whole_blocks(region.start, region.end, size):
                weights[_block_at(region, place // size * size)] += weight
    return weights


def _hot_blocks(recorded: Run, regions: Sequence[CodeRegion], size: int) -> set[_Block]:
    if not recorded.samples.profiles:
        raise InputError(
            "the run given to --hot has no samples", fix=f"{PROGRAM} -p PID -r -o RUN.itlb"
        )
    weights = _block_weights(recorded.samples, regions, size)
    if not weights:
        raise InputError(
            "no sample of the run given to --hot lies in a whole block of this process's code",
            "a recording of the same build, under load; for JIT code, --jit and the same process",
            f"{PROGRAM} -p PID -r -o RUN.itlb",
        )
    chosen, wanted = set(), HOT_SHARE * weights.total()
    for block, weight in weights.most_common():
        if wanted > 0:
            chosen.add(block)
        wanted -= weight
    return chosen


def _joined(region: CodeRegion, blocks: Iterable[int], size: int) -> list[PlannedRange]:
    ranges: list[PlannedRange] = []
    for block in blocks:
        start = ranges.pop().start if ranges and ranges[-1].end == block else block
        ranges.append(PlannedRange(region, start, block + size))
    return ranges


def plan_collapse(run: Run, size: int, jit: bool, recorded: Run | None) -> list[PlannedRange]:
    regions = [
        each for each in run.pages.regions if each.size >= size and (jit or each.kind == "file")
    ]
    hot = _hot_blocks(recorded, regions, size) if recorded and regions else None
    plan = []
    for region in regions:
        if _can_collapse(region, run, size):
            blocks = whole_blocks(region.start, region.end, size)[::size]
            chosen = (each for each in blocks if hot is None or _block_at(region, each) in hot)
            plan += _joined(region, chosen, size)
    return plan


def memory_cost(plan: Sequence[PlannedRange], size: int) -> int:
    """At most: a block becomes wholly resident, once for a file and once a process otherwise."""
    blocks = {
        (each.region.pid, at) if each.region.backing == "anonymous" else _block_at(each.region, at)
        for each in plan
        for at in range(each.start, each.end, size)
    }
    return len(blocks) * size
