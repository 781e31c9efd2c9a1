"""Makes a Run from the output of `perf stat`."""

from dataclasses import replace

from itlbprof.perf.stat.output import parse_stat
from itlbprof.run.records import Run
from itlbprof.run.target import Target


def import_stat(text: str, source: str) -> Run:
    output = parse_stat(text, source)
    return Run(
        target=Target(command=output.command, source=source),
        started=output.started,
        elapsed_s=output.elapsed_s,
        elapsed_relative_error=output.elapsed_relative_error,
        elapsed_repeats_s=output.elapsed_repeats_s,
        fixed_window=output.attached,  # beside -a or -p, perf's command is nearly always a sleep
        counting=replace(output.counting, may_count_idle=not output.of_tasks),
        warnings=output.warnings,
    )
