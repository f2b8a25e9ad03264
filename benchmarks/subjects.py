"""Factories with a known truth, for the benchmarks to measure."""

import time


def known_length(seconds=0.001):
    """A call that takes exactly this long."""
    span = round(seconds * 1e9)

    def call():
        end = time.perf_counter_ns() + span
        while time.perf_counter_ns() < end:
            pass

    return call


def encoder(planted=0.0, seed=0):
    """A real two-layer transformer encoder, slowed by a known share of each call's own time."""
    import torch

    torch.manual_seed(seed)
    layer = torch.nn.TransformerEncoderLayer(64, 4, 256, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 2).eval().requires_grad_(False)
    tokens = torch.randn(1, 16, 64)

    def call():
        start = time.perf_counter_ns()
        output = model(tokens)
        now = time.perf_counter_ns()
        end = now + (now - start) * planted
        while time.perf_counter_ns() < end:
            pass
        return output

    return call
