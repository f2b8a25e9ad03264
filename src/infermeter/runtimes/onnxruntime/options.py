"""Translates a case's options into ONNX Runtime's providers and session options, and checks them."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from infermeter.core.spec.case import Case
from infermeter.errors import UsageError, suggestion

_PROVIDER_SUFFIX = "ExecutionProvider"
CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"
NVIDIA = (CUDA, TENSORRT)

#: The ONNX domain of ONNX Runtime's own operators, such as a fused attention.
CONTRIB_DOMAIN = "com.microsoft"

#: ONNX Runtime's name for each value of `--optimization`.
_OPTIMIZATION_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
#: Session config entries that a search of the library can miss, because compilers fold their names into the code.
_INLINED_CONFIG_ENTRIES = (
    "ep.share_ep_contexts",
    "mlas.enable_gemm_fastmath_arm64_bfloat16",
    "session.disable_prepacking",
    "session.inter_op.allow_spinning",
    "session.intra_op.allow_spinning",
    "session.intra_op_thread_affinities",
    "session.model_external_initializers_file_folder_path",
    "session.set_denormal_as_zero",
)
_INT32_LIMIT = 2**31


def wants_gpu(case: Case) -> bool:
    """Return whether the case asks for an NVIDIA GPU, by its device or by its provider."""
    device = case.device or ""
    provider = (case.provider or "").lower()
    return device.startswith("cuda") or provider.startswith(("cuda", "tensorrt"))


def providers(case: Case) -> list[tuple[str, dict[str, str]]]:
    """Return the session's providers with their options: the wanted one, then those that take the nodes it leaves."""
    device_kind, _, device_index = (case.device or "").partition(":")
    provider = _choose_provider(case, device_kind)
    # Providers parse `True` and `False`, and not all of them parse `1` or `true`.
    user_options = {option: str(value) for option, value in case.provider_option.items()}
    if provider == CPU:
        if user_options:
            raise UsageError("the cpu provider ignores --provider-option. Use --session-option, or another provider.")
        return [(CPU, {})]
    if provider not in NVIDIA:
        return [(provider, user_options), (CPU, {})]
    if "device_id" in user_options:
        raise UsageError(
            f"--provider-option device_id is set by the device. Use --device cuda:{user_options['device_id']}."
        )
    device_options = {"device_id": device_index or "0"}
    cuda_options = {**device_options, "use_tf32": "1" if case.matmul_precision == "high" else "0"}
    if provider == CUDA:
        return [(CUDA, {**cuda_options, **user_options}), (CPU, {})]
    return [(TENSORRT, {**device_options, **user_options}), (CUDA, cuda_options), (CPU, {})]


def wanted_provider(case: Case) -> str:
    """Return the full name of the execution provider that the case asks for."""
    provider, _ = providers(case)[0]
    return provider


def _choose_provider(case: Case, device_kind: str) -> str:
    """Return the provider that the case names, or else its device's. Refuse one that does not run on that device."""
    if case.provider:
        provider = _full_name(case.provider)
    elif device_kind == "cuda":
        provider = CUDA
    else:
        provider = CPU
    needs_gpu = provider in NVIDIA
    if device_kind and needs_gpu != (device_kind == "cuda"):
        remedy = "Use --device cuda." if needs_gpu else "Use --provider cuda or tensorrt."
        raise UsageError(f"--provider {case.provider} does not run on --device {case.device}. {remedy}")
    return provider


def short_name(provider: str) -> str:
    """Return a provider's name as `--provider` takes it, such as `cuda` for `CUDAExecutionProvider`."""
    return provider.removesuffix(_PROVIDER_SUFFIX).lower()


def _full_name(name: str) -> str:
    """Return ONNX Runtime's name for a value of `--provider`, which may be short or full and in any letter case."""
    import onnxruntime

    full_names = {short_name(provider): provider for provider in onnxruntime.get_all_providers()}
    wanted = name.lower().removesuffix(_PROVIDER_SUFFIX.lower())
    if wanted not in full_names:
        raise UsageError(f"ONNX Runtime has no provider {name}. {suggestion(wanted, full_names)}")
    return str(full_names[wanted])


