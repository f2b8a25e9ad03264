"""The record: what a measurement leaves behind. Units are base SI throughout."""

from __future__ import annotations

from dataclasses import dataclass, field, is_dataclass
from typing import Any, ClassVar, Literal

FORMAT = "infermeter"
VERSION = 1
#: The key of an operator's case that names the file which declares it.
SUITE = "suite"
#: The key of a result's setup whose value is shared by the shapes of a sweep that took turns, round by round.
TURNS_WITH = "turns_with"

ErrorKind = Literal["out_of_memory", "timeout", "crash", "exception", "unsupported", "unknown"]
Verdict = Literal["faster", "slower", "smaller", "larger", "same", "inconclusive"]
Outputs = Literal["match", "differ", "unchecked"]
Correct = Literal["yes", "no", "unknown"]
Method = Literal["interleaved", "alternating", "in-process", "saved"]
TriedState = Literal["right", "unjudged", "open", "lost", "wrong", "over_limit", "stalls", "failed", "skipped"]
GateState = Literal["passed", "tripped", "undecided"]


class _Stored:
    """The base of the record's parts. Keys that a later release or another writer adds are kept, as attributes."""

    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "allow", "allow_inf_nan": False}


@dataclass(frozen=True)
class Finding(_Stored):
    """A warning that something about a result is doubtful, with what to try."""

    code: str
    message: str


@dataclass(frozen=True)
class Metric(_Stored):
    """One measured figure, with its interval and statistics. One that was not measured has no value, but a reason."""

    value: int | float | None
    unit: str
    reason: str | None = None
    statistic: str | None = None
    low: float | None = None
    high: float | None = None
    confidence: float | None = None
    mean: float | None = None
    stdev: float | None = None
    min: float | None = None
    max: float | None = None
    p50: float | None = None
    p90: float | None = None
    p95: float | None = None
    p99: float | None = None
    count: int | None = None
    processes: int | None = None
    #: The percentiles that there are too few samples for.
    unsupported: list[str] | None = None
    #: For energy, these say whether it was `measured` or `estimated`, and from what.
    basis: str | None = None
    source: str | None = None
    #: For a phase, this says whether a cache served it.
    cached: bool | None = None
    #: One reading for each process, for a metric that is not made from `samples`.
    values: list[float] | None = None
    #: For `decode_step`, this is the median at each position, the first step first.
    by_position: list[float] | None = None


@dataclass(frozen=True)
class Block(_Stored):
    """Consecutive raw samples from one process."""

    #: One of `first_call`, `warmup`, `switch` (dropped after a change of side), `timed`, `energy`, `probe` (a test of
    #: whether a call can be sliced), `discarded` (pauses proved to change the calls) and `search` (a wave of a search
    #: for capacity).
    phase: str
    process: int
    round: int
    #: Seconds a call, in the order in which they were taken.
    values: list[float]
    #: Blocks of different sides with the same round and cycle are a pair.
    cycle: int = 0
    #: How many calls each value is the mean of.
    calls: int = 1
    #: Seconds from the start of the case.
    start: float = 0.0
    #: Where calls are timed in parts, each part's name has one list of numbers for each of `values`.
    parts: dict[str, list[list[float]]] | None = None
    #: How long the block took, where that is not the sum of its values.
    seconds: float | None = None
    #: What became of each request that gave no value.
    faults: list[str] | None = None
    #: Where calls take their inputs from a sequence, this is the index of each value's input.
    inputs: list[int] | None = None
    #: The fork server that the process came from.
    server: int | None = None
    #: The bytes that the process held afterwards, on the `host` and on the `device`.
    memory: dict[str, int] | None = None
    #: How the sides took turns within a call, if they did: in `slices` of time, or by `tokens`.
    turns: str | None = None
    #: A wave of requests has its Poisson arrivals a second, or else its number of streams.
    rate: float | None = None
    concurrency: int | None = None


@dataclass(frozen=True)
class Error(_Stored):
    """Why a case could not be measured, and in which phase it failed."""

    kind: ErrorKind
    message: str
    phase: str | None = None
    #: The frames of an exception, innermost last.
    where: list[str] | None = None
    #: The worker's last lines.
    stderr: list[str] | None = None


@dataclass(frozen=True)
class Cause(_Stored):
    """Something that takes a `share` of a side's time; under `--vs`, beyond what it takes in the baseline."""

    code: str
    share: float
    message: str
    advice: str


