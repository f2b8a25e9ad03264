"""A case's options in ONNX Runtime's terms."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from infermeter.core.spec.case import Case
from infermeter.errors import UsageError, suggestion

_SUFFIX = "ExecutionProvider"
CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"
NVIDIA = (CUDA, TENSORRT)

_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
# Compilers fold some names into the code, where a search of the library does not find them whole.
_CONFIG_ENTRIES = (
    "ep.share_ep_contexts",
    "mlas.enable_gemm_fastmath_arm64_bfloat16",
    "session.disable_prepacking",
    "session.inter_op.allow_spinning",
    "session.intra_op.allow_spinning",
    "session.intra_op_thread_affinities",
    "session.model_external_initializers_file_folder_path",
    "session.set_denormal_as_zero",
)


def wants_gpu(case: Case) -> bool:
    return (case.device or "").startswith("cuda") or (case.provider or "").lower().startswith(("cuda", "tensorrt"))


def providers(case: Case) -> list[tuple[str, dict[str, str]]]:
    """The wanted provider with its options, then those that take the nodes that it leaves."""
    kind, _, index = (case.device or "").partition(":")
    name = _full_name(case.provider) if case.provider else CUDA if kind == "cuda" else CPU
    if kind and (kind == "cuda") != (name in NVIDIA):
        remedy = "Use --device cuda." if name in NVIDIA else "Use --provider cuda or tensorrt."
        raise UsageError(f"--provider {case.provider} does not run on --device {case.device}. {remedy}")
    # Providers parse `True` and `False`, and not all of them parse `1` or `true`.
    given = {option: str(value) for option, value in case.provider_option.items()}
    if name == CPU:
        if given:
            raise UsageError("the cpu provider ignores --provider-option. Use --session-option, or another provider.")
        return [(CPU, {})]
    if name not in NVIDIA:
        return [(name, given), (CPU, {})]
    if "device_id" in given:
        raise UsageError(f"--provider-option device_id is set by the device. Use --device cuda:{given['device_id']}.")
    device = {"device_id": index or "0"}
    cuda = {**device, "use_tf32": "1" if case.matmul_precision == "high" else "0"}
    if name == CUDA:
        return [(CUDA, {**cuda, **given}), (CPU, {})]
    return [(TENSORRT, {**device, **given}), (CUDA, cuda), (CPU, {})]


def short_name(provider: str) -> str:
    return provider.removesuffix(_SUFFIX).lower()


def session_options(case: Case, sizes: dict[str, int]) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = case.threads
    options.inter_op_num_threads = case.inter_op_threads or 1
    modes = onnxruntime.ExecutionMode  # in sequence, it would ignore those threads
    options.execution_mode = modes.ORT_PARALLEL if options.inter_op_num_threads > 1 else modes.ORT_SEQUENTIAL
    level = _LEVELS[case.optimization or "all"]
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    # With known sizes, shape arithmetic is folded away and memory is planned once.
    for symbol, size in sizes.items():
        options.add_free_dimension_override_by_name(symbol, size)
    for name, value in case.session_option.items():
        if "." in name:
            options.add_session_config_entry(name, str(int(value) if isinstance(value, bool) else value))
        else:
            _set_attribute(options, name, value)
    return options


def read_back(session: Any) -> dict[str, Any]:
    settings = session.get_session_options()
    level = next((name for name, own in _LEVELS.items() if own == settings.graph_optimization_level.name), None)
    return {"optimization": level, "inter_op_threads": settings.inter_op_num_threads}


def check_session_options(case: Case) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    attributes = [name for name, member in vars(type(options)).items() if isinstance(member, property)]
    # ONNX Runtime takes any dotted name, and silently ignores one that it does not know.
    entries = _config_entries() if any("." in name for name in case.session_option) else set()
    entries -= {f"session.{name}" for name in attributes}
    for name, value in case.session_option.items():
        if name in attributes:
            _set_attribute(options, name, value)
        elif name not in entries and not name.startswith("ep."):
            known = [*attributes, *(entries or _CONFIG_ENTRIES)]
            raise UsageError(f"ONNX Runtime has no session option {name}. {suggestion(name, known)}")


def _full_name(name: str) -> str:
    import onnxruntime

    known = {short_name(provider): provider for provider in onnxruntime.get_all_providers()}
    short = name.lower().removesuffix(_SUFFIX.lower())
    if short not in known:
        raise UsageError(f"ONNX Runtime has no provider {name}. {suggestion(short, known)}")
    return str(known[short])


def _set_attribute(options: Any, name: str, value: Any) -> None:
    kind = type(getattr(options, name))
    if members := getattr(kind, "__members__", None):
        if not isinstance(value, str) or value not in members:
            raise UsageError(f"{value} is no value for {name}. {suggestion(str(value), members)}")
        value = members[value]
    elif kind is bool and str(value).lower() in ("true", "false", "0", "1"):
        value = str(value).lower() in ("true", "1")
    elif kind is str:
        value = str(value)
    elif kind is not int or type(value) is not int or abs(value) >= 2**31:
        wanted = "true or false" if kind is bool else "a whole number"
        raise UsageError(f"--session-option {name} takes {wanted}, not {value}.")
    setattr(options, name, value)


def _config_entries() -> set[str]:
    """The library has no call that lists them, and each release adds some. But it holds their names."""
    import onnxruntime

    names = set(_CONFIG_ENTRIES)
    for library in Path(onnxruntime.__file__).parent.glob("capi/onnxruntime_pybind11_state*"):
        content = library.read_bytes()
        for prefix in (b"session", b"optimization", b"mlas"):
            names.update(name.decode() for name in re.findall(prefix + rb"\.[a-z0-9_.]+(?=\0)", content))
    return names
