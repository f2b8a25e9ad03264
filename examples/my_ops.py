"""A suite that needs only NumPy: `infermeter ops --suite examples/my_ops.py`."""

from functools import partial

import numpy

import infermeter


def noise(*shape, dtype="float32"):
    return numpy.random.default_rng(0).standard_normal(shape).astype(dtype)


@infermeter.op(n=[1000, 100_000], dtype=["float32", "float64"])
def sort(n, dtype):
    return numpy.sort, (noise(n, dtype=dtype),)


@infermeter.op(n=[100_000])
def partition(n):
    return partial(numpy.partition, kth=n // 2), (noise(n),)


@infermeter.op(n=[10, 100_000], flops=lambda n: n)
def add(n):
    return numpy.add, (noise(n), noise(n))


@infermeter.op(n=[256])
def row_norms(n):
    return lambda x: numpy.sqrt((x * x).sum(1)), (noise(n, n),)


@infermeter.op(n=[256])
def fused_norms(n):
    return lambda x: numpy.sqrt(numpy.einsum("ij,ij->i", x, x)), (noise(n, n),)
