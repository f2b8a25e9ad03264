"""Creates an ONNX Runtime session, and reads back what it really uses."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from infermeter.core.spec.case import Case
from infermeter.errors import Unsupported
from infermeter.runtimes.onnxruntime import options

# TensorRT allows TF32 by default, and its provider has no option against that.
_TF32_SWITCH = "NVIDIA_TF32_OVERRIDE"
_TENSORRT_OPTION_BY_DTYPE = {"float16": "trt_fp16_enable", "bfloat16": "trt_bf16_enable"}
_HOST_PROVIDERS = (options.CPU, "DnnlExecutionProvider", "XnnpackExecutionProvider")
#: The errors by which ONNX Runtime says that it cannot run a model here, as against having failed.
_UNSUPPORTED_MODEL_ERROR = re.compile(
    r"Could not find an implementation for .*|Type Error: .*|\S+ is not a registered function/op"
    r"|No Op registered for .*|Unsupported model IR version.*|Opset \d+ is under development"
    r"|no CUDA-capable device is detected|CUDA driver version is insufficient[\w ]*"
)
_MAX_CAUSE_CHARACTERS = 300


def create(case: Case, data: dict[str, Any], profile: Path | None = None) -> Any:
    """Return an `InferenceSession` for an artifact's `data`, with the case's providers and options.

    With `profile`, the session profiles its calls into a file whose path starts with that.
    """
    import onnxruntime

    providers = options.providers(case)
    provider, provider_options = providers[0]
    if provider == options.TENSORRT:
        providers[0] = (provider, {**_tensorrt_defaults(case, data), **provider_options})
        if case.matmul_precision != "high":
            os.environ[_TF32_SWITCH] = "0"
    if provider in options.NVIDIA:
        # Without torch in the process, nothing else finds the CUDA libraries that pip installed.
        onnxruntime.preload_dlls()
    session_options = options.session_options(case, data["sizes"])
    if profile:
        session_options.enable_profiling = True
        session_options.profile_file_prefix = str(profile)
    try:
        # With the fallback on, an error, out of memory included, is printed and the CPU takes over.
        session = onnxruntime.InferenceSession(data["path"], session_options, providers, enable_fallback=False)
    except Exception as error:
        refusal = _UNSUPPORTED_MODEL_ERROR.search(str(error))
        if refusal is None:
            raise
        model = f"this {data['dtype']} model" if data["dtype"] else "this model"
        cause = refusal[0][:_MAX_CAUSE_CHARACTERS].rstrip(". ")
        raise Unsupported(f"{provider} cannot run {model}: {cause}. Try another dtype, provider or runtime.") from error
    session.disable_fallback()
    return session


def gpu_index(session: Any, provider: str) -> int | None:
    """Return the index of the GPU that a session's provider runs on, or None if it is not an NVIDIA provider."""
    if provider not in options.NVIDIA:
        return None
    return int(session.get_provider_options()[provider]["device_id"])


def read_facts(session: Any, provider: str) -> dict[str, Any]:
    """Return the device, threads and precision of a session whose work is done by `provider`."""
    gpu = gpu_index(session, provider)
    facts = {"threads": session.get_session_options().intra_op_num_threads or None}
    if gpu is not None:
        facts["device"] = f"cuda:{gpu}"
        facts["matmul_precision"] = "high" if _uses_tf32(session, provider) else "highest"
    elif provider in _HOST_PROVIDERS:
        facts["device"] = "cpu"
        facts["matmul_precision"] = "highest"
    else:
        # Such a provider picks its own hardware and precision, and does not report them.
        facts["device"] = options.short_name(provider)
    return facts


def _uses_tf32(session: Any, provider: str) -> bool:
    """Return whether a session's CUDA or TensorRT provider may compute float32 products in TF32."""
    provider_allows = provider == options.TENSORRT or session.get_provider_options()[provider]["use_tf32"] == "1"
    return provider_allows and os.environ.get(_TF32_SWITCH) != "0"


def _tensorrt_defaults(case: Case, data: dict[str, Any]) -> dict[str, str]:
    """Return the TensorRT provider options that a model needs: its engine cache, its shape ranges and its types."""
    defaults: dict[str, str] = {}
    if "engines" in data:
        defaults["trt_engine_cache_enable"] = "True"
        defaults["trt_engine_cache_path"] = data["engines"]
    if data.get("ranges"):
        # Without a profile that covers all the shapes, it builds a new engine whenever a larger input comes.
        smallest_shapes = {name: [low for low, _ in axes] for name, axes in data["ranges"].items()}
        largest_shapes = {name: [high for _, high in axes] for name, axes in data["ranges"].items()}
        defaults["trt_profile_min_shapes"] = _format_tensorrt_shapes(smallest_shapes)
        defaults["trt_profile_opt_shapes"] = _format_tensorrt_shapes(largest_shapes)
        defaults["trt_profile_max_shapes"] = _format_tensorrt_shapes(largest_shapes)
    if data["dtype"] in _TENSORRT_OPTION_BY_DTYPE:
        defaults[_TENSORRT_OPTION_BY_DTYPE[data["dtype"]]] = "True"
    if case.quantize == "static-int8":
        defaults["trt_int8_enable"] = "True"
    return defaults


def _format_tensorrt_shapes(shapes: dict[str, list[int]]) -> str:
    """Return input shapes as TensorRT's options take them, such as `ids:1x128,mask:1x128`."""
    return ",".join(f"{name}:{'x'.join(map(str, shape))}" for name, shape in shapes.items())
