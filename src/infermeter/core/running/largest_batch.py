"""`--batch max`: the largest batch that fits, found by trying batches in throwaway workers."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

from infermeter.core.measuring.loop import Progress
from infermeter.core.measuring.workers import Failure
from infermeter.core.processes.pool import Pool
from infermeter.core.spec.case import MAX_BATCH, Case
from infermeter.core.spec.messages import FirstCall
from infermeter.core.spec.record import Error
from infermeter.core.spec.trace import Outcome
from infermeter.errors import UsageError

LARGEST_BATCH = 1 << 20
# A trial is stopped well before the machine is in trouble, which also leaves the real run some room.
_SPARED = 0.1
# Each trial near the limit is slow, so large batches are found to within this share.
_RESOLUTION = 1 / 64
# Many calls can need more than a trial's one. The batch then shrinks to these shares, one after another.
_RETREATS = (0.95, 0.9, 0.75, 0.5)


@dataclass(frozen=True)
class Limit:
    #: 0 if not even one sample fits.
    batch: int
    #: The smallest batch that was seen to fail, and how.
    failed: int | None = None
    error: Error | None = None

    def explain(self) -> str:
        if not self.error:
            return f"Every batch up to {self.batch} fits, and the search stops there. Give --batch a number."
        kind = self.error.kind.replace("_", " ")
        return f"{self.batch} is the largest batch seen to fit; {self.failed} failed ({kind}: {self.error.message})"


def search(attempt: Callable[[int], Error | None]) -> Limit:
    """Double until a batch fails, then bisect."""
    limit = Limit(0)
    while limit.batch < LARGEST_BATCH:
        if limit.failed is None:
            batch = max(1, 2 * limit.batch)
        elif limit.failed - limit.batch > max(1, limit.batch * _RESOLUTION):
            batch = (limit.batch + limit.failed) // 2
        else:
            break
        error = attempt(batch)
        limit = replace(limit, failed=batch, error=error) if error else replace(limit, batch=batch)
    return limit


def _try_batch(cases: list[Case], pool: Pool, progress: Progress, batch: int) -> Error | None:
    """A side that cannot run even one sample says nothing of the limit, and is taken off the list."""
    progress(f"trying batch {batch}", 0.0)
    for case in list(cases):
        try:
            pool.keep([replace(case, batch=batch)])
            with closing(pool.open(replace(case, batch=batch), fingerprint=False).worker) as worker:
                worker.ask(FirstCall())
        except (Failure, UsageError) as failure:
            if batch > 1 or len(cases) == 1:
                return failure.error if isinstance(failure, Failure) else Error("unsupported", str(failure), "load")
            cases.remove(case)
    return None


def measure_largest(
    cases: list[Case], pool: Pool, progress: Progress, measure: Callable[[list[Case]], Outcome]
) -> tuple[list[Case], Outcome]:
    """Measure with the largest batch that every open-ended side can run. It gives the cases as measured."""
    open_ended = [index for index, case in enumerate(cases) if case.batch == MAX_BATCH]
    with pool.sparing(_SPARED):
        limit = search(partial(_try_batch, [cases[index] for index in open_ended], pool, progress))
    retreats = iter(_RETREATS)
    while True:
        # If nothing fits, measuring one sample shows which side fails, and why.
        sized = [replace(case, batch=max(1, limit.batch)) if case.batch == MAX_BATCH else case for case in cases]
        outcome = measure(sized)
        traces = [outcome.traces[index] for index in open_ended]
        error = next((t.error for t in traces if t.error and t.error.kind == "out_of_memory"), None)
        if not error or limit.batch <= 1 or not (share := next(retreats, 0)):
            break
        limit = Limit(max(1, int(limit.batch * share)), limit.batch, error)
    for trace in traces:
        if not trace.error:
            trace.findings["largest_batch"] = limit.explain()
    return sized, outcome
