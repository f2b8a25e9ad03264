"""Factories with a known truth, for the benchmarks to measure."""

import hashlib
import itertools
import time
from functools import partial


def known_length(seconds=0.001):
    """A call that takes exactly this long."""
    span = round(seconds * 1e9)

    def call():
        end = time.perf_counter_ns() + span
        while time.perf_counter_ns() < end:
            pass

    return call


def slowed(function, planted):
    def call():
        start = time.perf_counter_ns()
        output = function()
        now = time.perf_counter_ns()
        end = now + (now - start) * planted
        while time.perf_counter_ns() < end:
            pass
        return output

    return call


def products(count=25, rows=8, width=256, copy=0):
    """A loop of like matrix products, so that `count` plants real work of a known share. `copy` changes nothing."""
    import numpy

    generator = numpy.random.default_rng(0)
    weight = generator.standard_normal((width, width), "float32")
    x = generator.standard_normal((rows, width), "float32")

    def call():
        for _ in range(count):
            product = x @ weight
        return product

    return call


def hashing(kilobytes=1000, copy=0):
    """Hash this much data. Its speed differs little between processes, so that a search of many steps ends soon."""
    data = bytes(1000 * kilobytes)
    return lambda: len(hashlib.sha256(data).digest())


def stalling(every=0, added=0.3, count=4000):
    """A loop in Python. One call in `every` runs a longer one, which adds the share `added` to the total time."""
    calls = itertools.count(1)

    def call():
        is_stall = every and next(calls) % every == 0
        total = 0
        for _ in range(round(count * (1 + added * every * is_stall))):
            total = (total + 7) % 101 * 3 % 97 * 5 % 89 * 7 % 83

    return call


def arithmetic_with_scipy():
    """A loop in Python, in a program that imports a framework, so that its workers come from fork servers."""
    import scipy  # noqa: F401

    return stalling()


def feed_forward():
    """Two transformer feed-forward blocks: short enough for any cost of the harness to show."""
    import torch

    torch.manual_seed(0)
    layers = [torch.nn.Linear(256, 1024), torch.nn.GELU(), torch.nn.Linear(1024, 256)]
    layers += [torch.nn.Linear(256, 1024), torch.nn.GELU(), torch.nn.Linear(1024, 256)]
    return torch.nn.Sequential(*layers).eval(), (torch.randn(128, 256),)


def feed_forward_in_jax():
    import jax
    import numpy

    def blocks(weights, x):
        for up, down in weights:
            x = jax.nn.gelu(x @ up) @ down
        return x

    def draw(*shape):
        return numpy.random.default_rng(0).standard_normal(shape, "float32") / shape[0] ** 0.5

    return blocks, ([(draw(256, 1024), draw(1024, 256)) for _ in range(2)], draw(128, 256))


def watch_controller(log):
    """Each call notes how much CPU time the controller, which is this worker's parent, has had."""
    import os

    def call():
        time.sleep(0.01)
        with open(f"/proc/{os.getppid()}/schedstat") as used, open(log, "a") as file:
            print(os.getpid(), time.monotonic_ns(), used.read().split()[0], file=file)

    return call


def blocks(count=12, slow=-1, planted=0.1, width=128):
    """A stack of transformer blocks, of which one may be slowed by a known share of its own time."""
    import torch

    class Block(torch.nn.TransformerEncoderLayer):
        def forward(self, x):
            return slowed(partial(super().forward, x), self.planted)()

    stack = [Block(width, 4, 4 * width, batch_first=True) for _ in range(count)]
    for number, block in enumerate(stack):
        block.planted = planted if number == slow else 0.0
    return torch.nn.Sequential(*stack), (torch.randn(1, 32, width),)


def waiting(seconds=0.0):
    return partial(time.sleep, seconds)
