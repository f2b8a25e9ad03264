"""onnxruntime-genai's own generator, with its own cache and sampler."""

from __future__ import annotations

import json
import time
from collections import Counter
from typing import Any

import numpy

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
    config = genai_folder.read_config(program.function)
    graph = onnx_graph.read_graph(program.function / config["decoder"]["filename"])
    past = next((value for value in graph.input if value.name.startswith("past")), None)
    kept = past and onnx_graph.numpy_dtype(past.type.tensor_type.elem_type)
    dtype = kept.name if kept is not None and "float" in kept.name else onnx_graph.float_type(graph)
    if case.dtype not in (None, dtype):
        raise Unsupported(f"{case.model} computes in {dtype}. Leave --dtype out, or build it again.")
    bits = Counter(
        a.i for node in graph.node if node.op_type == "MatMulNBits" for a in node.attribute if a.name == "bits"
    )
    decoder = config["decoder"]
    sizes = [2, decoder["num_hidden_layers"], decoder.get("num_key_value_heads", 0), decoder.get("head_size", 0)]
    data = {
        "folder": str(program.function),
        "vocabulary": config["vocab_size"],
        "token_bytes": int(numpy.prod(sizes)) * (0 if kept is None else kept.itemsize),
    }
    facts = {
        "dtype": dtype,
        "engine": "onnxruntime-genai",
        **({"quantize": f"int{bits.most_common()[0][0]}"} if bits else {}),
    }
    return Artifact(data, Setup(facts, weight_bytes=onnx_graph.weight_bytes(graph)))


def _model(case: Case, data: dict[str, Any], gpu: int | None) -> Any:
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
    model = {
        "eos_token_id": data["vocabulary"] - 1,
        "decoder": {"session_options": {"intra_op_num_threads": case.threads}},
    }
    config.overlay(json.dumps({"model": model}))
    config.clear_providers()
    if gpu is not None:
        config.append_provider("cuda")
        given = {"device_id": gpu, "use_tf32": int(case.matmul_precision == "high"), **case.provider_option}
        for name, value in given.items():
            config.set_provider_option("cuda", name, str(value))
    return genai.Model(config)


class _Steps:
    def __init__(self, case: Case, model: Any, prompt: Any) -> None:
        import onnxruntime_genai as genai

        assert case.new_tokens
        self._model, self._prompt, self._new = model, prompt.astype("int32"), genai.Generator
        self.length = prompt.shape[1] + case.new_tokens
        search = {"batch_size": len(prompt), "max_length": self.length, "min_length": self.length, "num_beams": 1}
        search.update({"past_present_share_buffer": case.kv_cache == "static"} if case.kv_cache else {})
        drawing = {"top_k": case.top_k or 0, "top_p": case.top_p or 1.0, "temperature": case.temperature or 1.0}
        self._params = {greedy: genai.GeneratorParams(model) for greedy in (False, True)}
        for greedy, params in self._params.items():
            params.set_search_options(**search, repetition_penalty=1.0, do_sample=False)
            if not greedy and not is_greedy(case):
                params.set_search_options(do_sample=True, random_seed=case.seed or 0, **drawing)
        self.static = bool(self._params[True].get_search_options()["past_present_share_buffer"])
        self._generator: Any = None

    def prefill(self, greedy: bool) -> Any:
        self._generator = None  # two caches would count in the peak
        self._generator = self._new(self._model, self._params[greedy])
        self._generator.append_tokens(self._prompt)
        return self.step(None)

    def pick(self, logits: Any, greedy: bool) -> Any:
        self._generator.generate_next_token()
        return self._generator.get_next_tokens()

    def step(self, tokens: Any) -> Any:
        """Asking for the logits runs the model and waits for it, which leaves `pick` only the sampling."""
        return self._generator.get_logits()[:, -1]

    def force(self, tokens: Any) -> Any:
        self._generator.append_tokens(tokens.astype("int32"))
        return self.step(None)


def load(case: Case, artifact: Artifact, inputs: dict[str, Any]) -> Decoder:
    gpu = gpu_index(case.device or ("cuda" if case.provider == "cuda" else None))
    import onnxruntime_genai  # noqa: F401 - its import is no part of compile

    started = time.perf_counter()
    model = _model(case, artifact.data, gpu)
    seconds = time.perf_counter() - started
    steps = _Steps(case, model, inputs["input_ids"])
    on_gpu = gpu is not None and model.device_type.lower() == "cuda"
    facts = {
        "device": f"cuda:{gpu}" if on_gpu else "cpu",
        "provider": "cuda" if on_gpu else "cpu",
        "threads": case.threads,
        "matmul_precision": (case.matmul_precision or "highest") if on_gpu else "highest",
        "kv_cache": "static" if steps.static else "dynamic",
    }
    held = artifact.data["token_bytes"] * len(inputs["input_ids"]) * (steps.length - (not steps.static))
    runner = Runner(tuple, Setup(facts, {"compile": seconds}), device=device_at_index((gpu or 0) if on_gpu else None))

    def decoder(steps: _Steps) -> Decoder:
        return Decoder(
            steps.prefill, steps.pick, steps.step, lambda logits: logits.astype("float32"), lambda: held or None,
            runner, lambda prompt: decoder(_Steps(case, model, prompt["input_ids"])), steps.force,
        )  # fmt: skip

    return decoder(steps)
