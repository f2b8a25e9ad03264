"""Builds the engines of ONNX Runtime's TensorRT provider, and keeps them in the cache."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from infermeter.core.exchange.cache import Cache, versions
from infermeter.core.spec.case import Case
from infermeter.core.spec.setup import Setup
from infermeter.devices.cuda.driver import describe_gpu, gpu_index
from infermeter.runtimes.converters.onnx.export import OnnxModel
from infermeter.runtimes.onnxruntime import options, survey


class _TensorRtDidNotStart(Exception):
    """Carries the profile of a session without TensorRT. That is not cached, as installing it changes no cache key."""


def build_engines(
    case: Case, model: OnnxModel, data: dict[str, Any], inputs: dict[str, Any], cache: Cache
) -> tuple[dict[str, Any], Setup]:
    """Build or find the model's TensorRT engines. Return `data` with their folder and a profile added, and the setup.

    TensorRT takes minutes, so it builds once, under the cache's lock, and the workers only read.
    """
    providers = options.providers(case)
    key = {
        "model": model.key(),
        "shapes": [array.shape for array in inputs.values()],
        "ranges": data["ranges"],
        "options": [providers, case.optimization, case.session_option, case.matmul_precision],
        "gpu": describe_gpu(gpu_index(case.device) or 0).uuid,
        **versions("onnxruntime-gpu", "tensorrt", "tensorrt-cu12", "tensorrt-cu13"),
    }

    def build(folder: Path) -> dict[str, Any]:
        """Open and profile a session, which makes TensorRT write its engines to `folder`."""
        profile = survey.profile_session(case, {**data, "engines": str(folder)}, inputs, cache.staging)
        if options.TENSORRT not in profile["providers"]:
            raise _TensorRtDidNotStart(profile)
        return profile

    try:
        entry = cache.obtain("tensorrt", key, f"{case.model} as TensorRT engines", build)
    except _TensorRtDidNotStart as failure:
        return {**data, "survey": failure.args[0]}, model.setup
    setup = replace(
        model.setup,
        phases={**model.setup.phases, "compile": entry.data["seconds"]},
        cached={**model.setup.cached, "compile": entry.hit},
    )
    return {**data, "engines": str(entry.folder), "survey": entry.data}, setup
