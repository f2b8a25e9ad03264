"""What torch's profiler, its compiler and its allocations show of a call."""

from __future__ import annotations

import os
import sys
import time
import weakref
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from statistics import median
from typing import Any

import torch

from infermeter.core.exchange.tensors import leaves
from infermeter.core.spec.messages import Profiled
from infermeter.sources.program import is_module
from infermeter.workloads.op.worker.dispatched import Watcher

_REGION = "Torch-Compiled Region"
_PAIRS = 7
_LONGEST_REASON = 80


def _name(event: Any) -> str:
    """A copy is a cast where `to` made it."""
    name = str(event.name).removeprefix("aten::")
    if name == "copy_" and event.cpu_parent and event.cpu_parent.name == "aten::_to_copy":
        return "_to_copy"
    return "compiled code" if name.startswith((_REGION, "## Call Compiled", "CompiledFunction")) else name


def _is_operator(event: Any) -> bool:
    return "::" in event.name or _name(event) == "compiled code"


def _is_in_region(event: Any) -> bool:
    return event is not None and (event.name.startswith("## Call Compiled") or _is_in_region(event.cpu_parent))


def _place(file: str, line: int, reason: Any) -> str:
    why = str(reason).partition("\n")[0].partition("#")[0].strip()[:_LONGEST_REASON]
    return f"{os.path.basename(file)}:{line} ({why})"


def _compiler() -> dict[str, list[str]]:
    if not (dynamo := sys.modules.get("torch._dynamo.utils")):
        return {}
    breaks = (
        _place(each.user_stack[-1].filename, each.user_stack[-1].lineno, each.reason)
        for each in dynamo.graph_break_reasons
        if each.user_stack
    )
    # After a break in a loop the whole function runs eagerly, and only the failed compilation tells of it.
    skipped = (
        _place(each.fail_user_frame_filename, each.fail_user_frame_lineno, each.fail_reason)
        for each in dynamo.get_compilation_metrics()
        if each.fail_type == "Unsupported" and each.fail_user_frame_filename
    )
    again = (
        _place(code.co_filename, code.co_firstlineno, reasons[-1])
        for code, reasons in dynamo.guard_failures.items()
        if reasons[1:]
    )
    return {"graph_breaks": list(dict.fromkeys((*breaks, *skipped))), "recompilations": list(again)}


def _autograd(call: Callable[[], Any]) -> float:
    """The share of a call that it saves to turn autograd off, in pairs."""

    def seconds(is_off: bool) -> float:
        with torch.no_grad() if is_off else ExitStack():
            start = time.perf_counter()
            call()
            return time.perf_counter() - start

    recorded = []
    with torch.autograd.graph.saved_tensors_hooks(lambda each: recorded.append(1) or each, lambda each: each):  # type: ignore[func-returns-value]
        call()
    with suppress(RuntimeError):  # it needs its gradients
        return max(0.0, 1 - median(seconds(True) / seconds(False) for _ in range(_PAIRS))) if recorded else 0.0
    return 0.0


class _Allocations(Watcher):
    """The tensors that operators make, for as long as their memory is held."""

    def __init__(self) -> None:
        super().__init__()
        self.layers, self.peak_layer = [""], ""
        self.at_peak: list[tuple[int, str, str]] = []
        self._alive: dict[int, tuple[int, str, str]] = {}
        self._most = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(hasattr(each, "__tensor_flatten__") for each in types):
            return NotImplemented  # it comes back as operators on plain tensors
        output = operator(*args, **(kwargs or {}))
        given, made = ([each for _, each in leaves(own) if _is_dense(each)] for own in ((args, kwargs), output))
        old = {each.untyped_storage().data_ptr() for each in given}
        for tensor in made:
            if (key := (storage := tensor.untyped_storage()).data_ptr()) not in old and key not in self._alive:
                shape = f"{str(tensor.dtype).removeprefix('torch.')}[{'x'.join(map(str, tensor.shape))}]"
                self._alive[key] = storage.nbytes(), shape, self.layers[-1]
                weakref.finalize(storage, self._alive.pop, key, None)
        if (held := sum(size for size, _, _ in list(self._alive.values()))) > self._most:
            self._most, self.peak_layer, self.at_peak = held, self.layers[-1], list(self._alive.values())
        return output


def _is_dense(value: Any) -> bool:
    return bool(torch.is_tensor(value) and value.layout == torch.strided and not value.is_nested)


def _memory(module: Any, call: Callable[[], Any]) -> dict[str, Any]:
    watcher = _Allocations()

    def leave(*_: Any) -> None:
        watcher.layers.pop()

    with ExitStack() as hooks, watcher:
        for path, each in module.named_modules():
            if not isinstance(each, torch.jit.ScriptModule):
                hooks.enter_context(each.register_forward_pre_hook(lambda *_, path=path: watcher.layers.append(path)))
                hooks.enter_context(each.register_forward_hook(leave))
        call()
    return {"peak_layer": watcher.peak_layer, "alive": watcher.at_peak}


def profile(function: Any, device: Any, call: Callable[[], Any], calls: int, seconds: float) -> Profiled:
    kinds, calls = torch.profiler.ProfilerActivity, min(calls, 10)
    on_gpu = device.type == "cuda"
    with torch.profiler.profile(activities=[kinds.CPU, *[kinds.CUDA] * on_gpu]) as recorded:
        began = time.perf_counter()
        for _ in range(calls):
            call()
        spent = time.perf_counter() - began
    events = [each for each in recorded.events() if each.device_type == torch.autograd.DeviceType.CPU]
    operators: Any = Counter()
    counts: Counter[str] = Counter()
    for event in filter(_is_operator, events):
        own = event.self_device_time_total if on_gpu else event.self_cpu_time_total
        # A region's own time is that of the Python between its graphs.
        operators[_name(event)] += own / 1e6 / calls * (not event.name.startswith(_REGION))
        counts[_name(event)] += 1
    found = Profiled(seconds, dict(+operators), {name: count // calls for name, count in counts.items()})
    compiler = _compiler()
    if is_compiled := bool(counts["compiled code"]) or any(compiler.values()):
        inside = sum(each.self_cpu_time_total for each in events if _is_in_region(each)) / 1e6
        found = replace(found, uncompiled=max(0.0, 1 - inside / spent), **compiler)  # type: ignore[arg-type]
    found = replace(found, is_eager=not is_compiled)
    if not is_module(function):
        return replace(found, autograd=_autograd(call)) if torch.is_grad_enabled() else found
    return found if is_compiled else replace(found, **_memory(function, call))
