import subprocess
import sys

import pytest

from itlbprof.cli.command_line import normalise_arguments
from itlbprof.cli.main import SUBCOMMANDS, load_command
from tests.support.commands import tool


@pytest.mark.parametrize(
    ("typed", "understood"),
    [
        (["-e", "cc", "-o", "f.o"], ["-e", "cc -o f.o"]),
        (["-e", "cc -c f.c", "-o", "run"], ["-e", "cc -c f.c", "-o", "run"]),
        (["-rve", "ls", "-t"], ["-r", "-v", "-e", "ls -t"]),
        (["-els", "a b"], ["-e", "ls 'a b'"]),
        (["--exec=ls", "-a"], ["--exec", "ls -a"]),
        (["--title", "-e", "-a"], ["--title", "-e", "-a"]),
        (["-t5", "--", "grep", "-e", "x", "-r"], ["-t", "5", "--", "grep", "-e", "x", "-r"]),
        (["-e"], ["-e"]),
    ],
)
def test_the_command_is_found_among_our_flags(typed, understood):
    assert normalise_arguments(load_command("measure"), typed) == understood


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ((), "nothing to measure"),
        (("-m", "itlb_stall", "-a"), "itlb_stalls"),
        (("-p", "node"), "not a PID"),
        (("-p", ""), "did pgrep"),
        (("-p", "1", "2"), "separate PIDs with commas"),
        (("-p", "1", "-a"), "one target"),
        (("-a", "-t", "0"), "above 0"),
        (("-a", "-t", "nan"), "above 0"),
        (("-a", "-F", "9", "-c", "9"), "both set the sampling rate"),
        (("-a", "--call-graph", "all"), "fp, dwarf"),
        (("-a", "--score", "x"), "-e CMD"),
        (("-a", "-r", "--no-record"), "contradicts"),
        (("-a", "--json", "-", "--csv", "-"), "another output"),
        (("reprot", "x"), "measure-perf-metric report"),
        (("ls", "-l"), "put -- before it"),
        (("-e", "echo 'open"), "balanced quotes"),
        (("-e", " "), "empty"),
        (("-G", "", "--", "true"), "empty"),
        (("-o", "", "--", "true"), "not a file name"),
        (("--html", "folder/", "--", "true"), "not a file name"),
        (("-o", "-r", "--", "true"), "a file name must follow"),
        (("--user", "no-such-user", "--", "true"), "no user"),
        (("report", "a.itlb", "--json", "a.itlb"), "already an input"),
    ],
)
def test_usage_errors_say_what_to_do(arguments, said):
    assert said in tool(*arguments, status=2).stderr


@pytest.mark.parametrize("name", SUBCOMMANDS)
def test_every_command_has_help(name):
    assert tool(name, "-h").stdout.startswith(f"Usage: measure-perf-metric {name}")


def test_help_imports_none_of_the_machinery():
    command = [sys.executable, "-X", "importtime", "-m", "itlbprof", "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    for module in ("jinja2", "itlbprof.run", "itlbprof.engine", "itlbprof.capture"):
        assert module not in imported


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("comp", "compare"),
        ("--ht", "--html"),
        ("-m itlb_mpki,itlb_st", "itlb_mpki,itlb_stalls"),
        ("report --cpu zen", "zen4"),
    ],
)
def test_shell_completion(line, offered):
    asking = {
        "_MEASURE_PERF_METRIC_COMPLETE": "bash_complete",
        "COMP_WORDS": f"measure-perf-metric {line}",
        "COMP_CWORD": str(len(line.split())),
    }
    assert f"plain,{offered}" in tool(env=asking).stdout.splitlines()
