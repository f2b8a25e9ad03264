"""Gives a program its real inputs, and a runner what it needs to go through them."""

from __future__ import annotations

import hashlib
import json
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from infermeter.core.exchange.tensors import is_tensor, is_torch_tensor, map_tensors
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Batching
from infermeter.core.spec.quality import DATA, DURATIONS, LEAST_IN_A_CLASS, LENGTHS, TYPICAL
from infermeter.core.spec.setup import Setup
from infermeter.core.text.digits import rough_percent
from infermeter.data.batches import Batches, Calls
from infermeter.data.store import Layout, Store, arrays_of
from infermeter.errors import Unsupported, UsageError
from infermeter.runtimes.runner import Runner, on_inputs, size_ranges
from infermeter.sources.program import Inputs, Program, Shapes, is_module
from infermeter.workloads.interface import Job

#: What decides the prepared inputs. Sides that differ in nothing of this share them.
_PREPARED_BY = (
    "model", "revision", "task", "model_arg", "params", "column", "max_inputs", "seed", "seq", "image_size",
    "decoder_seq", "audio_seconds", "tokenizer", "git",
)  # fmt: skip
_MOST_CALIBRATING, _MOST_SET_ASIDE = 128, 64
_MUCH_PADDING = 0.25
_LONGEST_TRANSCRIPT = 224


@dataclass(frozen=True)
class Feed:
    """A side's real inputs, and what puts a batch of them into the form that its runner takes."""

    batches: Batches
    fit: Callable[[Inputs], Inputs]

    def calls(self, groups: list[list[int]] | None = None) -> Calls:
        return Calls(groups or self.batches.timed, lambda rows: self.fit(self.batches.inputs(rows)))


def stored(job: Job, program: Callable[[], Program], calibrating: bool = False) -> str:
    """The path of the case's prepared inputs, which are made if they are not there yet."""
    case = job.case
    data, given = str(case.calibration if calibrating else case.data), case.given()
    key = [data, calibrating, sys.executable, case.workload == "generate", *map(given.get, _PREPARED_BY)]
    key += [case.batch] if job.source != "hub" else []
    path = Path(job.staging, f"data-{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:24]}")
    if not path.exists():
        from infermeter.data.encoding import encode_sample
        from infermeter.data.encoding.choosing import encoder_for
        from infermeter.sources.data import read_sample

        job.announce("data")
        path.parent.mkdir(parents=True, exist_ok=True)
        if calibrating:
            case = replace(case, column={**case.column, "label": "none"}, max_inputs=_MOST_CALIBRATING)
        with closing(read_sample(data, case.column, case.max_inputs, case.seed or 0, path.parent)) as sample:
            encode_sample(sample, encoder_for(job.source, case, sample, program), path, not calibrating)
    return str(path)


