"""The messages between the controller and a worker. A request names the type of its reply, so mypy checks both ends."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Generic, Optional, TypeVar

from infermeter.core.spec.case import Case
from infermeter.core.spec.gpu_use import GpuUse
from infermeter.core.spec.gpu_use import Waits as Waits  # Only a type that this module names can be sent.
from infermeter.core.spec.saved import Saved
from infermeter.core.spec.setup import Setup

Reply = TypeVar("Reply")
#: The parts in which calls are timed. Each name has one list of numbers for each sample of a block.
Parts = dict[str, list[list[float]]]
#: The ways in which sides take turns within one sample: in slices of time, or every few tokens.
SLICES = "slices"
TOKENS = "tokens"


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
    #: Whether inputs of like length are batched together.
    sort: bool
    #: Lengths are padded to a multiple of this; or, where it is 0, to a power of two.
    multiple: int
    seed: int
    #: The store whose rows calibrate this side, and the first of those rows.
    calibration: str | None = None
    calibrates_from: int = 0


@dataclass(frozen=True)
class Export:
    """All that a worker needs to run a program without its framework."""

    artifact: Artifact
    #: The path of a tensor file that holds the program's inputs.
    inputs: str
    threads: int | None
    #: How the real inputs are batched, if the case has any.
    batching: Batching | None = None


@dataclass(frozen=True)
class Probe:
    """What an untimed call showed of an operator."""

    library: str | None
    device: str
    dtype: str | None
    #: The positions of the inputs that the operator writes into.
    written: list[int]


@dataclass(frozen=True)
class Layers:
    """How the layers of an exported model are timed: by a profiler that sees its nodes, or each one alone."""

    #: Maps each node of the export to the row of the layer that it belongs to.
    rows: dict[str, str] = field(default_factory=dict)
    #: A copy of the export to profile, where the profiler needs one of its own.
    counted: Export | None = None
    #: For layers that are timed alone, the row and the export of each call of a layer.
    alone: list[tuple[str, Export]] = field(default_factory=list)


@dataclass(frozen=True)
class Conversion:
    """The result of the work that is done once for a case, in a process that is never timed."""

    setup: Setup = field(default_factory=Setup)
    #: With an export, timed workers hold only the runtime. Without one, they hold the model.
    export: Export | None = None
    #: The path of a tensor file of the inputs that were made for that model.
    inputs: str | None = None
    probe: Probe | None = None
    layers: Layers | None = None
    #: Why this machine or runtime cannot measure the case, where that is no failure.
    skipped: str = ""


@dataclass(frozen=True)
class Task:
    """A case, with the resources that a worker has for it."""

    #: The name of the model's source.
    source: str
    case: Case
    cores: int
    #: The cache's folder, and the one for staging.
    cache: str
    staging: str
    timeout: float


@dataclass(frozen=True)
class Wanted:
    """A block of samples that is asked for: up to `most` samples of `calls` calls each, within `seconds`."""

    most: int
    seconds: float | None
    calls: int
    #: Sides get the same number in the same round, to seed what must differ between rounds only.
    round: int
    #: Whether the samples count towards the result, as those of a warm-up do not.
    timed: bool
    #: Where calls take their inputs from a sequence, the index in it for each sample. All of them are then taken.
    inputs: list[int] | None = None
    #: The load of a wave of requests, in place of the case's.
    rate: float | None = None
    concurrency: int | None = None
    #: The file that holds the queue which several instances share.
    queue: str | None = None


@dataclass(frozen=True)
class Activity:
    """What a process did during a block, which shows whether its calls can be paused."""

    #: The seconds for which its busiest thread ran, and all its threads together. Both include waiting for a core.
    busiest_thread: float
    all_threads: float
    #: Whether it has an accelerator open, and whether it kept reading a clock, as a busy wait does.
    holds_device: bool = False
    reads_clock: bool = False
    #: About how many seconds watching for reads of the clock added to the block.
    cost: float = 0.0


@dataclass(frozen=True)
class Samples:
    """A block of samples as the worker took it. The fields mean the same as those of `record.Block`."""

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
    """A notice, sent ahead of a reply, that the worker has moved on to another phase."""

    name: str


@dataclass(frozen=True)
class Fault:
    """An error that is sent in place of a reply. Its kind is `usage`, or one of `record.ErrorKind`."""

    kind: Any
    message: str
    #: The frames of an exception, innermost last.
    where: list[str] | None = None


@dataclass(frozen=True)
class Ready:
    """The reply to `Prepare`: the worker can make its first call."""

    setup: Setup
    device_uuid: str | None = None
    #: How many inputs its sequence has, if it has one.
    inputs: int = 0
    #: How it could take turns within a call: `SLICES`, `TOKENS`, or None if it cannot.
    turns: str | None = None


@dataclass(frozen=True)
class Called:
    """The reply to `FirstCall`: how long the call took, and what it showed."""

    seconds: float
    #: The peak memory so far, in bytes.
    peak: int
    setup: Setup
    #: If the call was cut short, this is about the seconds that all of it would have taken.
    whole: float | None = None
    changed_inputs: bool = False


@dataclass(frozen=True)
class Taken:
    """The reply to `TakeBlock`: the samples, and the state of the worker after them."""

    samples: Samples
    #: The samples that were dropped first, after a change of side.
    dropped: list[float]
    #: The worker's CPU seconds so far, and the core that it ended on.
    cpu: float
    core: int | None = None
    #: The bytes that it holds afterwards, on the `host` and on the `device`.
    memory: dict[str, int] | None = None
    #: If the block was watched, these say when each call began and ended, and what the process did.
    stamps: list[list[float]] = field(default_factory=list)
    activity: Activity | None = None


@dataclass(frozen=True)
class Reviewed:
    """The reply to `Review`: what the runtime reports after the warm-up, and the worker's CPU seconds so far."""

    setup: Setup
    cpu: float


