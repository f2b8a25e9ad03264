"""Decoders: each turns a language model into the steps of a generation, on one runtime.

A decoder is a module with `start(case, program) -> Decoder`, for a model in this process, or with
`convert(case, program, cache) -> Artifact` and `load(case, artifact, inputs) -> Decoder`, as a runtime has.
The program's inputs are the prompt, and `case.new_tokens` is always set.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from infermeter.core.spec.case import Case
from infermeter.errors import Unsupported
from infermeter.runtimes.runner import Runner


@dataclass(frozen=True)
class Decoder:
    """Each step returns when the device has finished. None stops at an end-of-text token."""

    #: Start anew, with the same random draws, and run the prompt. It gives the last position's logits.
    #: The argument says whether this generation is greedy, whatever the case says.
    prefill: Callable[[bool], Any]
    #: Logits to one token a row. The second argument is the one that `prefill` got.
    pick: Callable[[Any, bool], Any]
    #: Those tokens to the next logits.
    step: Callable[[Any], Any]
    #: Logits as a NumPy array of float32, one row a sequence.
    to_numpy: Callable[[Any], Any]
    #: Of the keys and values, at the end of a generation.
    cache_bytes: Callable[[], int | None]
    #: For what it tells of the runtime and the device. Its call is not used.
    runner: Runner
    #: The decoder of another prompt, given as NumPy arrays by name. One without it is started anew.
    on_prompt: Callable[[dict[str, Any]], Decoder] | None = None
    #: A step on a NumPy column of tokens that were not picked. One without it takes a copy of what `pick` gives.
    force: Callable[[Any], Any] | None = None


def is_greedy(case: Case) -> bool:
    return case.top_k is None and case.top_p is None and case.temperature is None


def cache_kind(case: Case, *offered: str, why: str = "") -> str:
    """The kind that was asked for, or else the first on offer."""
    if case.kv_cache not in (None, *offered):
        raise Unsupported(f"{why} Leave --kv-cache out.")
    return case.kv_cache or offered[0]
