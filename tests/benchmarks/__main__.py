"""Print the benchmark tables as Markdown. docs/benchmarks.md gives the method."""

import os
import pkgutil
import platform
import re
import tempfile
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import click

from tests.benchmarks.meter import CLOCKS
from tests.benchmarks.targets import ROWS, Bench

HERE = Path(__file__).parent
# Told by their text, since importing them all would load every runtime.
MODULES = [
    module.name
    for module in pkgutil.iter_modules([HERE])
    if "\ndef rows(" in (HERE / f"{module.name}.py").read_text()
]
PARTS = [*ROWS, *MODULES]


def markdown(rows):
    def line(cells):
        return f"| {' | '.join(cells)} |"

    def text(value):
        if isinstance(value, float):
            return f"{value:.3g}" if value < 1000 else f"{value:,.0f}"
        return f"{value:,}" if type(value) is int else str(value)

    columns = list(dict.fromkeys(column for row in rows for column in row))
    body = [line(text(row.get(column, "")) for column in columns) for row in rows]
    return "\n".join([line(columns), line(["---"] * len(columns)), *body])


def conditions(clock):
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = named[1] if named else platform.machine()
    versions = ", ".join(f"{name} {version(name)}" for name in ("tensorflow", "protobuf", "numpy"))
    return (
        f"Measured by {clock} time on {platform.system()}, with "
        f"{os.cpu_count()} cores ({processor}) and {memory / 2**30:.0f} GiB: "
        f"Python {platform.python_version()}, {versions}."
    )


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--size", "sizes", multiple=True, default=(9_000, 90_000, 900_000), help="Nodes.")
@click.option("--tile", type=click.Path(True, path_type=Path), help="A .meta file to tile.")
@click.option("--clock", type=click.Choice(list(CLOCKS)), default="wall")
@click.option("--repeats", type=click.IntRange(1), default=3)
@click.option("--frozen-megabytes", default=1000)
def main(parts, sizes, tile, clock, repeats, frozen_megabytes):
    parts = parts or PARTS
    if targets := [ROWS[name] for name in parts if name in ROWS]:
        with tempfile.TemporaryDirectory() as folder:
            # Child processes import compiled modules, as they do after an ordinary install.
            if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
                os.environ.setdefault("PYTHONPYCACHEPREFIX", folder)
            bench = Bench(
                Path(folder), sorted(sizes), tile, clock, repeats, frozen_megabytes * 10**6
            )
            table = markdown([row for rows in targets for row in rows(bench)])
        click.echo(f"{conditions(clock)}\n\n{table}\n")
    for name in parts:
        if name in MODULES:
            module = import_module(f"tests.benchmarks.{name}")
            click.echo(f"{module.__doc__.splitlines()[0]}\n\n{markdown(list(module.rows()))}\n")


if __name__ == "__main__":
    main()
