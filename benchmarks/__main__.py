"""`python -m benchmarks [NAME…]` prints one table, and exits with 1 if a target is missed."""

import argparse
import importlib
import platform
import sys
import tempfile
from pathlib import Path

import psutil
from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.bench import Bench
from benchmarks.rows import Row

# Each is a module here with `measure(bench) -> Iterator[Row]`.
SUBJECTS = (
    "tiles",
    "opening",
    "reopening",
    "overlay",
    "memory",
    "desk",
    "reading",
    "encoding",
    "fidelity",
    "fitting",
    "commands",
)
ON_REQUEST = ("cohorts", "training", "load")
VERDICTS = {True: "met", False: "[bold red]MISSED", None: ""}


def main() -> int:
    known = (*SUBJECTS, *ON_REQUEST)
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    names = parser.parse_args().names or SUBJECTS
    if unknown := sorted(set(names) - set(known)):
        parser.error(f"There is no benchmark {unknown[0]}. Choose from {', '.join(known)}.")

    table = Table("Name", "What", "Measured", "Target", "", box=box.SIMPLE_HEAD)
    rows: list[Row] = []
    with tempfile.TemporaryDirectory(prefix="morphoscope-bench-") as scratch:
        bench = Bench(Path(scratch))
        for name in names:
            busy = psutil.cpu_percent(interval=1)
            print(f"{name}: starting, with the machine {busy:.0f}% busy", file=sys.stderr)
            for row in importlib.import_module(f"benchmarks.{name}").measure(bench):
                table.add_row(name, row.what, row.measured, row.target, VERDICTS[row.met])
                rows.append(row)
                print(f"  {row.what}: {row.measured}", file=sys.stderr)
            table.add_section()
    console = Console(width=None if sys.stdout.isatty() else 140, highlight=False)
    console.print(f"{platform.system()} {platform.machine()}, {psutil.cpu_count()} cores")
    console.print(f"Slide: {bench.slide_origin}", table)
    return int(any(row.met is False for row in rows))


if __name__ == "__main__":
    sys.exit(main())
