"""OpenVINO's own counters, in a second compilation. They hold only each node's running mean, in whole microseconds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from infermeter.models import Inputs
from infermeter.runtimes import Runner
from infermeter.runtimes.loading import runtime_of
from infermeter.spec.messages import Export, Parts
from infermeter.workloads import Job, Prepared
from infermeter.workloads.call import start_exported, unpack
from infermeter.workloads.layers.passes import Pass, Take, beside, new_shapes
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


def start(job: Job, whole: Prepared, counted: Export, rows: dict[str, str]) -> Runner:
    second, is_new = runtime_of(job.case).load(*unpack(job.case, counted)), new_shapes()
    request, runs, timed_runs = second.call(), 1, 0
    #: The seconds of the runs that do not count, which the counters hold too.
    untimed: Counter[str] = Counter()

    def totals() -> Counter[str]:
        seconds: Counter[str] = Counter()
        for node in request.profiling_info:
            if mean := node.real_time.total_seconds():
                seconds[rows.get(node.node_name, UNMAPPED)] += mean * runs
        return seconds

    def run(call: Callable[[], Any], timed: bool) -> None:
        nonlocal runs, timed_runs
        untimed.subtract({} if timed else totals())
        call()
        runs, timed_runs = runs + 1, timed_runs + timed
        untimed.update({} if timed else totals())

    def take(call: Callable[[], Any], timed: bool) -> Pass:
        # Each untimed run adds to the error with which a total is known.
        if timed or runs < 4:
            run(call, timed)
        return {}

    def take_on(given: Inputs) -> Take:
        call = second.call_on(given)
        if is_new(given):
            run(call, False)
        return partial(take, call)

    def late_parts() -> list[Parts]:
        return [{name: [[max(0.0, total - untimed[name]) / timed_runs]] for name, total in totals().items()}]

    untimed.update(totals())
    return replace(beside(whole.runner, partial(take, second.call), whole.sequence, take_on), late_parts=late_parts)
