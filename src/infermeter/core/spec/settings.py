"""The settings for how much to measure, how to judge, and how to show results. Each is declared here, once."""

from __future__ import annotations

from dataclasses import dataclass, replace

from infermeter.core.spec.options import choice, option

DEFAULT_UNCERTAINTY = 0.02


@dataclass(frozen=True)
class SamplingSettings:
    """The user's settings for how each case is measured and checked."""

    uncertainty: float | None = option(
        "percent", "Stop when the interval's half-width is this small (default 2%).", "PERCENT"
    )
    time: float | None = option(
        "duration",
        "Most time in timed calls, for each side of a case. Default: 5s; less for operators, more for slow calls.",
        "TIME",
    )
    warmup: int | None = option("natural", "Warm-up calls in each process. Default: detected.", "N")
    iterations: int | None = option("count", "Take exactly this many samples of each side.", "N")
    timeout: float = option("duration", "End a phase that takes longer (default 600s).", "TIME", 600.0)
    energy: bool = option("flag", "Measure energy too, in a pass of its own.")
    watts: float | None = option("number", "Power draw, to estimate energy where there is no counter.", "WATTS")
    alternate: bool = option("flag", "Keep only one side in memory at a time.")
    tolerance: float | None = option("number", "Relative error allowed in outputs. Default: by dtype.", "ERROR")
    allow_different_outputs: bool = option("flag", "Do not fail when outputs differ.")
    same_model: bool = option(
        "flag", "The sides are one model in two forms: give them the same inputs, and check outputs."
    )
    all_inputs: bool = option("flag", "Judge quality on every input of --data, even once the verdict is known.")
    keep_inputs: bool = option("flag", "Store the text of the worst inputs and their answers, not only their rows.")
    explain: bool = option("flag", "Profile each side afterwards, and say what takes its time and memory.")
    gpu_sharing: str = choice(
        "If another process is on the GPU: warn (default), or stop.", "ACTION", "warn stop", default="warn"
    )
    gpus: tuple[int, ...] = option("naturals", "Spread the sweep over these GPUs, one case on each.", "N,N", ())
    cluster: str | None = option("text", "Run the sweep on this Dask scheduler's workers.", "ADDRESS")


@dataclass(frozen=True)
class Rules:
    """The user's settings for verdicts, and for the gates that decide the exit status."""

    confidence: float = option("confidence", "Confidence of intervals (default 95%).", "PERCENT", 0.95)
    margin: float = option("share", "Differences within this are the same (default 2%).", "PERCENT", 0.02)
    fail_if_slower: float | None = option(
        "share", "Exit 1 if a candidate is surely slower by more than this.", "PERCENT"
    )
    fail_if_worse: tuple[tuple[str, float], ...] = option(
        "gates",
        "Exit 1 if this metric is surely worse by more than this, such as peak_memory=10% or p99=20%. Repeatable.",
        "METRIC=PERCENT",
        (),
    )
    fail_if_undecided: bool = option("flag", "Exit 1 if a gate neither passes nor trips, or correctness is unknown.")
    max_drop: float | None = option(
        "percent", "With --data: exit 1 if surely more than this much quality is lost. Default: by task.", "PERCENT"
    )
    min_agreement: float | None = option(
        "percent", "With --data: exit 1 if surely fewer answers than this stay the same.", "PERCENT"
    )

    @property
    def has_gate(self) -> bool:
        """Return whether `--fail-if-slower` or `--fail-if-worse` is set."""
        return self.fail_if_slower is not None or bool(self.fail_if_worse)

    @property
    def limits_quality(self) -> bool:
        """Return whether the user said how much quality may be lost."""
        return bool(self.max_drop or self.min_agreement)

    def gates(self, metric: str) -> bool:
        """Return whether `--fail-if-worse` names this metric."""
        return any(name == metric for name, _ in self.fail_if_worse)

    def ungated(self) -> Rules:
        """Return these rules without their gates, as a layer needs them: a gate is only for the whole model."""
        return replace(self, fail_if_slower=None, fail_if_worse=(), fail_if_undecided=False)


#: The rules that need the models themselves, which saved results no longer have.
QUALITY_RULES = ("max_drop", "min_agreement")


@dataclass(frozen=True)
class TuneSettings:
    """The settings of `tune`: what it optimises, and for how long."""

    goal: str = choice(
        "latency (default), throughput or memory.", "GOAL", "latency throughput memory", default="latency"
    )
    budget: float = option("duration", "Most time for the whole search (default 10m).", "TIME", 600.0)


#: The options and settings that `tune` does not take, as they have no place in a search for the best configuration.
NOT_FOR_TUNE = (
    "fail_if_slower", "fail_if_worse", "fail_if_undecided", "energy", "watts", "gpus", "same_model", "git", "build",
    "rate", "concurrency", "batch_wait", "train", "optimizer", "command", "prepare", "url", "serve", "api",
    "shared_prefix", "explain", "goodput", "request_arg", "key_from",
)  # fmt: skip


@dataclass(frozen=True)
class Matching:
    """The settings for comparing results that were measured at different times."""

    drift: float = option("share", "How far speed may have moved between the runs (default 15%).", "PERCENT", 0.15)


@dataclass(frozen=True)
class View:
    """The settings for how results are shown. They change nothing that is stored."""

    details: bool = option("flag", "Show every table and finding, and not only the answer.")
    unfold: bool = option("flag", "Give each layer a line, repeated blocks too.")
    by_type: bool = option("flag", "Add up the layers of each type.")
    predict: tuple[int, ...] = option("counts", "Predict the latency at these batch sizes.", "N,N", ())
    chart: str | None = option("text", "Which chart svg and png draw. Default: the first.", "NAME")
    rename: tuple[tuple[str, str], ...] = option(
        "renames", "A type's or a path's name in DeepPool's keys.", "TYPE=NAME", ()
    )

    @property
    def is_detailed(self) -> bool:
        """Return whether any setting asks for the full tables, and not only the answer."""
        return self.details or self.unfold or self.by_type or bool(self.predict)


PLAIN_VIEW = View()
#: The view options of a command whose results have no rows of layers.
WITHOUT_ROWS = ("details",)
