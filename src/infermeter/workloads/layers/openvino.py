"""OpenVINO's own counters, in a second compilation. They hold only each node's running mean, in whole microseconds."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from infermeter.runtimes import Runner
from infermeter.spec.messages import Export, Parts
from infermeter.workloads import Job
from infermeter.workloads.call import start_exported
from infermeter.workloads.layers.passes import Pass, beside
from infermeter.workloads.layers.scopes import UNMAPPED, Origins


def rows(job: Job, counted: Export, origins: Origins) -> dict[str, str]:
    compiled = start_exported(job, counted).runner.call().get_compiled_model()
    found = {}
    for node in compiled.get_runtime_model().get_ordered_ops():
        told = node.get_rt_info()
        names = [node.get_friendly_name(), *told["originalLayersNames"].astype(str).split(",")]
        # The parts of a node that was taken apart are named `node/part`.
        stems = [stem for name in names for stem in (name, name.rpartition("/")[0])]
        found[node.get_friendly_name()] = UNMAPPED if told["layerType"].astype(str) == "Reorder" else origins.row(stems)
    return found


def start(job: Job, runner: Runner, counted: Export, rows: dict[str, str]) -> Runner:
    call = start_exported(job, counted).runner.call
    request, runs = call(), 1
    before: tuple[int, Counter[str]] | None = None

    def totals() -> Counter[str]:
        seconds: Counter[str] = Counter()
        for node in request.profiling_info:
            if mean := node.real_time.total_seconds():
                seconds[rows.get(node.node_name, UNMAPPED)] += mean * runs
        return seconds

    def take(timed: bool) -> Pass:
        nonlocal runs, before
        if timed and before is None:
            before = runs, totals()
        # Each untimed run adds to the error with which a total is known.
        if timed or runs < 4:
            call()
            runs += 1
        return {}

    def late_parts() -> list[Parts]:
        assert before
        return [{name: [[max(0.0, total - before[1][name]) / (runs - before[0])]] for name, total in totals().items()}]

    return replace(beside(runner, take), late_parts=late_parts)
