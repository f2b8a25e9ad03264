"""Spreads a sweep over this machine's GPUs, with one group on each at a time."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue

from infermeter.core.planning.plan import Group, Plan
from infermeter.core.processes.pool import open_pool
from infermeter.core.running.group_runner import GroupRunner
from infermeter.core.spec.record import Record
from infermeter.errors import UsageError

# A thread that is still in a long phase after this is left to its janitor.
_JOIN_SECONDS = 5


class _Abandoned(Exception):
    """Nobody waits for this group any more."""


def over_gpus(
    plan: Plan, groups: Sequence[Group], command: list[str] | None, verbose: bool
) -> Iterator[tuple[Group, Record]]:
    """Measure groups with a thread and a pool for each of the plan's GPUs. Yield each with its record as it ends."""
    if any(case.device != "cuda" or case.ranks for group in groups for case in group.cases):
        raise UsageError("--gpus gives each case one of the GPUs. Give --device cuda, with no index and no --ranks.")
    waiting: SimpleQueue[Group] = SimpleQueue()
    finished: SimpleQueue[tuple[Group, Record] | BaseException] = SimpleQueue()
    stop = threading.Event()
    for group in groups:
        waiting.put(group)

    def raise_if_stopped(activity: str, share: float) -> None:
        """Stand in for a progress bar, so that the measuring loop ends soon after the sweep is stopped."""
        if stop.is_set():
            raise _Abandoned

    def measure_on(gpu: int) -> None:
        """Measure waiting groups on one GPU until there are none. Pass any error on to the main thread."""
        try:
            with open_pool(plan.sampling_settings.timeout, verbose) as pool, suppress(Empty, _Abandoned):
                runner = GroupRunner(plan, pool, command, gpu)
                runner.start(groups)
                while not stop.is_set():
                    group = waiting.get_nowait()
                    finished.put((group, runner.measure(group, raise_if_stopped)))
        except BaseException as error:
            finished.put(error)

    gpus = plan.sampling_settings.gpus[: len(groups)]
    threads = [threading.Thread(target=measure_on, args=[gpu], daemon=True) for gpu in gpus]
    for thread in threads:
        thread.start()
    try:
        for _ in groups:
            outcome = finished.get()
            if isinstance(outcome, BaseException):
                raise outcome
            yield outcome
    finally:
        stop.set()
        for thread in threads:
            thread.join(_JOIN_SECONDS)
