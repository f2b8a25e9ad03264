"""Extracts the timings that raw blocks hold: the whole call's, and those of its parts. Each is a list of blocks."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from operator import itemgetter
from statistics import fmean

from infermeter.core.spec import registry
from infermeter.core.spec.load import SEARCH
from infermeter.core.spec.metrics import MEAN
from infermeter.core.spec.record import Block
from infermeter.workloads.layers.rows import is_row

#: The parts of one timed sample, by name.
_Sample = dict[str, list[float]]
#: By the name of a timing, the function that gives its values from one sample.
_Extractors = dict[str, Callable[[_Sample], list[float]]]
#: Stands for the gap between chunks that were read together, or for a span too short for its clock. It cannot be zero,
#: because its logarithm is taken.
_MIN_SECONDS = 1e-9


def samples_in(block: Block) -> list[_Sample]:
    """Return the parts of each of a block's samples, by name."""
    parts = block.parts or {}
    return [dict(zip(parts, sample_parts)) for sample_parts in zip(*parts.values())]


def token_gaps(sample: _Sample) -> list[float]:
    """Return the seconds that each token of a stream took after its first. Bundled tokens share their time evenly."""
    chunk_times = sample["chunks"]
    tokens = int(sum(sample["output_tokens"]))
    if tokens < 2 or chunk_times[-1] == chunk_times[0]:
        return []
    if tokens == len(chunk_times):
        return [max(later - earlier, _MIN_SECONDS) for earlier, later in zip(chunk_times, chunk_times[1:])]
    return [(chunk_times[-1] - chunk_times[0]) / (tokens - 1)] * (tokens - 1)


def _mean_token_gap(sample: _Sample) -> list[float]:
    """Return a stream's mean time for a token, as a list of one value, or of none if it has no gaps.

    Two tokens that are read at once have no gap, so the mean is more robust than the single gaps.
    """
    gaps = token_gaps(sample)
    return [sum(gaps) / len(gaps)] if gaps else []


#: By the part that marks a kind of sample, the timings that such a sample gives.
_EXTRACTORS_BY_MARKER: dict[str, _Extractors] = {
    "prefill": {
        "prefill": lambda sample: sample["prefill"],
        "ttft": lambda sample: [sample["prefill"][0] + sample["sampling"][0]],
        "first_decode_step": lambda sample: sample["steps"][:1],
        "decode_step": lambda sample: sample["steps"],
        "decode_step_first_half": lambda sample: sample["steps"][: len(sample["sampling"]) // 2],
        "sampling": lambda sample: sample["sampling"],
        "decode": lambda sample: [sum(sample["steps"]) + sum(sample["sampling"][1:])],
    },
    "denoising": {"step": lambda sample: sample["denoising"]},
    "chunks": {
        "ttft": lambda sample: sample["chunks"][:1],
        "first_turn_ttft": lambda sample: sample["chunks"][:1] if sample.get("turn") == [1] else [],
        "later_turn_ttft": lambda sample: sample["chunks"][:1] if sample.get("turn", [1]) != [1] else [],
        "decode_step": _mean_token_gap,
        "token_gap": token_gaps,
    },
}


def wave_seconds(wave: Block) -> float:
    """Return how long a wave took. An open wave begins with an arrival, so the mean wait for one is added."""
    seconds = wave.seconds or sum(wave.values)
    return seconds + 1 / wave.rate if wave.rate else seconds


def throughput_of(wave: Block) -> float:
    """Return the requests a second that a wave was answered at.

    For a closed wave that is long enough, this is by Little's law, which leaves out how the wave starts and ends.
    """
    streams = wave.concurrency or 0
    requests = len(wave.values)
    # A server's client also takes time between an answer and its next request, so its times of sending are used.
    send_times = sorted(times[1] for times in (wave.parts or {}).get("due", ()) if len(times) > 1)
    min_requests = 2 * streams + 1 if send_times else 2 * streams
    if wave.faults or streams <= 0 or requests < min_requests:
        return requests / wave_seconds(wave)
    cycle_seconds = [later - earlier for earlier, later in zip(send_times[streams:], send_times[2 * streams :])]
    return streams / fmean(cycle_seconds or wave.values[streams:])


def series_of(blocks: Sequence[Block]) -> dict[str, list[Block]]:
    """Return, by the name of each timing, the timed blocks with its values. One that no sample has is left out."""
    timed = [block for block in blocks if block.phase == "timed"]
    series = {"latency": timed}
    for block in timed:
        for name, part_block in (*_row_blocks(block), *_part_blocks(block)):
            series.setdefault(name, []).append(part_block)
    # Instances may be under different numbers of streams, and then their latencies do not tell which gets more done.
    closed_waves = [block for block in timed if block.concurrency and "service" in (block.parts or ())]
    if closed_waves and not any(block.phase == SEARCH for block in blocks):
        series["time_per_request"] = [
            replace(wave, values=[1 / throughput_of(wave)], parts=None) for wave in closed_waves
        ]
    return series


def _row_blocks(block: Block) -> Iterator[tuple[str, Block]]:
    """Yield the name of each layer's row that a block has timed, with a block of that row's seconds in each call."""
    for name, spans_by_call in (block.parts or {}).items():
        if is_row(name):
            values = [max(sum(spans), _MIN_SECONDS) for spans in spans_by_call]
            runs_repeatedly = any(len(spans) > 1 for spans in spans_by_call)
            parts = {"spans": spans_by_call} if runs_repeatedly else None
            yield name, replace(block, values=values, parts=parts, seconds=None)


def _part_blocks(block: Block) -> Iterator[tuple[str, Block]]:
    """Yield the name of each timing that follows from a block's parts, with a block of its positive values."""
    extractors = _extractors_for(block)
    if not extractors:
        return
    samples = samples_in(block)
    for name, extract in extractors.items():
        if values := [value for sample in samples for value in extract(sample) if value > 0]:
            yield name, replace(block, values=values, parts=None)


def _extractors_for(block: Block) -> _Extractors:
    """Return the functions that give a block's timings. By default, a part that is declared as a metric is one."""
    parts = block.parts or {}
    for part in parts:
        if part in _EXTRACTORS_BY_MARKER:
            return _EXTRACTORS_BY_MARKER[part]
    return {part: itemgetter(part) for part in parts if part in registry.metrics()}


def compared_metrics(names: Collection[str]) -> list[str]:
    """Return those of a side's metrics that get a verdict, in the order in which they are declared."""
    return [
        name
        for name, declaration in registry.metrics().items()
        if declaration.compared and name in names and declaration.unless not in names
    ]


def judged_series(names: Collection[str]) -> list[str]:
    """Return those of a side's timings that get a verdict, and then its rows. The mean is no timing of its own."""
    timings = [name for name in compared_metrics(names) if is_time(name) and name != MEAN]
    return timings + [name for name in names if is_row(name)]


def is_time(metric: str) -> bool:
    """Return whether the metric with this name is measured in seconds."""
    return registry.metric(metric).unit == "s"
