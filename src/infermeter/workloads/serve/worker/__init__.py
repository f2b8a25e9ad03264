"""The worker's side of requests to an OpenAI-compatible server: one that runs already, or one that it starts."""

from __future__ import annotations

import resource
from contextlib import suppress
from pathlib import Path
from typing import Any

from infermeter.core.spec.case import Case
from infermeter.core.spec.load import length_range
from infermeter.core.spec.messages import Conversion, WorkloadRequest
from infermeter.core.spec.setup import Setup
from infermeter.core.worker.work_process import ChildServer, WorkProcess
from infermeter.errors import UsageError
from infermeter.runtimes.runner import Runner
from infermeter.sources.tokenizer import tokenizer_of
from infermeter.workloads.command.worker import Command
from infermeter.workloads.generate.declaration import ANY_SERVED
from infermeter.workloads.interface import Job, Prepared
from infermeter.workloads.serve.answers.messages import ScoreTexts
from infermeter.workloads.serve.worker import keys, llama, scoring
from infermeter.workloads.serve.worker.answering import Answerer
from infermeter.workloads.serve.worker.client import Client
from infermeter.workloads.serve.worker.endpoint import open_endpoint
from infermeter.workloads.serve.worker.sampling import WaveSampler
from infermeter.workloads.serve.worker.texts import MAX_TURNS, texts_of

_MAX_PROMPT_TOKENS = 2_000_000
#: The fields of a request that `--request-arg` may not change, each with the reason or the remedy.
_RESERVED_FIELDS = {
    "stream": "Tokens are timed as they stream",
    **dict.fromkeys(("prompt", "messages", "input"), "Use --prompts FILE"),
}


def check(source: str, case: Case, free: int) -> None:
    """Raise `UsageError` if the case's requests cannot be made, or its server cannot be started."""
    if source == "gguf":
        llama.check(case)
    keys.check(case)
    _, longest_prompt = length_range(case.prompt_tokens or 0)
    if max(longest_prompt, case.shared_prefix or 0) > _MAX_PROMPT_TOKENS:
        raise UsageError(f"--prompt-tokens is over the limit for a server. Give {_MAX_PROMPT_TOKENS} or less.")
    for name in case.request_arg:
        if name in _RESERVED_FIELDS:
            raise UsageError(f"--request-arg cannot change {name}. {_RESERVED_FIELDS[name]}.")
    if case.request_arg.get("n") not in (None, 1):
        raise UsageError("--request-arg n would mix several answers in one stream. Use --concurrency.")
    if case.serve:
        Command(case.serve, {"port": 0}).check()
    if case.prompts:
        texts_of(case)
    if case.tokenizer:
        tokenizer_of(case, case.tokenizer, download=True)


def read_data(job: Job) -> None:
    """Read the prompts of `--data`, and raise `UsageError` for a row that cannot be used, or for a bad metric."""
    texts_of(job.case)
    if job.case.metric:
        from infermeter.data.user_metric import UserMetric

        UserMetric(job.case.metric)


def answer(job: Job, request: WorkloadRequest[Any]) -> Any:
    """List the case's prompts, or score two sides' texts. Neither needs the server."""
    if isinstance(request, ScoreTexts):
        return scoring.score_texts(job, request)
    return scoring.list_prompts(job.case)


def convert(job: Job, inputs: Path) -> None:
    """Do nothing, as a server has its model already."""


def prepare(job: Job, conversion: Conversion | None, fingerprint: bool) -> Prepared:
    """Start the server if it is ours, and return a case whose first call is one request and whose blocks are waves."""
    case = job.case
    texts = texts_of(case)
    _raise_open_file_limit()
    endpoint = open_endpoint(job, texts)
    server = endpoint.server
    client = Client(job, endpoint.url, endpoint.key, texts)
    if case.model == ANY_SERVED:
        client.discover_model()

    setup = endpoint.setup
    setup.used.update(client.requests.settled_options())
    if cut_count := sum(text.was_cut for text in texts):
        setup.findings["long_conversations"] = (
            f"{cut_count} of {len(texts)} conversations were cut after {MAX_TURNS} turns, so the longest histories "
            "were not sent."
        )
    if not case.rate:
        setup.used["concurrency"] = case.concurrency or 1

    def review(phase: str) -> Setup:
        """Check a started server's sockets again, and return what the first request has shown."""
        if server:
            server.guard.check()
        return client.setup

    return Prepared(
        Runner(client.first_request, review=review),
        setup,
        sampler=WaveSampler(case, client, server),
        process=ChildServer(server.pid) if server else WorkProcess(),
        evidence=dict,
        answer=Answerer(client),
    )


def _raise_open_file_limit() -> None:
    """Allow as many open files as the system does, since each stream needs a socket."""
    with suppress(ValueError, OSError):
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
