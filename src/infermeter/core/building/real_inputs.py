"""Gives a program the inputs of `--data`: a typical batch as its own, and all the batches as its sequence."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from infermeter.core.building.feeding import Feed, batches_of, input_converter, single_pass_inputs
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.data.batches import Batches, Calls
from infermeter.data.store import arrays_of, shapes_of
from infermeter.errors import Unsupported, UsageError
from infermeter.runtimes.runner import on_inputs, size_ranges
from infermeter.sources.interface import MakesSyntheticInputs, ResizesImages, Source
from infermeter.sources.program import Inputs, Program, Shapes, is_module
from infermeter.tasks.common.decoders import with_tokens
from infermeter.tasks.common.types import DECODER_INPUT, Piece
from infermeter.workloads.interface import Job


def with_typical_inputs(job: Job, source: Source, program: Program) -> tuple[Program, Batches]:
    """Return the program with a real batch of median length as its inputs, and all of the case's batches."""
    batches = batches_of(job, lambda: program)
    if batches.layout.torch:
        import torch  # noqa: F401 - the data's own code may be all that uses it
    fit = input_converter((program.args, program.kwargs), as_torch=batches.layout.torch, only_its_own=False)
    fed_program = on_inputs(program, fit(batches.inputs(batches.typical())))
    facts = _facts_for_real_inputs(job.case, source, fed_program, batches)

    axes = program.dynamic_axes
    if axes:
        # A tokenizer may give more inputs than the synthetic ones, and those are shaped as the token ids are.
        default_axes = axes.get("input_ids", {0: "batch"})
        axes = {name: axes.get(name, default_axes) for name in arrays_of((fed_program.args, fed_program.kwargs))}
    return replace(fed_program, facts=facts, dynamic_axes=axes), batches


def _facts_for_real_inputs(case: Case, source: Source, program: Program, batches: Batches) -> dict[str, Any]:
    """Return the facts of a program that now has real inputs, without the sizes that held only for synthetic ones."""
    facts = dict(program.facts)
    if isinstance(source, MakesSyntheticInputs):
        for name in ("seq", "decoder_seq", "audio_seconds"):
            if not getattr(case, name):
                facts.pop(name, None)

    if not batches.layout.whole_calls:
        facts["batch"] = batches.batching.batch
    elif "batch" in facts:
        tensors = arrays_of((program.args, program.kwargs)).values()
        if any(tensor.shape[:1] != (facts["batch"],) for tensor in tensors):
            if case.batch:
                raise UsageError(
                    f"Each input of --data is a whole call, and not of --batch {case.batch}. Leave that out."
                )
            del facts["batch"]

    if "image_size" in facts and isinstance(source, ResizesImages):
        image_size = source.image_size_of(program.kwargs)
        if image_size is not None:
            facts["image_size"] = image_size
    return facts


def with_sequence(case: Case, program: Program, batches: Batches) -> tuple[Program, Feed]:
    """Return the program with its timed batches, their shapes and its calibration inputs, and the feed behind them.

    Real inputs are cast to the dtypes of the program's own, so call this once those are final.
    """
    fit = input_converter((program.args, program.kwargs), as_torch=batches.layout.torch, only_its_own=True)
    feed = Feed(batches, fit)
    input_names = list(arrays_of((program.args, program.kwargs)))
    shapes = _inputs_by_shape(feed, _possible_batches(case, batches), input_names)

    calibration = Calls([], feed.inputs)
    if batches.batching.calibration:
        calibration_feed = Feed(Batches(batches.batching, batches.batching.calibration), fit)
        calibration = calibration_feed.calls(calibration_feed.batches.in_order(batches.batching.calibrates_from))
        for shape, make_inputs in _inputs_by_shape(calibration_feed, calibration.groups, input_names).items():
            shapes.setdefault(shape, make_inputs)
    takes_one_shape = registry.runtime(str(case.runtime)).shapes == "one"
    if batches.layout.max_decoded and not case.generate_arg and not takes_one_shape:
        for shape, make_inputs in _decoding_shapes(feed).items():
            shapes.setdefault(shape, make_inputs)
    if len(shapes) > 1 and takes_one_shape:
        raise Unsupported(
            f"{case.runtime} compiles for one shape, and these inputs have {len(shapes)}. Pad them to one."
        )

    program = replace(program, sequence=feed.calls(), shapes=shapes, calibration=calibration)
    return replace(program, dynamic_axes=_with_varying_axes(program, input_names)), feed


def _possible_batches(case: Case, batches: Batches) -> list[list[int]]:
    """Return the rows of each batch whose shape a side may meet, when it is timed or when its quality is judged."""
    groups = [*batches.timed, *batches.in_order()]
    if case.instances:
        # Behind a queue, any input may be the longest of those that arrive together.
        row_by_length = {length: row for row, length in enumerate(batches.index.lengths)}
        groups += [[row] * batches.batching.batch for row in row_by_length.values()]
    return groups


def _decoding_shapes(feed: Feed) -> dict[Shapes, Callable[[], Inputs]]:
    """Map the shapes of the shortest and the longest passes that decode an answer to makers of such inputs."""
    batches = feed.batches

    def inputs_of(row: int, token_count: int) -> Inputs:
        piece = Piece(batches.store.row(row).inputs[1])
        return feed.fit(single_pass_inputs(batches, with_tokens(piece, [0] * token_count)))

    row_by_shape = {batches.shapes([row]): row for row in range(len(batches.store))}
    shortest = 1 if DECODER_INPUT in batches.index.names else min(batches.index.lengths)
    makers = [
        partial(inputs_of, row, token_count)
        for row in row_by_shape.values()
        for token_count in (shortest, batches.layout.max_decoded)
    ]
    return {shapes_of(make()): make for make in makers}


def _inputs_by_shape(feed: Feed, groups: list[list[int]], input_names: list[str]) -> dict[Shapes, Callable[[], Inputs]]:
    """Map each distinct set of shapes among these batches of rows to a function that makes the first such batch."""
    inputs_by_shape: dict[Shapes, Callable[[], Inputs]] = {}
    for rows in groups:
        shape_by_name = dict(zip(feed.batches.index.names, feed.batches.shapes(rows)))
        shapes = tuple(shape_by_name[name] for name in input_names if name in shape_by_name)
        inputs_by_shape.setdefault(shapes, partial(feed.inputs, rows))
    return inputs_by_shape


def _with_varying_axes(program: Program, input_names: list[str]) -> dict[str, dict[int, str]]:
    """Return a program's dynamic axes. For a torch module, every axis whose size varies in its inputs is added."""
    axes = {name: dict(input_axes) for name, input_axes in program.dynamic_axes.items()}
    if not is_module(program.function):
        return axes
    for name, ranges in zip(input_names, size_ranges(program)):
        for axis, (smallest, largest) in enumerate(ranges):
            if smallest < largest:
                axes.setdefault(name, {}).setdefault(axis, "length")
    return axes
