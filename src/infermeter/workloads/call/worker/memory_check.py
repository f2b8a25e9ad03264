"""Tells, before anything is loaded, whether a model cannot fit in memory."""

from __future__ import annotations

from infermeter.core.spec.case import Case


def memory_shortage(source: str, case: Case, free: int, cached_tokens: int = 0) -> str | None:
    """Return why the case surely needs over `free` bytes, if it does. A generation caches `cached_tokens` tokens.

    Only a Hub model's size is known before it is loaded, so any other source gives None.
    """
    if source != "hub":
        return None
    from infermeter.sources.hub import memory_estimate

    return memory_estimate.shortage(case, free, cached_tokens)
