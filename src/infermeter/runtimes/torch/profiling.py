"""Profiles a torch call for `--explain`: its operators, what the compiler left out, and the cost of autograd."""

from __future__ import annotations

import os
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from statistics import median
from typing import Any

import torch

from infermeter.core.spec.gpu_use import GpuUse
from infermeter.core.spec.messages import Profiled
from infermeter.devices.cuda import timeline
from infermeter.runtimes.torch.allocations import find_memory_peak
from infermeter.sources.program import is_module

# The profiler's names for a function that torch.compile took over, and for one compiled graph within it.
_REGION_EVENT_PREFIX = "Torch-Compiled Region"
_GRAPH_EVENT_PREFIX = "## Call Compiled"
#: The operator name under which all compiled code is reported.
_COMPILED_CODE = "compiled code"
#: The operator name for the kernels that no operator launched, such as the user's own Triton kernels.
_OTHER_KERNELS = "kernels outside operators"
_MAX_PROFILED_CALLS = 10
_AUTOGRAD_TIMING_PAIRS = 7
_MAX_REASON_CHARACTERS = 80
_MICROSECONDS_PER_SECOND = 1e6


def profile(function: Any, place: Any, call: Callable[[], Any], calls: int, seconds: float) -> Profiled:
    """Run the call under torch's profiler, and report where its time and memory go.

    `function` is the module or callable behind `call`, and `seconds` is the call's usual time without a profiler.
    """
    calls = min(calls, _MAX_PROFILED_CALLS)
    on_gpu = place.type == "cuda"
    all_events, profiled_seconds = _record_events(call, calls, on_gpu)
    events = [event for event in all_events if event.device_type == torch.autograd.DeviceType.CPU]
    operator_seconds, operator_counts = _total_by_operator(events, calls, on_gpu)
    graph_breaks, recompilations = _compiler_problems()
    is_compiled = _COMPILED_CODE in operator_counts or bool(graph_breaks or recompilations)
    report = Profiled(seconds, operators=operator_seconds, counts=operator_counts, is_eager=not is_compiled)
    if on_gpu:
        report = _with_gpu_use(report, timeline.gpu_use(all_events, calls, timeline.lines_that_wait(call)))
    if is_compiled:
        uncompiled = _uncompiled_share(report, events, calls, profiled_seconds)
        report = replace(report, uncompiled=uncompiled, graph_breaks=graph_breaks, recompilations=recompilations)
    if is_module(function):
        if not is_compiled:
            peak_layer, alive_at_peak = find_memory_peak(function, call)
            report = replace(report, peak_layer=peak_layer, alive=alive_at_peak)
    elif torch.is_grad_enabled():
        report = replace(report, autograd=_autograd_share(call))
    return report


def _with_gpu_use(report: Profiled, gpu: GpuUse) -> Profiled:
    """Return a report with what the GPU did, and with the time of the kernels that belong to no operator."""
    operators = dict(report.operators)
    other_seconds = gpu.busy_seconds - sum(operators.values())
    if other_seconds > 0:
        name = _OTHER_KERNELS if report.is_eager else _COMPILED_CODE
        operators[name] = operators.get(name, 0.0) + other_seconds
    return replace(report, operators=operators, gpu=gpu)


def _uncompiled_share(report: Profiled, events: list[Any], calls: int, profiled_seconds: float) -> float:
    """Return the share of a call that is spent outside compiled code.

    On a GPU that is the kernels of eager operators, and the host's uncompiled share of the time that the GPU is idle.
    """
    compiled_microseconds = sum(event.self_cpu_time_total for event in events if _is_in_compiled_graph(event))
    host_share = max(0.0, 1 - compiled_microseconds / _MICROSECONDS_PER_SECOND / profiled_seconds)
    if not report.gpu:
        return host_share
    eager = [event for event in events if "::" in event.name and not _is_in_compiled_graph(event)]
    eager_seconds = sum(event.self_device_time_total for event in eager) / _MICROSECONDS_PER_SECOND / calls
    idle_seconds = max(0.0, report.seconds - report.gpu.busy_seconds)
    return float(min(1.0, (eager_seconds + host_share * idle_seconds) / report.seconds))


def _record_events(call: Callable[[], Any], calls: int, on_gpu: bool) -> tuple[list[Any], float]:
    """Make the calls under the profiler. Return its events, and the seconds that all the calls took."""
    activities = [torch.profiler.ProfilerActivity.CPU]
    if on_gpu:
        activities.append(torch.profiler.ProfilerActivity.CUDA)
    with torch.profiler.profile(activities=activities) as profiler:
        started = time.perf_counter()
        for _ in range(calls):
            call()
        seconds = time.perf_counter() - started
    return list(profiler.events()), seconds


