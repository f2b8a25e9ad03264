"""One ONNX graph for prefill and decode, whose present tensors become the next step's past.

A model with an encoder has a second graph for that, which is a part of prefill.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy

from infermeter.core.exchange.cache import Cache
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Artifact
from infermeter.core.spec.setup import Setup
from infermeter.devices.cuda.driver import device_at_index
from infermeter.errors import Unsupported
from infermeter.runtimes.decoder import Decoder, cache_kind, is_greedy
from infermeter.runtimes.onnxruntime import binding, options
from infermeter.runtimes.onnxruntime import running as runtime
from infermeter.runtimes.onnxruntime.declaration import graph_capture_clash, graph_capture_option
from infermeter.runtimes.onnxruntime.token_sampling import sample
from infermeter.runtimes.runner import Runner
from infermeter.sources.onnx import decoder_file
from infermeter.sources.program import Program

# The export is traced at these sizes, and serves all others.
_BATCH, _TOKENS, _PAST = 2, 3, 5
_START = "decoder_input_ids"
_NO_STATIC = "only a graph with GroupQueryAttention can keep a static cache, such as onnxruntime-genai's builder makes."


def convert(case: Case, program: Program, cache: Cache) -> Artifact:
    if options.providers(case)[0][0] == options.TENSORRT:
        raise Unsupported("TensorRT would build an engine for each length of the cache. Use --provider cuda.")
    if graph_capture_option(case):
        raise Unsupported(graph_capture_clash(case, "each step of a generation has new ones"))
    if case.quantize == "static-int8" and case.data:
        raise Unsupported("A generation cannot be calibrated on real inputs. Use dynamic-int8, or weight-int8.")
    if isinstance(program.function, Path):
        graph = decoder_file.describe(program.function)
        _cache_kind(case, graph)
        prompt = program.kwargs["input_ids"]
        feeds = {**_feeds(graph, prompt, 0), **_empty_cache(graph, len(prompt), 0)}
        example = replace(program, kwargs={name: feeds[name] for name in graph["types"]})
        artifact = runtime.convert(case, example, cache, any_size=True)
        # A quantised copy has the same inputs, but lacks the config beside it that may give their sizes.
        return replace(artifact, data={**artifact.data, "graph": graph})
    cache_kind(case, "dynamic", why=_NO_STATIC)
    if _START in program.kwargs:
        return _convert_halves(case, program, cache)
    artifact = runtime.convert(case, _exportable(program), cache, any_size=True)
    return replace(artifact, data={**artifact.data, "graph": decoder_file.describe(Path(artifact.data["path"]))})


def _convert_halves(case: Case, program: Program, cache: Cache) -> Artifact:
    from infermeter.runtimes.converters import seq2seq

    encoding, stepping = seq2seq.halves(program)
    encoder = runtime.convert(case, encoding, cache, any_size=bool(case.data))
    step = runtime.convert(case, stepping, cache, any_size=True)
    graph = decoder_file.describe(Path(step.data["path"]), after_encoder=True)
    return Artifact({**step.data, "graph": graph, "encoder": encoder.data}, _together(encoder.setup, step.setup))


def _together(encoder: Setup, step: Setup) -> Setup:
    """Their times and weights add up."""
    both = encoder.merged(step)
    return replace(
        both,
        phases={name: encoder.phases.get(name, 0.0) + step.phases.get(name, 0.0) for name in both.phases},
        cached={name: encoder.cached.get(name, True) and step.cached.get(name, True) for name in both.cached},
        weight_bytes=(encoder.weight_bytes or 0) + (step.weight_bytes or 0),
    )


def _exportable(program: Program) -> Program:
    import torch

    from infermeter.runtimes.converters import exportable_decoder as exportable

    past = exportable.cache_like(program, _BATCH, _PAST)
    inputs = {
        "input_ids": program.kwargs["input_ids"]
        .flatten()
        .repeat(_BATCH * _TOKENS)[: _BATCH * _TOKENS]
        .view(_BATCH, -1),
        "attention_mask": torch.ones(_BATCH, _PAST + _TOKENS, dtype=torch.int64),
        "position_ids": torch.arange(_PAST, _PAST + _TOKENS).repeat(_BATCH, 1),
    }
    axes = {name: {0: "batch", 1: "tokens"} for name in inputs}
    for index, layer in enumerate(past):
        axes.update({f"past_key_values.{index}.{name}": {0: "batch", 2: "past"} for name in layer})
    return exportable.wrapped(program, exportable.Growing(program.function), {**inputs, "past_key_values": past}, axes)


def _cache_kind(case: Case, graph: dict[str, Any]) -> str:
    if graph["in_place"] and case.io_binding != "off":
        return cache_kind(case, "static", "dynamic")
    return cache_kind(case, "dynamic", why="a static cache needs --io-binding." if graph["in_place"] else _NO_STATIC)


def _feeds(graph: dict[str, Any], tokens: Any, seen: int) -> dict[str, Any]:
    """The inputs besides the cache."""
    batch, count = tokens.shape
    feeds = {
        "input_ids": tokens,
        "attention_mask": numpy.ones((batch, seen + count), "int64"),
        "position_ids": numpy.arange(seen, seen + count)[None].repeat(batch, 0),
        "use_cache_branch": numpy.array([seen > 0]),
    }
    types = graph["types"]
    return {name: numpy.ascontiguousarray(value, types[name]) for name, value in feeds.items() if name in types}


def _empty_cache(graph: dict[str, Any], batch: int, length: int) -> dict[str, Any]:
    if "bfloat16" in graph["types"].values():
        import ml_dtypes  # noqa: F401 - it teaches NumPy the name
    heads = graph["heads"].items()
    return {name: numpy.zeros((batch, count, length, width), graph["types"][name]) for name, (count, width) in heads}


class _Encoder:
    """What it gives stays as it is for a whole generation."""

    def __init__(self, session: Any, prompt: dict[str, Any]) -> None:
        self._session = session
        self._prompt = {each.name: numpy.ascontiguousarray(prompt[each.name]) for each in session.get_inputs()}
        self._outputs = [each.name for each in session.get_outputs()]
        self.cache_bytes = 0

    def run(self, place: tuple[str, int] | None) -> dict[str, Any]:
        """By the step's names for them: as values on that device, or else as arrays."""
        if place:
            self._binding = bound = self._session.io_binding()
            for name, array in self._prompt.items():
                bound.bind_ortvalue_input(name, binding.as_value(array, None))
            for name in self._outputs:
                bound.bind_output(name, *place)
            self._session.run_with_iobinding(bound)
            bound.synchronize_outputs()
        outputs = bound.get_outputs() if place else self._session.run(None, self._prompt)
        self.cache_bytes = sum(each.tensor_size_in_bytes() if place else each.nbytes for each in list(outputs)[1:])
        return {f"encoded.{index}": each for index, each in enumerate(outputs)}


