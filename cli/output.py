"""Results go to standard output; progress and complaints go to standard error."""

import json
import re
import time
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Self

import typer
from rich import progress as bars
from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table

from core.progress import Progress

LOG_EVERY_S = 10
MAX_FOLDED_ROWS = 200
"""Fitting a table to the terminal takes a second for every 2,000 rows."""

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")

_out = Console(markup=False, emoji=False, highlight=False)
_err = Console(markup=False, emoji=False, highlight=False, stderr=True, soft_wrap=True)


def say(message: str) -> None:
    _err.print(_harmless(message))


def complain(message: str) -> None:
    _err.print(_harmless(message), style="red")


def _harmless(message: str) -> str:
    """Names and notes may come from a stranger's files, and a terminal obeys control codes."""
    return "\n".join(_CONTROLS.sub(" ", line) for line in message.split("\n"))


def show(
    document: object, as_json: bool, headings: Sequence[str], rows: Iterable[Sequence]
) -> None:
    if as_json:
        print(json.dumps(document, indent=2, allow_nan=False))
        return
    if not (cells := [list(map(_cell, row)) for row in rows]):
        return
    if _out.is_terminal and len(cells) <= MAX_FOLDED_ROWS:
        table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None)
        for row in cells:
            table.add_row(*row)
        _out.print(table)
    else:
        columns = map(_padded, zip_longest(map(_cell, headings), *cells, fillvalue=""))
        print("\n".join(f" {'  '.join(line)} " for line in zip(*columns, strict=True)))


def _padded(column: Sequence[str]) -> list[str]:
    sizes = [len(text) if text.isascii() else cell_len(text) for text in column]
    width = max(sizes)
    return [text + " " * (width - size) for text, size in zip(column, sizes, strict=True)]


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    text = "–" if value is None else str(value)
    return text if text.isprintable() else _CONTROLS.sub(" ", text)


def finish(failures: Sequence[str]) -> None:
    """Ends with status 1 if anything failed."""
    for failure in failures:
        complain(failure)
    if failures:
        raise typer.Exit(1)


class TerminalProgress(Progress):
    """A bar in a terminal, and a line now and then in a log file."""

    def __init__(self) -> None:
        self.subject = ""
        self._bars = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TextColumn("{task.fields[count]}"),
            bars.TimeRemainingColumn(),
            console=_err,
            transient=True,
            redirect_stdout=False,
            disable=not _err.is_terminal,
        )
        self._task = self._bars.add_task("Starting", total=None, count="")
        self._label = ""
        self._next_line = time.monotonic() + LOG_EVERY_S
        self._read_s = self._encode_s = 0.0

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if _err.is_terminal:
            self._bars.stop()
        if kind is KeyboardInterrupt:
            say("Stopped. Finished features are kept: repeat the command to go on from them.")
        if self._encode_s > 1:
            say(f"Encoded for {self._encode_s:.1f} s; waited {self._read_s:.1f} s for slide files.")

    def update(self, stage: str, done: int = 0, total: int = 0) -> None:
        label = f"{self.subject}: {stage}" if self.subject else stage
        if label != self._label:
            self._bars.remove_task(self._task)
            self._task = self._bars.add_task(label, total=total or None, completed=done, count="")
            self._label = label
        speed = self._bars.tasks[0].speed
        count = f"{done:,} of {total:,}" if total else ""
        count += f", {speed:,.0f}/s" if speed else ""
        self._bars.update(self._task, completed=done, count=count)
        if not _err.is_terminal and time.monotonic() > self._next_line:
            self._next_line = time.monotonic() + LOG_EVERY_S
            say(f"{label} {count}")

    def spent(self, *, read_s: float, encode_s: float) -> None:
        self._read_s += read_s
        self._encode_s += encode_s
