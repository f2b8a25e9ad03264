"""Quantising a torch module through torchao, and what that does to its weights and its output."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from infermeter.core.exchange.tensors import is_torch_tensor, leaves
from infermeter.core.spec.case import Case
from infermeter.core.spec.setup import Setup
from infermeter.errors import Unsupported, import_optional
from infermeter.runtimes.quantization import nothing_left_to_quantize, report_quantized_share
from infermeter.runtimes.runner import Runner
from infermeter.runtimes.torch import running as eager
from infermeter.sources.layer_names import kept_in_float, modules_in
from infermeter.sources.program import Program, is_module

#: For each scheme, torchao's config class and its arguments. int4 has groups of 32, as on the other runtimes, and the
#: one packing that needs no further package.
_TORCHAO_CONFIGS: dict[str, tuple[str, dict[str, Any]]] = {
    "dynamic-int8": ("Int8DynamicActivationInt8WeightConfig", {}),
    "weight-int8": ("Int8WeightOnlyConfig", {}),
    "weight-int4": ("Int4WeightOnlyConfig", {"group_size": 32, "int4_packing_format": "tile_packed_to_4d"}),
}


def torchao_config(scheme: str) -> tuple[str, dict[str, Any]]:
    """Return the name of the class in `torchao.quantization` that configures a scheme, and its arguments."""
    class_name, arguments = _TORCHAO_CONFIGS[scheme]
    # Otherwise torchao turns on Inductor's autotuning for the whole process, which the other side would not have.
    return class_name, {**arguments, "set_inductor_config": False}


def _check_int4_support(case: Case, module: Any) -> None:
    """Raise `Unsupported` unless the module runs in bfloat16 on a CUDA GPU, as torch's int4 kernel requires."""
    weights = list(module.parameters())
    on_gpu = case.device.startswith("cuda") if case.device else any(weight.is_cuda for weight in weights)
    if not on_gpu:
        raise Unsupported(
            "torchao has a stable kernel for packed int4 weights only on a CUDA GPU. "
            "Use --runtime onnxruntime or openvino, or --quantize weight-int8."
        )
    if eager.main_dtype(weights) != "bfloat16":
        raise Unsupported("On a GPU, torch's int4 kernel takes bfloat16 only. Add --dtype bfloat16.")


def quantize(case: Case, module: Any) -> None:
    """Quantise the module's linear layers in place, but for those that `--keep-float` names."""
    torchao = import_optional("torchao.quantization")
    if case.quantize == "weight-int4":
        _check_int4_support(case, module)
    class_name, arguments = torchao_config(str(case.quantize))
    kept_paths = kept_in_float(case.keep_float, modules_in(module)) if case.keep_float else ()
    kept_ids = {id(module.get_submodule(path)) for path in kept_paths}  # one module may have several paths
    is_linear = import_optional("torchao.quantization.quant_api")._is_linear

    def should_quantize(layer: Any, path: str) -> bool:
        return is_linear(layer, path) and id(layer) not in kept_ids

    if case.device:
        module = module.to(case.device)
    config = getattr(torchao, class_name)(**arguments)
    torchao.quantize_(module, config, should_quantize)


def survey(case: Case, build: Callable[[Case], Program], float_output_path: Path | None = None) -> Setup:
    """Build the model in float and quantised. Report the share of weights quantised, and the error of the output.

    It builds the model twice, and so belongs in a process that is never timed. A compiler changes the error, and
    compiling here would fill its cache. So for a compiled case the float output is saved to `float_output_path`, and
    the worker measures the error later.
    """
    case = replace(case, train=False, train_mode=False)  # dropout would pass for error
    reference = build(replace(case, quantize=None, quantization_config={}, ranks=None))
    if not is_module(reference.function):
        raise Unsupported("Only a torch.nn.Module can be quantised. Return (module, inputs).")
    float_output = _flat_float_output(eager.start(case, reference))
    float_weight_counts = _float_weight_counts(reference.function)
    del reference

    program = build(case)
    share = _quantized_share(float_weight_counts, program.function)
    if not share and case.keep_float:
        raise nothing_left_to_quantize(case)
    if not share:
        raise Unsupported("No weight was quantised: the scheme takes torch.nn.Linear layers, and found none to take.")
    setup = report_quantized_share(case, share)
    if case.runtime in (None, "torch"):
        quantized_output = _flat_float_output(eager.start(case, program))
        return setup.merged(_report_relative_error(float_output, quantized_output))
    if not float_output_path:
        return setup.merged(Setup(reasons={"quantization_error": "compiled, it is measured only by a plain run"}))
    float_output_path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(float_output, float_output_path)
    return setup


def with_own_error(runner: Runner, float_output_path: Path) -> Runner:
    """Return the runner with an audit that also measures its quantisation error against a saved float output.

    The audit comes after the timing. The output was saved by the pass that built the model in float.
    """

    def audit() -> Setup:
        error = _report_relative_error(torch.load(float_output_path), _flat_float_output(runner))
        return error.merged(runner.audit())

    return replace(runner, audit=audit)


def _flat_float_output(runner: Runner) -> Any:
    """Make one call, and return all its floating-point outputs as one float64 vector, or None if it has none."""
    with runner.context():
        tensors = [leaf for _, leaf in leaves(runner.call()) if is_torch_tensor(leaf) and leaf.is_floating_point()]
        if not tensors:
            return None
        return torch.cat([tensor.detach().double().cpu().flatten() for tensor in tensors])


def _float_weight_counts(module: Any) -> dict[str, int]:
    """Return the number of elements of each parameter that is not quantised, by name."""
    counts = {}
    for name, weight in module.named_parameters(remove_duplicate=False):
        is_plain_tensor = type(weight) in (torch.nn.Parameter, torch.Tensor)  # a quantised weight is of a subclass
        if is_plain_tensor and weight.is_floating_point() and weight.itemsize > 1:
            counts[name] = weight.numel()
    return counts


def _quantized_share(float_weight_counts: dict[str, int], quantized_module: Any) -> float:
    """Return the share of the float model's weights that are no longer in float in the quantised module."""
    still_in_float = _float_weight_counts(quantized_module)
    quantized_count = sum(count for name, count in float_weight_counts.items() if name not in still_in_float)
    total_count = sum(float_weight_counts.values())
    return quantized_count / total_count if total_count else 0.0


def _report_relative_error(expected: Any, actual: Any) -> Setup:
    """Report the relative L2 distance between two output vectors as `quantization_error`, or why there is none."""
    if expected is None or actual is None or actual.shape != expected.shape or not expected.norm():
        return Setup(reasons={"quantization_error": "the model gives no floating output to compare"})
    return Setup(readings={"quantization_error": float((actual - expected).norm() / expected.norm())})
