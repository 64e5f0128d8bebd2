import os
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from core.errors import SlideError
from core.slides.decoders import Decoders


def crash(_path):
    os.kill(os.getpid(), signal.SIGSEGV)


def slow_double(number):
    print("a library that talks")
    time.sleep(0.01)
    return 2 * number


def refuse():
    raise SlideError("refused")


class Awkward(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


def raise_awkward():
    raise Awkward("not", "picklable")


def surroundings():
    import cv2

    return cv2.getNumThreads(), "torch" in sys.modules


@pytest.fixture(scope="module")
def decoders():
    with Decoders(2) as decoders:
        yield decoders


def test_crash_fails_only_the_guilty_call(decoders):
    before = [decoders.submit(slow_double, n) for n in range(10)]
    guilty = [decoders.submit(crash, Path("bad.svs")) for _ in range(2)]
    after = [decoders.submit(slow_double, n) for n in range(10, 20)]
    assert [future.result() for future in before + after] == list(range(0, 40, 2))
    for future in guilty:
        with pytest.raises(SlideError, match=r"bad\.svs crashed"):
            future.result()


def test_errors_come_back_and_the_pool_carries_on(decoders):
    for pool in decoders, Decoders(0):
        with pytest.raises(SlideError, match="refused"):
            pool.call(refuse)
    with pytest.raises(RuntimeError, match="not picklable"):
        decoders.call(raise_awkward)
    with pytest.raises(TypeError):
        decoders.call(slow_double, threading.Lock())
    assert decoders.call(surroundings) == (1, False)


def has_ended(process):
    for _ in range(3000):
        try:
            if process.status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.01)
    return False


def test_ctrl_c_is_ignored_an_idle_death_is_forgiven_and_close_does_not_wait():
    with Decoders(1) as decoders:
        first = psutil.Process(decoders.call(os.getpid))
        first.send_signal(signal.SIGINT)
        assert decoders.call(os.getpid) == first.pid
        first.kill()
        while first.num_threads() > 1 or not has_ended(first):
            time.sleep(0.01)
        second = psutil.Process(decoders.call(os.getpid))
        unfinished = [decoders.submit(time.sleep, 600) for _ in range(2)]
    assert not second.is_running()
    assert all(isinstance(future.exception(), SlideError) for future in unfinished)
    with pytest.raises(SlideError, match="closing"):
        decoders.submit(os.getpid)


def test_busy_child_ends_quietly_when_its_parent_is_killed():
    script = (
        "import os, time; from core.slides.decoders import Decoders; pool = Decoders(1); "
        "pid = pool.call(os.getpid); busy = pool.submit(time.sleep, 600); time.sleep(0.1); "
        "print(pid, flush=True); busy.result()"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
        assert has_ended(child)
        assert parent.stderr.read() == b""


def test_arrays_of_any_layout_cross_intact_and_writable():
    large = np.random.default_rng(0).integers(0, 256, (20, 224, 224, 3), np.uint8)
    arrays = [large, large[:0], large.T, large[::2, 5], np.array(1.5)]
    with Decoders(1) as decoders:
        for sent, received in zip(arrays, decoders.call(list, arrays), strict=True):
            assert np.array_equal(sent, received) and received.flags.writeable


def spin(_path):
    """It never lets go of the interpreter's lock, as a codec in an endless loop may not."""
    return re.match("(a+)+$", "a" * 100 + "b")


def test_a_hang_ends_and_only_that_slide_is_refused(decoders, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("core.slides.decoders.CALL_LIMIT_S", 0.2)
        with pytest.raises(SlideError, match=r"stuck\.svs gave no answer"):
            decoders.call(spin, Path("stuck.svs"))
    with pytest.raises(SlideError, match=r"stuck\.svs gave no answer"):
        decoders.call(str, Path("stuck.svs"))
    assert decoders.call(str, Path("sound.svs")) == "sound.svs"
