"""Runs a program in eager PyTorch, in inference mode."""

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
from infermeter.runtimes.torch import settings
from infermeter.runtimes.torch.settings import autocast as autocast
from infermeter.sources.program import Inputs, Program, is_module, module_weights

IMPORTS = ("torch",)


def start(
    case: Case,
    program: Program,
    transform: Callable[[Any], Any] = lambda function: function,
    device: Any = None,
    inferring: bool = True,
) -> Runner:
    """Return a runner that calls the program in torch, after moving it to the case's device if the case names one.

    `transform` wraps the function that is timed, as a compiler does. `device` is the `torch.device` on which the
    program is known to run. Without `inferring`, inference mode stays off, so the program may use gradients.
    """
    weights = list(module_weights(program.function)) if is_module(program.function) else []
    tensors = [*weights, *filter(torch.is_tensor, tensor_inputs(program).values())]
    place = _choose_place(case, device, weights, tensors)
    if place.type == "cuda":
        gpu.make_current(place)
    if case.device:
        program, transfers = _send_program(program, weights, place)
        places = [place]
    else:
        transfers = Setup()
        places = [place, *_other_gpus(tensors, place)]
    hardware = device_at(*places)
    hardware.reset_peak_memory()

    context = partial(_call_settings, case, program.function, place, inferring)
    with context():
        facts = _read_facts(case, main_dtype(weights or tensors), places)
    weight_bytes = sum(map(_stored_bytes, weights)) if weights else None
    timed_program = replace(program, function=transform(program.function))

    def call_on(inputs: Inputs) -> Callable[[], Any]:
        send_inputs = hardware.waiting(partial(move, inputs, place))
        return hardware.waiting(timed_program.bound(send_inputs()))

    runner = Runner(
        call=hardware.waiting(timed_program.bound()),
        setup=transfers.merged(Setup(facts, weight_bytes=weight_bytes)),
        device=hardware,
        context=context,
        audit=auditor(case, program.bound(), place),
        call_on=call_on,
        profile=partial(_profile, program.function, place),
    )
    if place.type == "cpu":
        return runner
    return replace(runner, to_host=partial(move, device="cpu"), can_read_on_device=True)


def _choose_place(case: Case, known_place: Any, weights: list[Any], tensors: list[Any]) -> Any:
    """Return the `torch.device` to run on: the case's, or else the known one, or else where the tensors are."""
    if case.device:
        return place_named(case.device)
    if known_place:
        return known_place
    for tensor in tensors:
        if tensor.device.type != "cpu":
            return tensor.device
    if weights:
        # A module whose weights are on the host runs there, whatever else its process has on a GPU.
        return torch.device("cpu")
    return place_in_use()


def _other_gpus(tensors: list[Any], place: Any) -> list[Any]:
    """Return the GPUs other than `place` that hold any of the tensors, since a model may be spread over several."""
    gpus = {tensor.device for tensor in tensors if tensor.device.type == "cuda"}
    return sorted(gpus - {place}, key=str)


@contextmanager
def _call_settings(case: Case, function: Any, place: Any, inferring: bool) -> Iterator[None]:
    """Apply the case's threads, precision, eval mode, autocast and inference mode for a block of calls."""
    keeps_training_mode = case.train or case.train_mode
    with (
        settings.threads(case.threads),
        settings.precision(case.matmul_precision, place),
        nullcontext() if keeps_training_mode else settings.eval_mode(function),
        settings.autocast(case.autocast, place),
        torch.inference_mode() if inferring else nullcontext(),
    ):
        yield


def _read_facts(case: Case, dtype: str | None, places: list[Any]) -> dict[str, Any]:
    """Return the dtype, device, threads and precision that are in effect now. The first place is the main one."""
    main_place = places[0]
    facts = {
        "dtype": dtype,
        "device": str(main_place),
        "threads": torch.get_num_threads(),
        "matmul_precision": settings.matmul_precision() if main_place.type == "cuda" else "highest",
    }
    if case.inter_op_threads:
        facts["inter_op_threads"] = torch.get_num_interop_threads()
    if len(places) > 1:
        facts["device_uuids"] = [device_at(place).uuid for place in places]
    return facts


