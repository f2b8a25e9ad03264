"""Turns the texts or clips of `--data` into the prompts of generations, and describes what that did to them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from typing import Any

import numpy

from infermeter.core.building import feeding
from infermeter.core.building.data_facts import describe_data
from infermeter.core.spec.case import Case
from infermeter.core.spec.quality import DATA, LENGTHS, TYPICAL
from infermeter.core.spec.setup import Setup
from infermeter.data.batches import Batches
from infermeter.data.store import Index
from infermeter.errors import UsageError
from infermeter.runtimes.decoder import DECODER_INPUT
from infermeter.sources.program import Inputs, Program, Shapes
from infermeter.workloads.interface import Job


def stored_batches(job: Job) -> Batches:
    """Return the batches of real inputs that were prepared when the case was converted."""

    def no_program() -> Program:
        raise AssertionError("the inputs were prepared as the case was converted")

    return feeding.batches_of(job, no_program)


def prompt_of(case: Case, batches: Batches, rows: list[int]) -> dict[str, Any]:
    """Return the prompt of these rows as NumPy arrays by name, without the token that a decoder starts from."""
    if batches.layout.unit != "tokens":
        _, arrays = batches.inputs(rows)
        return {name: array for name, array in arrays.items() if name not in (DECODER_INPUT, "attention_mask")}
    length = _timed_prompt_length(case, batches, rows)
    texts = (batches.store.row(row).inputs[1]["input_ids"][0] for row in rows)
    return {"input_ids": numpy.array([list(islice(cycle(tokens), length)) for tokens in texts], "int64")}


def _timed_prompt_length(case: Case, batches: Batches, rows: list[int]) -> int:
    """Return how many tokens the timed prompt of these rows has, leaving room for the new tokens.

    Padding would be timed as if it were a prompt, so a batch is cut to its shortest text.
    """
    assert case.new_tokens and batches.layout.limit
    max_length = batches.layout.limit
    if DECODER_INPUT not in batches.index.names:  # without an encoder, the new tokens share the prompt's positions
        max_length -= case.new_tokens
    if max_length < 1:
        raise UsageError(f"{case.new_tokens} new tokens leave no room for a prompt. Give fewer --new-tokens.")
    return case.prompt_tokens or min(max_length, *(batches.index.lengths[row] for row in rows))


def judged_prompt_length(case: Case, text_length: int) -> int:
    """Return how many of a text's tokens are the prompt in the quality pass. The rest are predicted."""
    assert case.new_tokens
    return case.prompt_tokens or max(1, text_length - case.new_tokens)


def prompt_shapes(job: Job) -> dict[Shapes, Callable[[], Inputs]]:
    """Return each shape of a text prompt that is timed or judged, with a function that makes an example of it."""
    case = job.case
    batches = stored_batches(job)
    if batches.layout.unit != "tokens":
        return {}
    lengths = {_timed_prompt_length(case, batches, rows) for rows in batches.timed}
    lengths |= {judged_prompt_length(case, text_length) for text_length in batches.index.lengths}
    if batches.layout.max_decoded:  # Such inputs are prompts, and are answered whole.
        lengths |= set(batches.index.lengths)

    def example(length: int) -> Inputs:
        return (), prompt_of(replace(case, prompt_tokens=length), batches, batches.typical())

    return {((batches.batching.batch, length),): partial(example, length) for length in sorted(lengths)}


def describe_prompts(case: Case, batches: Batches) -> Setup:
    """Return the facts and findings about the real inputs, with the lengths that they have as prompts."""
    setup = describe_data(case, batches)
    if batches.layout.kind == "speech":
        setup.findings.update(_fixed_tokens_finding(case, batches.index))
    if batches.layout.unit != "tokens":
        return setup
    lengths = [_timed_prompt_length(case, batches, rows) for rows in batches.timed]
    setup.facts[DATA][TYPICAL] = _timed_prompt_length(case, batches, batches.typical())
    setup.facts.pop(LENGTHS, None)
    if len(set(lengths)) > 1:
        setup.facts[LENGTHS] = lengths
    setup.findings.update(_resized_finding(case, batches, lengths))
    return setup


def _fixed_tokens_finding(case: Case, index: Index) -> dict[str, str]:
    """Return the finding that every clip is decoded for the same number of tokens, unless that is their mean.

    A transcription stops at its end, and a timed generation does not.
    """
    transcript_input = index.names.index(DECODER_INPUT)
    lengths = [index.shapes[shape_id][transcript_input][1] for shape_id in index.shape_of]
    mean_length = round(sum(lengths) / len(lengths))
    if not index.labelled:
        remedy = "Give the usual number"
    elif mean_length != case.new_tokens:
        remedy = f"These transcripts take {mean_length} on average: give that"
    else:
        return {}
    return {
        "fixed_tokens": f"Each clip is decoded for {case.new_tokens} tokens, whatever is said in it, and the real-time "
        f"factor rests on that. {remedy} as --new-tokens."
    }


def _resized_finding(case: Case, batches: Batches, lengths: list[int]) -> dict[str, str]:
    """Return the finding that texts were cut or repeated, if any were. `lengths` has each timed batch's length."""
    resized_count = sum(
        batches.index.lengths[row] != length for rows, length in zip(batches.timed, lengths) for row in rows
    )
    if not resized_count:
        return {}
    batch = batches.batching.batch
    message = f"{resized_count} of {len(lengths) * batch} prompts were "
    if case.prompt_tokens:
        message += f"cut or repeated to {case.prompt_tokens} tokens."
    else:
        message += "cut, to leave room or to the shortest of their batch."
        if batch > 1 and not case.sort_by_length:
            message += " --sort-by-length cuts least."
    return {"prompts_resized": message}