class _Steps:
    """With a binding the cache stays on the device. The logits come to the host, where NumPy picks."""

    def __init__(
        self, case: Case, session: Any, graph: dict[str, Any], prompt: Any, gpu: int | None, encoder: _Encoder | None
    ) -> None:
        assert case.new_tokens
        self._case, self._session, self._graph, self._prompt = case, session, graph, prompt
        self._place = ("cpu", 0) if gpu is None else ("cuda", gpu)
        self.static = _cache_kind(case, graph) == "static"
        self._samples = not is_greedy(case)
        self._presents: dict[str, str] = graph["presents"]
        self._outputs = [graph["logits"], *self._presents.values()]
        self._length = prompt.shape[1] + case.new_tokens - 1
        self._empty = _empty_cache(graph, len(prompt), self._length if self.static else 0)
        self._bfloat = "bfloat16" in graph["types"].values()
        self.bound = case.io_binding != "off" or self._bfloat
        self._binding = session.io_binding()
        self._binding.bind_output(graph["logits"], "cpu")  # outputs are listed in the order of their first binding
        self._first = {
            name: binding.as_value(array, gpu if self.static else None) for name, array in self._empty.items()
        }
        self._encoder, self._encoded = encoder, dict[str, Any]()
        self._past: list[Any] = []
        self._seen = 0
        for name, value in self._first.items() if self.static else ():
            self._binding.bind_ortvalue_input(name, value)
            self._binding.bind_ortvalue_output(self._presents[name], value)

    def prefill(self, greedy: bool) -> Any:
        self._generator = numpy.random.default_rng(self._case.seed or 0)
        self._past, self._seen = list((self._first if self.bound else self._empty).values()), 0
        if self._encoder:
            encoded = self._encoder.run(self._place if self.bound else None)
            self._encoded = {name: each for name, each in encoded.items() if name in self._graph["types"]}
            for name, value in self._encoded.items() if self.bound else ():
                self._binding.bind_ortvalue_input(name, value)
        return self.step(self._prompt)

    def pick(self, logits: Any, greedy: bool) -> Any:
        return (
            sample(logits, self._case, self._generator) if self._samples and not greedy else logits.argmax(1)[:, None]
        )

    def step(self, tokens: Any) -> Any:
        feeds = _feeds(self._graph, tokens, self._seen)
        self._seen += tokens.shape[1]
        if self.bound:
            logits = self._run_bound(feeds)
        else:
            feeds.update(zip(self._presents, self._past), **self._encoded)
            logits, *self._past = self._session.run(self._outputs, feeds)
        return logits if logits.ndim == 2 else logits[:, -1]

    def _run_bound(self, feeds: dict[str, Any]) -> Any:
        bound = self._binding
        for name, array in feeds.items():
            bound.bind_cpu_input(name, array)
        if not self.static:
            # The last outputs live in the binding, so all become inputs before any is bound anew.
            for name, value in zip(self._presents, self._past):
                bound.bind_ortvalue_input(name, value)
            for name in self._presents.values():
                bound.bind_output(name, *self._place)
        bound.bind_output(self._outputs[0], "cpu")
        self._session.run_with_iobinding(bound)
        bound.synchronize_outputs()
        logits, *self._past = bound.get_outputs()
        return binding.as_array(logits).astype("float32") if self._bfloat else logits.numpy()

    def cache_bytes(self) -> int:
        own: int = sum(a.itemsize * len(a) * a.shape[1] * self._length * a.shape[3] for a in self._empty.values())
        return own + (self._encoder.cache_bytes if self._encoder else 0)