def session_options(case: Case, symbol_sizes: dict[str, int]) -> Any:
    """Return the `SessionOptions` for a case. `symbol_sizes` fixes the sizes of the model's symbolic axes."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = case.threads
    options.inter_op_num_threads = case.inter_op_threads or 1
    if options.inter_op_num_threads > 1:  # sequential execution would ignore those threads
        options.execution_mode = onnxruntime.ExecutionMode.ORT_PARALLEL
    else:
        options.execution_mode = onnxruntime.ExecutionMode.ORT_SEQUENTIAL
    level = _OPTIMIZATION_LEVELS[case.optimization or "all"]
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    # With known sizes, shape arithmetic is folded away and memory is planned once.
    for symbol, size in symbol_sizes.items():
        options.add_free_dimension_override_by_name(symbol, size)
    for name, value in case.session_option.items():
        if "." in name:
            text = str(int(value)) if isinstance(value, bool) else str(value)
            options.add_session_config_entry(name, text)
        else:
            _set_attribute(options, name, value)
    return options


def read_back(session: Any) -> dict[str, Any]:
    """Return the optimisation level and the inter-op threads that a session really has, by the case's field names."""
    options = session.get_session_options()
    our_level_names = {level: name for name, level in _OPTIMIZATION_LEVELS.items()}
    return {
        "optimization": our_level_names.get(options.graph_optimization_level.name),
        "inter_op_threads": options.inter_op_num_threads,
    }


def check_session_options(case: Case) -> None:
    """Raise `UsageError` for a `--session-option` that ONNX Runtime does not have, or whose value has a wrong type."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    attributes = [name for name, member in vars(type(options)).items() if isinstance(member, property)]
    # ONNX Runtime takes any dotted name, and silently ignores one that it does not know.
    has_dotted_name = any("." in name for name in case.session_option)
    config_entries = _config_entry_names() if has_dotted_name else set()
    config_entries -= {f"session.{name}" for name in attributes}
    for name, value in case.session_option.items():
        if name in attributes:
            _set_attribute(options, name, value)
        elif name not in config_entries and not name.startswith("ep."):
            valid_names = [*attributes, *(config_entries or _INLINED_CONFIG_ENTRIES)]
            raise UsageError(f"ONNX Runtime has no session option {name}. {suggestion(name, valid_names)}")


def _set_attribute(options: Any, name: str, value: Any) -> None:
    """Set an attribute of a `SessionOptions`, converting the value to its type. Raise `UsageError` if that fails."""
    attribute_type = type(getattr(options, name))
    enum_members = getattr(attribute_type, "__members__", None)
    if enum_members:
        if not isinstance(value, str) or value not in enum_members:
            raise UsageError(f"{value} is no value for {name}. {suggestion(str(value), enum_members)}")
        value = enum_members[value]
    elif attribute_type is bool:
        if str(value).lower() not in ("true", "false", "0", "1"):
            raise UsageError(f"--session-option {name} takes true or false, not {value}.")
        value = str(value).lower() in ("true", "1")
    elif attribute_type is str:
        value = str(value)
    elif attribute_type is not int or type(value) is not int or abs(value) >= _INT32_LIMIT:
        raise UsageError(f"--session-option {name} takes a whole number, not {value}.")
    setattr(options, name, value)


def _config_entry_names() -> set[str]:
    """Return the names of the session config entries that the installed ONNX Runtime knows, by searching its binary.

    The library has no call that lists them, and each release adds some.
    """
    import onnxruntime

    names = set(_INLINED_CONFIG_ENTRIES)
    for library in Path(onnxruntime.__file__).parent.glob("capi/onnxruntime_pybind11_state*"):
        content = library.read_bytes()
        for prefix in (b"session", b"optimization", b"mlas"):
            names.update(name.decode() for name in re.findall(prefix + rb"\.[a-z0-9_.]+(?=\0)", content))
    return names
