"""Decoders and engines: the two forms in which a runtime can generate with a language model.

A decoder module has `start(case, program)`, for a model in this process, or `convert(case, program, cache)` and
`load(case, artifact, inputs)`, as a runtime has. `start` and `load` return a `Decoder`, whose steps our loop drives,
or an `Engine`, which runs its own loop. The program's inputs are the prompt, and `case.new_tokens` is always set.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from infermeter.core.spec.case import Case
from infermeter.errors import Unsupported
from infermeter.runtimes.runner import Runner

#: The input that holds the decoder's tokens, in a model with an encoder. In a prompt it is the token to start from.
DECODER_INPUT = "decoder_input_ids"


@dataclass(frozen=True)
class Decoder:
    """The steps of a generation. Each returns when the device has finished, and none stops at an end-of-text token."""

    #: Starts anew, with the same random draws, runs the prompt, and returns the last position's logits.
    #: The argument says whether this generation is greedy, whatever the case says.
    prefill: Callable[[bool], Any]
    #: Picks one token for each sequence from the logits. The second argument is the one that `prefill` got.
    pick: Callable[[Any, bool], Any]
    #: Runs the model on the picked tokens, and returns the next logits.
    step: Callable[[Any], Any]
    #: Converts logits to a NumPy array of float32, with one row for each sequence.
    to_numpy: Callable[[Any], Any]
    #: Returns the bytes of the cached keys and values at the end of a generation, or None if they are not known.
    cache_bytes: Callable[[], int | None]
    #: Describes the runtime and the device. Its call is not used.
    runner: Runner
    #: Returns the decoder of another prompt, given as NumPy arrays by name. A decoder without it is started anew.
    on_prompt: Callable[[dict[str, Any]], Decoder] | None = None
    #: Runs a step on a NumPy column of tokens that were not picked. A decoder without it gets such tokens in
    #: `step`, in a copy of what `pick` returns.
    force: Callable[[Any], Any] | None = None


@dataclass(frozen=True)
class Engine:
    """A generator with a loop or a scheduler of its own, whose tokens are stamped as it yields them.

    It shows no logits. So its prefill and sampling are not timed apart, it takes no `--data`, and it is compared
    with another side by its greedy tokens alone.
    """

    #: Runs one whole generation from the prompt, and yields each position's tokens as soon as they exist: one
    #: integer for each sequence. It yields exactly `case.new_tokens` times, past any end-of-text token, and reuses
    #: nothing from an earlier generation. The argument says whether this one is greedy, whatever the case says.
    generate: Callable[[bool], Iterable[Iterable[int]]]
    #: Describes the runtime and the device. Its call is not used.
    runner: Runner = field(default_factory=lambda: Runner(tuple))


def is_greedy(case: Case) -> bool:
    """Return whether the case always picks the likeliest token, as it gives no option of sampling."""
    return case.top_k is None and case.top_p is None and case.temperature is None


def cache_kind(case: Case, *offered: str, why: str = "") -> str:
    """Return the kind of cache that the case asks for, or else the first on offer.

    Raise `Unsupported`, with the sentence `why`, if it asks for a kind that is not on offer.
    """
    if case.kv_cache not in (None, *offered):
        raise Unsupported(f"{why} Leave --kv-cache out.")
    return case.kv_cache or offered[0]
