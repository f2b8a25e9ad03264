"""Gives a case the server to ask: the one at `--url`, or one that is started for `--serve` or for a GGUF file."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

from infermeter.core.building.program import threads_of
from infermeter.core.spec.setup import Setup
from infermeter.workloads.interface import Job
from infermeter.workloads.serve.worker import keys, llama, starting
from infermeter.workloads.serve.worker.requests import max_context_tokens
from infermeter.workloads.serve.worker.texts import Text, has_later_turns

#: The metrics that only a server of our own can have.
_LOCAL_METRICS = ("load", "peak_memory", "weight_memory", "peak_device_memory", "cpu_energy", "gpu_energy")
_RANDOM_KEY_BYTES = 16


@dataclass(frozen=True)
class Endpoint:
    """A server that is ready for requests."""

    url: str
    #: The API key to send, if any.
    key: str | None = field(repr=False)
    #: What is known of the server, and why some metrics cannot be measured.
    setup: Setup
    #: The server's process, if this worker has started it.
    server: starting.Server | None = None


def open_endpoint(job: Job, texts: list[Text]) -> Endpoint:
    """Return the case's server, which is started first unless `--url` names a running one."""
    case = job.case
    if case.url:
        reasons = dict.fromkeys(_LOCAL_METRICS, "the server is not ours to look into")
        return Endpoint(case.url, keys.key_for(case), Setup(reasons=reasons, used={"runtime": "server"}))
    if case.serve:
        key = keys.key_for(case)
        server = starting.start(case.serve)
        reasons = dict.fromkeys(("weight_memory", "peak_device_memory"), "the server does not tell")
        setup = Setup(phases={"load": server.load_seconds}, reasons=reasons, used={"runtime": "server"})
        return Endpoint(server.url, key, setup, server)
    return _start_llama_server(job, texts)


def _start_llama_server(job: Job, texts: list[Text]) -> Endpoint:
    """Start `llama-server` on the case's GGUF file, with a random key that only this worker knows."""
    case = job.case
    threads = threads_of(job)
    key = os.urandom(_RANDOM_KEY_BYTES).hex()
    server = llama.start(case, threads, key, max_context_tokens(case, texts), has_later_turns(texts))
    setup = Setup(
        facts={"slots": llama.slot_count(case)},
        phases={"load": server.load_seconds},
        weight_bytes=os.path.getsize(os.path.expanduser(case.model)),
        used={"runtime": "llama-server", "device": case.device or "cpu", "threads": threads},
    )
    return Endpoint(server.url, key, setup, server)
