"""What crosses between the wings. A request names the type of its reply, so mypy checks both ends."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Generic, Optional, TypeVar

from infermeter.core.spec.case import Case
from infermeter.core.spec.setup import Setup

Reply = TypeVar("Reply")
#: For each name, one list of numbers for each sample of a block.
Parts = dict[str, list[list[float]]]
#: The ways in which sides take turns within one sample: in slices of time, or every few tokens.
SLICES, TOKENS = "slices", "tokens"


@dataclass(frozen=True)
class Artifact:
    """What a runtime's `convert` hands to its `load`."""

    #: JSON data for the runtime's own use, such as paths in the cache.
    data: dict[str, Any]
    setup: Setup = field(default_factory=Setup)


@dataclass(frozen=True)
class Batching:
    """How the real inputs in a store are made into calls."""

    store: str
    batch: int
    sort: bool
    #: Lengths are padded to a multiple of this; or, where it is 0, to a power of two.
    multiple: int
    seed: int
    #: The store whose rows calibrate this side, and the first of them.
    calibration: str | None = None
    calibrates_from: int = 0


@dataclass(frozen=True)
class Export:
    """All that a worker needs to run a program without its framework."""

    artifact: Artifact
    #: A tensor file.
    inputs: str
    threads: int | None
    #: Of a case with real inputs: how they are batched.
    batching: Batching | None = None


@dataclass(frozen=True)
class Probe:
    """What an untimed call showed of an operator."""

    library: str | None
    device: str
    dtype: str | None
    #: Which of its inputs it writes into.
    written: list[int]


@dataclass(frozen=True)
class Layers:
    """How the layers of an export are timed: by the rows of its nodes, maybe in a `counted` copy; or `alone`."""

    rows: dict[str, str] = field(default_factory=dict)
    counted: Export | None = None
    #: For each call of a layer, its row and its export.
    alone: list[tuple[str, Export]] = field(default_factory=list)


@dataclass(frozen=True)
class Conversion:
    """What is done once for a case, in a process that is never timed."""

    setup: Setup = field(default_factory=Setup)
    #: With one, timed workers hold only the runtime. Without, they hold the model.
    export: Export | None = None
    #: A tensor file of the inputs that were made for that model.
    inputs: str | None = None
    probe: Probe | None = None
    layers: Layers | None = None
    #: Why this machine or runtime cannot measure the case, where that is no failure.
    skipped: str = ""


@dataclass(frozen=True)
class Task:
    """A case, and what a worker has for it."""

    source: str
    case: Case
    cores: int
    #: The cache's folder, and the one for staging.
    cache: str
    staging: str
    timeout: float


@dataclass(frozen=True)
class Wanted:
    """A block that is asked for: up to `most` samples of `calls` calls each, within `seconds`."""

    most: int
    seconds: float | None
    calls: int
    #: Sides get the same number in the same round, to seed what must differ between rounds only.
    round: int
    timed: bool
    #: Where calls take their inputs from a sequence: the place in it for each sample. All are then taken.
    inputs: list[int] | None = None
    #: The load of a wave, in place of the case's; and the file that holds the queue of several instances.
    rate: float | None = None
    concurrency: int | None = None
    queue: str | None = None


@dataclass(frozen=True)
class Activity:
    """What a process did during a block. `meters.activity` has the meaning of its seconds."""

    busiest_thread: float
    all_threads: float
    holds_device: bool = False
    reads_clock: bool = False
    #: About the seconds that looking for that added to the block.
    cost: float = 0.0


@dataclass(frozen=True)
class Samples:
    """A block as it was taken. The fields are those of `record.Block`."""

    values: list[float]
    parts: Parts = field(default_factory=dict)
    seconds: float | None = None
    #: The seconds that the shortest useful block takes, where that is not one sample's.
    least: float | None = None
    calls: int = 1
    faults: list[str] | None = None
    rate: float | None = None
    concurrency: int | None = None


@dataclass(frozen=True)
class Phase:
    """Sent ahead of a reply, as the worker moves on."""

    name: str


@dataclass(frozen=True)
class Fault:
    """Sent in place of a reply. Its kind is `usage`, or one of the record's."""

    kind: Any
    message: str
    where: list[str] | None = None


