"""What the worker and the decoders share as child processes."""

import os
import subprocess
from typing import Any, BinaryIO

# Keeps a terminal's Ctrl-C away during start-up, before a child can ignore it.
OWN_GROUP: dict[str, Any] = {
    "process_group": 0,
    "creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
}


def take_standard_input() -> BinaryIO:
    """The pipe from the parent, with the null device left in its place.

    On Windows, OpenBLAS looks at standard input as it loads, and waits for any read of it to end.
    A thread that listens there would hang the import of NumPy, SciPy or torch.
    """
    pipe = os.fdopen(os.dup(0), "rb")
    null = os.open(os.devnull, os.O_RDONLY)
    os.dup2(null, 0)
    os.close(null)
    return pipe
