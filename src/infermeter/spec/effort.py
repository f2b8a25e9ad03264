"""How hard to measure, how to judge, and how to show. Like case options, each setting is declared here once."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any

from infermeter.spec.case import Option

DEFAULT_UNCERTAINTY = 0.02


def _setting(default: Any, kind: str, help: str, metavar: str = "", choices: tuple[str, ...] = ()) -> Any:
    return field(default=default, metadata={"option": Option(kind, help, metavar, choices)})


@dataclass(frozen=True)
class Effort:
    uncertainty: float | None = _setting(
        None, "percent", "Stop when the interval's half-width is this small (default 2%).", "PERCENT"
    )
    time: float | None = _setting(
        None,
        "duration",
        "Most time in timed calls, for each side of a case. Default: 5s; less for operators, more for slow calls.",
        "TIME",
    )
    warmup: int | None = _setting(None, "natural", "Warm-up calls in each process. Default: detected.", "N")
    iterations: int | None = _setting(None, "count", "Take exactly this many samples of each side.", "N")
    timeout: float = _setting(600.0, "duration", "End a phase that takes longer (default 600s).", "TIME")
    energy: bool = _setting(False, "flag", "Measure energy too, in a pass of its own.")
    watts: float | None = _setting(None, "number", "Power draw, to estimate energy where there is no counter.", "WATTS")
    alternate: bool = _setting(False, "flag", "Keep only one side in memory at a time.")
    tolerance: float | None = _setting(None, "number", "Relative error allowed in outputs. Default: by dtype.", "ERROR")
    allow_different_outputs: bool = _setting(False, "flag", "Do not fail when outputs differ.")
    gpu_sharing: str = _setting(
        "warn", "choice", "If another process is on the GPU: warn (default), or stop.", "ACTION", ("warn", "stop")
    )
    gpus: tuple[int, ...] = _setting((), "naturals", "Spread the sweep over these GPUs, one case on each.", "N,N")
    cluster: str | None = _setting(None, "text", "Run the sweep on this Dask scheduler's workers.", "ADDRESS")


@dataclass(frozen=True)
class Rules:
    confidence: float = _setting(0.95, "confidence", "Confidence of intervals (default 95%).", "PERCENT")
    margin: float = _setting(0.02, "share", "Differences within this are the same (default 2%).", "PERCENT")
    fail_if_slower: float | None = _setting(
        None, "share", "Exit 1 if a candidate is surely slower by more than this.", "PERCENT"
    )


@dataclass(frozen=True)
class Matching:
    """For results that were measured at different times."""

    drift: float = _setting(0.15, "share", "How far speed may have moved between the runs (default 15%).", "PERCENT")


@dataclass(frozen=True)
class View:
    """How results are shown. It changes nothing that is stored."""

    unfold: bool = _setting(False, "flag", "Give each layer a line, repeated blocks too.")
    by_type: bool = _setting(False, "flag", "Add up the layers of each type.")
    predict: tuple[int, ...] = _setting((), "counts", "Predict the latency at these batch sizes.", "N,N")
    chart: str | None = _setting(None, "text", "Which chart svg and png draw. Default: the first.", "NAME")
    rename: tuple[tuple[str, str], ...] = _setting(
        (), "renames", "A type's or a path's name in DeepPool's keys.", "TYPE=NAME"
    )


PLAIN_VIEW = View()


def declared(settings: type) -> dict[str, Option]:
    return {f.name: f.metadata["option"] for f in fields(settings)}
