"""Decides which API key, if any, a server is sent."""

from __future__ import annotations

import os
from urllib.parse import urlsplit

from infermeter.core.spec.case import Case
from infermeter.errors import UsageError
from infermeter.workloads.serve.worker.sockets import is_loopback

DEFAULT_VARIABLE = "OPENAI_API_KEY"
_OPENAI_HOST = "api.openai.com"


def may_receive_default_key(url: str, base_url: str) -> bool:
    """Return whether `OPENAI_API_KEY` may go to this URL unasked. `base_url` is the value of `OPENAI_BASE_URL`."""
    target = urlsplit(url)
    host = target.hostname or ""
    if host == "localhost" or is_loopback(host):
        return True
    is_encrypted = target.scheme == "https"
    # OpenAI's regional endpoints are subdomains of its API's host.
    if is_encrypted and (host == _OPENAI_HOST or host.endswith(f".{_OPENAI_HOST}")):
        return True
    try:
        base = urlsplit(base_url.strip())
    except ValueError:
        return False
    # The key travels in the clear only where the user already sends it that way.
    return host == base.hostname and (is_encrypted or base.scheme == "http")


def _variable_for(case: Case) -> str | None:
    """Return the name of the environment variable whose value the case's server gets."""
    if case.key_from:
        return case.key_from
    if case.url and may_receive_default_key(case.url, os.environ.get("OPENAI_BASE_URL", "")):
        return DEFAULT_VARIABLE
    return None


def key_for(case: Case) -> str | None:
    """Return the key to send to the case's server, or None to send none."""
    variable = _variable_for(case)
    if variable is None:
        return None
    return os.environ.get(variable, "").strip() or None


def check(case: Case) -> None:
    """Raise `UsageError` if the key is missing, or cannot stand in an HTTP header."""
    key = key_for(case)
    if case.key_from and not key:
        raise UsageError(f"--key-from names {case.key_from}, which is not set. Export the key under that name.")
    if key and not (key.isascii() and key.isprintable()):
        raise UsageError(f"{_variable_for(case)} holds characters that a key cannot have. Set it again.")


def remedy(case: Case) -> str:
    """Return what to do about a server that refuses our requests as unauthorised."""
    if variable := _variable_for(case):
        return f"Put its key in {variable}, or name another variable with --key-from."
    return f"No key was sent. Name the variable that holds this server's key, as in --key-from {DEFAULT_VARIABLE}."
