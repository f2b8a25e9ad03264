"""Generates with onnxruntime-genai's own generator, which has its own cache and sampler."""

from __future__ import annotations

import json
import time
from collections import Counter
from typing import Any

from infermeter.core.exchange.cache import Cache
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Artifact
from infermeter.core.spec.setup import Setup
from infermeter.devices.cuda.driver import device_at_index, gpu_index
from infermeter.errors import Unsupported
from infermeter.runtimes.decoder import Decoder, is_greedy
from infermeter.runtimes.runner import Runner
from infermeter.sources.onnx import genai_folder
from infermeter.sources.onnx import graph as onnx_graph
from infermeter.sources.program import Program


def convert(case: Case, program: Program, cache: Cache) -> Artifact:
    """Read a genai folder's dtype, quantisation and sizes. The folder is already an export, so nothing is written."""
    folder = program.function
    config = genai_folder.read_config(folder)
    graph = onnx_graph.read_graph(folder / config["decoder"]["filename"])
    cache_dtype = _cache_dtype(graph)
    has_float_cache = cache_dtype is not None and "float" in cache_dtype.name
    dtype = cache_dtype.name if has_float_cache else onnx_graph.float_type(graph)
    if case.dtype not in (None, dtype):
        raise Unsupported(f"{case.model} computes in {dtype}. Leave --dtype out, or build it again.")
    data = {
        "folder": str(folder),
        "vocabulary": config["vocab_size"],
        "token_bytes": _cache_bytes_per_token(config["decoder"], cache_dtype),
    }
    facts = {"dtype": dtype, "engine": "onnxruntime-genai"}
    if (bits := _commonest_weight_bits(graph)) is not None:
        facts["quantize"] = f"int{bits}"
    return Artifact(data, Setup(facts, weight_bytes=onnx_graph.weight_bytes(graph)))


def _cache_dtype(graph: Any) -> Any:
    """Return the NumPy dtype of a graph's past keys and values, or None if it takes none."""
    past = next((value for value in graph.input if value.name.startswith("past")), None)
    return None if past is None else onnx_graph.numpy_dtype(past.type.tensor_type.elem_type)


def _cache_bytes_per_token(decoder_config: dict[str, Any], cache_dtype: Any) -> int:
    """Return the bytes of one token's keys and values in all layers, or 0 if the folder does not tell."""
    if cache_dtype is None:
        return 0
    layer_elements = 2 * decoder_config.get("num_key_value_heads", 0) * decoder_config.get("head_size", 0)
    return int(decoder_config["num_hidden_layers"] * layer_elements * cache_dtype.itemsize)


def _commonest_weight_bits(graph: Any) -> int | None:
    """Return the bits of a weight in most of a graph's quantised products, or None if it has no such product."""
    products = (node for node in graph.node if node.op_type == "MatMulNBits")
    counts = Counter(attribute.i for node in products for attribute in node.attribute if attribute.name == "bits")
    return counts.most_common(1)[0][0] if counts else None


def _open_model(case: Case, data: dict[str, Any], gpu: int | None) -> Any:
    """Load a genai folder on the CPU or on this GPU, with the case's threads and provider options."""
    import onnxruntime_genai as genai

    genai.disable_telemetry_events()
    if case.provider not in (None, "cpu", "cuda"):
        raise Unsupported("a genai folder runs on the cpu or cuda provider. Use --device.")
    if gpu is None and case.provider_option:
        raise Unsupported("the cpu provider ignores --provider-option. Leave it out.")
    if gpu is not None and not genai.is_cuda_available():
        raise Unsupported("this onnxruntime-genai has no CUDA. Install onnxruntime-genai-cuda in its place.")
    config = genai.Config(data["folder"])
    # It can go on only by never picking its end-of-text token. So that role goes to one that is seldom picked.
    overrides = {
        "eos_token_id": data["vocabulary"] - 1,
        "decoder": {"session_options": {"intra_op_num_threads": case.threads}},
    }
    config.overlay(json.dumps({"model": overrides}))
    config.clear_providers()
    if gpu is not None:
        config.append_provider("cuda")
        options = {"device_id": gpu, "use_tf32": int(case.matmul_precision == "high"), **case.provider_option}
        for name, value in options.items():
            config.set_provider_option("cuda", name, str(value))
    return genai.Model(config)


