"""Takes a command's result to the terminal, to the files asked for, and through the gate."""

import logging
import shutil
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from itlbprof.cli.options import FORMAT_HELP, SHARED
from itlbprof.errors import ItlbError, UsageError
from itlbprof.files import check_writable, write_atomically
from itlbprof.outputs.document import Presentation
from itlbprof.outputs.terminal import render_text
from itlbprof.outputs.views import Result
from itlbprof.run.records import Run
from itlbprof.wording import printable

GATE_FAILED = 3
_WIDEST_TEXT = 110


def tell(text: str) -> None:
    """Progress and remarks go to standard error, so that results can be piped."""
    click.echo(printable(text), err=True)


class Delivery:
    """Create it before the work, so that a bad path or condition is found first."""

    def __init__(self, inputs: Sequence[str] = ()) -> None:
        options: dict[str, Any] = click.get_current_context().meta.get(SHARED, {})
        self.paths: dict[str, str] = {
            name: options[name] for name in FORMAT_HELP if options.get(name)
        }
        self.presentation = Presentation(
            options.get("title") or "", options.get("note") or "", bool(options.get("verbose"))
        )
        self.redacts = bool(options.get("redact"))
        self._conditions: Sequence[str] = options.get("fail_if") or ()
        self._strict = bool(options.get("strict"))
        self._errors: list[ItlbError] = []
        if options.get("debug"):
            logging.basicConfig(level=logging.DEBUG, format="debug: %(message)s")
        self._check_paths(inputs)
        if self._conditions:
            from itlbprof.analysis.gate import check_conditions

            check_conditions(self._conditions)

    @property
    def stdout_is_taken(self) -> bool:
        return "-" in self.paths.values()

    def _check_paths(self, inputs: Sequence[str]) -> None:
        taken = {Path(name).resolve(): "an input" for name in inputs if name != "-"}
        for name in self.paths.values():
            path = Path(name).resolve()
            if path in taken and name != "/dev/null":
                raise UsageError(f"{name} is already {taken[path]}", "a name for each output")
            taken[path] = "another output"
            if name != "-":
                check_writable(Path(name))

    def redacted(self, run: Run) -> Run:
        if not self.redacts:
            return run
        from itlbprof.run.redact import redact

        return redact(run)

    def save(self, run: Run) -> Run:
        """Write -o before any analysis can fail. Returns the run as it may be shown."""
        run = self.redacted(run)
        if "run" in self.paths:
            from itlbprof.run.file import encode_run

            try:
                self._write("run", encode_run(run))
            except ItlbError as error:
                self._errors.append(error)
        return run

    def _write(self, name: str, content: bytes) -> None:
        if self.paths[name] == "-":
            sys.stdout.buffer.write(content)
            sys.stdout.buffer.flush()
        else:
            write_atomically(Path(self.paths[name]), content)

    def write(self, name: str, result: Result) -> None:
        render = import_module(f"itlbprof.outputs.{name}").render
        self._write(name, render(result, self.presentation))

    def finish(self, result: Result, failure: ItlbError | None = None) -> None:
        """Write and print `result`, then exit: 1 on `failure` or a lost file, 3 at the gate."""
        written = []
        for name in self.paths:
            try:
                if name != "run":
                    self.write(name, result)
                if self.paths[name] != "-" and not (name == "run" and self._errors):
                    written.append(self.paths[name])
            except ItlbError as error:
                self._errors.append(error)
        stream = sys.stderr if self.stdout_is_taken else sys.stdout
        width = min(shutil.get_terminal_size().columns, _WIDEST_TEXT) if stream.isatty() else None
        click.echo(render_text(result, self.presentation, width), file=stream)
        if written:
            tell(f"Wrote {', '.join(written)}")
        errors = self._errors + ([failure] if failure else [])
        for earlier in errors[:-1]:
            click.echo(f"Error: {earlier}", err=True)
        if errors:
            raise errors[-1]
        self._pass_gate(result)

    def _pass_gate(self, result: Result) -> None:
        if not (self._conditions or self._strict):
            return
        from itlbprof.analysis.gate import gate_failures

        failures = gate_failures(result, self._conditions, self._strict)
        for failure in failures:
            tell(f"Failed: {failure}")
        if failures:
            raise SystemExit(GATE_FAILED)
