"""How much of a torch model was really quantised, and what that does to its output."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from infermeter.errors import Unsupported
from infermeter.exchange.tensors import is_torch_tensor, leaves
from infermeter.models import is_module
from infermeter.runtimes import Setup
from infermeter.text.digits import rough_percent
from infermeter.workloads import Job
from infermeter.workloads.building import Built, build

_MOST = 0.5


def is_wanted(job: Job) -> bool:
    case = job.case
    return case.runtime != "onnxruntime" and bool(case.quantize not in (None, "none") or case.quantization_config)


def _output(built: Built) -> Any:
    import torch

    from infermeter.runtimes import torch as eager

    runner = eager.start(built.case, built.program)
    with runner.context():
        found = [each for _, each in leaves(runner.call()) if is_torch_tensor(each) and each.is_floating_point()]
        return torch.cat([each.detach().double().cpu().flatten() for each in found]) if found else None


def _plain_weights(module: Any) -> dict[str, int]:
    import torch

    kinds = (torch.nn.Parameter, torch.Tensor)
    weights = module.named_parameters(remove_duplicate=False)
    return {name: w.numel() for name, w in weights if type(w) in kinds and w.is_floating_point() and w.itemsize > 1}


def survey(job: Job, make: Any = None) -> Setup:
    """It builds the model twice, and so belongs in a process that is never timed."""
    job = replace(job, case=replace(job.case, train=False, train_mode=False))  # dropout would pass for error
    plain = replace(job.case, quantize=None, quantization_config={}, ranks=None)
    loaded = None if job.case.quantization_config else job.loaded
    reference = build(replace(job, case=plain, loaded=loaded), False, make)
    if not is_module(reference.program.function):
        raise Unsupported("Only a torch.nn.Module can be quantised. Return (module, inputs).")
    expected, before = _output(reference), _plain_weights(reference.program.function)
    del reference
    # An adapter has changed the loaded model already.
    built = build(replace(job, loaded=job.loaded if job.live or not job.case.peft else None), False, make)
    after, got = _plain_weights(built.program.function), _output(built)
    share = sum(count for name, count in before.items() if name not in after) / (sum(before.values()) or 1)
    if not share:
        raise Unsupported("No weight was quantised: the scheme takes torch.nn.Linear layers, and found none to take.")
    told = (
        f"Only {rough_percent(share)} of the weights were quantised. The rest are embeddings, or layers of other types."
    )
    setup = Setup(readings={"quantized_share": share}, findings={"partly_quantized": told} if share < _MOST else {})
    if expected is None or got is None or got.shape != expected.shape or not expected.norm():
        return setup.merged(Setup(reasons={"quantization_error": "the model gives no floating output to compare"}))
    return setup.merged(Setup(readings={"quantization_error": float((got - expected).norm() / expected.norm())}))