@dataclass(frozen=True)
class Ready:
    setup: Setup
    device_uuid: str | None = None
    #: How many inputs its sequence has, if it has one.
    inputs: int = 0
    #: How it could take turns within a call: in `slices`, or by `tokens`.
    turns: str | None = None


@dataclass(frozen=True)
class Called:
    seconds: float
    peak: int
    setup: Setup
    #: Of a call that was cut short: about the seconds that all of it would have taken.
    whole: float | None = None
    changed_inputs: bool = False


@dataclass(frozen=True)
class Taken:
    samples: Samples
    #: The samples that were dropped first, after a change of side.
    dropped: list[float]
    #: The worker's CPU seconds so far, and the core that it ended on.
    cpu: float
    core: int | None = None
    #: The bytes that it holds afterwards, by place.
    memory: dict[str, int] | None = None
    #: Of a block that was watched: when each call began and ended, and what the process did.
    stamps: list[list[float]] = field(default_factory=list)
    activity: Activity | None = None


@dataclass(frozen=True)
class Reviewed:
    setup: Setup
    cpu: float


#: The distance between two outputs that differ in a text, an integer, a shape, or the places of NaN.
UNLIKE = 1e9


@dataclass(frozen=True)
class Consistency:
    """How far a side's calls lay from what the same input gave it before."""

    calls: int = 0
    #: The relative error of each call that did not give exactly that.
    distances: list[float] = field(default_factory=list)
    #: How many calls gave NaN or infinity where there had been none.
    non_finite: int = 0

    def joined(self, other: Consistency) -> Consistency:
        """Return the tally of both sets of calls."""
        distances = [*self.distances, *other.distances]
        return Consistency(self.calls + other.calls, distances, self.non_finite + other.non_finite)


@dataclass(frozen=True)
class ArrayVariation:
    """How one array of the baseline's inputs varies, with enough of it for another side to recognise its own."""

    structure: str
    shape: list[int]
    sample: list[float]
    dtype: str


@dataclass(frozen=True)
class Variation:
    """The fresh inputs that the baseline answered. Each trial's number seeds its values."""

    arrays: dict[str, ArrayVariation]
    trials: list[int]


@dataclass(frozen=True)
class CheckedOutputs:
    variation: Variation | None = None
    #: The most that fresh inputs moved the output, as a relative error.
    change: float = 0.0
    takes_no_inputs: bool = False
    #: Why it got no fresh inputs; or what its own call raised.
    obstacle: str = ""
    raised: str = ""
    #: This process's first call against the first process's; and the calls that repeated an input.
    first_call: Consistency = field(default_factory=Consistency)
    repeats: Consistency = field(default_factory=Consistency)


@dataclass(frozen=True)
class Finished:
    peak: int
    setup: Setup
    device_peaks: dict[str, int] = field(default_factory=dict)
    #: The parts of each timed block, where they can be had only at the end.
    late_parts: list[Parts] = field(default_factory=list)
    consistency: Consistency = field(default_factory=Consistency)


@dataclass(frozen=True)
class Scored:
    """How two sides did on one input."""

    #: A measure's name, to the baseline's sum, the candidate's, and what they are sums over, such as tokens.
    measures: dict[str, list[float]]
    #: As text: the `place`, the `input`, its `label`, and the answers of the `baseline` and the `candidate`.
    shown: dict[str, str]
    #: A label's class, the baseline's choice, the candidate's, and how often this input has those three.
    picks: list[list[int]] = field(default_factory=list)
    #: Whether an earlier input was the same.
    is_repeat: bool = False
    #: For each class that the input has: whether the baseline got it right, and whether the candidate did.
    classes: dict[str, list[bool]] = field(default_factory=dict)
    #: The relative error between the two raw outputs, where it is known; and between their parts that nothing scores.
    distance: float | None = None
    unscored_distance: float = 0.0
    #: What the candidate did that the baseline did not, such as `gave NaN`.
    fault: str = ""


@dataclass(frozen=True)
class Answered:
    #: The first input that was not reached.
    stop: int
    #: Of a candidate: the inputs that neither side was calibrated on.
    scored: list[Scored] = field(default_factory=list)
    #: Of the baseline: whether it gave the same answer when it was asked again.
    is_steady: bool = True
    #: Of the baseline: the places of the inputs on which it gave NaN.
    not_numbers: list[str] = field(default_factory=list)


class Request(Generic[Reply]):
    #: What a failure is said to have happened in, until the worker names another.
    phase = "start"


