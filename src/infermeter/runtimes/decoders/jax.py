"""Two XLA programs: one runs the prompt, and one writes a token into a cache of fixed length, in place."""

from __future__ import annotations

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

from infermeter.exchange.cache import Cache
from infermeter.models import Program
from infermeter.runtimes import Artifact, Setup
from infermeter.runtimes import jax as runtime
from infermeter.runtimes.aten.graph import map_weights, private_copy, read_graph
from infermeter.runtimes.decoders import Decoder, cache_kind, is_greedy
from infermeter.runtimes.jax.compiling import compile_lowered
from infermeter.spec.case import Case

# Of each program's inputs, how many come before those that its outputs may overwrite.
_KEPT_INPUTS = 1


def convert(case: Case, program: Program, cache: Cache) -> Artifact:
    cache_kind(case, "static", why="XLA compiles for fixed shapes, so its cache is static.")
    device = runtime.device_of(case)
    import torch

    from infermeter.runtimes.aten import capture
    from infermeter.runtimes.decoders import exportable

    assert case.new_tokens
    prompt = program.kwargs.get("input_ids", torch.zeros(1, 1))
    length = prompt.shape[1] + case.new_tokens - 1
    past = exportable.cache_like(program, len(prompt), length)
    one = {"input_ids": prompt[:, :1].clone(), "position": torch.tensor(prompt.shape[1]), "past_key_values": past}
    programs = [
        exportable.wrapped(program, exportable.Filling(program.function, len(past), length), {"input_ids": prompt}, {}),
        exportable.wrapped(program, exportable.Fixed(program.function), one, {}),
    ]
    graphs, steps = [], []
    for each in programs:
        paths, exported = capture.obtain(case, each, cache)
        lowered, seconds = runtime.lower_graph(case, read_graph(paths["graph"]), device, _KEPT_INPUTS)
        graphs.append(paths)
        steps += [exported, Setup(phases={"lower": seconds}), compile_lowered(case, lowered, device, cache)[1]]
    phases: Counter[str] = Counter()
    for step in steps:
        phases.update(step.phases)
    cached = {name: all(step.cached.get(name, False) for step in steps if name in step.phases) for name in phases}
    data = {"graphs": graphs, "cache": [str(cache.root), str(cache.staging)]}
    return Artifact(data, Setup(phases=dict(phases), cached=cached, weight_bytes=steps[0].weight_bytes))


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
    def __init__(self, case: Case, data: dict[str, Any], prompt: Any, device: Any) -> None:
        import jax

        from infermeter.runtimes.aten.interpreter import exact_types

        cache, placed = Cache(*map(Path, data["cache"])), {}
        self._programs = []
        for paths in data["graphs"]:
            graph = read_graph(paths["graph"])
            lowered = runtime.lower_graph(case, graph, device, _KEPT_INPUTS)[0]
            weights = []
            with exact_types():
                for name, stored in map_weights(graph, paths).items():
                    key = name if name.startswith("weight.") else (paths["graph"], name)
                    if key not in placed:
                        placed[key] = jax.device_put(private_copy(stored).numpy(), device).block_until_ready()
                    weights.append(placed[key])
            self._programs.append(partial(compile_lowered(case, lowered, device, cache)[0], *weights))
        self.dtype = graph.dtype()
        shape, sharding = graph.outputs[0], jax.sharding.SingleDeviceSharding(device)
        logits = jax.ShapeDtypeStruct(shape.shape, jax.numpy.dtype(shape.dtype), sharding=sharding)
        with exact_types():
            self._prompt = jax.device_put(prompt, device)
            self._seed = self._key = jax.device_put(jax.random.PRNGKey(case.seed or 0), device)
            self._greedy = jax.jit(lambda scores: scores.argmax(1)[:, None]).lower(logits).compile()
            self._sample = (
                None if is_greedy(case) else jax.jit(partial(sample, case=case)).lower(logits, self._seed).compile()
            )
        self._state: list[Any] = []

    def prefill(self, greedy: bool) -> Any:
        self._state, self._key = [], self._seed
        return self._keep(self._programs[0](self._prompt))

    def pick(self, logits: Any, greedy: bool) -> Any:
        if greedy or not self._sample:
            return self._greedy(logits).block_until_ready()
        tokens, self._key = self._sample(logits, self._key)
        return tokens.block_until_ready()

    def step(self, tokens: Any) -> Any:
        return self._keep(self._programs[1](tokens, *self._state))

    def _keep(self, outputs: Any) -> Any:
        logits, *self._state = outputs
        return logits.block_until_ready()  # all of a program's outputs become ready together

    def cache_bytes(self) -> int:
        return sum(each.nbytes for each in self._state[1:])


def load(case: Case, artifact: Artifact, inputs: dict[str, Any]) -> Decoder:
    import numpy

    device = runtime.device_of(case)
    steps = _Steps(case, artifact.data, inputs["input_ids"], device)
    setup = Setup({**runtime.facts_of(case, device, steps.dtype), "kv_cache": "static"})
    runner = runtime.runner_of(case, device, tuple, setup)
    return Decoder(
        steps.prefill, steps.pick, steps.step, lambda x: numpy.asarray(x).astype("float32"), steps.cache_bytes, runner
    )
