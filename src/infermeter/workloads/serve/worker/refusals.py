"""Finds the least change to a request that makes a picky server answer it."""

from __future__ import annotations

from collections.abc import Callable

from infermeter.workloads.serve.worker.requests import Requests
from infermeter.workloads.serve.worker.streams import Reply

#: Statuses by which a server refuses what a request holds. Asking again unchanged is of no use.
REFUSED = (400, 404, 422)
#: Those that no field can be the cause of. None is no answer at all.
_NOT_THE_FIELDS = (None, 401, 403, 429, 503)
#: The words by which a refusal points at a change, where they are not its name.
_WORDS = {"max_tokens": ("max_tokens", "max_completion_tokens"), "stream_options": ("stream_options", "include_usage")}
_TOLD = {
    "ignore_eos": "ignore_eos is left out (answers may end early)",
    "min_tokens": "min_tokens is left out",
    "stream_options": "stream_options is left out",
    "temperature": "temperature is left out (the server samples as it likes)",
    "max_tokens": "max_completion_tokens stands for max_tokens",
    "api": "the chat API is used",
}


def _next_changes(reply: Reply, left: list[str]) -> list[str]:
    if reply.status == 404 or ("api" in left and "chat/completions" in reply.fault):
        return [name for name in left if name == "api"]
    named = [name for name in left if name != "api" and any(w in reply.fault for w in _WORDS.get(name, (name,)))]
    return named or left[:1]


def adapt(requests: Requests, ask: Callable[[], Reply]) -> Reply:
    """A whole answer, with `requests.changes` set to what it took; or else the refusal that says most."""
    reply = first = ask()
    if reply.fault and reply.status not in (*REFUSED, *_NOT_THE_FIELDS):  # it may be a passing fault
        reply = ask()
    while reply.fault and reply.status not in _NOT_THE_FIELDS:
        if not (more := _next_changes(reply, [name for name in requests.possible if name not in requests.changes])):
            break
        requests.changes += more
        reply = ask()
    if reply.fault:
        # What was changed blindly may be refused in its turn, which is not the cause.
        blind = reply.status in REFUSED and ("max_completion_tokens" in reply.fault or reply.status == 404)
        requests.changes = []
        return first if blind else reply
    for name in list(requests.changes):  # each must prove that it is needed
        kept, requests.changes = requests.changes, [each for each in requests.changes if each != name]
        if (again := ask()).fault:
            requests.changes = kept
        else:
            reply = again
    return reply


def finding(changes: list[str]) -> str:
    return (
        f"The server refused the usual request, so {'; '.join(_TOLD[name] for name in changes)}. "
        "To choose a field yourself, give --request-arg NAME=VALUE; the value null leaves it out."
    )