class Fork(Request[int]):
    """It comes with the new worker's socket and log, and gives its id."""


class CanFork(Request[bool]):
    """Whether the process is still safe to fork."""


@dataclass(frozen=True)
class Reap(Request[int]):
    """Wait for a fork, and give its exit status."""

    pid: int
    phase = "exit"


@dataclass(frozen=True)
class Enter(Request[None]):
    """Bind to cores and a NUMA node, and import from a checkout in place of the working tree."""

    cpus: str | None = None
    node: int | None = None
    redirect: tuple[str, str] | None = None


@dataclass(frozen=True)
class Launch(Request[None]):
    """Start the ranks, unless that is done; and fail if their launcher has ended."""

    count: int
    address: str
    folder: str


@dataclass(frozen=True)
class Join(Request[None]):
    folder: str
    device: str | None
    timeout: float


@dataclass(frozen=True)
class Build(Request[None]):
    command: str
    folder: str
    phase = "build"


class TryTests(Request[dict[str, str]]):
    """Run each benchmark of the test suite once. It gives each one's id, with why it cannot be measured, if so."""

    phase = "check"


class Describe(Request[dict[str, Any]]):
    """The interpreter and its packages."""


@dataclass(frozen=True)
class Preload(Request[None]):
    """Import what a task's source needs, for the sake of later forks."""

    task: Task
    phase = "import"


@dataclass(frozen=True)
class PreloadRuntime(Request[None]):
    """Import the case's runtime, and let it check the case."""

    case: Case
    phase = "import"


@dataclass(frozen=True)
class Check(Request[list[Optional[str]]]):
    """Refuse a case that cannot be right. For each that surely needs over `free` bytes, say so."""

    source: str
    cases: list[Case]
    free: int
    phase = "check"


@dataclass(frozen=True)
class ReadData(Request[bool]):
    """Prepare the case's real inputs, or refuse them. The reply says whether they need `CheckLabels` too."""

    task: Task
    phase = "data"


@dataclass(frozen=True)
class WriteInputs(Request[None]):
    """Keep the inputs that the case's source makes, for other sides."""

    task: Task
    path: str
    phase = "load"


@dataclass(frozen=True)
class Downloaded:
    #: Bytes. The total is 0 where it is not known.
    done: int
    total: int
    finished: bool


@dataclass(frozen=True)
class Download(Request[Downloaded]):
    """Begin to download the weights, unless that is under way; and soon tell how far it has come."""

    task: Task
    phase = "download"


@dataclass(frozen=True)
class Load(Request[None]):
    """Load the weights, for the sake of later forks."""

    task: Task
    phase = "load"


@dataclass(frozen=True)
class Convert(Request[Optional[Conversion]]):
    task: Task
    #: A file that it may write.
    inputs: str
    phase = "load"


@dataclass(frozen=True)
class ListOperators(Request[list[dict[str, Any]]]):
    task: Task
    phase = "load"


@dataclass(frozen=True)
class LayerErrors:
    """By a layer's path: its relative error on each input, or why it has none."""

    own: dict[str, list[float]] = field(default_factory=dict)
    accumulated: dict[str, list[float]] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class RecordLayers(Request[None]):
    """Write down what the baseline's layers take and give, for a candidate on this runtime."""

    task: Task
    rows: list[dict[str, Any]]
    runtime: str
    folder: str
    phase = "load"


@dataclass(frozen=True)
class CompareLayers(Request[LayerErrors]):
    task: Task
    rows: list[dict[str, Any]]
    folder: str
    phase = "load"


@dataclass(frozen=True)
class CheckSaving(Request[str]):
    """Refuse a model that cannot be saved, where only building it shows that. The reply is a hash of its weights."""

    task: Task
    phase = "load"


@dataclass(frozen=True)
class Saved:
    """What the check of a saved folder showed."""

    #: What `predict.py` takes, such as `texts`; on how many it ran; and its largest relative error.
    takes: str
    inputs: int
    error: float
    notes: list[str]
    #: What it took for an input, preparing included, where it was timed.
    seconds: float | None = None


@dataclass(frozen=True)
class Save(Request[Saved]):
    """Write the model into this empty folder, and check what `predict.py` gives."""

    task: Task
    folder: str
    #: The hash that its weights had before they were measured, if that is known.
    weights: str = ""
    is_timed: bool = False
    phase = "load"


