"""Looks for a smaller input on which a candidate fails in the same way, and writes the command that repeats it."""

from __future__ import annotations

import json
import shlex
import time
from collections.abc import Callable

from infermeter.core.spec.case import Case
from infermeter.core.spec.registry import flag
from infermeter.workloads.check.sizes import Resizing, Size, smaller_values
from infermeter.workloads.check.source_code import CANDIDATE_CLASS, REFERENCE_CLASS

#: No further input is tried after this long.
_SEARCH_SECONDS = 2.5
#: The options that a failure may depend on, besides those that hold NAME=VALUE pairs.
_REPEATED_OPTIONS = ("input", "device", "dtype", "threads", "seed", "matmul_precision", "allow_precision", "python")


def smallest_failing(sizes: list[Size], start: Resizing, multiple: int, fails: Callable[[Resizing], bool]) -> Resizing:
    """Return the smallest sizes found at which the candidate still `fails`, starting from some at which it does."""
    deadline = time.monotonic() + _SEARCH_SECONDS
    smallest = dict(start)

    def current(size: Size) -> int:
        return smallest.get(size, size.value)

    # Most mistakes do not depend on the sizes that were not changed to find them, so those all shrink at once first.
    others = {size: smaller_values(size.value, multiple)[:2] for size in sizes if size not in start}
    at_once = {size: values[-1] for size, values in others.items() if values}
    if len(at_once) > 1 and fails({**smallest, **at_once}):
        smallest.update(at_once)
    for size in sorted(sizes, key=current, reverse=True):
        for value in smaller_values(current(size), multiple):
            if time.monotonic() > deadline:
                return smallest
            if fails({**smallest, size: value}):
                smallest[size] = value
                break
    return smallest


def setting_words(case: Case, original: Case) -> str:
    """Return how a case's sizes differ from the original's, as in `width=1023`."""
    words = [_pair(name, value) for name, value in case.params.items() if original.params.get(name) != value]
    if case.input != original.input:
        words.append(f"input={case.input}")
    return ", ".join(words)


def repeating_command(reference: Case, candidate: Case, tolerance: float | None) -> str:
    """Return the command that checks a candidate against the reference at the latter's sizes."""
    words = ["infermeter", "check"]
    words.append(reference.model.removesuffix(f":{REFERENCE_CLASS}"))
    words.append(candidate.model.removesuffix(f":{CANDIDATE_CLASS}"))
    for name in ("params", "domain"):
        for key, value in getattr(reference, name).items():
            words += [flag(name), _pair(key, value)]
    for name, value in reference.env.items():
        words += ["--env", f"{name}={value}"]
    given = reference.given()
    for name in _REPEATED_OPTIONS:
        if name in given:
            words += [flag(name), str(given[name])]
    if tolerance:
        words += ["--tolerance", str(tolerance)]
    return shlex.join(words)


def _pair(name: str, value: object) -> str:
    """Return a `NAME=VALUE` that `--set` reads back as this value."""
    is_plain_word = (
        isinstance(value, str) and value.isalpha() and value.lower() not in ("true", "false", "null", "none")
    )
    return f"{name}={value if is_plain_word else json.dumps(value, separators=(',', ':'))}"
