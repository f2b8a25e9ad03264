"""Generates on JAX with two XLA programs: one runs the prompt, and one writes a token into a fixed cache, in place.

Real prompts are padded to a power of two, and each such length has a prefill program of its own.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from infermeter.core.exchange.cache import Cache
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Artifact
from infermeter.core.spec.setup import Setup
from infermeter.runtimes.decoder import Decoder, cache_kind, is_greedy
from infermeter.runtimes.jax import running
from infermeter.sources.program import Program

#: How many of each program's inputs come before those that its outputs may overwrite.
_KEPT_INPUTS = 1
_MIN_PADDED_LENGTH = 16
#: The token that `PaddedPrefill` takes for padding.
_PADDING_TOKEN = -1


def convert(case: Case, program: Program, cache: Cache) -> Artifact:
    """Compile a prefill program for each padded length of the prompts, and then the one program of a step."""
    cache_kind(case, "static", why="XLA compiles for fixed shapes, so its cache is static.")
    device = running.device_of(case)
    import torch

    from infermeter.runtimes.converters import exportable_decoder

    assert case.new_tokens
    # A model whose input is not text is refused by `zero_cache`.
    prompt = program.kwargs.get("input_ids", torch.zeros(1, 1))
    prompt_lengths = {shapes[0][1] for shapes in program.shapes} | {prompt.shape[1]}
    cache_length = max(prompt_lengths) + case.new_tokens - 1
    past = exportable_decoder.zero_cache(program, len(prompt), cache_length)

    prefill_type = exportable_decoder.PaddedPrefill if len(prompt_lengths) > 1 else exportable_decoder.Prefill
    prefill = prefill_type(program.function, len(past), cache_length)
    prefills = [
        exportable_decoder.as_program(program, prefill, {"input_ids": prompt[:, :1].repeat(1, length)}, {})
        for length in _padded_lengths(prompt_lengths)
    ]
    step_inputs = {
        "input_ids": prompt[:, :1].clone(),
        "position": torch.tensor(prompt.shape[1]),
        "past_key_values": past,
    }
    step = exportable_decoder.as_program(program, exportable_decoder.StaticCacheStep(program.function), step_inputs, {})
    to_compile: list[tuple[Program, int | None]] = [(exportable, _KEPT_INPUTS) for exportable in (*prefills, step)]
    graphs, setup = running.compile_programs(case, to_compile, device, cache)
    if len(prefills) > 1:
        setup.readings["recompilations"] = len(prefills) - 1
    return Artifact({"graphs": graphs, "cache": [str(cache.root), str(cache.staging)]}, setup)


def _padded_lengths(prompt_lengths: set[int]) -> list[int]:
    """Return the lengths that prompts are padded to: powers of two, but none longer than the longest prompt."""
    longest = max(prompt_lengths)
    powers_of_two = (1 << (length - 1).bit_length() for length in prompt_lengths)
    return sorted({min(longest, max(_MIN_PADDED_LENGTH, power)) for power in powers_of_two})


def sample(logits: Any, key: Any, case: Case) -> tuple[Any, Any]:
    """Draw one token for each row by the case's temperature, top-k and top-p. Return that column and the next key."""
    import jax
    import jax.numpy as jnp

    scores = logits.astype("float32") / (case.temperature or 1.0)
    vocabulary_size = scores.shape[1]
    tokens = jnp.broadcast_to(jnp.arange(vocabulary_size), scores.shape)
    if case.top_k or case.top_p:
        scores, tokens = jax.lax.top_k(scores, min(case.top_k or vocabulary_size, vocabulary_size))
    if case.top_p:
        probabilities = jax.nn.softmax(scores)
        scores = jnp.where(probabilities.cumsum(1) - probabilities >= case.top_p, -jnp.inf, scores)
    next_key, draw_key = jax.random.split(key)
    drawn_rank = jax.random.categorical(draw_key, scores)[:, None]
    return jnp.take_along_axis(tokens, drawn_rank, 1).astype("int64"), next_key


