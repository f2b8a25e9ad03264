"""Generations from real prompts or clips, and how well a side predicts them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from typing import Any

import numpy

from infermeter.core.building import feeding
from infermeter.core.exchange.tensors import is_torch_tensor
from infermeter.core.spec.case import Case
from infermeter.core.spec.quality import DATA, LENGTHS, TYPICAL
from infermeter.core.spec.setup import Setup
from infermeter.core.worker.judging import Judge
from infermeter.data.batches import Batches, Calls
from infermeter.data.scoring.answers import Reply, language_reply, note_raw_output
from infermeter.data.store import Encoded, Index
from infermeter.devices.device import Device
from infermeter.errors import UsageError
from infermeter.runtimes.decoder import Decoder
from infermeter.sources.program import Inputs, Program, Shapes
from infermeter.workloads.generate.worker.loop import GenerationSampler, generating
from infermeter.workloads.interface import Job, Prepared

_START = "decoder_input_ids"


def prompt_length(case: Case, batches: Batches, rows: list[int]) -> int:
    """Padding would be timed as if it were a prompt, so a batch is cut to its shortest text."""
    assert case.new_tokens and batches.layout.limit
    room = batches.layout.limit - (0 if _START in batches.index.names else case.new_tokens)
    if room < 1:
        raise UsageError(f"{case.new_tokens} new tokens leave no room for a prompt. Give fewer --new-tokens.")
    return case.prompt_tokens or min(room, *(batches.index.lengths[row] for row in rows))


def prompt_of(case: Case, batches: Batches, rows: list[int]) -> dict[str, Any]:
    """As NumPy's arrays, without the token that a decoder starts from."""
    if batches.layout.unit != "tokens":
        return {name: each for name, each in batches.inputs(rows)[1].items() if name not in (_START, "attention_mask")}
    length = prompt_length(case, batches, rows)
    ids = (batches.store.row(row).inputs[1]["input_ids"][0] for row in rows)
    return {"input_ids": numpy.array([list(islice(cycle(each), length)) for each in ids], "int64")}


def _given(case: Case, length: int) -> int:
    """How many of a text's tokens are the prompt in the quality pass. The rest are predicted."""
    assert case.new_tokens
    return case.prompt_tokens or max(1, length - case.new_tokens)


def shapes_of(job: Job) -> dict[Shapes, Callable[[], Inputs]]:
    """Of the prompts of text that are timed or judged."""
    case, batches = job.case, feeding.batches_of(job, _no_program)
    if batches.layout.unit != "tokens":
        return {}
    lengths = {prompt_length(case, batches, rows) for rows in batches.timed}
    lengths |= {_given(case, each) for each in batches.index.lengths}

    def example(length: int) -> Inputs:
        return (), prompt_of(replace(case, prompt_tokens=length), batches, batches.typical())

    return {((batches.batching.batch, length),): partial(example, length) for length in sorted(lengths)}


def _fixed_tokens(case: Case, index: Index) -> dict[str, str]:
    """A transcription stops at its end, and a timed generation does not."""
    lengths = [index.shapes[kind][index.names.index(_START)][1] for kind in index.shape_of]
    usual = round(sum(lengths) / len(lengths))
    if index.labelled and usual == case.new_tokens:
        return {}
    remedy = f"These transcripts take {usual} on average: give that" if index.labelled else "Give the usual number"
    return {
        "fixed_tokens": f"Each clip is decoded for {case.new_tokens} tokens, whatever is said in it, and the real-time "
        f"factor rests on that. {remedy} as --new-tokens."
    }


def described(case: Case, batches: Batches) -> Setup:
    setup = feeding.described(case, batches)
    if batches.layout.kind == "transcripts":
        setup.findings.update(_fixed_tokens(case, batches.index))
    if batches.layout.unit != "tokens":
        return setup
    lengths = [prompt_length(case, batches, rows) for rows in batches.timed]
    setup.facts[DATA][TYPICAL] = prompt_length(case, batches, batches.typical())
    setup.facts.pop(LENGTHS, None)
    setup.facts.update({LENGTHS: lengths} if len(set(lengths)) > 1 else {})
    resized = sum(batches.index.lengths[row] != length for rows, length in zip(batches.timed, lengths) for row in rows)
    if resized:
        how = (
            f"cut or repeated to {case.prompt_tokens} tokens"
            if case.prompt_tokens
            else "cut, to leave room or to the shortest of their batch"
        )
        remedy = " --sort-by-length cuts least." * (
            batches.batching.batch > 1 and not case.prompt_tokens and not case.sort_by_length
        )
        setup.findings["prompts_resized"] = (
            f"{resized} of {len(lengths) * batches.batching.batch} prompts were {how}.{remedy}"
        )
    return setup


def restarter(start: Callable[[Case, Program], Decoder], case: Case, program: Program) -> Callable[..., Decoder]:
    """For a decoder in this process, whose start costs next to nothing."""
    import torch

    def restart(prompt: dict[str, Any], new_tokens: int | None = None) -> Decoder:
        count = len(next(iter(prompt.values())))
        own = {name: each[:1].expand(count, -1) for name, each in program.kwargs.items() if name == _START}
        own.update({name: torch.from_numpy(each).to(program.kwargs[name].dtype) for name, each in prompt.items()})
        return start(replace(case, new_tokens=new_tokens or case.new_tokens), replace(program, kwargs=own))

    return restart


