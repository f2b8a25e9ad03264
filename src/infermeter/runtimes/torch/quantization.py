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
from infermeter.errors import Unsupported, needed
from infermeter.runtimes.quantization import all_kept, with_share
from infermeter.runtimes.runner import Runner
from infermeter.runtimes.torch import running as eager
from infermeter.sources.layer_names import kept_in_float, modules_in
from infermeter.sources.program import Program, is_module

#: For each scheme, torchao's config class and its arguments. int4 has groups of 32, as on the other runtimes, and the
#: one packing that needs no further package.
_CONFIGS: dict[str, tuple[str, dict[str, Any]]] = {
    "dynamic-int8": ("Int8DynamicActivationInt8WeightConfig", {}),
    "weight-int8": ("Int8WeightOnlyConfig", {}),
    "weight-int4": ("Int4WeightOnlyConfig", {"group_size": 32, "int4_packing_format": "tile_packed_to_4d"}),
}


def torchao_config(scheme: str) -> tuple[str, dict[str, Any]]:
    """Return the name of the class in `torchao.quantization` that configures a scheme, and its arguments."""
    name, arguments = _CONFIGS[scheme]
    # Otherwise torchao turns on Inductor's autotuning for the whole process, which the other side would not have.
    return name, {**arguments, "set_inductor_config": False}


def _check_int4(case: Case, module: Any) -> None:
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
    torchao = needed("torchao.quantization")
    if case.quantize == "weight-int4":
        _check_int4(case, module)
    name, arguments = torchao_config(str(case.quantize))
    paths = kept_in_float(case.keep_float, modules_in(module)) if case.keep_float else ()
    kept = {id(module.get_submodule(path)) for path in paths}  # one module may have several paths
    is_linear = needed("torchao.quantization.quant_api")._is_linear
    torchao.quantize_(
        module.to(case.device) if case.device else module,
        getattr(torchao, name)(**arguments),
        lambda layer, path: is_linear(layer, path) and id(layer) not in kept,
    )


def _output(runner: Runner) -> Any:
    with runner.context():
        found = [each for _, each in leaves(runner.call()) if is_torch_tensor(each) and each.is_floating_point()]
        return torch.cat([each.detach().double().cpu().flatten() for each in found]) if found else None


def _plain_weights(module: Any) -> dict[str, int]:
    kinds = (torch.nn.Parameter, torch.Tensor)
    weights = module.named_parameters(remove_duplicate=False)
    return {name: w.numel() for name, w in weights if type(w) in kinds and w.is_floating_point() and w.itemsize > 1}


def survey(case: Case, build: Callable[[Case], Program], for_later: Path | None = None) -> Setup:
    """It builds the model twice, and so belongs in a process that is never timed.

    A compiler changes the error, and compiling here would fill its cache. So the float output is kept `for_later`.
    """
    case = replace(case, train=False, train_mode=False)  # dropout would pass for error
    reference = build(replace(case, quantize=None, quantization_config={}, ranks=None))
    if not is_module(reference.function):
        raise Unsupported("Only a torch.nn.Module can be quantised. Return (module, inputs).")
    expected, before = _output(eager.start(case, reference)), _plain_weights(reference.function)
    del reference
    program = build(case)
    after = _plain_weights(program.function)
    share = sum(count for name, count in before.items() if name not in after) / (sum(before.values()) or 1)
    if not share and case.keep_float:
        raise all_kept(case)
    if not share:
        raise Unsupported("No weight was quantised: the scheme takes torch.nn.Linear layers, and found none to take.")
    setup = with_share(case, share)
    if case.runtime in (None, "torch"):
        return setup.merged(_error(expected, _output(eager.start(case, program))))
    if not for_later:
        return setup.merged(Setup(reasons={"quantization_error": "compiled, it is measured only by a plain run"}))
    for_later.parent.mkdir(parents=True, exist_ok=True)
    torch.save(expected, for_later)
    return setup


def _error(expected: Any, got: Any) -> Setup:
    if expected is None or got is None or got.shape != expected.shape or not expected.norm():
        return Setup(reasons={"quantization_error": "the model gives no floating output to compare"})
    return Setup(readings={"quantization_error": float((got - expected).norm() / expected.norm())})


def with_own_error(runner: Runner, kept: Path) -> Runner:
    """Measures it after the timing, against the output that `survey` kept."""

    def audit() -> Setup:
        return _error(torch.load(kept), _output(runner)).merged(runner.audit())

    return replace(runner, audit=audit)