def load(case: Case, artifact: Artifact, inputs: dict[str, Any]) -> Decoder:
    session, gpu, setup = runtime.open_session(case, artifact.data)
    encoder = None
    if "encoder" in artifact.data:
        encoder, _, own = runtime.open_session(case, artifact.data["encoder"])
        setup = _together(own, setup)

    def steps_on(prompt: dict[str, Any]) -> _Steps:
        if not encoder:
            return _Steps(case, session, artifact.data["graph"], prompt["input_ids"], gpu, None)
        typed = {name: each.astype(inputs[name].dtype, copy=False) for name, each in prompt.items() if name in inputs}
        start = inputs[_START][:1].repeat(len(next(iter(typed.values()))), 0)
        return _Steps(case, session, artifact.data["graph"], start, gpu, _Encoder(encoder, typed))

    steps = steps_on(inputs)
    facts = {"kv_cache": "static" if steps.static else "dynamic", "io_binding": "on" if steps.bound else "off"}
    runner = Runner(tuple, setup.merged(Setup(facts)), device=device_at_index(gpu))

    def decoder(steps: _Steps) -> Decoder:
        return Decoder(
            steps.prefill, steps.pick, steps.step, lambda logits: logits.astype("float32"), steps.cache_bytes, runner,
            lambda prompt: decoder(steps_on(prompt)), steps.step,
        )  # fmt: skip

    return decoder(steps)
