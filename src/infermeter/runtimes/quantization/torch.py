"""Quantising a torch module through torchao, and what that does to its weights and its output."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from infermeter.errors import Unsupported, needed
from infermeter.exchange.tensors import is_torch_tensor, leaves
from infermeter.models import Program, is_module
from infermeter.models.layer_names import kept_in_float, modules_in
from infermeter.runtimes import Runner, Setup
from infermeter.runtimes import torch as eager
from infermeter.runtimes.quantization import all_kept, with_share
from infermeter.spec.case import Case


def quantize(case: Case, module: Any) -> None:
    ao, on_gpu = needed("torchao.quantization"), str(case.device).startswith("cuda")
    if on_gpu and case.quantize == "weight-int4" and eager.main_dtype(list(module.parameters())) != "bfloat16":
        raise Unsupported("On a GPU, torch's int4 kernel takes bfloat16 only. Add --dtype bfloat16.")
    # Its default packing needs a further package.
    tiled = partial(ao.Int4WeightOnlyConfig, int4_packing_format="tile_packed_to_4d")
    configs: dict[Any, Callable[[], Any]] = {
        "dynamic-int8": ao.Int8DynamicActivationInt8WeightConfig,
        "weight-int8": ao.Int8WeightOnlyConfig,
        "weight-int4": tiled if on_gpu else partial(ao.IntxWeightOnlyConfig, torch.int4),
    }
    paths = kept_in_float(case.keep_float, modules_in(module)) if case.keep_float else ()
    kept = {id(module.get_submodule(path)) for path in paths}  # one module may have several paths
    is_linear, precision = needed("torchao.quantization.quant_api")._is_linear, eager.matmul_precision()
    ao.quantize_(
        module.to(case.device) if case.device else module,
        configs[case.quantize](),
        lambda each, path: is_linear(each, path) and id(each) not in kept,
    )
    torch.set_float32_matmul_precision(precision)  # torchao turns TF32 on, which the other side would not have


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
        return _error(torch.load(kept), _output(runner)).merged(runner.audit() if runner.audit else Setup())

    return replace(runner, audit=audit)
