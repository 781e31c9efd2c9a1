"""`python -m benchmarks [TOPIC...]` prints each figure beside its target."""

import os
import pkgutil
import tempfile
from importlib import import_module
from pathlib import Path

import click

from itlbprof.system.machine import describe_machine


def topics() -> list[str]:
    """The modules here that have `figures`."""
    names = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
    return [
        name
        for name in names
        if name != "__main__" and hasattr(import_module(f"benchmarks.{name}"), "figures")
    ]


@click.command()
@click.argument("chosen", metavar="[TOPIC]...", nargs=-1)
@click.option("--quick", is_flag=True, help="Small inputs and few runs: not for publishing.")
def main(chosen: tuple[str, ...], quick: bool) -> None:
    """Print every performance figure in the docs, or those of some topics."""
    # An installed package has its bytecode, so the warm-up run must be allowed to write it.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    machine = describe_machine()
    click.echo(
        f"{machine.cpu_model} ({machine.cpu_id}), {machine.cpu_count} CPUs, "
        f"hypervisor {machine.hypervisor}, Linux {machine.kernel}"
    )
    for topic in chosen or topics():
        try:
            figures = import_module(f"benchmarks.{topic}").figures
        except (ModuleNotFoundError, AttributeError):
            raise click.UsageError(f"{topic} is not one of {', '.join(topics())}") from None
        click.echo(f"\n{topic}")
        with tempfile.TemporaryDirectory(prefix="itlbprof-benchmark-") as scratch:
            for figure in figures(Path(scratch), quick):
                notes = "; ".join(filter(None, (figure.detail, figure.target)))
                click.echo(f"  {figure.name}: {figure.value:.3g} {figure.unit} ({notes})")


main()