class _Steps:
    """The steps of generations on the compiled programs. `use_prompt` must be called before the first."""

    def __init__(self, case: Case, data: dict[str, Any], device: Any) -> None:
        import jax

        from infermeter.runtimes.converters.aten.interpreter import exact_types

        self._device = device
        *prefills, (step_graph, self._step, _) = running.load_programs(case, data, device, _KEPT_INPUTS)
        self._prefill_by_length = {graph.inputs[0].shape[1]: function for graph, function, _ in prefills}
        self.dtype = step_graph.dtype()
        output = step_graph.outputs[0]
        sharding = jax.sharding.SingleDeviceSharding(device)
        logits = jax.ShapeDtypeStruct(output.shape, jax.numpy.dtype(output.dtype), sharding=sharding)
        self._sample = None
        with exact_types():
            self._first_key = self._key = jax.device_put(jax.random.PRNGKey(case.seed or 0), device)
            self._argmax = jax.jit(lambda scores: scores.argmax(1)[:, None]).lower(logits).compile()
            if not is_greedy(case):
                self._sample = jax.jit(partial(sample, case=case)).lower(logits, self._first_key).compile()
        #: The next position, and then each layer's keys and values.
        self._state: list[Any] = []

    def to_device(self, tokens: Any) -> Any:
        """Copy a NumPy array of tokens to the device, without narrowing its dtype."""
        import jax

        from infermeter.runtimes.converters.aten.interpreter import exact_types

        with exact_types():
            return jax.device_put(tokens, self._device)

    def use_prompt(self, prompt: Any) -> None:
        """Make later generations start from this prompt, padded to the shortest compiled length that holds it."""
        import numpy

        length = min(compiled for compiled in self._prefill_by_length if compiled >= prompt.shape[1])
        padded = numpy.pad(prompt, ((0, 0), (0, length - prompt.shape[1])), constant_values=_PADDING_TOKEN)
        self._run_prompt = partial(self._prefill_by_length[length], self.to_device(padded))

    def prefill(self, greedy: bool) -> Any:
        """Drop the old cache, reset the random draws, run the prompt, and return the last position's logits."""
        self._state = []
        self._key = self._first_key
        return self._take_outputs(self._run_prompt())

    def pick(self, logits: Any, greedy: bool) -> Any:
        """Return the next token of each sequence as a column: a drawn one if the case samples, or the likeliest."""
        if greedy or not self._sample:
            return self._argmax(logits).block_until_ready()
        tokens, self._key = self._sample(logits, self._key)
        return tokens.block_until_ready()

    def step(self, tokens: Any) -> Any:
        """Write one token of each sequence into the cache, and return the next logits."""
        return self._take_outputs(self._step(tokens, *self._state))

    def _take_outputs(self, outputs: Any) -> Any:
        """Keep a program's position and cache for the next step, and return its logits once they are ready."""
        logits, *self._state = outputs
        return logits.block_until_ready()  # all of a program's outputs become ready together

    def cache_bytes(self) -> int:
        """Return the bytes of the cached keys and values."""
        return sum(array.nbytes for array in self._state[1:])


def load(case: Case, artifact: Artifact, inputs: dict[str, Any]) -> Decoder:
    """Load the compiled programs, and return their decoder on the prompt `inputs`."""
    import numpy

    device = running.device_of(case)
    steps = _Steps(case, artifact.data, device)
    setup = Setup({**running.facts_of(case, device, steps.dtype), "kv_cache": "static"})
    runner = running.runner_of(case, device, tuple, setup)

    def on_prompt(prompt: dict[str, Any]) -> Decoder:
        """Move the shared steps to this prompt, and return them as a decoder."""
        steps.use_prompt(prompt["input_ids"])
        return Decoder(
            prefill=steps.prefill,
            pick=steps.pick,
            step=steps.step,
            to_numpy=lambda logits: numpy.asarray(logits).astype("float32"),
            cache_bytes=steps.cache_bytes,
            runner=runner,
            on_prompt=on_prompt,
            force=lambda tokens: steps.step(steps.to_device(tokens)),
        )

    return on_prompt(inputs)
