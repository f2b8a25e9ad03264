"""Creating a session, and reading back what it really uses."""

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
_TENSORRT_TYPES = {"float16": "trt_fp16_enable", "bfloat16": "trt_bf16_enable"}
_HOST_PROVIDERS = (options.CPU, "DnnlExecutionProvider", "XnnpackExecutionProvider")
_REFUSALS = re.compile(
    r"Could not find an implementation for .*|Type Error: .*|\S+ is not a registered function/op"
    r"|No Op registered for .*|Unsupported model IR version.*|Opset \d+ is under development"
    r"|no CUDA-capable device is detected|CUDA driver version is insufficient[\w ]*"
)


def create(case: Case, data: dict[str, Any], profile: Path | None = None) -> Any:
    import onnxruntime

    providers = options.providers(case)
    wanted, given = providers[0]
    if wanted == options.TENSORRT:
        providers[0] = (wanted, {**_tensorrt_defaults(case, data), **given})
        if case.matmul_precision != "high":
            os.environ[_TF32_SWITCH] = "0"
    if wanted in options.NVIDIA:
        # Without torch in the process, nothing else finds the CUDA libraries that pip installed.
        onnxruntime.preload_dlls()
    settings = options.session_options(case, data["sizes"])
    if profile:
        settings.enable_profiling = True
        settings.profile_file_prefix = str(profile)
    try:
        # Otherwise an error, out of memory included, is printed and the CPU takes over.
        session = onnxruntime.InferenceSession(data["path"], settings, providers, enable_fallback=False)
    except Exception as error:
        refusal = _REFUSALS.search(str(error))
        if refusal is None:
            raise
        held = f"this {data['dtype']} model" if data["dtype"] else "this model"
        raise Unsupported(
            f"{wanted} cannot run {held}: {refusal[0][:300].rstrip('. ')}. Try another dtype, provider or runtime."
        ) from error
    session.disable_fallback()
    return session


def gpu_index(session: Any, provider: str) -> int | None:
    return int(session.get_provider_options()[provider]["device_id"]) if provider in options.NVIDIA else None


def facts(session: Any, provider: str) -> dict[str, Any]:
    """The device, threads and precision of a session whose work is done by `provider`."""
    gpu = gpu_index(session, provider)
    settings = session.get_session_options()
    found = {"threads": settings.intra_op_num_threads or None}
    if gpu is not None:
        allowed = provider == options.TENSORRT or session.get_provider_options()[provider]["use_tf32"] == "1"
        tf32 = allowed and os.environ.get(_TF32_SWITCH) != "0"
        return {**found, "device": f"cuda:{gpu}", "matmul_precision": "high" if tf32 else "highest"}
    if provider in _HOST_PROVIDERS:
        return {**found, "device": "cpu", "matmul_precision": "highest"}
    # Such a provider picks its own hardware and precision, and does not tell.
    return {**found, "device": options.short_name(provider)}


def _tensorrt_defaults(case: Case, data: dict[str, Any]) -> dict[str, str]:
    defaults: dict[str, str] = {}
    if "engines" in data:
        defaults.update(trt_engine_cache_enable="True", trt_engine_cache_path=data["engines"])
    # Without a profile that covers them all, it builds a new engine whenever a larger input comes.
    for bound, end in (("min", 0), ("opt", 1), ("max", 1)) if data.get("ranges") else ():
        shapes = (f"{name}:{'x'.join(str(axis[end]) for axis in axes)}" for name, axes in data["ranges"].items())
        defaults[f"trt_profile_{bound}_shapes"] = ",".join(shapes)
    if data["dtype"] in _TENSORRT_TYPES:
        defaults[_TENSORRT_TYPES[data["dtype"]]] = "True"
    if case.quantize == "static-int8":
        defaults["trt_int8_enable"] = "True"
    return defaults
