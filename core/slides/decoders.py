"""Processes for native decoding, so that a crash or a hang in a codec costs one request.

They are plain subprocesses. `multiprocessing` would import the parent's main module in each of
them, torch and all, and its pools fail every pending call when one process dies.
"""

import faulthandler
import logging
import os
import pickle
import queue
import signal
import struct
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Self, TypeVar

from cachetools import TTLCache

from core.children import OWN_GROUP, take_standard_input
from core.errors import MorphoscopeError, SlideError
from core.slides.info import SlideInfo

T = TypeVar("T")
Call = tuple[Future[Any], Callable[..., Any], tuple[Any, ...]]
Message = Sequence[Any]
"""A pickle, then the memory of its arrays, which so crosses the pipe without further copies."""

# Each time a pipe fills, its reader has to win the interpreter's lock back. This is Linux's most.
PIPE_BYTES = 1 << 20
CALL_LIMIT_S = 300
HUNG_FOR_S = 600
"""A slide that hung is refused at once for so long, or its other tiles would hold every decoder."""
MAX_HUNG = 1000


class Decoders:
    """Runs module-level functions, one at a time in each process. Safe to share among threads."""

    def __init__(self, processes: int) -> None:
        self._calls: queue.SimpleQueue[Call | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._closed = False
        self._hung: TTLCache[Path, None] = TTLCache(MAX_HUNG, HUNG_FOR_S)
        self._children = [_spawn() for _ in range(processes)]
        self._threads = [
            threading.Thread(target=self._feed, args=(slot,), name="decoder", daemon=True)
            for slot in range(processes)
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, fn: Callable[..., T], *args: Any) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            if self._closed:
                raise _stopped()
            if self._children:
                self._calls.put((future, fn, args))
                return future
        try:
            future.set_result(fn(*args))
        except Exception as error:
            future.set_exception(error)
        return future

    def call(self, fn: Callable[..., T], *args: Any) -> T:
        return self.submit(fn, *args).result()

    def close(self) -> None:
        """Does not wait for work: calls that are running or waiting fail with SlideError."""
        with self._lock:
            self._closed = True
            for child in self._children:
                child.kill()
                self._calls.put(None)
        for thread in self._threads:
            thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _feed(self, slot: int) -> None:
        while call := self._calls.get():
            future, fn, args = call
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(self._run(slot, fn, args))
                except Exception as error:
                    future.set_exception(error)
        _reap(self._children[slot])

    def _run(self, slot: int, fn: Callable[..., T], args: tuple[Any, ...]) -> T:
        request = _packed((fn, args, CALL_LIMIT_S))
        name, file = _subject(args)
        with self._lock:
            if file in self._hung:
                raise _hung(name)
        if self._closed or self._children[slot].poll() is not None:
            self._replace(slot)
        child = self._children[slot]
        assert child.stdin and child.stdout
        started = time.monotonic()
        try:
            _send(child.stdin, request)
            reply = _receive(child.stdout)
        except (OSError, EOFError):
            self._replace(slot)
            if time.monotonic() - started >= CALL_LIMIT_S:
                if file:
                    with self._lock:
                        self._hung[file] = None
                raise _hung(name) from None
            raise SlideError(
                f"{name} crashed the image decoder (exit status {child.returncode}). "
                "The file is probably damaged: copy or export it again."
            ) from None
        error, result = _unpacked(reply)
        if error:
            raise error
        return result

    def _replace(self, slot: int) -> None:
        _reap(self._children[slot])
        with self._lock:
            if self._closed:
                raise _stopped()
            self._children[slot] = _spawn()


def _stopped() -> SlideError:
    return SlideError("Slide reading has stopped because Morphoscope is closing.")


def _hung(name: str) -> SlideError:
    return SlideError(
        f"{name} gave no answer in {CALL_LIMIT_S / 60:g} minutes. Check its drive, or "
        f"copy or export it again; then try again in {HUNG_FOR_S / 60:g} minutes."
    )


def _subject(args: tuple[Any, ...]) -> tuple[str, Path | None]:
    """The name and the file that a call is about."""
    for arg in args:
        if isinstance(arg, SlideInfo | Path):
            return arg.name, arg if isinstance(arg, Path) else Path(arg.path)
    return "A slide", None


def _spawn() -> subprocess.Popen[bytes]:
    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | one_thread | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        **OWN_GROUP,
    )


def _reap(child: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), child:
        child.kill()


def _packed(value: object) -> Message:
    buffers: list[pickle.PickleBuffer] = []
    head = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return [head, *(buffer.raw() for buffer in buffers)]


def _unpacked(message: Message) -> Any:
    return pickle.loads(message[0], buffers=message[1:])


def _send(pipe: IO[bytes], message: Message) -> None:
    pipe.write(struct.pack(f"{1 + len(message)}Q", len(message), *map(len, message)))
    pipe.writelines(message)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> Message:
    [count] = struct.unpack("Q", _read(pipe, 8))
    return [_read(pipe, length) for length in struct.unpack(f"{count}Q", _read(pipe, 8 * count))]


def _read(pipe: Any, length: int) -> bytearray:
    part = bytearray(length)
    if pipe.readinto(part) < length:
        raise EOFError
    return part


def serve() -> None:
    """The whole life of a decoder process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # A damaged file gets an error of ours, which names it.
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
    # Whatever a library prints must stay out of the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(replies, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    requests: queue.SimpleQueue[Message] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()

    import cv2

    import core.slides.render  # noqa: F401  (so that the first tile does not wait for it)

    cv2.setNumThreads(1)
    nowhere = os.open(os.devnull, os.O_WRONLY)
    # Windows reports a closed pipe as an invalid argument.
    with suppress(OSError):
        while True:
            _send(replies, _answer(requests.get(), nowhere))
    os._exit(0)


def _listen(requests: queue.SimpleQueue[Message]) -> None:
    """The pipe closes however the parent ends, and this thread sees it even during a call."""
    pipe = take_standard_input()
    with suppress(EOFError):
        while True:
            requests.put(_receive(pipe))
    os._exit(0)


def _answer(request: Message, nowhere: int) -> Message:
    try:
        fn, args, limit_s = _unpacked(request)
        # Its timer is a native thread, which ends the process even if a codec holds the lock.
        faulthandler.dump_traceback_later(limit_s, exit=True, file=nowhere)
        return _packed((None, fn(*args)))
    except Exception as error:
        trace = traceback.format_exc()
        if not isinstance(error, MorphoscopeError):
            error.add_note(trace)
        try:
            reply = _packed((error, None))
            _unpacked(reply)
        except Exception:
            return _packed((RuntimeError(trace), None))
        return reply
    finally:
        faulthandler.cancel_dump_traceback_later()
