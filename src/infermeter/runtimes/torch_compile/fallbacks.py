"""Where `torch.compile` does less than it was asked to, and says so only in a log."""

from __future__ import annotations

import sys

from torch._dynamo import utils as dynamo

from infermeter.core.spec.case import Case

_LIMITS = ("recompile limit", "recompile_limit", "cache_size_limit")


def wants_cuda_graphs(case: Case) -> bool:
    by_mode = case.compile_mode in ("reduce-overhead", "max-autotune")
    return by_mode or case.compile_backend == "cudagraphs" or bool(case.compile_option.get("triton.cudagraphs"))


def counts() -> dict[str, int]:
    """Running totals."""
    refusals = (*dynamo.counters["unimplemented"].items(), *dynamo.counters["graph_break"].items())
    return {
        "gave_up": sum(count for text, count in refusals if any(each in str(text).lower() for each in _LIMITS)),
        "skips": dynamo.counters["inductor"]["cudagraph_skips"],
    }


def _has_recorded(device: str) -> bool:
    trees = sys.modules.get("torch._inductor.cudagraph_trees")
    manager = trees and trees.get_manager(int(device.partition(":")[2] or 0), create_if_none_exists=False)
    return bool(manager and any(manager.roots.values()))


def findings(case: Case, device: str, before: dict[str, int]) -> dict[str, str]:
    """After the timed calls, as a graph is recorded no sooner than in the second call."""
    new, found = {name: count - before[name] for name, count in counts().items()}, {}
    if new["gave_up"]:
        found["not_compiled"] = (
            "torch.compile gave up after too many recompilations, so part of this is eager speed. Try "
            "--compile-option dynamic=true; --env TORCH_LOGS=recompiles --verbose shows what changes."
        )
    if not wants_cuda_graphs(case):
        return found
    why = "--env TORCH_LOGS=perf_hints,cudagraphs --verbose shows why."
    if not device.startswith("cuda"):
        if case.compile_mode != "max-autotune":  # which tunes the CPU's kernels too
            found["not_applied"] = f"There are no CUDA graphs on {device}, so asking for them did nothing."
    elif not _has_recorded(device):
        found["not_applied"] = f"torch.compile recorded no CUDA graph, so each kernel was launched by itself. {why}"
    elif new["skips"]:
        found["not_applied"] = f"torch.compile left {new['skips']} part(s) of the model out of its CUDA graphs. {why}"
    return found
