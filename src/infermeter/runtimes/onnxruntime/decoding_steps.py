"""Runs the steps of a generation on ONNX Runtime's sessions.

A `graph` here is the description that `decoder_file.describe` gives of a decoder's inputs and outputs.
"""

from __future__ import annotations

from typing import Any

import numpy

from infermeter.core.spec.case import Case
from infermeter.runtimes.decoder import cache_kind, is_greedy
from infermeter.runtimes.onnxruntime import binding
from infermeter.runtimes.onnxruntime.token_sampling import sample

NO_STATIC_CACHE = (
    "only a graph with GroupQueryAttention can keep a static cache, such as onnxruntime-genai's builder makes."
)


def cache_kind_of_graph(case: Case, graph: dict[str, Any]) -> str:
    """Return `static` or `dynamic` for a graph's cache, or raise `Unsupported` if it cannot keep the asked kind."""
    if not graph["in_place"]:
        return cache_kind(case, "dynamic", why=NO_STATIC_CACHE)
    if case.io_binding == "off":
        return cache_kind(case, "dynamic", why="a static cache needs --io-binding.")
    return cache_kind(case, "static", "dynamic")


def token_feeds(graph: dict[str, Any], tokens: Any, past_length: int) -> dict[str, Any]:
    """Return a graph's inputs besides the cache, for these tokens after `past_length` earlier ones."""
    batch, token_count = tokens.shape
    feeds = {
        "input_ids": tokens,
        "attention_mask": numpy.ones((batch, past_length + token_count), "int64"),
        "position_ids": numpy.arange(past_length, past_length + token_count)[None].repeat(batch, 0),
        "use_cache_branch": numpy.array([past_length > 0]),
    }
    dtypes = graph["types"]
    return {name: numpy.ascontiguousarray(array, dtypes[name]) for name, array in feeds.items() if name in dtypes}


def empty_cache(graph: dict[str, Any], batch: int, length: int) -> dict[str, Any]:
    """Return zeros for each of a graph's past keys and values, with room for `length` tokens."""
    if _uses_bfloat16(graph):
        import ml_dtypes  # noqa: F401 - it teaches NumPy the name
    return {
        name: numpy.zeros((batch, head_count, length, head_size), graph["types"][name])
        for name, (head_count, head_size) in graph["heads"].items()
    }


def _uses_bfloat16(graph: dict[str, Any]) -> bool:
    """Return whether any input of a graph is in bfloat16."""
    return "bfloat16" in graph["types"].values()


class Encoder:
    """Runs the encoder's graph on one prompt. Its outputs stay as they are for a whole generation."""

    def __init__(self, session: Any, prompt: dict[str, Any]) -> None:
        self._session = session
        self._prompt = {value.name: numpy.ascontiguousarray(prompt[value.name]) for value in session.get_inputs()}
        self._output_names = [value.name for value in session.get_outputs()]
        #: The bytes of the keys and values for cross-attention, which are all its outputs but the first.
        self.cache_bytes = 0

    def run_to_arrays(self) -> dict[str, Any]:
        """Run the encoder, and return its outputs as NumPy arrays, by the step's names for them."""
        outputs = self._session.run(None, self._prompt)
        self.cache_bytes = sum(array.nbytes for array in outputs[1:])
        return _by_step_input(outputs)

    def run_on_device(self, device: tuple[str, int]) -> dict[str, Any]:
        """Run the encoder, and return its outputs as values on this device, by the step's names for them."""
        self._binding = self._session.io_binding()  # it is kept, as the outputs live in it
        for name, array in self._prompt.items():
            self._binding.bind_ortvalue_input(name, binding.as_value(array, None))
        for name in self._output_names:
            self._binding.bind_output(name, *device)
        self._session.run_with_iobinding(self._binding)
        self._binding.synchronize_outputs()
        outputs = self._binding.get_outputs()
        self.cache_bytes = sum(value.tensor_size_in_bytes() for value in list(outputs)[1:])
        return _by_step_input(outputs)


def _by_step_input(encoder_outputs: Any) -> dict[str, Any]:
    """Return the encoder's outputs by the names of the inputs through which the step's graph takes them."""
    return {f"encoded.{index}": output for index, output in enumerate(encoder_outputs)}


