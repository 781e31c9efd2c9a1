"""The options that `compare` and `experiment` share."""

import math

import click

from itlbprof.cli.options import Command


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _confidence(_context: click.Context, _option: click.Parameter, given: str) -> float:
    level = _number(given.removesuffix("%"))
    level = level / 100 if given.endswith("%") or level > 1 else level
    if not 0.5 <= level <= 0.999999:
        raise click.BadParameter(f"{given} is not a level from 50% to 99.9999%, such as 99 or 0.99")
    return level


def _effect(_context: click.Context, _option: click.Parameter, given: str) -> float:
    percent = _number(given.removesuffix("%"))
    if not 0 < percent < 100:
        raise click.BadParameter(f"{given} is not a percentage between 0 and 100, such as 2")
    return percent / 100


def _transactions(
    _context: click.Context, _option: click.Parameter, given: str | None
) -> tuple[float, float] | None:
    if given is None:
        return None
    counts = [_number(each) for each in given.split(",")]
    if len(counts) > 2 or not all(1e-9 < count < 1e30 for count in counts):
        raise click.BadParameter(f"{given} is not two positive numbers, such as 85250,95390")
    return counts[0], counts[-1]


def comparison_options(command: Command) -> Command:
    """Passes `confidence`, `effect`, `lower_is_better` and `transactions`."""
    command = click.option(
        "--transactions",
        metavar="A,B",
        callback=_transactions,
        help="The units of work in one run of each side; adds per-transaction rows.",
    )(command)
    command = click.option(
        "--lower-is-better/--higher-is-better",
        default=None,
        help="Of the score. Default: lower if its pattern names a latency or a time.",
    )(command)
    command = click.option(
        "--effect",
        metavar="PERCENT",
        default="2",
        callback=_effect,
        help="State the runs needed to detect this change.  [default: 2]",
    )(command)
    return click.option(
        "--confidence",
        metavar="LEVEL",
        default="95",
        callback=_confidence,
        help="Of the intervals, as 99 or 0.99.  [default: 95]",
    )(command)
