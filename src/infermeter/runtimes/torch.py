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

from infermeter.case import Case
from infermeter.errors import Unsupported
from infermeter.models import Program, is_module, module_weights
from infermeter.runtimes import Runner, Setup, tensor_inputs
from infermeter.runtimes.python import bound
from infermeter.tensors import map_tensors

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
    device = device_named(case.device) if case.device else device or placed or device_in_use()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if weights and case.device:
        program.function.to(device)
    program, setup = _send_inputs(program, device) if case.device else (program, Setup())
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)

    @contextmanager
    def context() -> Iterator[None]:
        with (
            threads(case.threads),
            precision(case.matmul_precision, device),
            _evaluating(program.function),
            torch.inference_mode() if inferring else nullcontext(),
        ):
            yield

    with context():
        facts = {
            "dtype": main_dtype(weights or tensors),
            "device": str(device),
            "threads": torch.get_num_threads(),
            "matmul_precision": torch.get_float32_matmul_precision() if device.type == "cuda" else "highest",
        }
    weight_bytes = sum(each.numel() * each.element_size() for each in weights) if weights else None
    runner = Runner(
        waiting(bound(replace(program, function=transform(program.function))), device),
        setup.merged(Setup(facts, weight_bytes=weight_bytes)),
        device_peaks=partial(device_peaks, device),
        device_uuid=device_uuid(device),
        context=context,
    )
    return runner if device.type == "cpu" else replace(runner, to_host=partial(move, device="cpu"))


def device_named(name: str) -> Any:
    device = torch.device(name)
    if device.type != "cuda":
        return device
    if not torch.cuda.is_available():
        cause = "sees no GPU" if torch.version.cuda or torch.version.hip else "is a build without CUDA"
        raise Unsupported(f"torch {torch.__version__} {cause}. Use --device cpu, or see infermeter doctor.")
    if (device.index or 0) >= torch.cuda.device_count():
        raise Unsupported(f"There is no {name}. Use cuda:0 to cuda:{torch.cuda.device_count() - 1}.")
    return torch.device("cuda", device.index or 0)


def device_in_use() -> Any:
    """Where a callable that we cannot see into may have queued work."""
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_initialized() else torch.device("cpu")


def move(value: Any, device: Any) -> Any:
    return map_tensors(value, lambda each: each.to(device) if torch.is_tensor(each) else each)


def _send_inputs(program: Program, device: Any) -> tuple[Program, Setup]:
    send = waiting(partial(move, (program.args, program.kwargs), device), device)
    travels = any(torch.is_tensor(each) and each.device != device for each in tensor_inputs(program).values())
    args, kwargs = send()  # the first copy also pays for the allocator's start
    program = replace(program, args=args, kwargs=kwargs)
    if not travels:
        return program, Setup()
    start = time.perf_counter()
    send()
    return program, Setup(phases={"input_transfer": time.perf_counter() - start})


def waiting(call: Callable[[], Any], device: Any) -> Callable[[], Any]:
    if device.type == "cpu":
        return call
    wait = partial(torch.cuda.synchronize, device) if device.type == "cuda" else torch.accelerator.synchronize

    def call_and_wait() -> Any:
        result = call()
        wait()
        return result

    return call_and_wait


def device_peaks(device: Any) -> dict[str, int]:
    if device.type != "cuda":
        return {}
    return {
        "allocated": torch.cuda.max_memory_allocated(device),
        "reserved": torch.cuda.max_memory_reserved(device),
    }


def device_uuid(device: Any) -> str | None:
    return f"GPU-{torch.cuda.get_device_properties(device).uuid}" if device.type == "cuda" else None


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
    before = torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32
    wanted = level or before[0]
    torch.set_float32_matmul_precision(wanted)
    torch.backends.cudnn.allow_tf32 = wanted != "highest"
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before[0])
        torch.backends.cudnn.allow_tf32 = before[1]


@contextmanager
def _evaluating(function: Any) -> Iterator[None]:
    training = [module for module in function.modules() if module.training] if is_module(function) else []
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True
