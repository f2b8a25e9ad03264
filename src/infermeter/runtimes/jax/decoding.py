"""Two XLA programs: one runs the prompt, and one writes a token into a cache of fixed length, in place.

Real prompts are padded to a power of two, and each such length has a program of its own.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from infermeter.core.exchange.cache import Cache
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Artifact
from infermeter.core.spec.setup import Setup
from infermeter.runtimes.decoder import Decoder, cache_kind, is_greedy
from infermeter.runtimes.jax import running as runtime
from infermeter.sources.program import Program

# Of each program's inputs, how many come before those that its outputs may overwrite.
_KEPT_INPUTS = 1
_LEAST_PADDED = 16


def _padded_lengths(lengths: set[int]) -> list[int]:
    return sorted({min(max(lengths), max(_LEAST_PADDED, 1 << (each - 1).bit_length())) for each in lengths})


def convert(case: Case, program: Program, cache: Cache) -> Artifact:
    cache_kind(case, "static", why="XLA compiles for fixed shapes, so its cache is static.")
    device = runtime.device_of(case)
    import torch

    from infermeter.runtimes.converters import exportable_decoder as exportable

    assert case.new_tokens
    prompt = program.kwargs.get("input_ids", torch.zeros(1, 1))
    lengths = {shapes[0][1] for shapes in program.shapes} | {prompt.shape[1]}
    length = max(lengths) + case.new_tokens - 1
    past = exportable.cache_like(program, len(prompt), length)
    one = {"input_ids": prompt[:, :1].clone(), "position": torch.tensor(prompt.shape[1]), "past_key_values": past}
    filling = (exportable.PaddedFilling if len(lengths) > 1 else exportable.Filling)(
        program.function, len(past), length
    )
    prompts = [prompt[:, :1].repeat(1, each) for each in _padded_lengths(lengths)]
    programs = [
        *(exportable.wrapped(program, filling, {"input_ids": each}, {}) for each in prompts),
        exportable.wrapped(program, exportable.Fixed(program.function), one, {}),
    ]
    graphs, setup = runtime.compile_programs(case, [(each, _KEPT_INPUTS) for each in programs], device, cache)
    if prompts[1:]:
        setup.readings["recompilations"] = len(prompts) - 1
    return Artifact({"graphs": graphs, "cache": [str(cache.root), str(cache.staging)]}, setup)


def sample(logits: Any, key: Any, case: Case) -> tuple[Any, Any]:
    """One token a row, as a column, and the next key."""
    import jax
    import jax.numpy as jnp

    scores = logits.astype("float32") / (case.temperature or 1.0)
    tokens = jnp.broadcast_to(jnp.arange(scores.shape[1]), scores.shape)
    if case.top_k or case.top_p:
        scores, tokens = jax.lax.top_k(scores, min(case.top_k or scores.shape[1], scores.shape[1]))
    if case.top_p:
        chances = jax.nn.softmax(scores)
        scores = jnp.where(chances.cumsum(1) - chances >= case.top_p, -jnp.inf, scores)
    key, draw = jax.random.split(key)
    return jnp.take_along_axis(tokens, jax.random.categorical(draw, scores)[:, None], 1).astype("int64"), key


class _Steps:
    def __init__(self, case: Case, data: dict[str, Any], device: Any) -> None:
        import jax

        from infermeter.runtimes.converters.aten.interpreter import exact_types

        *fillings, (graph, self._step, _) = runtime.load_programs(case, data, device, _KEPT_INPUTS)
        self._fillings, self._device = {own.inputs[0].shape[1]: function for own, function, _ in fillings}, device
        self.dtype = graph.dtype()
        shape, sharding = graph.outputs[0], jax.sharding.SingleDeviceSharding(device)
        logits = jax.ShapeDtypeStruct(shape.shape, jax.numpy.dtype(shape.dtype), sharding=sharding)
        with exact_types():
            self._seed = self._key = jax.device_put(jax.random.PRNGKey(case.seed or 0), device)
            self._greedy = jax.jit(lambda scores: scores.argmax(1)[:, None]).lower(logits).compile()
            self._sample = (
                None if is_greedy(case) else jax.jit(partial(sample, case=case)).lower(logits, self._seed).compile()
            )
        self._state: list[Any] = []

    def placed(self, tokens: Any) -> Any:
        import jax

        from infermeter.runtimes.converters.aten.interpreter import exact_types

        with exact_types():
            return jax.device_put(tokens, self._device)

    def use(self, prompt: Any) -> None:
        import numpy

        length = min(each for each in self._fillings if each >= prompt.shape[1])
        padded = numpy.pad(prompt, ((0, 0), (0, length - prompt.shape[1])), constant_values=-1)
        self._fill = partial(self._fillings[length], self.placed(padded))

    def prefill(self, greedy: bool) -> Any:
        self._state, self._key = [], self._seed
        return self._keep(self._fill())

    def pick(self, logits: Any, greedy: bool) -> Any:
        if greedy or not self._sample:
            return self._greedy(logits).block_until_ready()
        tokens, self._key = self._sample(logits, self._key)
        return tokens.block_until_ready()

    def step(self, tokens: Any) -> Any:
        return self._keep(self._step(tokens, *self._state))

    def _keep(self, outputs: Any) -> Any:
        logits, *self._state = outputs
        return logits.block_until_ready()  # all of a program's outputs become ready together

    def cache_bytes(self) -> int:
        return sum(each.nbytes for each in self._state[1:])


def load(case: Case, artifact: Artifact, inputs: dict[str, Any]) -> Decoder:
    import numpy

    device = runtime.device_of(case)
    steps = _Steps(case, artifact.data, device)
    setup = Setup({**runtime.facts_of(case, device, steps.dtype), "kv_cache": "static"})
    runner = runtime.runner_of(case, device, tuple, setup)

    def on_prompt(prompt: dict[str, Any]) -> Decoder:
        steps.use(prompt["input_ids"])
        return Decoder(
            steps.prefill, steps.pick, steps.step, lambda x: numpy.asarray(x).astype("float32"), steps.cache_bytes,
            runner, on_prompt, lambda tokens: steps.step(steps.placed(tokens)),
        )  # fmt: skip

    return on_prompt(inputs)