def batches_of(job: Job, program: Callable[[], Program]) -> Batches:
    case, store = job.case, Store(path := stored(job, program))
    layout, count = store.index.layout, len(store)
    batch = 1 if layout.whole_calls else case.batch or layout.batch or 1
    if batch > count:
        raise UsageError(f"A batch of {batch} needs as many inputs, and --data has {count}. Give a smaller --batch.")
    shapes = registry.runtime(case.runtime).shapes if case.runtime else "any"
    is_fixed = job.source == "onnx_file" and layout.unit == "tokens" and _has_fixed_length(case)
    longest = layout.limit if is_fixed and layout.limit else max(store.index.lengths)
    multiple = longest if is_fixed or (shapes == "one" and not case.pad_to) else case.pad_to or int(shapes == "any")
    batching = Batching(
        path, batch, case.sort_by_length, multiple if layout.unit or shapes == "few" else 1, case.seed or 0
    )
    if case.calibration:
        batching = replace(batching, calibration=stored(job, program, calibrating=True))
    elif case.quantize == "static-int8":
        batching = replace(batching, calibration=path, calibrates_from=count - min(_MOST_SET_ASIDE, max(1, count // 4)))
    return Batches(batching)


def _has_fixed_length(case: Case) -> bool:
    from infermeter.data.encoding.choosing import declared_inputs

    return any(len(shape) == 2 and isinstance(shape[1], int) for shape in declared_inputs(case).values())


def read_data(job: Job, program: Callable[[], Program]) -> bool:
    """Refuse bad data. Return whether only a call can show that its labels, or the user's metric, are of use."""
    batches = batches_of(job, program)
    for rows in batches.in_order():
        batches.shapes(rows)
    if job.case.metric:
        from infermeter.sources.data.items import user_function

        user_function(job.case.metric)
    return bool(job.case.metric) or (batches.index.labelled and batches.layout.kind in ("numbers", "unknown"))


def _like(example: Any, array: Any, as_torch: bool) -> Any:
    """An array of the example's library and type."""
    if is_torch_tensor(example) or (example is None and as_torch):
        tensor = sys.modules["torch"].from_numpy(array)
        return tensor if example is None else tensor.to(example.dtype)
    if "jax" in sys.modules and isinstance(example, sys.modules["jax"].Array):
        return sys.modules["jax"].numpy.asarray(array, example.dtype)
    return array if example is None else array.astype(example.dtype, copy=False)


def fitter(example: Inputs, as_torch: bool, only_its_own: bool) -> Callable[[Inputs], Inputs]:
    """Real inputs take the place of the example's. Its other named arguments stay."""
    arrays = arrays_of(example)
    settings = {name: value for name, value in example[1].items() if not is_tensor(value)}

    def fit(inputs: Inputs) -> Inputs:
        kept = inputs[0], {name: each for name, each in inputs[1].items() if name in example[1] or not only_its_own}
        own = iter([_like(arrays.get(name), each, as_torch) for name, each in arrays_of(kept).items()])
        args, kwargs = map_tensors(kept, lambda _: next(own))
        return args, {**kwargs, **{name: value for name, value in settings.items() if name not in kwargs}}

    return fit


def with_typical_inputs(job: Job, program: Program) -> tuple[Program, Batches]:
    """The program on a real batch of median length."""
    batches = batches_of(job, lambda: program)
    layout, example = batches.layout, (program.args, program.kwargs)
    if layout.torch:
        import torch  # noqa: F401 - the data's own code may be all that uses it
    fed = on_inputs(program, fitter(example, layout.torch, False)(batches.inputs(batches.typical())))
    made_up = ("seq", "decoder_seq", "audio_seconds") if job.source != "factory" else ()
    facts = {name: fact for name, fact in program.facts.items() if name not in made_up or getattr(job.case, name)}
    facts.update({} if layout.whole_calls else {"batch": batches.batching.batch})
    leading = {each.shape[:1] for each in arrays_of((fed.args, fed.kwargs)).values()}
    if layout.whole_calls and "batch" in facts and leading not in ({(facts["batch"],)}, set()):
        if job.case.batch:
            raise UsageError(
                f"Each input of --data is a whole call, and not of --batch {job.case.batch}. Leave that out."
            )
        del facts["batch"]
    if "image_size" in facts and "pixel_values" in fed.kwargs and job.source == "hub":
        height, width = fed.kwargs["pixel_values"].shape[-2:]
        facts["image_size"] = height if height == width else f"{height}x{width}"
    axes = program.dynamic_axes
    if axes:  # a tokenizer may give more inputs than were made up
        axes = {name: axes.get(name, axes.get("input_ids", {0: "batch"})) for name in arrays_of((fed.args, fed.kwargs))}
    return replace(fed, facts=facts, dynamic_axes=axes), batches


def with_sequence(case: Case, program: Program, batches: Batches) -> tuple[Program, Feed]:
    """Once the program's own inputs have their final types."""
    feed = Feed(batches, fitter((program.args, program.kwargs), batches.layout.torch, True))
    calibration = Calls([], feed.calls().make)
    sources = [(feed, [*batches.timed, *batches.in_order()])]
    if case.instances:  # any input may be the longest of those that arrive together
        one_of_each = {length: row for row, length in enumerate(batches.index.lengths)}
        sources.append((feed, [[row] * batches.batching.batch for row in one_of_each.values()]))
    if store := batches.batching.calibration:
        own = Feed(Batches(batches.batching, store), feed.fit)
        calibration = own.calls(own.batches.in_order(batches.batching.calibrates_from))
        sources.append((own, calibration.groups))
    taken = list(arrays_of((program.args, program.kwargs)))
    shapes: dict[Shapes, Callable[[], Inputs]] = {}
    for each, groups in sources:
        make = each.calls().make
        for rows in groups:
            named = dict(zip(each.batches.index.names, each.batches.shapes(rows)))
            shapes.setdefault(tuple(named[name] for name in taken if name in named), partial(make, rows))
    if batches.layout.kind == "transcripts" and "decoder_input_ids" in taken:  # the quality pass makes those grow
        grown = feed.fit(with_decoder_length(batches.inputs(batches.typical()), longest_transcript(batches.layout)))
        shapes[tuple(tuple(each.shape) for each in arrays_of(grown).values())] = lambda: grown
    if len(shapes) > 1 and registry.runtime(str(case.runtime)).shapes == "one":
        raise Unsupported(
            f"{case.runtime} compiles for one shape, and these inputs have {len(shapes)}. Pad them to one."
        )
    program = replace(program, sequence=feed.calls(), shapes=shapes, calibration=calibration)
    axes = {name: dict(own) for name, own in program.dynamic_axes.items()}
    for name, ranges in zip(taken, size_ranges(program)) if is_module(program.function) else ():
        for axis in (axis for axis, (least, most) in enumerate(ranges) if least < most):
            axes.setdefault(name, {}).setdefault(axis, "length")
    return replace(program, dynamic_axes=axes), feed


def longest_transcript(layout: Layout) -> int:
    return min(_LONGEST_TRANSCRIPT, layout.limit or _LONGEST_TRANSCRIPT)


def with_decoder_length(inputs: Inputs, length: int, tokens: Sequence[list[int]] = ()) -> Inputs:
    """Its decoder is fed these tokens, padded at their end."""
    import numpy

    ids = numpy.zeros((len(inputs[1]["decoder_input_ids"]), length), "int64")
    for row, own in zip(ids, tokens):
        row[: len(own)] = own
    return inputs[0], {**inputs[1], "decoder_input_ids": ids}


def exported_feed(batching: Batching, example: dict[str, Any]) -> Feed:
    """For a runner that takes the flat arrays of an export."""

    def fit(inputs: Inputs) -> Inputs:
        arrays = arrays_of(inputs)
        return (), {name: arrays[name].astype(each.dtype, copy=False) for name, each in example.items()}

    return Feed(Batches(batching), fit)


def described(case: Case, batches: Batches) -> Setup:
    index, layout, batching = batches.index, batches.layout, batches.batching
    count, lengths = len(batches.store), sorted(index.lengths)
    about: dict[str, Any] = {
        "rows": index.total,
        "inputs": count,
        "labelled": index.labelled,
        "kind": layout.kind,
        "digest": index.digest,
    }
    class_sizes = [rows for _, _, rows in index.labels.values() if rows >= LEAST_IN_A_CLASS]
    if class_sizes:
        about["rarest_class"] = min(class_sizes)
    about[TYPICAL] = batches.shapes(batches.typical())
    if layout.unit == "tokens":
        about["tokens"] = [lengths[0], lengths[count // 2], lengths[-1]]
    if batching.calibration:
        about["calibration_inputs"] = len(Store(batching.calibration)) - batching.calibrates_from
        about["set_aside"] = about["calibration_inputs"] * (batching.calibration == batching.store)
    facts: dict[str, Any] = {DATA: about}
    if any(index.durations):
        facts[DURATIONS] = [round(sum(index.durations[row] for row in rows), 4) for rows in batches.timed]
    elif lengths[0] < lengths[-1]:
        facts[LENGTHS] = list(map(batches.longest, batches.timed))
    setup = Setup(facts, readings={"preprocess": index.seconds * batching.batch} if layout.kind != "unknown" else {})
    if index.cut:
        remedy = (
            f"to {layout.limit} tokens. --seq sets that length."
            if layout.unit == "tokens"
            else "to what the model takes."
        )
        setup.findings["inputs_cut"] = f"{index.cut} of {count} inputs were cut {remedy}"
    if case.workload == "generate":
        return setup
    is_as_planned = not (case.rate or case.concurrency)  # or else batches are what has arrived
    if share := batches.padding_share() if is_as_planned else None:
        setup.readings["padding_share"] = share
    if share and share > _MUCH_PADDING:
        remedy = (
            "Try --sort-by-length."
            if batching.multiple == 1
            else "Each distinct length would be compiled; --pad-to sets the step."
        )
        if batching.multiple != 1 or not batching.sort:
            setup.findings["much_padding"] = (
                f"{rough_percent(share)} of the positions in these batches are padding. {remedy}"
            )
    if layout.kind == "transcripts" and "decoder_input_ids" in index.names and not case.generate_arg:
        setup.findings["one_pass"] = (
            "This times one forward pass, and a transcription takes a decoder step for each token. "
            "For its real-time factor, use infermeter generate."
        )
    return setup


def warming_shapes(runner: Runner) -> Runner:
    """A runtime's first call on a shape may compile or plan, which a server does once. So that call is not timed."""
    call_on, count = runner.call_on, runner.compilations or int
    if not call_on:
        return runner
    seen: set[Shapes] = set()
    ours = at_warmup = 0

    def warm_call_on(inputs: Inputs) -> Callable[[], Any]:
        nonlocal ours
        if (shapes := tuple(tuple(each.shape) for each in arrays_of(inputs).values())) and shapes not in seen:
            seen.add(shapes)
            before = count()
            call_on(map_tensors(inputs, _copy))()
            ours += count() - before
        return call_on(inputs)

    def review(phase: str) -> Setup:
        nonlocal at_warmup
        told = runner.review(phase)
        if phase == "warmup":
            at_warmup = count() - ours
        if phase != "timed" or not ours:
            return told
        if count() - at_warmup <= ours:
            told.findings.pop("recompiled", None)
        told.findings["new_shapes"] = (
            f"New shapes of input made it compile {ours} more time{'s' * (ours > 1)} in one process. That is not timed "
            "here, but a server would stall each time. Pad the inputs to fewer lengths."
        )
        return told.merged(Setup(readings={"recompilations": ours}))

    return replace(runner, call_on=warm_call_on, review=review)


def _copy(array: Any) -> Any:
    return array.clone() if is_torch_tensor(array) else array.copy()
