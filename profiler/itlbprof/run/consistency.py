"""Checks that a decoded Run's tables agree, so that analysis may index them freely."""

from collections.abc import Iterable, Sized
from itertools import chain

from itlbprof import limits
from itlbprof.run.codec import MismatchError
from itlbprof.run.records import Run
from itlbprof.run.samples import Samples


def _refer(what: str, indexes: Iterable[int], table: Sized) -> None:
    distinct = set(indexes)
    if distinct and not 0 <= min(distinct) <= max(distinct) < len(table):
        raise MismatchError(f"a reference to {what} points outside its table")


def _same_length(what: str, *columns: Sized) -> None:
    if len({len(column) for column in columns}) > 1:
        raise MismatchError(f"the columns of {what} differ in length")


def _check_samples(samples: Samples) -> None:
    sites = samples.sites
    _same_length("sites", sites.addresses, sites.mappings, sites.functions, sites.page_sizes)
    _refer("an object", (function.object for function in samples.functions), samples.objects)
    _refer("an object", (mapping.object for mapping in samples.mappings), samples.objects)
    _refer("a mapping", sites.mappings, samples.mappings)
    _refer("a function", chain(sites.functions, *samples.stacks), samples.functions)
    if max(map(len, samples.stacks), default=0) > limits.STACK_DEPTH:
        raise MismatchError(f"a stack is deeper than the limit of {limits.STACK_DEPTH} frames")
    if any(not 0 <= mapping.start <= mapping.end for mapping in samples.mappings):
        raise MismatchError("a mapping ends before it starts")
    for each in samples.profiles:
        _same_length(
            "a profile", each.times_ns, each.periods, each.threads, each.sites, each.stacks
        )
        _refer("a thread", each.threads, samples.threads)
        _refer("a site", each.sites, sites.addresses)
        _refer("a stack", each.stacks, samples.stacks)


def check_consistency(run: Run) -> None:
    _check_samples(run.samples)
    for each in run.simulations:
        _refer("an object", (row.object for row in each.functions), each.objects)
    counting = run.counting
    _same_length("the series", counting.counts, *(each.values for each in counting.intervals))
    for size in (run.machine.base_page_size, run.machine.huge_page_size):
        if size is not None and (size <= 0 or size & (size - 1)):
            raise MismatchError(f"the page size {size} is no power of two")
