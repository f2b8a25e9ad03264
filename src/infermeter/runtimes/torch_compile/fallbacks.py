"""Finds where `torch.compile` did less than it was asked to, which it says only in a log."""

from __future__ import annotations

import sys

from torch._dynamo import utils as dynamo

from infermeter.core.spec.case import Case

#: The ways in which Dynamo's messages name its limit on recompilations.
_RECOMPILE_LIMIT_PHRASES = ("recompile limit", "recompile_limit", "cache_size_limit")


def wants_cuda_graphs(case: Case) -> bool:
    """Return whether the case asks torch.compile for CUDA graphs, by its mode, its backend or an option."""
    return (
        case.compile_mode in ("reduce-overhead", "max-autotune")
        or case.compile_backend == "cudagraphs"
        or bool(case.compile_option.get("triton.cudagraphs"))
    )


def running_totals() -> dict[str, int]:
    """Return how often torch.compile has hit its recompile limit, and skipped a CUDA graph, in this process."""
    limit_hits = 0
    for category in ("unimplemented", "graph_break"):
        for message, count in dynamo.counters[category].items():
            if any(phrase in str(message).lower() for phrase in _RECOMPILE_LIMIT_PHRASES):
                limit_hits += count
    return {"recompile_limit_hits": limit_hits, "cuda_graph_skips": dynamo.counters["inductor"]["cudagraph_skips"]}


def findings(case: Case, device: str, earlier_totals: dict[str, int]) -> dict[str, str]:
    """Return a message, by finding code, for each way in which torch.compile has fallen back since `earlier_totals`.

    Call it after the timed calls, because a CUDA graph is recorded no sooner than in the second call.
    """
    increase = {name: count - earlier_totals[name] for name, count in running_totals().items()}
    messages = {}
    if increase["recompile_limit_hits"]:
        messages["not_compiled"] = (
            "torch.compile gave up after too many recompilations, so part of this is eager speed. Try "
            "--compile-option dynamic=true; --env TORCH_LOGS=recompiles --verbose shows what changes."
        )
    if wants_cuda_graphs(case):
        problem = _cuda_graph_problem(case, device, increase["cuda_graph_skips"])
        if problem:
            messages["not_applied"] = problem
    return messages


def _cuda_graph_problem(case: Case, device: str, skipped_parts: int) -> str | None:
    """Return a message if the CUDA graphs that the case asked for are missing or incomplete, or else None."""
    if not device.startswith("cuda"):
        if case.compile_mode == "max-autotune":  # this mode tunes the CPU's kernels too
            return None
        return f"There are no CUDA graphs on {device}, so asking for them did nothing."
    hint = "--env TORCH_LOGS=perf_hints,cudagraphs --verbose shows why."
    if not _has_recorded_cuda_graph(device):
        return f"torch.compile recorded no CUDA graph, so each kernel was launched by itself. {hint}"
    if skipped_parts:
        return f"torch.compile left {skipped_parts} part(s) of the model out of its CUDA graphs. {hint}"
    return None


def _has_recorded_cuda_graph(device: str) -> bool:
    """Return whether Inductor has recorded any CUDA graph on a device such as `cuda:0`."""
    graph_trees = sys.modules.get("torch._inductor.cudagraph_trees")
    if graph_trees is None:
        return False
    gpu_index = int(device.partition(":")[2] or 0)
    tree_manager = graph_trees.get_manager(gpu_index, create_if_none_exists=False)
    return tree_manager is not None and any(tree_manager.roots.values())
