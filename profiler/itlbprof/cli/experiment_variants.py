"""Reads the commands that `experiment` is given as text."""

import re
import shlex
from collections.abc import Sequence

from itlbprof.cli.command_line import split_command
from itlbprof.errors import UsageError
from itlbprof.lab.experiment_plan import Variant
from itlbprof.lab.preload import Method

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_NAME = re.compile(r"\w[\w .+-]{0,39}")
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""")
_SHELL_OPERATOR = re.compile(r"(?:^|\s)(?:\d?>|[<|&])|;(?:\s|$)")


def plain_command(text: str, option: str) -> list[str]:
    """Output is hidden, so a pipe or redirection that became an argument would go unseen."""
    words = split_command(text)
    if _SHELL_OPERATOR.search(_QUOTED.sub("_", text)):
        raise UsageError(
            f"{option} has a shell operator, but runs without a shell",
            fix=f"give it as {shlex.join(['sh', '-c', text])}",
        )
    return words


def _variant(text: str) -> Variant:
    name, equals, rest = text.partition("=")
    if not equals or not _NAME.fullmatch(name.strip()):
        raise UsageError(
            f"--variant {text[:80]!r} does not start with a name and =",
            "a name of up to 40 letters, digits, spaces and . _ + -",
            "--variant 'bolt=./server.bolt --port 80'",
        )
    words = plain_command(rest, f"--variant {name}")
    variables = {}
    while len(words) > 1 and _ASSIGNMENT.match(words[0]):
        variable, _, value = words.pop(0).partition("=")
        variables[variable] = value
    return Variant(name.strip(), words, variables)


def variants_of(command: Sequence[str], texts: Sequence[str], method: Method) -> list[Variant]:
    if command and not texts:
        return [Variant("small", command, method="small"), Variant("huge", command, method=method)]
    variants = [Variant("baseline", command)] if command else []
    variants += map(_variant, texts)
    if len(variants) < 2:
        raise UsageError(
            "there is nothing to compare",
            "a command after --, or two or more of --variant 'name=CMD'",
        )
    if len({variant.name for variant in variants}) < len(variants):
        raise UsageError("two variants have the same name", "a name for each")
    return variants
