"""A sweep over this machine's GPUs, one group on each at a time."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue

from infermeter.core.planning.plan import Group, Plan
from infermeter.core.processes.pool import open_pool
from infermeter.core.running.bench import Bench
from infermeter.core.spec.record import Record
from infermeter.errors import UsageError


class _Abandoned(Exception):
    """Nobody waits for this group any more."""


def over_gpus(
    plan: Plan, groups: Sequence[Group], command: list[str] | None, verbose: bool
) -> Iterator[tuple[Group, Record]]:
    if any(case.device != "cuda" or case.ranks for group in groups for case in group.cases):
        raise UsageError("--gpus gives each case one of the GPUs. Give --device cuda, with no index and no --ranks.")
    waiting, done, stop = SimpleQueue[Group](), SimpleQueue["tuple[Group, Record] | BaseException"](), threading.Event()
    for group in groups:
        waiting.put(group)

    def heed(doing: str, share: float) -> None:
        if stop.is_set():
            raise _Abandoned

    def work(gpu: int) -> None:
        try:
            with open_pool(plan.effort.timeout, verbose) as pool, suppress(Empty, _Abandoned):
                bench = Bench(plan, pool, command, gpu)
                bench.start(groups)
                while not stop.is_set():
                    group = waiting.get_nowait()
                    done.put((group, bench.measure(group, heed)))
        except BaseException as error:
            done.put(error)

    threads = [threading.Thread(target=work, args=[gpu], daemon=True) for gpu in plan.effort.gpus[: len(groups)]]
    for thread in threads:
        thread.start()
    try:
        for _ in groups:
            if isinstance(found := done.get(), BaseException):
                raise found
            yield found
    finally:
        stop.set()
        for thread in threads:  # one that is still in a long phase is left to its janitor
            thread.join(5)