@dataclass(frozen=True)
class Explanation(_Stored):
    """What `--explain` found, the largest cause first."""

    causes: list[Cause] = field(default_factory=list)
    summary: str | None = None
    #: In which layer the memory peaks, and what is alive then.
    peak: str | None = None
    #: For how much of a call the GPU computes.
    gpu: str | None = None


@dataclass(frozen=True)
class Result(_Stored):
    """The measurements of one model, layer or operator, with the case that they are for."""

    id: str
    kind: Literal["model", "layer", "gap", "unmapped", "operator"]
    name: str
    case: dict[str, Any]
    status: Literal["ok", "failed", "skipped"]
    metrics: dict[str, Metric] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    error: Error | None = None
    run: str | None = None
    #: Results that were measured together share a group of `sides` results. Side 0 is the baseline.
    group: str | None = None
    side: int | None = None
    sides: int | None = None
    #: What a candidate changed, as it was given to `--vs`.
    change: str | None = None
    #: `process`, or `in-process` for a live object.
    isolation: str | None = None
    #: What the runtime reported, apart from case options.
    setup: dict[str, Any] | None = None
    #: The parts of the environment in which this side differs from its run.
    environment: dict[str, Any] | None = None
    #: A whole model's result is followed by this many rows of `layers`, whose parent it is.
    rows: int | None = None
    parent: str | None = None
    #: The case options as they were given, and under `settings` the sampling settings and the rules. `run --config`
    #: measures the case again from these.
    asked: dict[str, Any] | None = field(default=None, repr=False)
    #: A result from another tool's file has that file's `format`, the `line`, and the whole original `entry`.
    source: dict[str, Any] | None = field(default=None, repr=False)
    samples: list[Block] = field(default_factory=list, repr=False)
    #: What else sets a candidate apart because an option applies to only one side: `without quantize=dynamic-int8`.
    also_changed: list[str] | None = None
    explanation: Explanation | None = None
    #: For a server, this says whether its answers hold under the case's load.
    under_load: UnderLoad | None = None


@dataclass(frozen=True)
class OutputCheck(_Stored):
    """The evidence on whether a candidate's outputs match the baseline's."""

    message: str
    #: The norm of the difference over the norm of the baseline's output, for the worst tensor.
    relative_error: float | None = None
    max_absolute_error: float | None = None
    tolerance: float | None = None
    #: Whether a difference is accepted, because the user allowed it or nothing asked for the same answers.
    allowed: bool = False
    #: For a generation, these say how many greedy tokens were the same, and by how much the baseline preferred its
    #: next.
    parted_at: int | None = None
    logit_margin: float | None = None
    #: What the outputs agreed on, such as `3 synthetic inputs`.
    checked_on: str | None = None
    #: How many of the candidate's calls were checked.
    calls: int | None = None
    #: Whether its calls took too long to repeat, so that a fault on one call in 50 could have been missed.
    has_few_calls: bool | None = None
    #: Why that agreement proves too little, with the remedy.
    doubt: str | None = None
    #: Whether the baseline returns nothing, or the same whatever its input.
    nothing_to_check: bool | None = None
    #: Whether the candidate raised, gave NaN, or did not repeat its own answer. No limit on quality excuses that.
    is_fault: bool | None = None
    #: The number of inputs of `--data`, if the outputs were numerically equal on every one that was run.
    equal_real_inputs: int | None = None
    #: Whether a few elements are far more wrong than all the others, though the whole is within the tolerance.
    has_isolated_errors: bool | None = None


class WorstInput(dict[str, Any]):
    """A row of `Quality.worst` with texts for the terminal alone. They are not items, so no format writes them."""

    def __init__(self, items: dict[str, Any], texts: dict[str, Any]) -> None:
        super().__init__(items)
        self.texts = texts


