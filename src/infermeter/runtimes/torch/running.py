"""PyTorch, eager, in inference mode."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from infermeter.core.exchange.tensors import map_tensors
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Profiled
from infermeter.core.spec.setup import Setup
from infermeter.devices.cuda import gpu
from infermeter.devices.torch_devices import device_at, place_in_use, place_named
from infermeter.runtimes.runner import Runner, tensor_inputs
from infermeter.sources.program import Inputs, Program, is_module, module_weights

IMPORTS = ("torch",)


def start(
    case: Case,
    program: Program,
    transform: Callable[[Any], Any] = lambda function: function,
    device: Any = None,
    inferring: bool = True,
) -> Runner:
    """`device` is where the program is known to run. Unless it is `inferring`, it may need gradients."""
    weights = list(module_weights(program.function)) if is_module(program.function) else []
    tensors = [*weights, *filter(torch.is_tensor, tensor_inputs(program).values())]
    placed = next((each.device for each in tensors if each.device.type != "cpu"), None)
    device = place_named(case.device) if case.device else device or placed or _unplaced(weights)
    if device.type == "cuda":
        gpu.make_current(device)
    sent = _send_weights(program.function, weights, device) if weights and case.device else Setup()
    program, setup = _send_inputs(program, device) if case.device else (program, Setup())
    setup = sent.merged(setup)
    # A model may be spread over several GPUs.
    spread = {each.device for each in tensors if each.device.type == "cuda"} if not case.device else set()
    devices = [device, *sorted(spread - {device}, key=str)]
    hardware = device_at(*devices)
    hardware.reset_peak_memory()

    @contextmanager
    def context() -> Iterator[None]:
        with (
            threads(case.threads),
            precision(case.matmul_precision, device),
            nullcontext() if case.train or case.train_mode else _evaluating(program.function),
            autocast(case.autocast, device),
            torch.inference_mode() if inferring else nullcontext(),
        ):
            yield

    with context():
        facts = {
            "dtype": main_dtype(weights or tensors),
            "device": str(device),
            "threads": torch.get_num_threads(),
            "matmul_precision": matmul_precision() if device.type == "cuda" else "highest",
        }
        facts.update({"inter_op_threads": torch.get_num_interop_threads()} if case.inter_op_threads else {})
        facts.update({"device_uuids": [device_at(each).uuid for each in devices]} if devices[1:] else {})
    weight_bytes = sum(map(_stored_bytes, weights)) if weights else None
    timed = replace(program, function=transform(program.function))

    def call_on(inputs: Inputs) -> Callable[[], Any]:
        return hardware.waiting(timed.bound(hardware.waiting(partial(move, inputs, device))()))

    runner = Runner(
        hardware.waiting(timed.bound()),
        setup.merged(Setup(facts, weight_bytes=weight_bytes)),
        device=hardware,
        context=context,
        audit=auditor(case, program.bound(), device),
        call_on=call_on,
        profile=partial(_profile, program.function, device),
    )
    return runner if device.type == "cpu" else replace(runner, to_host=partial(move, device="cpu"))


def _profile(*arguments: Any) -> Profiled:
    from infermeter.runtimes.torch.profiling import profile

    return profile(*arguments)


def _stored_bytes(tensor: Any) -> int:
    """A quantised or sharded tensor has the shape and dtype of the one that it stands for."""
    if not hasattr(tensor, "__tensor_flatten__"):
        return int(tensor.numel() * tensor.element_size())
    parts = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
    return sum(_stored_bytes(part) for part in parts if torch.is_tensor(part))


def autocast(dtype: str | None, device: Any) -> Any:
    return torch.autocast(device.type, getattr(torch, dtype)) if dtype else nullcontext()


def auditor(case: Case, call: Callable[[], Any], device: Any) -> Callable[[], Setup]:
    """torch turns autocast off with no more than a warning, and a model may have nothing that it applies to."""

    def audit() -> Setup:
        from infermeter.workloads.op.worker.dispatched import Watcher

        lowered = []

        class Lowered(Watcher):
            def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
                output = operator(*args, **(kwargs or {}))
                lowered.append(str(getattr(output, "dtype", "")) == f"torch.{case.autocast}")
                return output

        with autocast(case.autocast, device), Lowered():
            call()
        told = f"No operator ran in {case.autocast}, so --autocast did nothing. Check that {device.type} has it."
        return Setup({"autocast_operators": sum(lowered)}, findings={} if any(lowered) else {"not_applied": told})

    return audit if case.autocast else Setup


def _unplaced(weights: list[Any]) -> Any:
    """A module whose weights are on the host runs there, whatever else its process has on a GPU."""
    return torch.device("cpu") if weights else place_in_use()


def move(value: Any, device: Any) -> Any:
    return map_tensors(value, lambda each: each.to(device) if torch.is_tensor(each) else each)


def _send_weights(module: Any, weights: list[Any], device: Any) -> Setup:
    travels = any(each.device != device for each in weights)
    device_at(device).waiting(partial(torch.zeros, 1, device=device))()  # opening the device is no part of it
    start = time.perf_counter()
    device_at(device).waiting(partial(module.to, device))()
    return Setup(phases={"weight_transfer": time.perf_counter() - start} if travels else {})


def _send_inputs(program: Program, device: Any) -> tuple[Program, Setup]:
    send = device_at(device).waiting(partial(move, (program.args, program.kwargs), device))
    travels = any(torch.is_tensor(each) and each.device != device for each in tensor_inputs(program).values())
    args, kwargs = send()  # the first copy also pays for the allocator's start
    program = replace(program, args=args, kwargs=kwargs)
    if not travels:
        return program, Setup()
    start = time.perf_counter()
    send()
    return program, Setup(phases={"input_transfer": time.perf_counter() - start})


def main_dtype(tensors: list[Any]) -> str | None:
    """The floating type that most of the elements have."""
    elements: Counter[str] = Counter()
    for each in tensors:
        if each.is_floating_point():
            elements[str(each.dtype).removeprefix("torch.")] += each.numel()
    return max(elements, key=elements.__getitem__, default=None)


# In a live comparison the sides share a process with each other and with the user, so each setting
# is put back after the block.


@contextmanager
def threads(count: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    if count is None or count == before:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def precision(level: str | None, device: Any) -> Iterator[None]:
    """By default torch lets cuDNN's convolutions use TF32, though not its matrix products."""
    if device.type != "cuda":
        yield
        return
    cudnn = torch.backends.cudnn
    before = matmul_precision(), cudnn.conv.fp32_precision == "tf32" if hasattr(cudnn, "conv") else cudnn.allow_tf32
    wanted = level or before[0]
    _set_precision(wanted, wanted != "highest")
    try:
        yield
    finally:
        _set_precision(*before)


def matmul_precision() -> str:
    try:
        return str(torch.get_float32_matmul_precision())
    except RuntimeError:  # torch refuses to tell once `fp32_precision`, its newer setting, has been used
        return "high" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "highest"


def _set_precision(products: str, tf32_in_cudnn: bool) -> None:
    """In both of torch's ways, which must agree."""
    torch.set_float32_matmul_precision(products)
    cudnn = torch.backends.cudnn
    cudnn.allow_tf32 = tf32_in_cudnn
    if hasattr(cudnn, "conv"):
        cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "tf32" if tf32_in_cudnn else "ieee"


@contextmanager
def _evaluating(function: Any) -> Iterator[None]:
    """By the flags alone, so that a live module can be put back exactly."""
    changed = (
        [module for module in function.modules() if getattr(module, "training", False)] if is_module(function) else []
    )
    for module in changed:
        module.training = False
    try:
        yield
    finally:
        for module in changed:
            module.training = True