def _total_by_operator(events: list[Any], calls: int, on_gpu: bool) -> tuple[dict[str, float], dict[str, int]]:
    """Return each operator's own seconds in one call, where those are not zero, and how often it runs in one call."""
    seconds: dict[str, float] = {}
    counts: Counter[str] = Counter()
    for event in filter(_is_operator, events):
        name = _operator_name(event)
        counts[name] += 1
        seconds.setdefault(name, 0.0)
        if event.name.startswith(_REGION_EVENT_PREFIX):
            continue  # a region's own time is that of the Python between its graphs
        microseconds = event.self_device_time_total if on_gpu else event.self_cpu_time_total
        seconds[name] += microseconds / _MICROSECONDS_PER_SECOND / calls
    nonzero_seconds = {name: total for name, total in seconds.items() if total > 0}
    counts_per_call = {name: count // calls for name, count in counts.items()}
    return nonzero_seconds, counts_per_call


def _operator_name(event: Any) -> str:
    """Return the operator name to report for a profiler event. A copy that `to` made is reported as that cast."""
    if transfer := timeline.transfer_name(event):
        return transfer
    name = str(event.name).removeprefix("aten::")
    if name == "copy_" and event.cpu_parent and event.cpu_parent.name == "aten::_to_copy":
        return "_to_copy"
    if name.startswith((_REGION_EVENT_PREFIX, _GRAPH_EVENT_PREFIX, "CompiledFunction")):
        return _COMPILED_CODE
    return name


def _is_operator(event: Any) -> bool:
    """Return whether a profiler event is an operator or compiled code, as against any other annotation."""
    return "::" in event.name or _operator_name(event) == _COMPILED_CODE


def _is_in_compiled_graph(event: Any) -> bool:
    """Return whether a profiler event is the call of a compiled graph, or happened inside one."""
    while event is not None:
        if event.name.startswith(_GRAPH_EVENT_PREFIX):
            return True
        event = event.cpu_parent
    return False


def _compiler_problems() -> tuple[list[str], list[str]]:
    """Return the graph breaks and the recompilations of torch.compile in this process, each as a place and a reason."""
    dynamo = sys.modules.get("torch._dynamo.utils")
    if dynamo is None:
        return [], []
    graph_breaks = []
    for graph_break in dynamo.graph_break_reasons:
        if graph_break.user_stack:
            frame = graph_break.user_stack[-1]
            graph_breaks.append(_describe_problem(frame.filename, frame.lineno, graph_break.reason))
    # After a break in a loop the whole function runs eagerly, and only the failed compilation shows that.
    for compilation in dynamo.get_compilation_metrics():
        file = compilation.fail_user_frame_filename
        if compilation.fail_type == "Unsupported" and file:
            graph_breaks.append(_describe_problem(file, compilation.fail_user_frame_lineno, compilation.fail_reason))
    recompilations = [
        _describe_problem(code.co_filename, code.co_firstlineno, reasons[-1])
        for code, reasons in dynamo.guard_failures.items()
        if len(reasons) > 1
    ]
    return list(dict.fromkeys(graph_breaks)), recompilations


def _describe_problem(file: str, line: int, reason: Any) -> str:
    """Return `file.py:line (reason)`, with the reason cut to the start of its first line."""
    first_line = str(reason).partition("\n")[0]
    without_comment = first_line.partition("#")[0].strip()
    return f"{os.path.basename(file)}:{line} ({without_comment[:_MAX_REASON_CHARACTERS]})"


def _autograd_share(call: Callable[[], Any]) -> float:
    """Return the share of a call's time that turning autograd off would save, from pairs of timed calls."""
    if not _saves_tensors_for_backward(call):
        return 0.0

    def time_call(context: Any) -> float:
        with context:
            started = time.perf_counter()
            call()
            return time.perf_counter() - started

    try:
        ratios = [time_call(torch.no_grad()) / time_call(nullcontext()) for _ in range(_AUTOGRAD_TIMING_PAIRS)]
    except RuntimeError:  # the call needs its gradients
        return 0.0
    return max(0.0, 1 - median(ratios))


def _saves_tensors_for_backward(call: Callable[[], Any]) -> bool:
    """Make the call once, and return whether autograd saved any tensor for a backward pass."""
    has_saved = False

    def note_saved(tensor: Any) -> Any:
        nonlocal has_saved
        has_saved = True
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note_saved, lambda tensor: tensor):
        call()
    return has_saved
