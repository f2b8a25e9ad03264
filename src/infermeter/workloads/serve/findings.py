"""The findings about a server's measurement: failed requests, unexpected lengths, and a load that was not kept."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from statistics import fmean, median
from typing import Any

from infermeter.core.analysis.series import samples_in
from infermeter.core.spec.load import length_range
from infermeter.core.spec.record import Block, Finding, Metric
from infermeter.core.text.digits import number, quantity, rough_percent
from infermeter.search.capacity.waves import growth

#: The stored parts of one answered request, by name.
Sample = dict[str, list[float]]

#: The share by which a mean length may differ from the asked one.
_MAX_LENGTH_DIFFERENCE = 0.05
#: A prompt may also differ by this many tokens, however short it is.
_MAX_PROMPT_DIFFERENCE_TOKENS = 2
#: The share of answers that may have hidden or bundled tokens before that is reported.
_MAX_ODD_ANSWER_SHARE = 0.05
#: A request that leaves more than this after it was due is late.
_LATE_SECONDS = 0.005
_MAX_FAULTS_SHOWN = 3


def failed_requests(faults: list[str], answered_count: int) -> Iterator[Finding]:
    """Yield a finding that names the commonest faults, if any request failed or was cut."""
    if not faults:
        return
    commonest = "; ".join(f"{count} x {fault}" for fault, count in Counter(faults).most_common(_MAX_FAULTS_SHOWN))
    yield Finding(
        "failed_requests",
        f"{len(faults)} of {len(faults) + answered_count} requests failed or were cut, and the times are those of "
        f"the rest ({commonest}). See the server's log, or lower the load.",
    )


def unseen_tokens(samples: list[Sample]) -> Iterator[Finding]:
    """Yield a finding if answers often had tokens before their first text, which makes ttft look too long."""
    counts = [count for sample in samples for count in sample.get("unseen", ())]
    if len(counts) > _MAX_ODD_ANSWER_SHARE * len(samples):
        yield Finding(
            "unseen_tokens",
            f"About {median(counts):.0f} empty chunks or hidden tokens came before the first text, as from a model "
            "that thinks. ttft is the time to that text, and the first token may have come much sooner. "
            "Have the server stream its reasoning and tell its usage, or turn thinking off with --request-arg.",
        )


def token_counts(case: dict[str, Any], samples: list[Sample], metrics: dict[str, Metric]) -> Iterator[Finding]:
    """Yield findings where tokens were not counted, were not as many as asked, or did not come one to a chunk."""
    output_tokens = metrics["output_tokens"]
    if output_tokens.mean is None:
        message = f"A chunk need not be a token, so there is no rate of tokens: {output_tokens.reason}."
        yield Finding("tokens_uncounted", message)
        return
    yield from _other_answer_length(case, samples, output_tokens.mean)
    yield from _other_prompt_length(case, metrics["input_tokens"].mean)
    yield from _bundled_tokens(samples, has_real_prompts="data" in case or "prompts" in case)


def _other_answer_length(case: dict[str, Any], samples: list[Sample], mean_tokens: float) -> Iterator[Finding]:
    """Yield a finding if the answers' mean length is not the one that the requests asked for."""
    asked_tokens = fmean(sample.get("asked_tokens", [case.get("new_tokens", 0)])[0] for sample in samples)
    if abs(mean_tokens / asked_tokens - 1) > _MAX_LENGTH_DIFFERENCE:
        yield Finding(
            "other_length",
            f"Answers had {number(mean_tokens)} tokens on average, and not {round(asked_tokens, 1):g}. "
            "Compare ttft and decode_step, and not latency; or use a server that honours ignore_eos.",
        )


def _other_prompt_length(case: dict[str, Any], mean_tokens: float | None) -> Iterator[Finding]:
    """Yield a finding if the server's mean count of a prompt's tokens lies outside `--prompt-tokens`."""
    shortest, longest = length_range(case.get("prompt_tokens", 0))
    if not mean_tokens or not longest:
        return
    tokens_outside_range = max(shortest - mean_tokens, mean_tokens - longest)
    if tokens_outside_range > max(_MAX_PROMPT_DIFFERENCE_TOKENS, _MAX_LENGTH_DIFFERENCE * mean_tokens):
        yield Finding(
            "other_prompt_length",
            f"The server counted {number(mean_tokens)} tokens in a prompt, and not {case['prompt_tokens']}. "
            "A chat template adds some, and a file's words vary; give more --prompt-tokens, or --api completions.",
        )


def _bundled_tokens(samples: list[Sample], has_real_prompts: bool) -> Iterator[Finding]:
    """Yield a finding if answers often had another number of chunks than of tokens."""
    bundled_count = sum(len(sample["chunks"]) != sum(sample["output_tokens"]) for sample in samples)
    advice = "Read latency and output_throughput."
    if not has_real_prompts:
        advice = (
            "If the server decodes speculatively, synthetic prompts distort all its rates. Give real ones with --data."
        )
    if bundled_count > _MAX_ODD_ANSWER_SHARE * len(samples):
        yield Finding(
            "bundled_tokens",
            f"In {rough_percent(bundled_count / len(samples))} of the answers a chunk was not one token, so tokens "
            "share the time evenly, and the gaps' percentiles understate the tail. decode_step is too low if the "
            f"first chunk held several. {advice}",
        )


def queueing(case: dict[str, Any], waves: list[Block]) -> Iterator[Finding]:
    """Yield findings where, under `--rate`, the server fell behind or requests left later than they were due."""
    rate = waves[0].rate
    if not rate:
        return
    if first_and_last := growth(rate, list(map(_first_response_seconds, waves))):
        first, last = (quantity(seconds, "s", 2) for seconds in first_and_last)
        yield Finding(
            "overloaded",
            f"The wait for the first token grew from {first} to {last} within a wave: the server cannot keep up, and "
            "the times would grow for as long as the load lasts. Lower --rate.",
        )
    if "concurrency" in case:  # a request then rightly waits for a free stream
        return
    # The part `due` holds when a request was due, and when it was sent.
    delays = sorted(sample["due"][1] - sample["due"][0] for wave in waves for sample in samples_in(wave))
    p90_delay = delays[len(delays) * 9 // 10]
    if p90_delay > _LATE_SECONDS:
        yield Finding(
            "sent_late",
            f"One request in ten left {quantity(p90_delay, 's', 2)} or more after it was due, "
            "which counts in its time. Connections are slow to open, or this machine is busy. Lower --rate.",
        )


def _first_response_seconds(wave: Block) -> list[float]:
    """Return how long each request of a wave waited for its first chunk, or for its answer if that is not streamed."""
    if wave.parts and "chunks" in wave.parts:
        return [chunks[0] for chunks in wave.parts["chunks"]]
    return wave.values
