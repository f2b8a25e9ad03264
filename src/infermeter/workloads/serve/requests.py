"""Requests in OpenAI's form, each with a prompt that no server has seen."""

from __future__ import annotations

import base64
import json
import random
import re
from itertools import cycle, islice
from typing import Any
from urllib.parse import unquote, urlsplit

from infermeter import __version__
from infermeter.models.prompt_file import read_prompts
from infermeter.spec.case import DEFAULT_NEW_TOKENS, DEFAULT_PROMPT_TOKENS, Case

# Each is one token in the usual vocabularies, so that a count of words is a count of tokens.
_WORDS = """
air animal answer area back bed bird black blue boat body book box boy car care case change child city class cold
color country course cut dark day deep dog door draw early earth east end eye face fact fall family far farm fast
field fire fish food foot form free friend game girl gold good great green ground group half hand hard head heat help
high home horse hot hour house idea island king land large late letter life light line list long low man map mark
mind money moon morning mother music name new night north note number ocean old open order page paper part people
picture place plan plant play point power question rain red rest river road rock room round school sea ship short
side small snow song sound south space star state step stone story street sun table talk test time top town tree
voice walk water wave week west white wind wood word work world year young
""".split()  # noqa: SIM905
# A file's prompt gets this many words before it, as a cache matches from the start.
_FRESH_WORDS = 4
_PATHS = {"completions": "/completions", "chat": "/chat/completions"}
_CHANGEABLE = ("ignore_eos", "min_tokens", "stream_options", "temperature", "max_tokens", "api")


def _put(body: dict[str, Any], path: list[str], value: Any) -> None:
    """A dotted name reaches into an object. No value takes the field out."""
    for name in path[:-1]:
        body[name] = dict(body[name]) if isinstance(body.get(name), dict) else {}
        body = body[name]
    if value is None or value == "":
        body.pop(path[-1], None)
    else:
        body[path[-1]] = value


class Requests:
    def __init__(self, case: Case, url: str, key: str | None) -> None:
        self._case = case
        parts = urlsplit(url)
        path = parts.path.rstrip("/")
        self._api = case.api or ("chat" if path.endswith(_PATHS["chat"]) else "completions")
        login, _, self._host = parts.netloc.rpartition("@")
        basic = base64.b64encode(unquote(login if ":" in login else f"{login}:").encode()).decode()
        self._authorization = f"Basic {basic}" if login else f"Bearer {key}" if key else None
        self._query = f"?{parts.query}" if parts.query else ""
        self._root = path.removesuffix(_PATHS["chat"]).removesuffix(_PATHS["completions"]) or "/v1"
        self._texts = cycle(read_prompts(case.prompts, case.prompt_tokens)) if case.prompts else None
        self._chance = random.SystemRandom()  # a seed would repeat an earlier run's prompts
        self.model = case.model
        limits = (case.request_arg.get(name) for name in ("max_completion_tokens", "max_tokens"))
        self.new_tokens: int = next(
            (each for each in limits if type(each) is int and each > 0), case.new_tokens or DEFAULT_NEW_TOKENS
        )
        self.words = case.prompt_tokens or DEFAULT_PROMPT_TOKENS
        fixed = {name.partition(".")[0] for name in case.request_arg}
        fixed |= {"temperature"} if case.temperature else set()
        fixed |= {"api"} if case.api or path.endswith(_PATHS["completions"]) else set()
        #: What may be changed for a server that refuses it, the likeliest first. What the user chose may not.
        self.possible = [name for name in _CHANGEABLE if name not in fixed]
        #: Those of them that are changed.
        self.changes: list[str] = []

    @property
    def api(self) -> str:
        return "chat" if "api" in self.changes else self._api

    @property
    def path(self) -> str:
        return self._root + _PATHS[self.api]

    def prompt(self) -> str:
        fresh = random.Random(self._chance.getrandbits(128)).choices(
            _WORDS, k=_FRESH_WORDS if self._texts else self.words
        )
        if not self._texts:
            return " ".join(fresh)
        text = next(self._texts)
        if self._case.prompt_tokens:  # the tokenizer is the server's, so it is words that are cut or repeated
            text = "".join(islice(cycle(re.findall(r"\S+\s*", f"{text} ")), max(1, self.words - _FRESH_WORDS)))
            text = text.rstrip()
        return " ".join([*fresh, text])

    def completion(self) -> bytes:
        case, prompt = self._case, self.prompt()
        drawing = {name: value for name in ("top_k", "top_p") if (value := getattr(case, name))}
        body: dict[str, Any] = {
            "model": self.model,
            **({"messages": [{"role": "user", "content": prompt}]} if self.api == "chat" else {"prompt": prompt}),
            "max_tokens": self.new_tokens,
            "temperature": case.temperature or (1.0 if drawing else 0.0),
            "stream": True,
            **drawing,
            "stream_options": {"include_usage": True},
            # These hold a server to the length.
            "ignore_eos": True,
            "min_tokens": self.new_tokens,
        }
        body = {name: value for name, value in body.items() if name not in self.changes}
        if "max_tokens" in self.changes:
            body["max_completion_tokens"] = self.new_tokens
        for name, value in case.request_arg.items():
            _put(body, name.split("."), value)
        return self._message(f"POST {self.path}", json.dumps(body).encode())

    def listing(self) -> bytes:
        return self._message(f"GET {self._root}/models", b"")

    def _message(self, start: str, body: bytes) -> bytes:
        lines = [
            f"{start}{self._query} HTTP/1.1",
            f"Host: {self._host}",
            f"User-Agent: infermeter/{__version__}",
            *([f"Authorization: {self._authorization}"] if self._authorization else []),
            "Content-Type: application/json",
            f"Content-Length: {len(body)}",
            "Connection: close",
        ]
        return "\r\n".join([*lines, "", ""]).encode() + body