class _PeakKeeper(Device):
    """A device whose peaks of memory outlast the restarts of a decoder, each of which resets them."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._peaks: dict[str, int] = {}
        self.uuid = device.uuid

    def memory_in_use(self) -> int | None:
        """Return the bytes that the device's allocator has handed out."""
        return self._device.memory_in_use()

    def peak_memory(self) -> dict[str, int]:
        """Return the highest peaks that any call of this method has seen."""
        for name, size in self._device.peak_memory().items():
            self._peaks[name] = max(size, self._peaks.get(name, 0))
        return self._peaks


def on_real_inputs(job: Job, decoder: Decoder, restart: Callable[..., Decoder] | None) -> Prepared:
    """Return what times generations from the prompts of `--data`, and judges them."""
    case, batches = job.case, feeding.batches_of(job, _no_program)
    assert case.new_tokens
    count = case.new_tokens
    device = _PeakKeeper(decoder.runner.device)
    # A compiler, or a GPU's libraries, may do work of their own for each new length.
    warms_each_length = bool(decoder.runner.compilations or device.uuid)

    def decoder_of(prompt: dict[str, Any], new_tokens: int | None = None) -> Decoder:
        if decoder.on_prompt:
            return decoder.on_prompt(prompt)
        assert restart
        device.peak_memory()
        return restart(prompt, new_tokens)

    def warm_decoder_on(inputs: Inputs) -> Decoder:
        if warms_each_length and runner.call_on:
            runner.call_on(inputs)
        return decoder_of(inputs[1])

    def call_on(inputs: Inputs) -> Callable[[], Any]:
        return generating(decoder_of(inputs[1]), count).runner.call

    def evidence() -> Any:
        typical = decoder_of(prompt_of(case, batches, batches.typical()))
        return GenerationSampler(typical, count, is_greedy=False).evidence()

    def judge() -> Judge:
        respond = _Responses(case, batches, decoder_of, runner.setup.facts.get("kv_cache") == "static")
        return Judge(job, batches, [[row] for row in range(len(batches.store))], respond, runner.context)

    prepared = generating(decoder, count, decoder_on=warm_decoder_on)
    runner = replace(prepared.runner, call_on=call_on, device=device)
    if warms_each_length:
        runner = feeding.warming_shapes(runner)
    sequence = Calls(batches.timed, lambda rows: ((), prompt_of(case, batches, rows)))
    return replace(prepared, runner=runner, sequence=sequence, judge=judge, evidence=evidence)


def _no_program() -> Program:
    raise AssertionError("the inputs were prepared as the case was converted")


class _Responses:
    """Each side reads the true text, token by token through its cache, so that the sides never part ways."""

    def __init__(self, case: Case, batches: Batches, decoder_of: Callable[..., Decoder], is_fixed: bool) -> None:
        self._case, self._batches, self._decoder_of = case, batches, decoder_of
        self._copies = batches.batching.batch if is_fixed else 1
        self._longest, reading = feeding.longest_transcript(batches.layout), batches.store.reading()
        if batches.layout.kind == "transcripts":
            from infermeter.data.scoring.speech import Transcriber

            self._transcriber = Transcriber(reading, self._longest)

    def _steps(self, prompt: dict[str, Any], count: int) -> tuple[Any, Callable[[int], Any]]:
        """The logits after the prompt, and what gives those after each further token."""
        decoder = self._decoder_of({name: each.repeat(self._copies, 0) for name, each in prompt.items()}, count)
        logits = decoder.prefill(True)
        like = None if decoder.force else decoder.pick(logits, True)

        def step(token: int) -> Any:
            if decoder.force:
                return decoder.to_numpy(decoder.force(numpy.full((self._copies, 1), token, "int64")))[0].copy()
            assert is_torch_tensor(like) and like is not None
            return decoder.to_numpy(decoder.step(like.new_full(like.shape, token)))[0].copy()

        return decoder.to_numpy(logits)[0].copy(), step

    def __call__(self, group: list[int], rows: list[Encoded], bases: list[Reply | None]) -> list[Reply]:
        (row,), case = rows, self._case
        assert case.new_tokens
        if self._batches.layout.kind == "transcripts":
            steps = self._steps(prompt_of(case, self._batches, group), self._longest)
            return [self._transcriber.reply(self._transcriber.by_steps(*steps), row)]
        ids = row.inputs[1]["input_ids"]
        if _START in row.inputs[1]:
            first, prompt, forced = 0, ids, row.inputs[1][_START][0, 1 : case.new_tokens]
        else:
            given = _given(case, row.length)
            if given >= row.length:  # nothing follows the prompt
                return [language_reply(numpy.zeros((0, 1), "float32"), row, row.length)]
            first, prompt, forced = (
                given - 1,
                ids[:, :given],
                ids[0, given : min(given + case.new_tokens, row.length) - 1],
            )
        logits, step = self._steps({"input_ids": prompt}, case.new_tokens)
        all_logits = numpy.stack([logits, *(step(int(token)) for token in forced)])
        reply = language_reply(all_logits, row, first)
        note_raw_output(reply, [all_logits], [])
        return [reply]
