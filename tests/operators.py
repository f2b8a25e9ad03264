"""A suite whose operators need no framework."""

import os
import signal
import time

import infermeter


def busy(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


@infermeter.op(ms=[1, 2], shape=[(2, 3)], tags=["short"], flops=lambda ms: ms * 1000, bytes=64)
@infermeter.op(cases=[{"ms": 3, "shape": (4,)}], tags="long")
def wait(ms, shape, factor=1):
    assert isinstance(shape, tuple)
    return lambda: busy(ms * factor / 1e3) or ms


@infermeter.op(ms=[1, 2], shape=[(2, 3)])
def slower(ms, shape):
    return wait(ms, shape, 5)


@infermeter.op(how=["fine", "crash", "raise", "well"])
def fragile(how):
    def call():
        if how == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        if how == "raise":
            raise ValueError("broken kernel")

    return call


@infermeter.op(function=[min, max], device=["cpu", "cuda"])
def pick(function, device):
    return function, ([3, 1, 2],)


@infermeter.op(captured=[False, True])
def in_place(captured):
    def spoil(values):
        assert values == [3, 1, 2], "it met its own output"
        values.sort()

    values = [3, 1, 2]
    return (lambda: spoil(values)) if captured else (spoil, (values,))


@infermeter.op(backward=True)
def own_backward(direction):
    return lambda: busy(0.005 if direction == "backward" else 0.0005)