def main_dtype(tensors: list[Any]) -> str | None:
    """Return the name of the floating-point type that most of the tensors' elements have, or None if none has one."""
    element_counts: Counter[str] = Counter()
    for tensor in tensors:
        if tensor.is_floating_point():
            element_counts[str(tensor.dtype).removeprefix("torch.")] += tensor.numel()
    return max(element_counts, key=element_counts.__getitem__, default=None)


def _stored_bytes(tensor: Any) -> int:
    """Return the bytes that a tensor really occupies.

    A quantised or sharded tensor has the shape and dtype of the one that it stands for, so its parts are summed.
    """
    if not hasattr(tensor, "__tensor_flatten__"):
        return int(tensor.numel() * tensor.element_size())
    part_names = tensor.__tensor_flatten__()[0]
    parts = (getattr(tensor, name) for name in part_names)
    return sum(_stored_bytes(part) for part in parts if torch.is_tensor(part))


def _profile(function: Any, place: Any, call: Callable[[], Any], calls: int, seconds: float) -> Profiled:
    """Profile the call for `--explain`. The profiling code is imported only when it is needed."""
    from infermeter.runtimes.torch.profiling import profile

    return profile(function, place, call, calls, seconds)


def auditor(case: Case, call: Callable[[], Any], place: Any) -> Callable[[], Setup]:
    """Return a runner's `audit`, which checks that `--autocast` took effect. Without that option it does nothing."""
    if not case.autocast:
        return Setup
    return partial(_audit_autocast, case.autocast, call, place)


def _audit_autocast(dtype: str, call: Callable[[], Any], place: Any) -> Setup:
    """Make the call once under autocast, count the operators that ran in `dtype`, and warn if none did.

    torch turns autocast off with no more than a warning, and a model may have nothing that it applies to.
    """
    from infermeter.runtimes.torch.dispatch import DispatchWatcher

    output_dtypes = []

    class DtypeWatcher(DispatchWatcher):
        """Records the dtype of each operator's output."""

        def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            """Run the operator, and note the dtype of its output."""
            output = operator(*args, **(kwargs or {}))
            output_dtypes.append(str(getattr(output, "dtype", "")))
            return output

    with settings.autocast(dtype, place), DtypeWatcher():
        call()
    autocast_count = output_dtypes.count(f"torch.{dtype}")
    findings = {}
    if not autocast_count:
        findings["not_applied"] = (
            f"No operator ran in {dtype}, so --autocast did nothing. Check that {place.type} has it."
        )
    return Setup({"autocast_operators": autocast_count}, findings=findings)


def move(value: Any, device: Any) -> Any:
    """Return a nested value with each of its torch tensors moved to a `torch.device`."""
    return map_tensors(value, lambda tensor: tensor.to(device) if torch.is_tensor(tensor) else tensor)


def _send_program(program: Program, weights: list[Any], place: Any) -> tuple[Program, Setup]:
    """Move a program's weights and inputs to `place`. Return the moved program, and the seconds of the transfers."""
    weight_transfer = _send_weights(program.function, weights, place) if weights else Setup()
    program, input_transfer = _send_inputs(program, place)
    return program, weight_transfer.merged(input_transfer)


def _send_weights(module: Any, weights: list[Any], place: Any) -> Setup:
    """Move a module to `place`, and report the seconds as `weight_transfer` if any weight was elsewhere."""
    needs_transfer = any(weight.device != place for weight in weights)
    # Opening the device is no part of the transfer, so a tiny allocation does that first.
    open_device = device_at(place).waiting(partial(torch.zeros, 1, device=place))
    open_device()
    started = time.perf_counter()
    send = device_at(place).waiting(partial(module.to, place))
    send()
    if not needs_transfer:
        return Setup()
    return Setup(phases={"weight_transfer": time.perf_counter() - started})


def _send_inputs(program: Program, place: Any) -> tuple[Program, Setup]:
    """Return the program with its inputs moved to `place`, and the seconds as `input_transfer` if any was elsewhere."""
    send = device_at(place).waiting(partial(move, (program.args, program.kwargs), place))
    tensors = tensor_inputs(program).values()
    needs_transfer = any(torch.is_tensor(tensor) and tensor.device != place for tensor in tensors)
    args, kwargs = send()  # the first copy also pays for the allocator's start, so a second one is timed
    program = replace(program, args=args, kwargs=kwargs)
    if not needs_transfer:
        return program, Setup()
    started = time.perf_counter()
    send()
    return program, Setup(phases={"input_transfer": time.perf_counter() - started})