class _Steps:
    """The steps of generations from one prompt. Each generation has a genai `Generator` of its own."""

    def __init__(self, case: Case, model: Any, prompt: Any) -> None:
        import onnxruntime_genai as genai

        assert case.new_tokens
        self._model = model
        self._prompt = prompt.astype("int32")
        self._new_generator = genai.Generator
        self._generator: Any = None
        self.max_length = prompt.shape[1] + case.new_tokens
        self._greedy_params = self._make_params(case)
        self._case_params = self._make_params(case)
        if not is_greedy(case):
            self._case_params.set_search_options(
                do_sample=True,
                random_seed=case.seed or 0,
                top_k=case.top_k or 0,
                top_p=case.top_p or 1.0,
                temperature=case.temperature or 1.0,
            )
        self.is_static = bool(self._greedy_params.get_search_options()["past_present_share_buffer"])

    def _make_params(self, case: Case) -> Any:
        """Return genai's parameters for a greedy generation of exactly the case's length, with its kind of cache."""
        import onnxruntime_genai as genai

        search = {"batch_size": len(self._prompt), "max_length": self.max_length, "min_length": self.max_length}
        if case.kv_cache:
            search["past_present_share_buffer"] = case.kv_cache == "static"
        params = genai.GeneratorParams(self._model)
        params.set_search_options(**search, num_beams=1, repetition_penalty=1.0, do_sample=False)
        return params

    def prefill(self, greedy: bool) -> Any:
        """Start a new generator on the prompt, and return the last position's logits."""
        self._generator = None  # two caches would count in the peak
        self._generator = self._new_generator(self._model, self._greedy_params if greedy else self._case_params)
        self._generator.append_tokens(self._prompt)
        return self.step(None)

    def pick(self, logits: Any, greedy: bool) -> Any:
        """Have the generator pick from its own logits, and return the token of each sequence."""
        self._generator.generate_next_token()
        return self._generator.get_next_tokens()

    def step(self, tokens: Any) -> Any:
        """Return the logits after the tokens that the generator holds already.

        Asking for them runs the model and waits for it, which leaves `pick` only the sampling.
        """
        return self._generator.get_logits()[:, -1]

    def force(self, tokens: Any) -> Any:
        """Append tokens that the generator did not pick, and return the logits after them."""
        self._generator.append_tokens(tokens.astype("int32"))
        return self.step(None)


def load(case: Case, artifact: Artifact, inputs: dict[str, Any]) -> Decoder:
    """Load a genai folder, and return its decoder on the prompt `inputs`."""
    gpu = gpu_index(case.device or ("cuda" if case.provider == "cuda" else None))
    import onnxruntime_genai  # noqa: F401 - its import is no part of compile

    started = time.perf_counter()
    model = _open_model(case, artifact.data, gpu)
    load_seconds = time.perf_counter() - started
    first_steps = _Steps(case, model, inputs["input_ids"])
    is_on_gpu = gpu is not None and model.device_type.lower() == "cuda"
    facts = {
        "device": f"cuda:{gpu}" if is_on_gpu else "cpu",
        "provider": "cuda" if is_on_gpu else "cpu",
        "threads": case.threads,
        "matmul_precision": (case.matmul_precision or "highest") if is_on_gpu else "highest",
        "kv_cache": "static" if first_steps.is_static else "dynamic",
    }
    # A dynamic cache never holds the last token, which is picked and not run.
    cached_length = first_steps.max_length if first_steps.is_static else first_steps.max_length - 1
    cache_bytes = artifact.data["token_bytes"] * len(inputs["input_ids"]) * cached_length
    runner = Runner(tuple, Setup(facts, {"compile": load_seconds}), device=device_at_index(gpu if is_on_gpu else None))

    def as_decoder(steps: _Steps) -> Decoder:
        return Decoder(
            prefill=steps.prefill,
            pick=steps.pick,
            step=steps.step,
            to_numpy=lambda logits: logits.astype("float32"),
            cache_bytes=lambda: cache_bytes or None,
            runner=runner,
            on_prompt=lambda prompt: as_decoder(_Steps(case, model, prompt["input_ids"])),
            force=steps.force,
        )

    return as_decoder(first_steps)
