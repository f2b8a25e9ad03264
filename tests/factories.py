"""Factories for the tests to measure. They are copied to `f.py` in each test's folder."""

import itertools
import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path


def nap(ms=1.0, answer=1.0):
    def call():
        time.sleep(ms / 1e3)
        return answer

    return call


def other_nap():
    return nap(answer=2.0)


def nothing():
    return lambda: None


def arguments(batch, seed, device, dtype, seq=7, size=None):
    given = {"batch": batch, "seq": seq, "seed": seed, "device": device, "dtype": dtype, "size": size}
    with open("arguments.txt", "a") as file:
        print(repr({**given, "random": random.random()}), file=file)
    return (lambda a, b: a + b), {"a": 1, "b": 2}


def needs(width):
    return nap(width)


def not_callable():
    return 42


def lazy():
    return lambda: (number for number in range(3))


def not_finite():
    return lambda: [1.0, float("nan")]


def spike(megabytes=0):
    """Memory that is held only for a moment, after much more was held while loading."""
    len(b"x" * (400 << 20) if megabytes else b"")
    return lambda: len(b"x" * (megabytes << 20)) > -1


def talkative():
    print('{"ok": {}} on loading')

    def call():
        print("x" * 10_000)
        os.write(1, b"\x00\xff raw\n")

    return call


def _break(how):
    print("last words", file=sys.stderr)
    if how == "segfault":
        os.kill(os.getpid(), signal.SIGSEGV)
    elif how == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    elif how == "exit":
        os._exit(7)
    elif how == "hang":
        time.sleep(1000)
    elif how == "memory":
        bytearray(1 << 60)
    elif how == "raise":
        raise ValueError("no good")
    elif how == "orphan":  # a child keeps the worker's socket open
        if os.fork():
            os._exit(9)
        time.sleep(1000)


def fragile(how="fine", at=-1):
    """It breaks while loading, or at call number `at` of each process."""
    calls = itertools.count()
    if how != "fine" and at < 0:
        _break(how)
    return lambda: _break(how) if next(calls) == at and how != "fine" else time.sleep(0.001)


def hungry(batch=1, megabytes=1):
    return lambda: len(bytearray(batch * megabytes << 20))


def bounded(batch=1, most=21, later=21):
    """`later` is the limit from the second call on."""
    calls = itertools.count()
    return lambda: bytearray(1 << 60) if batch > (later if next(calls) else most) else time.sleep(0.001)


def marked(name="a", stall=""):
    """It notes each process. With a file `stall` there, it litters and then never ends."""
    with open("pids.txt", "a") as file:
        print(name, os.getpid(), file=file)
    if name == stall and Path("stall").exists():
        Path(os.environ["TMPDIR"], "litter").touch()
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(1000)"])
        Path("stalled").touch()
        time.sleep(1000)
    return nap()


def watched(name="a"):
    """A thread that never rests, like a spinning pool. Its output says whether the other side ever ran meanwhile."""
    Path(f"beat-{name}").touch()
    beat = os.open(f"beat-{name}", os.O_WRONLY | os.O_APPEND)
    other = Path("beat-b" if name == "a" else "beat-a")

    def spin():
        while True:
            os.write(beat, b".")
            time.sleep(0.0005)

    def call():
        time.sleep(0.01)  # for the pause to land
        before = other.stat().st_size if other.exists() else 0
        time.sleep(0.01)
        with open("overlaps.txt", "a") as file:
            print((other.stat().st_size if other.exists() else 0) - before, file=file)

    threading.Thread(target=spin, daemon=True).start()
    return call


_held = []


def exclusive(name="a"):
    """It runs out of memory if another side is loaded."""
    import fcntl

    _held.append(os.open("memory.lock", os.O_CREAT | os.O_RDWR))
    try:
        fcntl.flock(_held[-1], fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise MemoryError from None
    return nap(1 if name == "a" else 20)


def from_environment():
    return nap(float(os.environ.get("NAP", "1")))


def interpreter():
    import importlib.util

    Path(f"seen-{Path(sys.prefix).name}").write_text(str(importlib.util.find_spec("typer") is not None))
    return nap()


def unrepeatable():
    return lambda: os.urandom(8)


def goes_wrong(after=10**9):
    calls = itertools.count()
    return lambda: 1.0 if next(calls) < after else 2.0


def leaky(api_key=""):
    raise ValueError(f"{api_key} and {os.environ.get('MY_TOKEN')} were refused")


def late_numpy(name="a"):
    numpy = __import__("numpy")
    values = numpy.random.rand(4)
    return lambda: values


def linear(batch=2, scale=1.0):
    import torch

    class Scaled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.Dropout(), torch.nn.Linear(32, 4))

        def forward(self, x, extra):
            return {"out": self.layers(x) * scale + extra["bias"]}

    return Scaled(), {"x": torch.randn(batch, 16), "extra": {"bias": torch.randn(4)}}


def native_jax(jitted=True):
    import jax

    def layer(weights, x):
        return jax.numpy.tanh(x @ weights)

    return jax.jit(layer) if jitted else layer, (jax.numpy.ones((8, 8)), jax.numpy.ones((2, 8)))


def queued(batch=1, ms=5.0, megabytes=0, dies_after=0):
    """It notes which process took how many requests."""
    import numpy

    calls, held = itertools.count(1), b"x" * (megabytes << 20)

    def call(x):
        time.sleep(ms / 1e3)
        with open("calls.txt", "a") as file:
            print(os.getpid(), len(x), file=file)
        if next(calls) == dies_after and not Path("died").exists():
            Path("died").touch()
            os.fork() or time.sleep(600)  # which holds the socket open
            os.kill(os.getpid(), signal.SIGKILL)
        return x + bool(held)

    return call, numpy.zeros((batch, 2))
