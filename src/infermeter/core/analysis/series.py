"""The timings that raw blocks hold: the whole call's, and those of its parts. Each is blocks again."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from operator import itemgetter
from statistics import fmean

from infermeter.core.spec import registry
from infermeter.core.spec.load import SEARCH
from infermeter.core.spec.metrics import MEAN
from infermeter.core.spec.record import Block
from infermeter.workloads.layers.rows import is_row

_Sample = dict[str, list[float]]
# The gap between chunks that were read together, or a span too short for its clock. Its logarithm is taken.
_AT_ONCE = 1e-9


def samples_in(block: Block) -> list[_Sample]:
    """The parts of each of a block's values."""
    parts = block.parts or {}
    return [dict(zip(parts, lists)) for lists in zip(*parts.values())]


def token_gaps(sample: _Sample) -> list[float]:
    """The time for each token of a stream after its first. Tokens that came bundled share theirs evenly."""
    chunks, tokens = sample["chunks"], int(sum(sample["output_tokens"]))
    if tokens < 2 or chunks[-1] == chunks[0]:
        return []
    if tokens == len(chunks):
        return [max(later - earlier, _AT_ONCE) for earlier, later in zip(chunks, chunks[1:])]
    return [(chunks[-1] - chunks[0]) / (tokens - 1)] * (tokens - 1)


def _per_token(sample: _Sample) -> list[float]:
    """Two tokens that are read at once have no gap, so it is a stream's mean that is robust."""
    gaps = token_gaps(sample)
    return [sum(gaps) / len(gaps)] if gaps else []


# The part that marks a kind of sample, to the timings that it gives.
_DERIVED: dict[str, dict[str, Callable[[_Sample], list[float]]]] = {
    "prefill": {
        "prefill": lambda s: s["prefill"],
        "ttft": lambda s: [s["prefill"][0] + s["sampling"][0]],
        "first_decode_step": lambda s: s["steps"][:1],
        "decode_step": lambda s: s["steps"],
        "decode_step_first_half": lambda s: s["steps"][: len(s["sampling"]) // 2],
        "sampling": lambda s: s["sampling"],
        "decode": lambda s: [sum(s["steps"]) + sum(s["sampling"][1:])],
    },
    "denoising": {"step": lambda s: s["denoising"]},
    "chunks": {
        "ttft": lambda s: s["chunks"][:1],
        "decode_step": _per_token,
        "token_gap": token_gaps,
    },
}


def span_of(wave: Block) -> float:
    """Its seconds. An open wave begins with an arrival, so the mean wait for that is added."""
    return (wave.seconds or sum(wave.values)) + (1 / wave.rate if wave.rate else 0.0)


def throughput_of(wave: Block) -> float:
    """Requests a second. That of a closed wave is by Little's law, which leaves out how it starts and ends."""
    streams, count = wave.concurrency or 0, len(wave.values)
    # A server's client also takes time between an answer and its next request.
    sent = sorted(each[1] for each in (wave.parts or {}).get("due", ()) if each[1:])
    if wave.faults or not 0 < 2 * streams <= count - bool(sent):
        return count / span_of(wave)
    cycles = [later - earlier for earlier, later in zip(sent[streams:], sent[2 * streams :])]
    return streams / fmean(cycles or wave.values[streams:])


def series_of(blocks: Sequence[Block]) -> dict[str, list[Block]]:
    """Metric name to timed blocks. A timing that no sample has is left out."""
    series: dict[str, list[Block]] = {"latency": [block for block in blocks if block.phase == "timed"]}
    for block in series["latency"]:
        derived = next((_DERIVED[part] for part in block.parts or () if part in _DERIVED), None)
        if derived is None:  # a part that is declared as a metric is that metric
            derived = {part: itemgetter(part) for part in block.parts or () if part in registry.metrics()}
        for name, passes in (block.parts or {}).items():
            if is_row(name):
                spans = {"spans": passes} if any(len(each) > 1 for each in passes) else None
                values = [max(sum(each), _AT_ONCE) for each in passes]
                series.setdefault(name, []).append(replace(block, values=values, parts=spans, seconds=None))
        samples = samples_in(block) if derived else []
        for name, derive in derived.items():
            if values := [value for sample in samples for value in derive(sample) if value > 0]:
                series.setdefault(name, []).append(replace(block, values=values, parts=None))
    # Instances may be under unlike numbers of streams, and then their latencies do not tell which gets more done.
    closed = [block for block in series["latency"] if block.concurrency and "service" in (block.parts or ())]
    if closed and not any(block.phase == SEARCH for block in blocks):
        series["time_per_request"] = [replace(each, values=[1 / throughput_of(each)], parts=None) for each in closed]
    return series


def compared(names: Collection[str]) -> list[str]:
    """Those of a side's metrics that get a verdict."""
    kinds = registry.metrics().items()
    return [name for name, kind in kinds if kind.compared and name in names and kind.unless not in names]


def judged(names: Collection[str]) -> list[str]:
    """The same of its timings, rows too. The mean is no timing of its own."""
    return [*(name for name in compared(names) if is_time(name) and name != MEAN), *filter(is_row, names)]


def is_time(metric: str) -> bool:
    return registry.metric(metric).unit == "s"
