"""Operators for the benchmarks to measure."""

from functools import partial
from time import perf_counter_ns

import torch

import infermeter


@infermeter.op(n=[16, 16384, 2**20])
def add(n):
    return torch.add, (torch.randn(n), torch.randn(n))


@infermeter.op(n=[256, 768, 1152])
def matmul(n):
    return torch.matmul, (torch.randn(n, n), torch.randn(n, n))


KINDS = {
    "mul": lambda x: partial(torch.mul, x, x.clone()),
    "gelu": lambda x: partial(torch.nn.functional.gelu, x),
    "softmax": lambda x: partial(torch.softmax, x, -1),
    "sum": lambda x: partial(torch.sum, x, 0),
    "linear": lambda x: partial(torch.nn.functional.linear, x, torch.randn(64, 256)),
}


def slowed(function, planted):
    """The wait begins with a reading of its own, so that no part of it hides behind the arithmetic."""

    def call():
        start = perf_counter_ns()
        output = function()
        extra = int((perf_counter_ns() - start) * planted)
        end = extra + perf_counter_ns()
        while perf_counter_ns() < end:
            pass
        return output

    return call


@infermeter.op(number=range(50))
def assorted(number, slow=None):
    """Five operators at ten sizes, of 10 us to 1 ms. `slow` is the number of one that is 5% slower, or `all`."""
    call = [*KINDS.values()][number % 5](torch.randn(round(64 * 1.4 ** (number // 5)), 256))
    return slowed(call, 0.05 if slow in (number, "all") else 0.0)
