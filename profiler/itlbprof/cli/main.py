"""The entry point: finds the command, imports only that one, and catches errors once."""

import os
import sys
from importlib import import_module

import click

from itlbprof.errors import ItlbError

PROGRAM = "measure-perf-metric"

# Each is a module of this package with a `command`. Anything else is a measurement.
SUBCOMMANDS = {
    "report": "Report on run files, perf stat output, perf.data or perf script text.",
    "compare": "Compare before with after.",
    "pages": "Show which code is on which pages, and why.",
    "remap": "Put code on huge pages, and verify it.",
    "experiment": "Run small pages against huge pages, with statistics.",
    "simulate": "Count misses in a TLB model; needs no counters.",
    "list": "List metrics, formulas and encodings.",
    "doctor": "Show what works here, and how to fix the rest.",
}


def load_command(name: str) -> click.Command:
    command: click.Command = import_module(f"itlbprof.cli.{name}").command
    return command


def _run(arguments: list[str]) -> None:
    name, program = "measure", PROGRAM
    if arguments and arguments[0] in SUBCOMMANDS:
        name, arguments = arguments[0], arguments[1:]
        program = f"{PROGRAM} {name}"
    load_command(name).main(arguments, program, help_option_names=["-h", "--help"])


def main() -> None:
    try:
        _run(sys.argv[1:])
    except ItlbError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(error.exit_status)
    except BrokenPipeError:
        os._exit(1)
