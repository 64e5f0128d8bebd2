"""Runs the real worker or command line, and signals it at a chosen moment.

It imports torch once, and forks for each line of its input: a JSON list of the signal, a pattern,
a count and the arguments. A moment is any opening, renaming or removal of a file, or any SQL
statement. The signal comes `count` moments after the first that fits the pattern. For each run it
prints the processes that were then alive, and the exit status.
"""

import json
import os
import re
import sys
from pathlib import Path

import psutil

import app
from core.pipeline import worker
from core.study.database import Database

WATCHED = {"open", "os.rename", "os.remove", "sql"}


def arm(signal, pattern, count, reports):
    def hook(event, details):
        nonlocal count, pattern
        if count < 0 or event not in WATCHED or not re.search(pattern, f"{event} {details}"):
            return
        count, pattern = count - 1, r"^(?!open .*(\.py|/proc/))"
        if count < 0:
            print([child.pid for child in psutil.Process().children()], file=reports, flush=True)
            os.killpg(0, signal)

    def run(self, statement, *values, run=Database.run):
        sys.audit("sql", statement, values)
        return run(self, statement, *values)

    Database.run = run
    sys.addaudithook(hook)


def live(signal, pattern, count, command, *arguments):
    os.setpgid(0, 0)
    os.dup2(os.pipe()[0], 0)
    reports = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    arm(signal, pattern, count, reports)
    if command == "worker":
        # With nothing left to do, the moment has been missed.
        worker.idle_work = lambda *_: iter(sys.exit, None)
        worker.main(*map(Path, arguments))
    sys.argv = ["morphoscope", command, *arguments]
    app.main()


if __name__ == "__main__":
    import timm  # noqa: F401

    import core.pipeline.train  # noqa: F401

    for line in sys.stdin:
        if not (pid := os.fork()):
            try:
                live(*json.loads(line))
            except SystemExit as end:
                os._exit(end.code or 0)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
