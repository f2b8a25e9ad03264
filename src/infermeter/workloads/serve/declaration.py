"""Declares the workload that sends requests to a server, with its options."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from infermeter.core.spec.load import length_range, searched_load_option
from infermeter.core.spec.options import CHANGES_QUESTION, choice, declared, option
from infermeter.core.spec.parts import SamplingDefaults, Workload, default_sampling
from infermeter.search.capacity.options import LoadOptions, load_options_error, wave_size

if TYPE_CHECKING:
    from infermeter.core.spec.case import Case

#: An answer that the user's metric scores has up to this many tokens, unless `--new-tokens` is given.
METRIC_ANSWER_TOKENS = 256


@dataclass(frozen=True)
class ServeOptions:
    """The case options for measuring a server."""

    url: str | None = option("address", "Measure this OpenAI-compatible server.", "URL")
    serve: str | None = option(
        "line", "Start this server, and measure it. {port} stands for a free port.", "COMMAND", sources=("started",)
    )
    api: str | None = choice(
        "Server: completions (default), chat or embeddings.", "NAME", "completions chat embeddings"
    )
    shared_prefix: int | None = option(
        "count",
        "Server: begin every prompt with the same N tokens, as a system prompt does.",
        "N",
        changes=CHANGES_QUESTION,
    )
    goodput: dict[str, float] = option(
        "limits", "Server: a limit on ttft, decode_step or latency, such as ttft=200ms.", "NAME=TIME"
    )
    request_arg: dict[str, Any] = option(
        "values",
        "Server: add or change a field of each request; the value null leaves it out.",
        "NAME=VALUE",
        changes=("work",),
    )
    key_from: str | None = option(
        "variable",
        "Server: the variable that holds its key. Default for loopback and OpenAI: OPENAI_API_KEY.",
        "NAME",
        sources=("url", "started"),
    )


def _sampling_defaults(case: Case, compared: bool) -> SamplingDefaults:
    """Return the sampling defaults for a server, whose blocks are waves of requests."""
    return replace(default_sampling(case, compared), warm_after=0.0, least_calls=6, wave=wave_size(case))


def _server_error(case: Case) -> str | None:
    """Return what is wrong with a case's options for a server, with the remedy; or None."""
    if case.serve and (case.url or "{port}" not in case.serve):
        return "--serve takes the place of --url, and needs {port} in its command: 'llama-server --port {port}'."
    if case.shared_prefix and case.prompt_tokens and case.shared_prefix >= length_range(case.prompt_tokens)[0]:
        return "--shared-prefix is a part of --prompt-tokens. Give a shorter prefix, or longer prompts."
    if case.api == "embeddings":
        for name in ("new_tokens", "top_k", "top_p", "temperature"):
            if getattr(case, name):
                return f"Embeddings generate no tokens. Leave --{name.replace('_', '-')} out."
        if any(metric != "latency" for metric in case.goodput):
            return "Embeddings generate no tokens. Give --goodput a limit on latency."
    return load_options_error(case)


def is_checked_under_load(case: Case) -> bool:
    """Return whether a case's answers under load are checked: on the user's prompts, and in a search for capacity."""
    if case.workload != WORKLOAD.name or case.concurrency == 1 or not (case.rate or case.concurrency):
        return False
    return bool(case.data or case.prompts or searched_load_option(case.given()))


class _ServeWorkload(Workload):
    """The workload of a server. No single flag chooses it, so it words its own refusal."""

    def judges_answers(self, cases: Sequence[Case]) -> bool:
        """Return whether a group's sides write texts, and are either compared or under load."""
        if any(case.api == "embeddings" for case in cases):
            return False
        return len(cases) > 1 or is_checked_under_load(cases[0])

    def refusal_elsewhere(self, flag: str) -> str:
        """Return the message for a server's flag that is given without a server."""
        return f"{flag} is for a server. Add --url or --serve, or give a .gguf file."


WORKLOAD = _ServeWorkload(
    "serve",
    "infermeter.workloads.serve.worker",
    control="infermeter.workloads.serve.control:ServeControl",
    analysis="infermeter.workloads.serve.analysis:ServeAnalysis",
    report="infermeter.workloads.serve.report:ServeReport",
    options={**declared(LoadOptions), **declared(ServeOptions)},
    command="generate",
    timed="server",
    objection=_server_error,
    refusal="{flag} cannot reach a server.",
    remedies={"batch": "Use --concurrency."},
    sampling_defaults=_sampling_defaults,
    unchecked="only the texts that a server writes are compared",
    without_findings=("drift", "uneven_calls", "memory_grows"),  # within a wave, requests wait for each other
)
