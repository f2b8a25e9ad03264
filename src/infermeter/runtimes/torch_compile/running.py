"""Runs a program through `torch.compile`, for static shapes unless real inputs vary.

It traces and compiles inside the first call.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch._dynamo import utils as dynamo

from infermeter.core.spec.case import Case
from infermeter.core.spec.setup import Setup
from infermeter.errors import Unsupported, UsageError, suggestion
from infermeter.runtimes.runner import Runner
from infermeter.runtimes.torch import running as eager
from infermeter.runtimes.torch_compile import fallbacks
from infermeter.sources.program import Program, is_module

IMPORTS = ("torch",)
_DEFAULT_BACKEND = "inductor"
#: The names in `--compile-option` that are arguments of `torch.compile` itself, and not options of its backend.
_COMPILE_ARGUMENTS = ("fullgraph", "dynamic")
_CONTAINER_TYPES = (torch.nn.ModuleList, torch.nn.Sequential)


def check(case: Case) -> None:
    """Raise `UsageError` for a backend, mode or option that `torch.compile` does not take."""
    backend = case.compile_backend or _DEFAULT_BACKEND
    backends = torch.compiler.list_backends(exclude_tags=())
    if backend not in backends:
        raise UsageError(f"torch.compile has no backend {backend}. {suggestion(backend, backends)}")
    if case.compile_mode and backend != "inductor":
        raise UsageError(f"--compile-mode is inductor's, and {backend} has none. Leave one of them out.")
    _check_backend_options(case)


def _check_backend_options(case: Case) -> None:
    """Raise `UsageError` for a `--compile-option` that the backend does not have, or that clashes with a mode."""
    for name in case.compile_option.keys() - _COMPILE_ARGUMENTS:
        valid_names = [*_COMPILE_ARGUMENTS, *importlib.import_module("torch._inductor").list_options()]
        if name not in valid_names and case.compile_backend in (None, "inductor"):
            raise UsageError(f"torch.compile has no option {name}. {suggestion(name, valid_names)}")
        if str(case.compile_backend).startswith(("eager", "aot_eager")):
            raise UsageError(f"The {case.compile_backend} backend takes no option {name}. Leave it out.")
        if case.compile_mode:
            raise UsageError(f"torch.compile takes a mode or options such as {name}. Leave one of them out.")


def start(case: Case, program: Program) -> Runner:
    """Return a runner whose first call compiles the program. Shapes are dynamic only if its real inputs vary."""
    shapes_vary = len(program.shapes) > 1
    runner = eager.start(case, program, transform=target_compiler(case, dynamic=shapes_vary))
    return with_compile_review(case, runner)


def compiler(case: Case, dynamic: bool | None = False) -> Callable[[Any], Any]:
    """Return `torch.compile` with the case's backend, mode and options. `--compile-option` overrides `dynamic`."""
    backend_options = dict(case.compile_option)
    fullgraph = backend_options.pop("fullgraph", False)
    dynamic = backend_options.pop("dynamic", dynamic)
    return partial(
        torch.compile,
        backend=case.compile_backend or _DEFAULT_BACKEND,
        mode=case.compile_mode,
        options=backend_options or None,
        fullgraph=fullgraph,
        dynamic=dynamic,
    )


def target_compiler(case: Case, dynamic: bool = False) -> Callable[[Any], Any]:
    """Return a function that takes a model, and compiles the part of it that `--compile-target` names."""
    return partial(_compile_target, case, dynamic)


