"""`torch.compile`, for static shapes unless real inputs vary. It traces and compiles inside the first call."""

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
_LISTS = (torch.nn.ModuleList, torch.nn.Sequential)


def check(case: Case) -> None:
    backend = case.compile_backend or "inductor"
    known = torch.compiler.list_backends(exclude_tags=())
    if backend not in known:
        raise UsageError(f"torch.compile has no backend {backend}. {suggestion(backend, known)}")
    if case.compile_mode and backend != "inductor":
        raise UsageError(f"--compile-mode is inductor's, and {backend} has none. Leave one of them out.")
    _check_options(case)


def _check_options(case: Case) -> None:
    for name in case.compile_option.keys() - {"fullgraph", "dynamic"}:
        known = ["fullgraph", "dynamic", *importlib.import_module("torch._inductor").list_options()]
        if name not in known and case.compile_backend in (None, "inductor"):
            raise UsageError(f"torch.compile has no option {name}. {suggestion(name, known)}")
        if str(case.compile_backend).startswith(("eager", "aot_eager")):
            raise UsageError(f"The {case.compile_backend} backend takes no option {name}. Leave it out.")
        if case.compile_mode:
            raise UsageError(f"torch.compile takes a mode or options such as {name}. Leave one of them out.")


def _progress() -> dict[str, float]:
    """Dynamo's running totals."""
    seconds = dynamo.calculate_time_spent()
    return {
        "all": seconds.get("entire_frame_compile", 0.0),
        "backend": seconds.get("backend_compile", 0.0),
        "graphs": dynamo.counters["stats"]["unique_graphs"],
        "breaks": sum(dynamo.counters["graph_break"].values()),
        "hits": dynamo.counters["inductor"]["fxgraph_cache_hit"],
        "misses": dynamo.counters["inductor"]["fxgraph_cache_miss"],
    }


def compiler(case: Case, dynamic: bool | None = False) -> Callable[[Any], Any]:
    options = dict(case.compile_option)
    own = {"fullgraph": options.pop("fullgraph", False), "dynamic": options.pop("dynamic", dynamic)}
    return partial(
        torch.compile,
        backend=case.compile_backend or "inductor",
        mode=case.compile_mode,
        options=options or None,
        **own,
    )


def targeted(case: Case, dynamic: bool = False) -> Callable[[Any], Any]:
    """For a whole model, of which `--compile-target` says what to compile. A pipeline names its own parts."""

    def compile(function: Any) -> Any:
        parts = wholes = function.repeated() if hasattr(function, "repeated") else [function]
        if case.compile_target == "blocks" and is_module(function):
            lists = (each for part in parts for each in part.modules() if isinstance(each, _LISTS))
            parts = [block for each in lists for block in each if len({type(other) for other in each}) == 1]
            parts = [block for block in parts if not any(block is not o and block in o.modules() for o in parts)]
        if not parts or (case.compile_target not in (None, "model") and not is_module(function)):
            raise Unsupported(f"This model has no {case.compile_target} to compile. Leave --compile-target out.")
        if parts == [function] and case.compile_target != "forward":
            return compiler(case, dynamic)(function)
        for part in parts:
            part.forward = compiler(case, dynamic)(part.forward)
        if case.compile_target == "blocks" and fallbacks.wants_cuda_graphs(case):
            # Otherwise each block's call begins a new step, which frees the output of the block before it.
            for whole in wholes:
                whole.register_forward_pre_hook(lambda *_: torch.compiler.cudagraph_mark_step_begin())
        return function

    return compile


def start(case: Case, program: Program) -> Runner:
    return watched(case, eager.start(case, program, targeted(case, len(program.shapes) > 1)))


def watched(case: Case, runner: Runner) -> Runner:
    """The runner of compiled code, which now tells what is compiled and when."""
    seen, fallen = _progress(), fallbacks.counts()

    def review(phase: str) -> Setup:
        now = _progress()
        new = {name: now[name] - seen[name] for name in now}
        seen.update(now)
        if phase == "first_call":
            return _compilation(new)
        if phase != "timed":
            return Setup()
        findings = fallbacks.findings(case, runner.setup.facts["device"], fallen)
        if new["graphs"]:
            findings["recompiled"] = (
                "torch.compile compiled again while calls were timed. Keep shapes and Python values "
                "fixed between calls; --env TORCH_LOGS=recompiles --verbose shows the cause."
            )
        return Setup(findings=findings)

    facts = {"compile_backend": case.compile_backend or "inductor", "compile_mode": case.compile_mode or "default"}
    return replace(
        runner, setup=runner.setup.merged(Setup(facts)), review=review, compilations=lambda: int(_progress()["graphs"])
    )


def _compilation(new: dict[str, float]) -> Setup:
    facts = {"graphs": new["graphs"], "graph_breaks": new["breaks"]}
    if not new["graphs"]:
        message = (
            "torch.compile captured no new graph, so this may be eager speed. "
            "--env TORCH_LOGS=graph_breaks --verbose shows why."
        )
        return Setup(facts, findings={"not_compiled": message})
    return Setup(
        facts,
        phases={"lower": new["all"] - new["backend"], "compile": new["backend"]},
        cached={"compile": bool(new["hits"]) and not new["misses"]},
    )
