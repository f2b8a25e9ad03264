"""The script's inputs where they are texts, images or sound: prepared as `--data` prepares them."""

from __future__ import annotations

import json
import wave
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy

from infermeter.core.building import feeding
from infermeter.core.building.program import Built
from infermeter.core.spec.case import Case
from infermeter.data.batches import Batches
from infermeter.data.encoding.choosing import encoder_for
from infermeter.data.encoding.examples import ByExample
from infermeter.errors import UsageError
from infermeter.shipping import preparing
from infermeter.shipping.arrays import arrays_of
from infermeter.shipping.script import Front, Piece
from infermeter.sources.data import read_sample
from infermeter.sources.program import Inputs, Program
from infermeter.workloads.interface import Job

_TRIED_BATCHES, _TIMED_TEXTS = 4, 128
_WORDS = "The quick train left Paris at 9:15, and nobody thought that the long, quiet film was worth their evening."
_TAKE_PAIRS = ("text-classification", "question-answering")


def _made_up(program: Program, count: int, scratch: Path) -> Path:
    """Inputs of several sizes, as a file or a folder of data."""
    (folder := scratch / "made-up").mkdir()
    chance, words = numpy.random.default_rng(0), _WORDS.split()
    if "input_ids" in program.kwargs:
        texts = (" ".join(words[: 2 + 5 * number % len(words)]) for number in range(count))
        (folder / "texts.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        return folder / "texts.jsonl"
    for number in range(count):
        if "pixel_values" in program.kwargs:
            from PIL import Image

            Image.fromarray(chance.integers(0, 256, (240, 320, 3), "uint8")).save(folder / f"{number}.png")
            continue
        with wave.open(str(folder / f"{number}.wav"), "wb") as file:
            file.setparams((1, 2, 22_050, 0, "NONE", ""))
            file.writeframes(chance.integers(-3000, 3000, 11_025 * (2 + number % 3), "<i2").tobytes())
    return folder


def _read(job: Job, program: Program, scratch: Path) -> tuple[Any, list[Any], Batches]:
    """The case's encoder, its first inputs as a user gives them, and all of them as the model takes them."""
    case, batches = job.case, feeding.batches_of(job, lambda: program)
    with closing(read_sample(str(case.data), case.column, case.max_inputs, case.seed or 0, scratch)) as sample:
        encoder = encoder_for(job.source, case, sample, lambda: program)
        rows = islice(
            sample, max(_TIMED_TEXTS * (batches.layout.unit == "tokens"), 2 * _TRIED_BATCHES * batches.batching.batch)
        )
        return encoder, [encoder.split(row.item)[0] for row in rows], batches


def _is_plain(given: Any) -> bool:
    return all(isinstance(each, (str, Path)) for each in (given if isinstance(given, tuple) else [given]))


def _with_pairs(program: Program, made: list[str]) -> Program:
    """Made-up inputs have no `token_type_ids`, without which a pair would be read as one text."""
    if (
        "token_type_ids" in program.kwargs
        or "token_type_ids" not in made
        or program.facts.get("task") not in _TAKE_PAIRS
    ):
        return program
    axes = {**program.dynamic_axes, "token_type_ids": program.dynamic_axes["input_ids"]}
    return replace(
        program, kwargs={**program.kwargs, "token_type_ids": program.kwargs["input_ids"] * 0}, dynamic_axes=axes
    )


def front(job: Job, built: Built, folder: Path, scratch: Path) -> Front | None:
    """None for a model that has no tokenizer or processor. That one takes arrays."""
    program, case = built.program, job.case
    if job.source != "hub" and not (job.source == "onnx_file" and "input_ids" in program.kwargs):
        return None
    if case.data:
        encoder, given, batches = _read(job, program, scratch)
        if isinstance(encoder, ByExample):
            return None
    # Words with tags are split in a way that depends on the tags.
    if not case.data or not all(map(_is_plain, given)) or encoder.layout.kind == "token classes":
        batch = built.feed.batches.batching.batch if built.feed else program.facts.get("batch", 1)
        try:
            data = str(_made_up(program, _TRIED_BATCHES * batch, scratch))
            plain: dict[str, Any] = dict.fromkeys(("max_inputs", "calibration", "quantize"))
            plain.update(column={}, batch=batch)
            # Without data, these size the made-up inputs and are no limits.
            plain.update({} if case.data else dict.fromkeys(("seq", "decoder_seq", "audio_seconds")))
            encoder, given, batches = _read(replace(job, case=case.changed({**plain, "data": data})), program, scratch)
        except (UsageError, ImportError):
            if case.data:
                raise
            return None
    size = batches.batching.batch
    groups = [list(range(at, at + size)) for at in range(0, len(given) - size + 1, size)][:_TRIED_BATCHES]
    groups += [[0]] if job.source == "hub" and size > 1 else []
    saved = _with_pairs(program, batches.index.names)
    types = {name: each.dtype.name for name, each in arrays_of(saved).items()}
    takes, pieces = preparing.pieces(case, encoder, batches, types, folder)
    fit = feeding.input_converter((program.args, program.kwargs), batches.layout.torch, True)
    start = next((piece.constants["START"] for piece in pieces if "START" in piece.constants), None)

    def inputs(rows: list[int]) -> Inputs:
        made = dict(batches.inputs(rows)[1])
        made.update({"decoder_input_ids": numpy.tile(start, (len(rows), 1))} if start else {})
        fitted = fit(((), made))[1]
        return (), {name: fitted[name] for name in program.kwargs}  # an export takes them in this order

    def as_given(row: int) -> Any:
        return str(given[row].absolute()) if isinstance(given[row], Path) else given[row]

    return Front(
        takes,
        [_batching(case, batches), *pieces],
        saved,
        [(list(map(as_given, rows)), inputs(rows)) for rows in groups],
        list(map(as_given, range(len(given)))),
    )


def _batching(case: Case, batches: Batches) -> Piece:
    by_length = case.sort_by_length and batches.layout.unit == "tokens"
    order = "sorted({}, key=lambda place: len(str(inputs[place])))" if by_length else "list({})"
    source = f"def batches(inputs):\n    return in_batches({order.format('range(len(inputs))')})"
    return Piece(source, constants={"BATCH": batches.batching.batch})
