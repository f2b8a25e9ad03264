"""`--batch max`: the largest batch that fits, found by trying batches in throwaway workers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from infermeter.case import Case
from infermeter.engine.pool import Pool
from infermeter.engine.workers import Failure
from infermeter.errors import UsageError
from infermeter.record import Error

LARGEST_BATCH = 1 << 20
# A trial is stopped well before the machine is in trouble, which also leaves the real run some room.
_SPARED = 0.1
# Each trial near the limit is slow, so large batches are found to within this share.
_RESOLUTION = 1 / 64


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


def largest_batch(cases: list[Case], pool: Pool, progress: Callable[[str, float], None]) -> Limit:
    """The largest batch that each of these sides can run."""

    def attempt(batch: int) -> Error | None:
        progress(f"trying batch {batch}", 0.0)
        try:
            for case in cases:
                pool.keep([replace(case, batch=batch)])
                worker, _ = pool.open(replace(case, batch=batch), fingerprint=False)
                try:
                    worker.ask("first_call", "first_call", inspect=False, outputs=None)
                finally:
                    worker.close()
        except Failure as failure:
            return failure.error
        except UsageError as error:
            return Error("unsupported", str(error), "load")
        return None

    with pool.sparing(_SPARED):
        return search(attempt)