#: The distance between two outputs that differ in a text, an integer, a shape, or the places of NaN.
UNLIKE = 1e9


@dataclass(frozen=True)
class Consistency:
    """A tally of how far a side's outputs lay from what the same input gave it before."""

    calls: int = 0
    #: The relative error of each call that did not repeat its earlier output exactly.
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
    """The reply to `CheckOutputs`: how a side behaved on fresh inputs, and on repeated ones."""

    variation: Variation | None = None
    #: The most that fresh inputs moved the output, as a relative error.
    change: float = 0.0
    takes_no_inputs: bool = False
    #: Why it could not be given fresh inputs.
    obstacle: str = ""
    #: What its own call raised.
    raised: str = ""
    #: How this process's first call compares with the first process's.
    first_call: Consistency = field(default_factory=Consistency)
    #: How the calls that repeated an input compare with the earlier answers.
    repeats: Consistency = field(default_factory=Consistency)


@dataclass(frozen=True)
class Finished:
    """The reply to `Finish`: the final readings of a worker's meters."""

    #: The peak memory, in bytes.
    peak: int
    setup: Setup
    device_peaks: dict[str, int] = field(default_factory=dict)
    #: The parts of each timed block, where they can be had only at the end.
    late_parts: list[Parts] = field(default_factory=list)
    consistency: Consistency = field(default_factory=Consistency)


@dataclass(frozen=True)
class Scored:
    """How two sides did on one input."""

    #: Maps a measure's name to the baseline's sum, the candidate's, and the count of what is summed, such as tokens.
    measures: dict[str, list[float]]
    #: The texts to show: the `place`, the `input`, its `label`, and the answers of the `baseline` and the `candidate`.
    shown: dict[str, str]
    #: Each entry holds a label's class, the baseline's choice and the candidate's. No class is an empty name.
    picks: list[list[str]] = field(default_factory=list)
    #: Maps a measure of the whole set, such as F1, to what this input adds to it on each side.
    statistics: dict[str, list[list[float]]] = field(default_factory=dict)
    #: Whether an earlier input was the same.
    is_repeat: bool = False
    #: Maps each class of the input to whether the baseline got it right, and whether the candidate did.
    classes: dict[str, list[bool]] = field(default_factory=dict)
    #: The relative error between the two raw outputs, where it is known.
    distance: float | None = None
    #: The relative error between those parts of the outputs that nothing scores.
    unscored_distance: float = 0.0
    #: What the candidate did that the baseline did not, such as `gave NaN`.
    fault: str = ""


@dataclass(frozen=True)
class SetScores:
    """What the user's metric of the whole set gives on all the inputs so far."""

    baseline: float
    candidate: float
    #: The drop on each of many sets that were drawn from those inputs.
    resampled_drops: list[float]
    #: On how many inputs the sides differ. It is 0 if the metric sees no difference.
    changed: int


@dataclass(frozen=True)
class Answered:
    """The reply to `Answer`: how a side did on a range of real inputs."""

    #: The index of the first input that was not reached.
    stop: int
    #: A candidate's scores, on the inputs that neither side was calibrated on.
    scored: list[Scored] = field(default_factory=list)
    #: Whether the baseline gave the same answer when it was asked again.
    is_steady: bool = True
    #: The places of the inputs on which the baseline gave NaN.
    not_numbers: list[str] = field(default_factory=list)
    #: Whether the user's metric takes the whole set, and its scores if they were asked for and could be computed.
    has_set_metric: bool = False
    set_scores: SetScores | None = None


