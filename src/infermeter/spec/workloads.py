"""The built-in workloads, with the options that are theirs alone."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from infermeter.spec.load import MOST, length_range, limits_of, searched
from infermeter.spec.options import BUILT, QUESTION, TORCH, choice, declared, option
from infermeter.spec.parts import Pace, Workload, usual_pace

if TYPE_CHECKING:
    from infermeter.spec.case import Case

#: Stands for MODEL where `--url` is given alone. The server is then asked what it serves.
ANY_SERVED = "served-model"
#: Stands for MODEL where `--command` is given.
ANY_COMMAND = "command"
#: The workload, the command and the MODEL of a test suite's benchmarks.
TESTS = "pytest"
_ARRIVALS_FOR_A_QUEUE = 32
# A wave begins with an empty queue, which this many arrivals make up for.
_ARRIVALS_FOR_A_TAIL = 300
_LOADED: dict[str, Any] = {"sources": (*BUILT, "url", "started")}


@dataclass(frozen=True)
class TrainOptions:
    train: bool = option(
        "flag", "Time a training step: forward, backward and optimiser.",
        sources=("hub", "factory", "live"), changes=QUESTION,
    )  # fmt: skip
    optimizer: str | None = choice("With --train: adamw (default), adam or sgd.", "NAME", "adamw adam sgd")


@dataclass(frozen=True)
class CommandOptions:
    command: str | None = option(
        "line", "Time this whole command in place of a MODEL. {NAME} stands for a value of --set.", "COMMAND",
        changes=("work",),
    )  # fmt: skip
    prepare: str | None = option("line", "Run this before each run of --command, untimed.", "COMMAND", needs="command")


@dataclass(frozen=True)
class GenerateOptions:
    kv_cache: str | None = choice(
        "dynamic, which grows, or static. Default: the runtime's own.", "KIND", "dynamic static", read_back=True
    )


@dataclass(frozen=True)
class LoadOptions:
    rate: float | None = option(
        "rate", "Load: Poisson arrivals a second, or max for the most that keep to --limit.", "RATE",
        changes=("work",), **_LOADED,
    )  # fmt: skip
    concurrency: int | None = option(
        "streams", "Load: requests at once, or max. Default: a batch for each instance; on a server, 1.", "N",
        changes=("work",), **_LOADED,
    )  # fmt: skip
    limit: dict[str, float] = option(
        "statistics", "What the load must keep to, such as p95=50ms or ttft.p99=1s. Repeatable.",
        "[METRIC.]STATISTIC=TIME", **_LOADED,
    )  # fmt: skip


@dataclass(frozen=True)
class QueueOptions:
    batch_wait: float | None = option(
        "pause", "Under load: how long a request may wait for its --batch to fill (default 0).", "TIME",
        sources=BUILT, needs="batch", changes=("work",),
    )  # fmt: skip
    instances: int | None = option(
        "instances", "Put this many workers behind one queue. They share the cores, or have a GPU each.", "N",
        sources=BUILT, changes=("work",), steers=("threads",),
    )  # fmt: skip


@dataclass(frozen=True)
class ServeOptions:
    url: str | None = option("address", "Measure this OpenAI-compatible server.", "URL")
    serve: str | None = option(
        "line", "Start this server, and measure it. {port} stands for a free port.", "COMMAND", sources=("started",)
    )
    api: str | None = choice(
        "Server: completions (default), chat or embeddings.", "NAME", "completions chat embeddings"
    )
    shared_prefix: int | None = option(
        "count", "Server: begin every prompt with the same N tokens, as a system prompt does.", "N", changes=QUESTION
    )
    goodput: dict[str, float] = option(
        "limits", "Server: a limit on ttft, decode_step or latency, such as ttft=200ms.", "NAME=TIME"
    )
    request_arg: dict[str, Any] = option(
        "values", "Server: add or change a field of each request; the value null leaves it out.", "NAME=VALUE",
        changes=("work",),
    )  # fmt: skip
    key_from: str | None = option(
        "variable", "Server: the variable that holds its key. Default for loopback and OpenAI: OPENAI_API_KEY.", "NAME",
        sources=("url", "started"),
    )  # fmt: skip


@dataclass(frozen=True)
class LayersOptions:
    depth: int | str | None = option(
        "depth", "1 is the model's children; all is its leaves. Default: the repeated blocks.", "N"
    )
    only: str | None = option("text", "Time only layers whose path or type matches; | separates patterns.", "PATTERN")
    backward: bool = option("flag", "Time each layer's backward pass too.")


@dataclass(frozen=True)
class OperatorOptions:
    direction: str | None = choice(
        "forward or backward. Default: those that are declared.", "WAY", "forward backward", changes=QUESTION
    )
    cache: str | None = choice("hot (default), or cold to empty the caches before each call.", "STATE", "hot cold")
    graph: bool = option("flag", "On CUDA, replay a graph, which takes out the cost of launching.")


def wave_size(case: Case) -> int:
    """The fewest requests that put a server or the instances under the load that the case asks for."""
    streams = 1 if case.concurrency == MOST else case.concurrency or (case.instances or 1) * (case.batch or 1)
    return max(_ARRIVALS_FOR_A_QUEUE if case.rate else 1, streams)


def _queue_pace(case: Case, compared: bool) -> Pace:
    if not case.rate or case.rate == MOST:
        return Pace(round=0.5, wave=wave_size(case))
    seconds = max(min(max(1.0, _ARRIVALS_FOR_A_TAIL / case.rate), 5.0), _ARRIVALS_FOR_A_QUEUE / case.rate)
    return Pace(budget=min(6 * seconds, 60.0), round=seconds, watch=0.3, wave=wave_size(case))


def _operator_pace(case: Case, compared: bool) -> Pace:
    """Its workers are there already, so rounds are cheap."""
    most = 6 if (case.device or "cpu") != "cpu" else 32 if compared else 8
    small = Pace(warm_after=0.05, budget=0.25, round=0.03, watch=0.03, most_rounds=most, sample=500e-6)
    return replace(small, budget=1.0, round=0.015, patience=3.0) if compared else small


def _server_pace(case: Case, compared: bool) -> Pace:
    return replace(usual_pace(case, compared), warm_after=0.0, least_calls=6, wave=wave_size(case))


def _against_a_command(case: Case) -> str | None:
    if case.model != ANY_COMMAND:
        return f"--command takes the place of a model. Leave {case.model} out, or put it into the command."
    for name in (name for name in case.params if f"{{{name}}}" not in f"{case.command} {case.prepare}"):
        return f"--set {name} would do nothing. Write {{{name}}} in the command."
    return None


def _against_training(case: Case) -> str | None:
    if case.runtime not in (None, *TORCH):
        return "--train runs on torch or torch-compile. Change one of them."
    if case.is_quantized and not case.peft:
        return "--train cannot train quantised weights, so it needs --peft. Change one of them."
    return None if case.parallel in (None, "data") else "--train takes data-parallel ranks only. Change one of them."


def _against_layers(case: Case) -> str | None:
    if case.backward and case.runtime not in (None, "torch"):
        return f"{case.runtime} runs no backward pass. Leave --backward out, or use --runtime torch."
    return None


def _against_generating(case: Case) -> str | None:
    if isinstance(case.prompt_tokens, str) or isinstance(case.new_tokens, str):
        return "A range of lengths is for a server. Give a number, a list to sweep, or --data."
    return "There is nothing to measure. Give a MODEL, or --url." if case.model == ANY_SERVED else None


def _against_load(case: Case) -> str | None:
    if (name := searched(case.given())) and not case.limit:
        return f"--{name} max needs a limit to keep to. Add one, such as --limit p95=100ms."
    if case.rate and case.concurrency == MOST:
        return "--concurrency max searches a closed load, which has no --rate. Leave one of them out."
    is_one_answer = case.instances or case.api == "embeddings"
    for limit in (each for each in limits_of(case.limit) if each.metric != "latency" and is_one_answer):
        return (
            f"These answers come whole, and have no {limit.metric}. Write --limit {limit.name.partition('.')[2]}=TIME."
        )
    return None


def _against_a_queue(case: Case) -> str | None:
    clashes = {
        "--rate and --concurrency are two kinds of load": case.rate and case.concurrency,
        "--instances are separate models, and --ranks are parts of one": case.ranks,
        "--batch max is searched without load": case.batch == MOST,
        "Requests are answered as they come, so they cannot be sorted by length": case.sort_by_length
        and (case.rate or case.concurrency),
    }
    return next((f"{text}. Leave one of them out." for text, holds in clashes.items() if holds), _against_load(case))


def _against_serving(case: Case) -> str | None:
    if case.serve and (case.url or "{port}" not in case.serve):
        return "--serve takes the place of --url, and needs {port} in its command: 'llama-server --port {port}'."
    if case.shared_prefix and case.prompt_tokens and case.shared_prefix >= length_range(case.prompt_tokens)[0]:
        return "--shared-prefix is a part of --prompt-tokens. Give a shorter prefix, or longer prompts."
    generating = ("new_tokens", "top_k", "top_p", "temperature") if case.api == "embeddings" else ()
    for name in (name for name in generating if getattr(case, name)):
        return f"Embeddings generate no tokens. Leave --{name.replace('_', '-')} out."
    if case.api == "embeddings" and case.goodput.keys() - {"latency"}:
        return "Embeddings generate no tokens. Give --goodput a limit on latency."
    return _against_load(case)


#: The first of a command's workloads is its usual one.
WORKLOADS = (
    Workload("call", "infermeter.workloads.call", shares_workers=True, can_explain=True),
    Workload(
        "train", "infermeter.workloads.train", options=declared(TrainOptions), objection=_against_training,
        chosen_by="train", refusal="{flag} does not go with --train.", remedy="Leave one of them out.",
        timed="training step", direction="both", unchecked="each step changes the weights",
    ),
    Workload(
        "program", "infermeter.workloads.command", options=declared(CommandOptions), chosen_by="command",
        objection=_against_a_command, refusal="{flag} does not go with --command.", remedy="Put it into the command.",
        pace=lambda case, compared: replace(usual_pace(case, compared), warm_after=0.0),
        unchecked="what a command prints is not compared", without_findings=("memory_grows",),
    ),
    Workload(
        "queue", "infermeter.workloads.queue", options={**declared(LoadOptions), **declared(QueueOptions)},
        chosen_by="instances", like="call", judged_as="call", has_instances=True, objection=_against_a_queue,
        refusal="{flag} does not go with load.", timed="request", pace=_queue_pace,
        describe="infermeter.analysis.instances:describe",
        without_findings=("drift", "uneven_calls", "imprecise"),  # within a wave, requests wait for each other
    ),
    Workload(
        TESTS, "infermeter.workloads.testing", command=TESTS, unchecked="each test's own assertions check them",
        pace=lambda case, compared: Pace(budget=1.5, round=0.06, watch=0.15, most_rounds=20, rotates_servers=True),
        without_findings=("few_samples", "averaged_samples"),
    ),
    Workload(
        "generate", "infermeter.workloads.generate", options=declared(GenerateOptions), objection=_against_generating,
        command="generate", timed="generation", converts=True, can_explain=True,
        pace=lambda case, compared: replace(usual_pace(case, compared), warm_after=0.25, least_calls=5),
        describe="infermeter.analysis.generation:describe", check_outputs="infermeter.analysis.tokens:check_tokens",
        without_findings=("few_samples",),  # it is the tail of the steps that is shown
    ),
    Workload(
        "serve", "infermeter.workloads.serve", options={**declared(LoadOptions), **declared(ServeOptions)},
        command="generate", timed="server", objection=_against_serving,
        missing="{flag} is for a server. Add --url or --serve, or give a .gguf file.",
        refusal="{flag} cannot reach a server.", remedies={"batch": "Use --concurrency."},
        pace=_server_pace,
        describe="infermeter.analysis.serving:describe", unchecked="a server gets a fresh prompt for each request",
        without_findings=("drift", "uneven_calls", "memory_grows"),  # within a wave, requests wait for each other
    ),
    Workload(
        "layers", "infermeter.workloads.layers", options=declared(LayersOptions), objection=_against_layers,
        judged_as="call",
        command="layers", converts=True, has_rows=True, describe="infermeter.analysis.layers:describe",
        no_energy="Energy counters are too slow to tell layers apart. Use infermeter run --energy.",
    ),
    Workload(
        "op", "infermeter.workloads.op", options=declared(OperatorOptions), command="ops", source="suite",
        kind="operator", pace=_operator_pace, reuses_workers=True, converts=True,
        describe="infermeter.analysis.operators:describe",
        without_findings=("few_samples", "averaged_samples"),  # the tails of a kernel are not shown
    ),
)  # fmt: skip
