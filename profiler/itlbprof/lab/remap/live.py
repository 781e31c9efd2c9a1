"""`remap -p`: plan, ask, collapse, and verify."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from itlbprof.analysis.pages.objects import PagesReport, PlannedRange, Remap, explain_pages
from itlbprof.errors import ItlbError
from itlbprof.lab.remap.collapse import collapse
from itlbprof.lab.remap.collapse_plan import memory_cost, plan_collapse
from itlbprof.run.notice import Notice
from itlbprof.run.pages import PageSurvey
from itlbprof.run.records import Run
from itlbprof.wording import byte_size, page_label, plural

Outcome = tuple[Run, Remap, ItlbError | None]

COLLAPSE_WARNING = (
    "  Every user of those files is affected: each process that maps them, now or later.",
    "  It cannot be undone while any process maps them.",
)


def nothing_became_huge(report: PagesReport) -> ItlbError:
    """Names the obstacle that an attempt met, or else that of the object with the most to gain."""
    refused = [each for each in report.objects if each.movable_bytes and each.refused]
    code = refused[0] if refused else report.main_object
    if code is None or not code.obstacles:
        return ItlbError("no code was moved to huge pages: the process ended or changed program")
    first = code.obstacles[0]
    return ItlbError(
        f"no code was moved to huge pages. {code.name}: {first.code}. {first.text}", fix=first.fix
    )


def _statement(plan: Sequence[PlannedRange], size: int) -> list[str]:
    by_object: dict[str, list[PlannedRange]] = {}
    for each in plan:
        by_object.setdefault(each.region.path or each.region.name, []).append(each)
    processes = plural(len({each.region.pid for each in plan}), "process", "processes")
    return [
        f"The plan is to collapse code into {page_label(size)} pages, in {processes}:",
        *(
            f"  {byte_size(memory_cost(ranges, size)):>8}  {name}"
            for name, ranges in by_object.items()
        ),
        f"  It takes up to {byte_size(memory_cost(plan, size))} of memory, less what is resident.",
        *COLLAPSE_WARNING,
    ]


def _huge_bytes_in(survey: PageSurvey, plan: Sequence[PlannedRange]) -> int:
    planned = {(each.region.pid, each.region.path) for each in plan}
    return sum(each.huge_bytes for each in survey.regions if (each.pid, each.path) in planned)


def _is_done_already(before: PagesReport) -> bool:
    return bool(before.main_object and before.main_object.huge_bytes)


def _already_huge(run: Run) -> Run:
    text = "Nothing changed: all the code that was chosen and can collapse is huge already."
    return replace(run, warnings=[*run.warnings, Notice("already_huge", text)])


def _lack_of_rights(report: PagesReport) -> ItlbError | None:
    obstacles = (obstacle for each in report.objects for obstacle in each.obstacles)
    for each in obstacles:
        if each.code in ("permission", "old_kernel"):
            return ItlbError(f"nothing was changed. {each.text}", fix=each.fix)
    return None


def remap_live(
    run: Run,
    *,
    jit: bool,
    recorded: Run | None,
    dry_run: bool,
    consent: Callable[[list[str]], None],
) -> Outcome:
    """`run` is a fresh survey. `consent` gets the consequences, and raises to refuse them."""
    before = explain_pages(run)
    size = before.sizes.huge
    plan = plan_collapse(run, size, jit, recorded)
    remap = Remap("collapse", memory_cost(plan, size), dry_run, plan, before.huge_bytes)
    if not plan and _is_done_already(before):
        return _already_huge(run), remap, None
    if plan and not dry_run and (lack := _lack_of_rights(before)):
        return run, replace(remap, memory_bytes=0, ranges=()), lack
    if plan:
        consent(_statement(plan, size))
    if dry_run:
        return run, remap, None

    after = collapse(plan, list(dict.fromkeys(each.pid for each in run.pages.regions)), size)
    was, now = _huge_bytes_in(run.pages, plan), _huge_bytes_in(after, plan)
    run = replace(run, pages=after)
    if now > was:
        return run, remap, None
    if now and not any(each.refusal for each in after.regions):
        return _already_huge(run), remap, None
    return run, remap, nothing_became_huge(explain_pages(run))