class Request(Generic[Reply]):
    """A message from the controller, which a worker answers with a `Reply` or a `Fault`."""

    #: The phase that a failure is attributed to, until the worker names another.
    phase = "start"


class WorkloadMessage:
    """The base of a message, or a part of one, that a workload defines in its own folder. It must be a dataclass."""


@dataclass(frozen=True)
class WorkloadRequest(Request[Reply], WorkloadMessage):
    """A request that a workload defines, and that its worker's function `answer` gets."""

    task: Task


class Fork(Request[int]):
    """Fork a new worker, whose socket and log come with this request. The reply is its process id."""


class CanFork(Request[bool]):
    """Report whether this process is still safe to fork."""


@dataclass(frozen=True)
class Reap(Request[int]):
    """Wait for a forked worker to end. The reply is its exit status."""

    pid: int
    phase = "exit"


@dataclass(frozen=True)
class Enter(Request[None]):
    """Bind to cores and a NUMA node, and import from a git checkout in place of the working tree."""

    cpus: str | None = None
    node: int | None = None
    redirect: tuple[str, str] | None = None


@dataclass(frozen=True)
class Launch(Request[None]):
    """Start `count` ranks that connect to `address`, unless that is done. Fail if their launcher has ended."""

    count: int
    address: str
    folder: str


@dataclass(frozen=True)
class Join(Request[None]):
    """Join the other ranks in a process group, which meets through `folder`."""

    folder: str
    device: str | None
    timeout: float


@dataclass(frozen=True)
class Build(Request[None]):
    """Run the user's `--build` command in the folder of a checkout."""

    command: str
    folder: str
    phase = "build"


class TryTests(Request[dict[str, str]]):
    """Run each benchmark of the test suite once. The reply maps each one's id to why it cannot be measured, if so."""

    phase = "check"


class Describe(Request[dict[str, Any]]):
    """Report the interpreter and its packages."""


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
    """Refuse a case that cannot be right. The reply has a message for each that surely needs over `free` bytes."""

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
    """Write the inputs that the case's source makes to a file, for other sides to use."""

    task: Task
    path: str
    phase = "load"


@dataclass(frozen=True)
class Downloaded:
    """The reply to `Download`: how far the download has come."""

    #: The bytes so far and in all. The total is 0 where it is not known.
    done: int
    total: int
    finished: bool


@dataclass(frozen=True)
class Download(Request[Downloaded]):
    """Begin to download the weights, unless that is under way, and soon report the progress."""

    task: Task
    phase = "download"


@dataclass(frozen=True)
class Load(Request[None]):
    """Load the weights, for the sake of later forks."""

    task: Task
    phase = "load"


@dataclass(frozen=True)
class Convert(Request[Optional[Conversion]]):
    """Do the work that is needed once for a case and is never timed, such as an export."""

    task: Task
    #: The path at which the worker may write the case's inputs.
    inputs: str
    phase = "load"


@dataclass(frozen=True)
class ListOperators(Request[list[dict[str, Any]]]):
    """List the operators of the task's suite or model."""

    task: Task
    phase = "load"


@dataclass(frozen=True)
class LayerErrors:
    """The reply to `CompareLayers`: each layer's relative error on each input, or why it has none, by its path."""

    #: The error that a layer makes on the baseline's inputs to it.
    own: dict[str, list[float]] = field(default_factory=dict)
    #: The error of a layer's output within the candidate, which includes that of the layers before it.
    accumulated: dict[str, list[float]] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class RecordLayers(Request[None]):
    """Record the inputs and outputs of the baseline's layers in `folder`, for a candidate on this runtime."""

    task: Task
    rows: list[dict[str, Any]]
    runtime: str
    folder: str
    phase = "load"


@dataclass(frozen=True)
class CompareLayers(Request[LayerErrors]):
    """Measure the error of the candidate's layers against what `RecordLayers` left in `folder`."""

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
class Save(Request[Saved]):
    """Write the model into this empty folder, and check the outputs of its `predict.py`."""

    task: Task
    folder: str
    #: The hash that its weights had before they were measured, if that is known.
    weights: str = ""
    is_timed: bool = False
    phase = "load"


@dataclass(frozen=True)
class Traits:
    """The reply to `FindTraits`: what `tune` needs to know of a model."""

    #: Values for fields of `Situation`, such as `has_attention`.
    facts: dict[str, bool]
    weight_bytes: int


