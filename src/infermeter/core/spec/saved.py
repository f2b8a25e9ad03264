"""The outcome of `--save`. It stands apart from the other messages, so that a report need not import those."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Saved:
    """The reply to `Save`: what the check of the saved folder showed."""

    #: The kind of input that `predict.py` takes, such as `texts`.
    takes: str
    #: How many inputs it ran on, and its largest relative error on them.
    inputs: int
    error: float
    notes: list[str]
    #: The seconds that it took for an input, preparing included, if it was timed.
    seconds: float | None = None