@dataclass(frozen=True)
class Quality(_Stored):
    """What a candidate loses on real inputs. Shares are from 0 to 1, so a `drop` of 0.01 is one point."""

    #: The task's own measure, such as `accuracy`, `entity_f1`, `answer_f1`, `ndcg`, `wer`, `perplexity` or `kl`; or the
    #: name of the user's function.
    metric: str
    #: How many inputs were judged.
    inputs: int
    baseline: float
    candidate: float
    #: By how much the candidate is worse. For perplexity it is a share of the baseline's.
    drop: float
    #: Each bound holds with the comparison's confidence. Too few inputs give none.
    low: float | None
    high: float | None
    #: The share of inputs with the same answer; or of tokens or nearest neighbours, where those are the answers.
    agreement: float | None
    verdict: Literal["kept", "lost", "inconclusive"]
    #: The inputs that lost the most, each with its `place` in the data and its `drop`. `--keep-inputs` adds the
    #: `input`, any `label`, and the answers.
    worst: list[dict[str, Any]] = field(default_factory=list)
    #: The drop that was allowed.
    limit: float | None = None
    #: How many inputs there were to judge, and on how many the answers differ.
    available: int | None = None
    changed: int | None = None
    #: How many more inputs would probably decide an inconclusive verdict.
    more_inputs: int | None = None
    #: Each measure by name, such as `kl`, with its `baseline`, `candidate`, `drop`, `low` and `high`.
    details: dict[str, dict[str, float]] | None = None
    #: Why quality is lost whatever the drop, as by a crash or a damaged class.
    fault: str | None = None
    #: Why a small drop proves too little.
    doubt: str | None = None
    #: How many inputs were run in all, where the verdict came early and the pass went on to look for faults.
    inputs_run: int | None = None
    #: What `metric` stands for. It is `own` for the user's function, and ends in `_to_baseline` where the baseline's
    #: answers stood in for labels.
    measure: str | None = None
    #: For a server, this is the KL divergence between the baseline's answers and those that it gave when asked again.
    noise_floor: float | None = None
    #: How many inputs the `worst` were chosen from: all that failed, or that the candidate answered worse.
    worse_inputs: int | None = None


@dataclass(frozen=True)
class UnderLoad(_Stored):
    """Whether a server's answers under load are those that it gives to one request at a time."""

    #: How many requests were in flight.
    streams: int
    correct: Correct
    reason: str
    #: The answers alone are its baseline, and those under load its candidate.
    quality: Quality | None = None
    #: It is False under `--allow-different-outputs`.
    must_be_correct: bool = True

    @property
    def sentence(self) -> str:
        """The reason, after words that name the load."""
        return f"With {self.streams} requests at once, {self.reason[0].lower()}{self.reason[1:]}"


@dataclass(frozen=True)
class Gate(_Stored):
    """The share by which a metric may get worse, and whether the candidate kept within it."""

    threshold: float
    state: GateState


@dataclass(frozen=True)
class Comparison(_Stored):
    """The ratio of a candidate to its baseline for one metric, with its interval and verdicts."""

    baseline: str
    candidate: str
    case: dict[str, Any]
    metric: str
    ratio: float
    low: float | None
    high: float | None
    verdict: Verdict
    outputs: Outputs = "unchecked"
    sentence: str | None = None
    change: str | None = None
    method: Method | None = None
    confidence: float | None = None
    margin: float | None = None
    rounds: int | None = None
    #: The error rate that this interval alone may have, after sharing over looks and comparisons.
    alpha: float | None = None
    #: How many more seconds of timed calls, for each side, would probably settle what is undecided.
    more_time: float | None = None
    gate: Gate | None = None
    #: For a layer, these are the seconds by which it changed, and that as a share of the change of all the rows.
    difference: float | None = None
    part_of_change: float | None = None
    output_check: OutputCheck | None = None
    #: After how many calls a faster candidate has won back its longer set-up.
    break_even_calls: int | None = None
    break_even_calls_with_export: int | None = None
    findings: list[Finding] = field(default_factory=list)
    #: The `also_changed` of the candidate's result.
    also_changed: list[str] | None = None
    #: The `--time` of a new run that would probably settle what is undecided.
    time_to_settle: float | None = None
    #: Whether a gate that stays undecided fails the run.
    fail_if_undecided: bool | None = None
    #: A gate on the mean that passed may have missed a stall that comes less often than once in this many calls.
    rarest_stall: int | None = None
    #: How the sides took turns within a call, as in `Block.turns`.
    turns: str | None = None
    #: The quality on `--data`. Only the comparison of the whole model's latency has it.
    quality: Quality | None = None
    #: The verdict on correctness, for which `outputs` and `quality` are the evidence; and what was checked or failed.
    correct: Correct = "unknown"
    correct_reason: str | None = None
    #: Whether the sides were asked for the same answers, so that `correct` counts in the exit status.
    must_be_correct: bool = False


@dataclass(frozen=True)
class Run(_Stored):
    """One invocation of infermeter or of another tool, with its environment and settings."""

    id: str
    environment: dict[str, Any]
    started: str | None = None
    command: list[str] | None = None
    settings: dict[str, Any] | None = None
    #: Another tool's run is labelled `before` or `after` if its log says so.
    label: str | None = None
    #: Another tool's run has its `format`, its `file`, and the file's `envelope`.
    source: dict[str, Any] | None = None


