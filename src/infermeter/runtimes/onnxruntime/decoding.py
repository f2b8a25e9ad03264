"""Generates on ONNX Runtime, with one graph for prefill and decode whose present tensors become the next step's past.

A model with an encoder has a second graph for that, which is a part of prefill. This module exports and loads the
graphs, and `decoding_steps.py` runs them.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from infermeter.core.exchange.cache import Cache
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Artifact
from infermeter.core.spec.setup import Setup
from infermeter.devices.cuda.driver import device_at_index
from infermeter.errors import Unsupported
from infermeter.runtimes.decoder import DECODER_INPUT, Decoder, cache_kind
from infermeter.runtimes.onnxruntime import options, running
from infermeter.runtimes.onnxruntime.declaration import graph_capture_clash, graph_capture_option
from infermeter.runtimes.onnxruntime.decoding_steps import (
    NO_STATIC_CACHE,
    Encoder,
    Steps,
    cache_kind_of_graph,
    empty_cache,
    token_feeds,
)
from infermeter.runtimes.runner import Runner
from infermeter.sources.onnx import decoder_file
from infermeter.sources.program import Program

# The export is traced at these sizes, and serves all others.
_TRACED_BATCH = 2
_TRACED_TOKENS = 3
_TRACED_PAST_TOKENS = 5


def convert(case: Case, program: Program, cache: Cache) -> Artifact:
    """Export a transformers model as a decoder graph, or take the user's own ONNX file, and describe its inputs."""
    _refuse_unsupported(case)
    if isinstance(program.function, Path):
        return _convert_file(case, program, cache)
    cache_kind(case, "dynamic", why=NO_STATIC_CACHE)
    if DECODER_INPUT in program.kwargs:
        return _convert_encoder_and_decoder(case, program, cache)
    artifact = running.convert(case, _exportable_step(program), cache, any_size=True)
    return replace(artifact, data={**artifact.data, "graph": decoder_file.describe(Path(artifact.data["path"]))})


def _refuse_unsupported(case: Case) -> None:
    """Raise `Unsupported` for the options of ONNX Runtime that do not work in a generation."""
    first_provider, _ = options.providers(case)[0]
    if first_provider == options.TENSORRT:
        raise Unsupported("TensorRT would build an engine for each length of the cache. Use --provider cuda.")
    if graph_capture_option(case):
        raise Unsupported(graph_capture_clash(case, "each step of a generation has new ones"))
    if case.quantize == "static-int8" and case.data:
        raise Unsupported("A generation cannot be calibrated on real inputs. Use dynamic-int8, or weight-int8.")


def _convert_file(case: Case, program: Program, cache: Cache) -> Artifact:
    """Prepare the user's own ONNX decoder, on the prompt and an empty cache as its example inputs."""
    graph = decoder_file.describe(program.function)
    cache_kind_of_graph(case, graph)  # it refuses a kind that the graph cannot keep
    prompt = program.kwargs["input_ids"]
    feeds = {**token_feeds(graph, prompt, past_length=0), **empty_cache(graph, len(prompt), length=0)}
    example = replace(program, kwargs={name: feeds[name] for name in graph["types"]})
    artifact = running.convert(case, example, cache, any_size=True)
    # A quantised copy has the same inputs, but lacks the config beside it that may give their sizes.
    return replace(artifact, data={**artifact.data, "graph": graph})


def _convert_encoder_and_decoder(case: Case, program: Program, cache: Cache) -> Artifact:
    """Export a model with an encoder as two graphs: the encoder, and one step of the decoder."""
    from infermeter.runtimes.converters import seq2seq

    encoder_program, step_program = seq2seq.split_programs(program)
    encoder = running.convert(case, encoder_program, cache, any_size=bool(case.data))
    step = running.convert(case, step_program, cache, any_size=True)
    graph = decoder_file.describe(Path(step.data["path"]), after_encoder=True)
    return Artifact({**step.data, "graph": graph, "encoder": encoder.data}, _combined_setup(encoder.setup, step.setup))


def _combined_setup(encoder: Setup, step: Setup) -> Setup:
    """Return one setup for both graphs. Their times and weights add up, and a phase is cached if it was for both."""
    merged = encoder.merged(step)
    return replace(
        merged,
        phases={name: encoder.phases.get(name, 0.0) + step.phases.get(name, 0.0) for name in merged.phases},
        cached={name: encoder.cached.get(name, True) and step.cached.get(name, True) for name in merged.cached},
        weight_bytes=(encoder.weight_bytes or 0) + (step.weight_bytes or 0),
    )


def _exportable_step(program: Program) -> Program:
    """Return a decoder-only model as a program to export, which takes any number of tokens after any number."""
    import torch

    from infermeter.runtimes.converters import exportable_decoder

    past = exportable_decoder.zero_cache(program, _TRACED_BATCH, _TRACED_PAST_TOKENS)
    token_count = _TRACED_BATCH * _TRACED_TOKENS
    tokens = program.kwargs["input_ids"].flatten().repeat(token_count)[:token_count]
    total_length = _TRACED_PAST_TOKENS + _TRACED_TOKENS
    inputs = {
        "input_ids": tokens.view(_TRACED_BATCH, -1),
        "attention_mask": torch.ones(_TRACED_BATCH, total_length, dtype=torch.int64),
        "position_ids": torch.arange(_TRACED_PAST_TOKENS, total_length).repeat(_TRACED_BATCH, 1),
    }
    axes = {name: {0: "batch", 1: "tokens"} for name in inputs}
    axes.update(exportable_decoder.cache_axes(past))
    step = exportable_decoder.DynamicCacheStep(program.function)
    return exportable_decoder.as_program(program, step, {**inputs, "past_key_values": past}, axes)


def load(case: Case, artifact: Artifact, inputs: dict[str, Any]) -> Decoder:
    """Open the sessions of an export, and return its decoder on the prompt `inputs`."""
    session, gpu, setup = running.open_session(case, artifact.data)
    graph = artifact.data["graph"]
    encoder_session = None
    if "encoder" in artifact.data:
        encoder_session, _, encoder_setup = running.open_session(case, artifact.data["encoder"])
        setup = _combined_setup(encoder_setup, setup)

    def steps_on(prompt: dict[str, Any]) -> Steps:
        """Return the steps of a generation from this prompt, on the sessions that are open."""
        if not encoder_session:
            return Steps(case, session, graph, prompt["input_ids"], gpu, encoder=None)
        typed = {name: array.astype(inputs[name].dtype, copy=False) for name, array in prompt.items() if name in inputs}
        batch = len(next(iter(typed.values())))
        start_tokens = inputs[DECODER_INPUT][:1].repeat(batch, 0)
        return Steps(case, session, graph, start_tokens, gpu, Encoder(encoder_session, typed))

    first_steps = steps_on(inputs)
    facts = {
        "kv_cache": "static" if first_steps.is_static else "dynamic",
        "io_binding": "on" if first_steps.uses_binding else "off",
    }
    runner = Runner(tuple, setup.merged(Setup(facts)), device=device_at_index(gpu))

    def as_decoder(steps: Steps) -> Decoder:
        return Decoder(
            prefill=steps.prefill,
            pick=steps.pick,
            step=steps.step,
            to_numpy=lambda logits: logits.astype("float32"),
            cache_bytes=steps.cache_bytes,
            runner=runner,
            on_prompt=lambda prompt: as_decoder(steps_on(prompt)),
            force=steps.step,
        )

    return as_decoder(first_steps)
