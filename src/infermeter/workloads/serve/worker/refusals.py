"""Finds the least change to a request that makes a picky server answer it."""

from __future__ import annotations

from collections.abc import Callable
from http.client import NOT_FOUND

from infermeter.workloads.serve.worker.requests import Requests
from infermeter.workloads.serve.worker.streams import Reply

UNAUTHORIZED_STATUSES = (401, 403)
BUSY_STATUSES = (429, 503)
#: The statuses by which a server refuses what a request holds. Asking again unchanged is of no use.
_REFUSAL_STATUSES = (400, 404, 422)
#: The statuses that no field of a request can cause. None is no answer at all.
_UNRELATED_STATUSES = (None, *UNAUTHORIZED_STATUSES, *BUSY_STATUSES)
#: The words by which a refusal points at a change, where they are not just its name.
_HINTS = {"max_tokens": ("max_tokens", "max_completion_tokens"), "stream_options": ("stream_options", "include_usage")}
_CHANGE_DESCRIPTIONS = {
    "ignore_eos": "ignore_eos is left out (answers may end early)",
    "min_tokens": "min_tokens is left out",
    "stream_options": "stream_options is left out",
    "temperature": "temperature is left out (the server samples as it likes)",
    "max_tokens": "max_completion_tokens stands for max_tokens",
    "api": "the chat API is used",
}


def adapt_requests(requests: Requests, ask: Callable[[], Reply]) -> Reply:
    """Change the requests until `ask` gets a whole answer, and return that. `requests.changes` keeps what it took.

    If no change helps, undo them all and return the refusal that says most.
    """
    reply = first_reply = ask()
    if reply.fault and reply.status not in (*_REFUSAL_STATUSES, *_UNRELATED_STATUSES):  # it may be a passing fault
        reply = ask()
    while reply.fault and reply.status not in _UNRELATED_STATUSES:
        untried = [name for name in requests.changeable if name not in requests.changes]
        next_changes = _changes_to_try(reply, untried)
        if not next_changes:
            break
        requests.changes += next_changes
        reply = ask()
    if not reply.fault:
        return _undo_needless_changes(requests, ask, reply)
    requests.changes = []
    # What was changed blindly may be refused in its turn, which is not the cause.
    points_at_our_change = "max_completion_tokens" in reply.fault or reply.status == NOT_FOUND
    return first_reply if reply.status in _REFUSAL_STATUSES and points_at_our_change else reply


def _changes_to_try(refusal: Reply, untried: list[str]) -> list[str]:
    """Return the untried changes that a refusal points at, or else the likeliest one. It is empty if none can help."""
    if refusal.status == NOT_FOUND:
        return ["api"] if "api" in untried else []
    if "api" in untried and "chat/completions" in refusal.fault:
        return ["api"]
    fields = [name for name in untried if name != "api"]
    hinted = [name for name in fields if any(hint in refusal.fault for hint in _HINTS.get(name, (name,)))]
    return hinted or untried[:1]


def _undo_needless_changes(requests: Requests, ask: Callable[[], Reply], reply: Reply) -> Reply:
    """Undo each change without which the server still answers, and return the last whole answer."""
    for name in list(requests.changes):
        working_changes = requests.changes
        requests.changes = [change for change in working_changes if change != name]
        retry = ask()
        if retry.fault:
            requests.changes = working_changes
        else:
            reply = retry
    return reply


def describe_changes(changes: list[str]) -> str:
    """Return the message of the finding that these changes were made to every request."""
    return (
        f"The server refused the usual request, so {'; '.join(_CHANGE_DESCRIPTIONS[name] for name in changes)}. "
        "To choose a field yourself, give --request-arg NAME=VALUE; the value null leaves it out."
    )