@dataclass(frozen=True)
class Traits:
    #: Fields of a `Situation`.
    facts: dict[str, bool]
    weight_bytes: int


@dataclass(frozen=True)
class FindTraits(Request[Traits]):
    task: Task
    phase = "load"


class Release(Request[None]):
    """Get ready to serve another case."""

    phase = "exit"


@dataclass(frozen=True)
class Prepare(Request[Ready]):
    task: Task
    conversion: Conversion | None
    #: Whether to hash the weights and the inputs.
    fingerprint: bool
    phase = "load"


@dataclass(frozen=True)
class FirstCall(Request[Called]):
    #: Whether to look at the output, and where to save it.
    inspect: bool = False
    outputs: str | None = None
    #: Whether to look for a change in the inputs; and whether a long generation may end after a few steps.
    checks_inputs: bool = False
    may_be_brief: bool = False
    round: int = 0
    #: The file that holds a sketch of the side's first output. With one, each later call is compared with that.
    sketch: str | None = None
    phase = "first_call"


@dataclass(frozen=True)
class CheckOutputs(Request[CheckedOutputs]):
    """Answer fresh inputs, untimed, and then make `repeats` more calls that should give the same again."""

    #: Each trial's output is saved under this path, followed by its number. None asks for the repeats alone.
    outputs: str | None
    #: None for the baseline, which chooses the inputs.
    variation: Variation | None
    repeats: int
    phase = "outputs"


@dataclass(frozen=True)
class TakeBlock(Request[Taken]):
    wanted: Wanted
    phase: str = "timed"
    #: Whether to drop a first sample, and the core to start on.
    drop: bool = False
    core: int | None = None
    #: For how many seconds more to drop samples.
    lead_in: float = 0.0
    #: Whether to stamp each call and note what the process does; and whether to look for reads of the clock too.
    watch: bool = False
    probe: bool = False
    #: Whether a generation ends after a few steps. The reply's `least` is then the estimate for a whole one.
    brief: bool = False


@dataclass(frozen=True)
class TakeTurn(Request[Optional[Taken]]):
    """Go on with a generation, or begin one, for some steps. It gives the sample once the generation is whole."""

    steps: int
    core: int | None = None
    #: Its place in the sequence of inputs; and whether to keep what the sides' outputs are compared by.
    input: int | None = None
    keeps_evidence: bool = False
    phase = "timed"


@dataclass(frozen=True)
class Answer(Request[Answered]):
    """Run these real inputs, untimed. The baseline writes its answers to `file`; a candidate is scored against them."""

    start: int
    stop: int
    file: str
    is_baseline: bool
    phase = "quality"


class CheckLabels(Request[None]):
    """Answer the first real inputs, and refuse labels or a metric that cannot score such answers."""

    phase = "data"


@dataclass(frozen=True)
class Profiled:
    """One call, as a profiler and the kernel saw it."""

    #: Without the profiler; and by operator, its own seconds and how often it ran.
    seconds: float
    operators: dict[str, float] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    #: Shares of the time: waiting for a core, waiting for anything else, autograd's, and outside compiled code.
    contention: float = 0.0
    idle: float = 0.0
    autograd: float = 0.0
    uncompiled: float = 0.0
    #: Whether Python calls each operator; and those of an attention that an option of the runtime's would fuse.
    is_eager: bool = False
    unfused: list[str] = field(default_factory=list)
    #: Each as a file, a line and a reason.
    graph_breaks: list[str] = field(default_factory=list)
    recompilations: list[str] = field(default_factory=list)
    #: Where the most is held; and each tensor's bytes, shape and layer there.
    peak_layer: str = ""
    alive: list[tuple[int, str, str]] = field(default_factory=list)
    #: The cores that it may use, the processor's features, and any variable that hides some.
    cores: int = 1
    flags: list[str] = field(default_factory=list)
    capped: str = ""
    #: What could not be seen.
    limits: str = ""


@dataclass(frozen=True)
class Profile(Request[Profiled]):
    runtime: str
    phase = "profile"


class Review(Request[Reviewed]):
    """What the warm-up has shown."""

    phase = "warmup"


@dataclass(frozen=True)
class Finish(Request[Finished]):
    """Read the meters, and only then do what would disturb them."""

    inspect: bool
    outputs: str | None
    phase = "timed"