class Steps:
    """The steps of generations from one prompt.

    With an I/O binding the cache stays on the device. The logits come to the host, where NumPy picks.
    """

    def __init__(
        self, case: Case, session: Any, graph: dict[str, Any], prompt: Any, gpu: int | None, encoder: Encoder | None
    ) -> None:
        assert case.new_tokens
        self._case = case
        self._session = session
        self._graph = graph
        self._prompt = prompt
        self._encoder = encoder
        self._device = ("cpu", 0) if gpu is None else ("cuda", gpu)
        self._is_sampling = not is_greedy(case)
        self._is_bfloat16 = _uses_bfloat16(graph)
        self.is_static = cache_kind_of_graph(case, graph) == "static"
        self.uses_binding = case.io_binding != "off" or self._is_bfloat16
        #: For each past input, the name of the present output that takes its place in the next step.
        self._presents: dict[str, str] = graph["presents"]
        self._output_names = [graph["logits"], *self._presents.values()]
        self._final_length = prompt.shape[1] + case.new_tokens - 1
        #: The cache that a generation starts from, as arrays and as ONNX Runtime's values.
        self._empty_arrays = empty_cache(graph, len(prompt), self._final_length if self.is_static else 0)
        cache_gpu = gpu if self.is_static else None
        self._empty_values = {name: binding.as_value(array, cache_gpu) for name, array in self._empty_arrays.items()}
        self._encoded: dict[str, Any] = {}
        self._past: list[Any] = []
        self._past_length = 0
        self._binding = session.io_binding()
        self._binding.bind_output(graph["logits"], "cpu")  # outputs are listed in the order of their first binding
        if self.is_static:
            for name, value in self._empty_values.items():
                self._binding.bind_ortvalue_input(name, value)
                self._binding.bind_ortvalue_output(self._presents[name], value)

    def prefill(self, greedy: bool) -> Any:
        """Reset the cache and the random draws, run any encoder and the prompt, and return the last logits."""
        self._generator = numpy.random.default_rng(self._case.seed or 0)
        self._past = list((self._empty_values if self.uses_binding else self._empty_arrays).values())
        self._past_length = 0
        if self._encoder:
            self._encode(self._encoder)
        return self.step(self._prompt)

    def _encode(self, encoder: Encoder) -> None:
        """Run the encoder, and keep those of its outputs that the step's graph takes."""
        outputs = encoder.run_on_device(self._device) if self.uses_binding else encoder.run_to_arrays()
        self._encoded = {name: output for name, output in outputs.items() if name in self._graph["types"]}
        if self.uses_binding:
            for name, value in self._encoded.items():
                self._binding.bind_ortvalue_input(name, value)

    def pick(self, logits: Any, greedy: bool) -> Any:
        """Return the next token of each sequence as a column: a drawn one if the case samples, or the likeliest."""
        if self._is_sampling and not greedy:
            return sample(logits, self._case, self._generator)
        return logits.argmax(1)[:, None]

    def step(self, tokens: Any) -> Any:
        """Run the graph on these tokens after the cached ones, and return the last position's logits."""
        feeds = token_feeds(self._graph, tokens, self._past_length)
        self._past_length += tokens.shape[1]
        if self.uses_binding:
            logits = self._run_with_binding(feeds)
        else:
            feeds.update(zip(self._presents, self._past), **self._encoded)
            logits, *self._past = self._session.run(self._output_names, feeds)
        return logits if logits.ndim == 2 else logits[:, -1]

    def _run_with_binding(self, feeds: dict[str, Any]) -> Any:
        """Run the graph through the I/O binding, which leaves the cache on the device, and return the logits."""
        io_binding = self._binding
        for name, array in feeds.items():
            io_binding.bind_cpu_input(name, array)
        if not self.is_static:
            # The last outputs live in the binding, so all become inputs before any is bound anew.
            for name, value in zip(self._presents, self._past):
                io_binding.bind_ortvalue_input(name, value)
            for name in self._presents.values():
                io_binding.bind_output(name, *self._device)
        io_binding.bind_output(self._output_names[0], "cpu")
        self._session.run_with_iobinding(io_binding)
        io_binding.synchronize_outputs()
        logits, *self._past = io_binding.get_outputs()
        return binding.as_array(logits).astype("float32") if self._is_bfloat16 else logits.numpy()

    def cache_bytes(self) -> int:
        """Return the bytes of the keys and values at the end of a generation, with those of any encoder."""
        total_bytes = self._encoder.cache_bytes if self._encoder else 0
        for array in self._empty_arrays.values():
            batch, head_count, _, head_size = array.shape
            total_bytes += array.itemsize * batch * head_count * self._final_length * head_size
        return total_bytes
