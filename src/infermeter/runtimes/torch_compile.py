"""`torch.compile`, for static shapes. It traces and compiles inside the first call."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch._dynamo import utils as dynamo

from infermeter.case import Case
from infermeter.errors import UsageError, suggestion
from infermeter.models import Program
from infermeter.runtimes import Runner, Setup
from infermeter.runtimes import torch as eager

IMPORTS = ("torch",)


def check(case: Case) -> None:
    backend = case.compile_backend or "inductor"
    known = torch.compiler.list_backends(exclude_tags=())
    if backend not in known:
        raise UsageError(f"torch.compile has no backend {backend}. {suggestion(backend, known)}")
    if case.compile_mode and backend != "inductor":
        raise UsageError(f"--compile-mode is inductor's, and {backend} has none. Leave one of them out.")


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
    return partial(torch.compile, backend=case.compile_backend or "inductor", mode=case.compile_mode, dynamic=dynamic)


def start(case: Case, program: Program) -> Runner:
    return watched(case, eager.start(case, program, compiler(case)))


def watched(case: Case, runner: Runner) -> Runner:
    """The runner of compiled code, which now tells what is compiled and when."""
    seen = _progress()

    def review(phase: str) -> Setup:
        now = _progress()
        new = {name: now[name] - seen[name] for name in now}
        seen.update(now)
        if phase == "first_call":
            return _compilation(new)
        if phase == "timed" and new["graphs"]:
            message = (
                "torch.compile compiled again while calls were timed. Keep shapes and Python values "
                "fixed between calls; --env TORCH_LOGS=recompiles --verbose shows the cause."
            )
            return Setup(findings={"recompiled": message})
        return Setup()

    facts = {"compile_backend": case.compile_backend or "inductor", "compile_mode": case.compile_mode or "default"}
    return replace(runner, setup=runner.setup.merged(Setup(facts)), review=review)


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