@dataclass(frozen=True)
class FindTraits(Request[Traits]):
    """Inspect the model, so that `tune` can choose which candidates to try."""

    task: Task
    phase = "load"


class Release(Request[None]):
    """Get ready to serve another case."""

    phase = "exit"


@dataclass(frozen=True)
class Prepare(Request[Ready]):
    """Load the case's model, and get it ready for its first call."""

    task: Task
    conversion: Conversion | None
    #: Whether to hash the weights and the inputs.
    fingerprint: bool
    phase = "load"


@dataclass(frozen=True)
class FirstCall(Request[Called]):
    """Make and time the first call."""

    #: Whether to look at the output, and where to save it.
    inspect: bool = False
    outputs: str | None = None
    #: Whether to look for a change that the call makes to its inputs.
    checks_inputs: bool = False
    #: Whether a long generation may end after a few steps.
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
    #: The fresh inputs that the baseline chose. It is None for the baseline itself.
    variation: Variation | None
    repeats: int
    phase = "outputs"


@dataclass(frozen=True)
class TakeBlock(Request[Taken]):
    """Take one block of samples."""

    wanted: Wanted
    phase: str = "timed"
    #: Whether to drop a first sample.
    drop: bool = False
    #: The core to start on.
    core: int | None = None
    #: For how many more seconds to drop samples.
    lead_in: float = 0.0
    #: Whether to stamp each call and note what the process does.
    watch: bool = False
    #: Whether to look for reads of the clock too.
    probe: bool = False
    #: Whether a generation ends after a few steps. The reply's `least` is then the estimate for a whole one.
    brief: bool = False


@dataclass(frozen=True)
class TakeTurn(Request[Optional[Taken]]):
    """Continue or begin a generation for some steps. The reply is None until the generation is complete."""

    steps: int
    core: int | None = None
    #: The index of its prompt in the sequence of inputs.
    input: int | None = None
    #: Whether to keep what the sides' outputs are compared by.
    keeps_evidence: bool = False
    phase = "timed"


@dataclass(frozen=True)
class Answer(Request[Answered]):
    """Run these real inputs, untimed. The baseline writes its answers to `file`; a candidate is scored against them."""

    start: int
    stop: int
    file: str
    is_baseline: bool
    #: Where a candidate keeps the outputs for a metric of the whole set, from one request to the next.
    pairs_file: str = ""
    #: Whether a verdict is drawn after these inputs, so that such a metric must be computed.
    ends_at_look: bool = False
    phase = "quality"


class CheckLabels(Request[None]):
    """Answer the first real inputs, and refuse labels or a metric that cannot score such answers."""

    phase = "data"


@dataclass(frozen=True)
class Profiled:
    """The reply to `Profile`: one call, as a profiler and the kernel saw it."""

    #: The seconds of the call without the profiler.
    seconds: float
    #: Each operator's own seconds, and how often it ran.
    operators: dict[str, float] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    #: The shares of the time spent waiting for a core, waiting for anything else, in autograd, and outside compiled
    #: code.
    contention: float = 0.0
    idle: float = 0.0
    autograd: float = 0.0
    uncompiled: float = 0.0
    #: Whether Python calls each operator.
    is_eager: bool = False
    #: The operators of an attention that an option of the runtime would fuse.
    unfused: list[str] = field(default_factory=list)
    #: Each graph break or recompilation is given as a file, a line and a reason.
    graph_breaks: list[str] = field(default_factory=list)
    recompilations: list[str] = field(default_factory=list)
    #: The layer in which the most memory is held.
    peak_layer: str = ""
    #: The bytes, the shape and the layer of each tensor that is alive at that peak.
    alive: list[tuple[int, str, str]] = field(default_factory=list)
    #: The cores that it may use, the processor's features, and any variable that hides some of those.
    cores: int = 1
    flags: list[str] = field(default_factory=list)
    instruction_limits: list[str] = field(default_factory=list)
    #: What the GPU does, if the call runs on one. The operators' seconds are then those of their kernels.
    gpu: GpuUse | None = None
    #: What the profiler could not see.
    limits: str = ""


@dataclass(frozen=True)
class Profile(Request[Profiled]):
    """Profile one call, for `--explain`."""

    runtime: str
    phase = "profile"


class Review(Request[Reviewed]):
    """Report what the runtime has shown during the warm-up."""

    phase = "warmup"


@dataclass(frozen=True)
class Finish(Request[Finished]):
    """Read the meters, and only then do what would disturb them."""

    inspect: bool
    outputs: str | None
    phase = "timed"