@dataclass(frozen=True)
class Bisection(_Stored):
    """What `bisect` found. The ratio is the culprit's over its parent; without one, the bad end's over the good."""

    #: A full commit hash.
    culprit: str | None
    ratio: float | None
    low: float | None
    high: float | None
    #: `culprit`; `none`, where the ends do not differ; `gradual`, over several commits; or `undecided`.
    verdict: Literal["culprit", "none", "gradual", "undecided"]
    sentence: str
    metric: str = "latency"
    #: The commits among which the change lies, where there is no culprit.
    suspects: list[str] = field(default_factory=list)
    #: The commits that failed, and were left out.
    skipped: list[str] = field(default_factory=list)
    #: The ids of its steps' runs.
    runs: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Tried(_Stored):
    """One candidate of `tune`. Only the winner's ratio is confirmed; the others come from the search."""

    change: str
    state: TriedState
    #: The id of its latest result.
    result: str | None = None
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    memory: int | float | None = None
    quality: Quality | None = None
    reason: str | None = None
    #: `match`, `differ` or `unchecked`, in its latest run.
    outputs: str | None = None
    #: The latest verdict on its correctness.
    correct: Correct | None = None
    correct_reason: str | None = None


@dataclass(frozen=True)
class Tuning(_Stored):
    """What `tune` found. The ratio is the winner's over the baseline, from the confirming run alone."""

    #: `winner`, `ties` and `baseline` are results' ids. Where nothing beats the baseline, it is the winner, and
    #: `change` is empty.
    winner: str
    change: str
    ties: list[str]
    ratio: float | None
    low: float | None
    high: float | None
    sentence: str
    goal: str
    baseline: str
    metric: str | None = None
    #: Whether it was interrupted, so that the winner is only the best so far, and has no ratio.
    stopped: bool | None = None
    #: The candidates that the budget left no time to try or to judge.
    untried: list[str] | None = None
    candidates: list[Tried] = field(default_factory=list)
    #: The ids of its steps' runs.
    runs: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Record:
    """Everything that is stored and shown: runs, their results, and the comparisons and searches made from those."""

    runs: list[Run] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    #: The findings that are about the record as a whole.
    findings: list[Finding] = field(default_factory=list)
    bisections: list[Bisection] = field(default_factory=list)
    tunings: list[Tuning] = field(default_factory=list)

    @property
    def tuning(self) -> Tuning | None:
        """Return the outcome of the latest `tune`, or None if there is none."""
        return self.tunings[-1] if self.tunings else None

    @property
    def bisection(self) -> Bisection | None:
        """Return the outcome of the latest `bisect`, or None if there is none."""
        return self.bisections[-1] if self.bisections else None

    @property
    def environment(self) -> dict[str, Any]:
        """Return the first run's environment, which is empty if there is no run."""
        return self.runs[0].environment if self.runs else {}


#: The keys that the file format promises, and that are therefore written even when they are None.
_ALWAYS_WRITTEN: dict[object, tuple[str, ...]] = {
    Metric: ("value",),
    Comparison: ("low", "high"),
    Quality: ("low", "high", "agreement"),
    Bisection: ("culprit", "ratio", "low", "high"),
    Tuning: ("ratio", "low", "high"),
}


def to_json_data(value: Any) -> Any:
    """Return a part of the record as JSON data. A None is left out, unless the file format promises its key."""
    if isinstance(value, Block):  # its many samples are plain already, and are not walked through
        return {key: item for key, item in vars(value).items() if item is not None}
    if value is None or isinstance(value, (str, int, float)):
        return value
    if is_dataclass(value):
        promised_keys = _ALWAYS_WRITTEN.get(type(value), ())
        return {
            key: to_json_data(item) for key, item in vars(value).items() if item is not None or key in promised_keys
        }
    if isinstance(value, dict):
        return {key: to_json_data(item) for key, item in value.items()}
    if isinstance(value, list):
        return [to_json_data(item) for item in value]
    return value


def rows_by_parent(record: Record) -> dict[str | None, list[Result]]:
    """Return the results that are rows of layers, grouped by the id of their whole model's result."""
    rows: dict[str | None, list[Result]] = {}
    for result in record.results:
        if result.parent:
            rows.setdefault(result.parent, []).append(result)
    return rows


def flat_case(case: dict[str, Any]) -> dict[str, Any]:
    """Return a stored case with the entries of `params`, `env` and the like as keys of their own, as `params.NAME`."""
    flat: dict[str, Any] = {}
    for key, value in case.items():
        if isinstance(value, dict):
            for name, entry in value.items():
                flat[f"{key}.{name}"] = entry
        else:
            flat[key] = value
    return flat
