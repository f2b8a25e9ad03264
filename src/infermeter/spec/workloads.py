"""The built-in workloads, with the options that are theirs alone."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from infermeter.spec.options import QUESTION, TORCH, choice, declared, option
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
class ServeOptions:
    url: str | None = option("address", "Measure this OpenAI-compatible server.", "URL")
    api: str | None = choice("Server: completions (default) or chat.", "NAME", "completions chat")
    concurrency: int | None = option(
        "streams", "Server: requests at once. Default: 1, or no limit with --rate.", "N", changes=("work",)
    )
    rate: float | None = option("number", "Server: Poisson arrivals a second.", "RATE", changes=("work",))
    goodput: dict[str, float] = option(
        "limits", "Server: a limit on ttft, decode_step or latency, such as ttft=200ms.", "NAME=TIME"
    )
    request_arg: dict[str, Any] = option(
        "values", "Server: add or change a field of each request; the value null leaves it out.", "NAME=VALUE",
        changes=("work",),
    )  # fmt: skip
    key_from: str | None = option(
        "variable", "Server: the variable that holds its key (default OPENAI_API_KEY).", "NAME", sources=("url",)
    )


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
    """The fewest requests that put a server under the load that the case asks for."""
    return max(_ARRIVALS_FOR_A_QUEUE if case.rate else 1, case.concurrency or 1)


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
    return "There is nothing to measure. Give a MODEL, or --url." if case.model == ANY_SERVED else None


#: The first of a command's workloads is its usual one.
WORKLOADS = (
    Workload("call", "infermeter.workloads.call", shares_workers=True),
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
        TESTS, "infermeter.workloads.testing", command=TESTS, unchecked="each test's own assertions check them",
        pace=lambda case, compared: Pace(budget=1.5, round=0.06, watch=0.15, most_rounds=20, rotates_servers=True),
        without_findings=("few_samples", "averaged_samples"),
    ),
    Workload(
        "generate", "infermeter.workloads.generate", options=declared(GenerateOptions), objection=_against_generating,
        command="generate", timed="generation", converts=True,
        pace=lambda case, compared: replace(usual_pace(case, compared), warm_after=0.25, least_calls=5),
        describe="infermeter.analysis.generation:describe", check_outputs="infermeter.analysis.tokens:check_tokens",
        without_findings=("few_samples",),  # it is the tail of the steps that is shown
    ),
    Workload(
        "serve", "infermeter.workloads.serve", options=declared(ServeOptions), command="generate", timed="server",
        missing="{flag} is for a server. Add --url, or give a .gguf file.",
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
