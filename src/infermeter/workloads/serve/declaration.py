"""Declares the workload that sends requests to a server, with its options."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from infermeter.core.spec.load import length_range
from infermeter.core.spec.options import (
    QUESTION,
    choice,
    declared,
    option,
)
from infermeter.core.spec.parts import SamplingDefaults, Workload, usual_sampling
from infermeter.search.capacity.options import LoadOptions, load_objection, wave_size

if TYPE_CHECKING:
    from infermeter.core.spec.case import Case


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


def _server_pace(case: Case, compared: bool) -> SamplingDefaults:
    return replace(usual_sampling(case, compared), warm_after=0.0, least_calls=6, wave=wave_size(case))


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
    return load_objection(case)


class _ServeWorkload(Workload):
    """The one workload that no single flag chooses."""

    def refusal_elsewhere(self, flag: str) -> str:
        """Return the message for a server's flag that is given without a server."""
        return f"{flag} is for a server. Add --url or --serve, or give a .gguf file."


WORKLOAD = _ServeWorkload(
    "serve",
    "infermeter.workloads.serve.worker",
    analysis="infermeter.workloads.serve.analysis:ServeAnalysis",
    report="infermeter.workloads.serve.report:ServeReport",
    options={**declared(LoadOptions), **declared(ServeOptions)},
    command="generate",
    timed="server",
    objection=_against_serving,
    refusal="{flag} cannot reach a server.",
    remedies={"batch": "Use --concurrency."},
    pace=_server_pace,
    unchecked="a server gets a fresh prompt for each request",
    without_findings=("drift", "uneven_calls", "memory_grows"),  # within a wave, requests wait for each other
)