def _compile_target(case: Case, dynamic: bool, model: Any) -> Any:
    """Compile a model as a whole, or its `forward` or its blocks in place, and return the callable to time."""
    # A pipeline names its own parts to compile.
    networks = model.repeated() if hasattr(model, "repeated") else [model]
    targets = networks
    if case.compile_target == "blocks" and is_module(model):
        targets = _repeated_blocks(networks)
    needs_module = case.compile_target not in (None, "model")
    if not targets or (needs_module and not is_module(model)):
        raise Unsupported(f"This model has no {case.compile_target} to compile. Leave --compile-target out.")
    if targets == [model] and case.compile_target != "forward":
        return compiler(case, dynamic)(model)
    for target in targets:
        target.forward = compiler(case, dynamic)(target.forward)
    if case.compile_target == "blocks" and fallbacks.wants_cuda_graphs(case):
        # Otherwise each block's call begins a new step, which frees the output of the block before it.
        for network in networks:
            network.register_forward_pre_hook(lambda *_: torch.compiler.cudagraph_mark_step_begin())
    return model


def _repeated_blocks(networks: list[Any]) -> list[Any]:
    """Return the outermost repeated blocks of the networks: the members of each container that holds only one type."""
    blocks: list[Any] = []
    for network in networks:
        for module in network.modules():
            if isinstance(module, _CONTAINER_TYPES) and len({type(member) for member in module}) == 1:
                blocks.extend(module)

    def is_inside_another(block: Any) -> bool:
        return any(block is not other and block in other.modules() for other in blocks)

    return [block for block in blocks if not is_inside_another(block)]


def with_compile_review(case: Case, runner: Runner) -> Runner:
    """Return a runner of compiled code with a `review` that reports compile time, recompilations and fallbacks."""
    previous_totals = _dynamo_totals()
    initial_fallback_counts = fallbacks.running_totals()

    def review(phase: str) -> Setup:
        """Report what torch.compile has done since the previous phase."""
        totals = _dynamo_totals()
        increase = {name: totals[name] - previous_totals[name] for name in totals}
        previous_totals.update(totals)
        if phase == "first_call":
            return _report_first_compilation(increase)
        if phase != "timed":
            return Setup()
        findings = fallbacks.findings(case, runner.setup.facts["device"], initial_fallback_counts)
        if increase["graphs"]:
            findings["recompiled"] = (
                "torch.compile compiled again while calls were timed. Keep shapes and Python values "
                "fixed between calls; --env TORCH_LOGS=recompiles --verbose shows the cause."
            )
        return Setup(findings=findings)

    facts = {
        "compile_backend": case.compile_backend or _DEFAULT_BACKEND,
        "compile_mode": case.compile_mode or "default",
    }
    return replace(
        runner,
        setup=runner.setup.merged(Setup(facts)),
        review=review,
        compilations=lambda: int(_dynamo_totals()["graphs"]),
    )


def _dynamo_totals() -> dict[str, float]:
    """Return this process's running totals of compile seconds, graphs, graph breaks and Inductor's cache look-ups."""
    seconds = dynamo.calculate_time_spent()
    return {
        "total_seconds": seconds.get("entire_frame_compile", 0.0),
        "backend_seconds": seconds.get("backend_compile", 0.0),
        "graphs": dynamo.counters["stats"]["unique_graphs"],
        "graph_breaks": sum(dynamo.counters["graph_break"].values()),
        "cache_hits": dynamo.counters["inductor"]["fxgraph_cache_hit"],
        "cache_misses": dynamo.counters["inductor"]["fxgraph_cache_miss"],
    }


def _report_first_compilation(increase: dict[str, float]) -> Setup:
    """Report the graphs and compile times of the first call, given how much Dynamo's totals grew during it."""
    facts = {"graphs": increase["graphs"], "graph_breaks": increase["graph_breaks"]}
    if not increase["graphs"]:
        message = (
            "torch.compile captured no new graph, so this may be eager speed. "
            "--env TORCH_LOGS=graph_breaks --verbose shows why."
        )
        return Setup(facts, findings={"not_compiled": message})
    backend_seconds = increase["backend_seconds"]
    return Setup(
        facts,
        phases={"lower": increase["total_seconds"] - backend_seconds, "compile": backend_seconds},
        cached={"compile": increase["cache_hits"] != 0 and increase["cache_misses"] == 0},
    )
