"""Finds the largest batch that fits, for `--batch max`, by trying batches in throwaway workers."""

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
from infermeter.core.spec.trace import Outcome, Trace
from infermeter.errors import UsageError

LARGEST_BATCH = 1 << 20
# A trial is stopped well before the machine is in trouble, which also leaves the real run some room.
_RESERVED_MEMORY_SHARE = 0.1
# Each trial near the limit is slow, so large batches are found to within this share.
_RESOLUTION_SHARE = 1 / 64
# Many calls can need more than a trial's one. The batch then shrinks by these factors, one after another.
_SHRINK_FACTORS = (0.95, 0.9, 0.75, 0.5)


@dataclass(frozen=True)
class Limit:
    """What is known of the largest batch that fits."""

    #: The largest batch that was seen to fit. It is 0 if not even one sample fits.
    batch: int
    #: The smallest batch that was seen to fail, and how.
    failed: int | None = None
    error: Error | None = None

    def explain(self) -> str:
        """Return a sentence that says which batch fits, and what stopped the search."""
        if not self.error:
            return f"Every batch up to {self.batch} fits, and the search stops there. Give --batch a number."
        kind = self.error.kind.replace("_", " ")
        return f"{self.batch} is the largest batch seen to fit; {self.failed} failed ({kind}: {self.error.message})"


def search(attempt: Callable[[int], Error | None]) -> Limit:
    """Return the largest batch for which `attempt` gives no error. It doubles until a batch fails, then bisects."""
    limit = Limit(0)
    while limit.batch < LARGEST_BATCH:
        if limit.failed is None:
            batch = max(1, 2 * limit.batch)
        elif limit.failed - limit.batch > max(1, limit.batch * _RESOLUTION_SHARE):
            batch = (limit.batch + limit.failed) // 2
        else:
            break
        error = attempt(batch)
        limit = replace(limit, failed=batch, error=error) if error else replace(limit, batch=batch)
    return limit


def measure_largest(
    cases: list[Case], pool: Pool, progress: Progress, measure: Callable[[list[Case]], Outcome]
) -> tuple[list[Case], Outcome]:
    """Measure with the largest batch that every side with `--batch max` can run.

    Return the cases as they were measured, and the outcome.
    """
    open_sides = [index for index, case in enumerate(cases) if case.batch == MAX_BATCH]
    open_cases = [cases[index] for index in open_sides]
    with pool.reserving_memory(_RESERVED_MEMORY_SHARE):
        limit = search(partial(_try_batch, open_cases, pool, progress))
    shrink_factors = list(_SHRINK_FACTORS)
    while True:
        batch = max(1, limit.batch)  # if nothing fits, measuring one sample shows which side fails, and why
        sized_cases = [replace(case, batch=batch) if case.batch == MAX_BATCH else case for case in cases]
        outcome = measure(sized_cases)
        traces = [outcome.traces[index] for index in open_sides]
        error = _first_memory_error(traces)
        if not error or batch == 1 or not shrink_factors:
            break
        smaller_batch = max(1, int(batch * shrink_factors.pop(0)))
        limit = Limit(smaller_batch, failed=batch, error=error)
    for trace in traces:
        if not trace.error:
            trace.findings["largest_batch"] = limit.explain()
    return sized_cases, outcome


def _try_batch(cases: list[Case], pool: Pool, progress: Progress, batch: int) -> Error | None:
    """Call each case once with this batch, and return the first error, or None if all of them ran.

    A side that cannot run even one sample says nothing of the limit, and is removed from `cases` unless it is the last.
    """
    progress(f"trying batch {batch}", 0.0)
    for case in list(cases):
        error = _call_once(replace(case, batch=batch), pool)
        if not error:
            continue
        if batch > 1 or len(cases) == 1:
            return error
        cases.remove(case)
    return None


def _call_once(case: Case, pool: Pool) -> Error | None:
    """Make a case's first call in a new worker, and return its error, or None if it ran."""
    try:
        pool.keep([case])
        with closing(pool.open(case, fingerprint=False).worker) as worker:
            worker.ask(FirstCall())
    except Failure as failure:
        return failure.error
    except UsageError as refusal:
        return Error("unsupported", str(refusal), "load")
    return None


def _first_memory_error(traces: list[Trace]) -> Error | None:
    """Return the error of the first side that ran out of memory, or None if none did."""
    for trace in traces:
        if trace.error and trace.error.kind == "out_of_memory":
            return trace.error
    return None
