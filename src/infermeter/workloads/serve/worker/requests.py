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
from infermeter.core.spec.case import DEFAULT_NEW_TOKENS, DEFAULT_PROMPT_TOKENS, Case
from infermeter.core.spec.load import length_range
from infermeter.workloads.serve.worker.texts import Text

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
_PATHS = {"completions": "/completions", "chat": "/chat/completions", "embeddings": "/embeddings"}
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


class Request(bytes):
    """With the lengths that it asks for."""

    prompt_tokens: int | None
    new_tokens: int


def longest(case: Case, texts: list[Text]) -> int:
    """The most tokens in a request and its answer. A token is a byte at least."""
    prompts = [len(text.prompt.encode()) for text in texts] if not case.prompt_tokens else []
    prompt = max(prompts, default=length_range(case.prompt_tokens or DEFAULT_PROMPT_TOKENS)[1] * (1 + bool(texts)))
    answers = (text.new_tokens or 0 for text in texts)
    return (case.shared_prefix or 0) + prompt + max(0, length_range(_new_tokens(case))[1], *answers)


def _new_tokens(case: Case) -> int | str:
    limits = (case.request_arg.get(name) for name in ("max_completion_tokens", "max_tokens"))
    return next((each for each in limits if type(each) is int and each > 0), case.new_tokens or DEFAULT_NEW_TOKENS)


class Requests:
    def __init__(self, case: Case, url: str, key: str | None, texts: list[Text]) -> None:
        self._case, self._texts = case, texts
        parts = urlsplit(url)
        path = parts.path.rstrip("/")
        self._api = case.api or next(
            (api for api in ("chat", "embeddings") if path.endswith(_PATHS[api])), "completions"
        )
        login, _, self._host = parts.netloc.rpartition("@")
        basic = base64.b64encode(unquote(login if ":" in login else f"{login}:").encode()).decode()
        self._authorization = f"Basic {basic}" if login else f"Bearer {key}" if key else None
        self._query = f"?{parts.query}" if parts.query else ""
        self._root = re.sub(f"({'|'.join(_PATHS.values())})$", "", path) or "/v1"
        self._chance = random.SystemRandom()  # a seed would repeat an earlier run's prompts
        self._prefix = self._fresh(case.shared_prefix or 0)
        self.model, self.new_tokens = case.model, _new_tokens(case)
        #: What the length of a prompt is drawn from, unless the user's texts keep their own.
        self.prompt_tokens = case.prompt_tokens or (None if texts else DEFAULT_PROMPT_TOKENS + len(self._prefix))
        #: The tokens that the server adds to a prompt, and the words in one of its tokens.
        self._added, self._words_a_token = 0, 1.0
        self.begin(-1)
        fixed = {name.partition(".")[0] for name in case.request_arg}
        fixed |= {"temperature"} if case.temperature else set()
        fixed |= {"api"} if case.api or path.endswith(_PATHS["completions"]) else set()
        #: What may be changed for a server that refuses it, the likeliest first. What the user chose may not.
        self.possible = [name for name in _CHANGEABLE if name not in fixed and self._api != "embeddings"]
        #: Those of them that are changed.
        self.changes: list[str] = []

    @property
    def api(self) -> str:
        return "chat" if "api" in self.changes else self._api

    @property
    def path(self) -> str:
        return self._root + _PATHS[self.api]

    def begin(self, round: int) -> None:
        """All sides of a round get the same texts and lengths, in the same order."""
        self._lengths = random.Random(f"lengths {self._case.seed or 0} {round}")
        self._next = self._lengths.randrange(len(self._texts)) if self._texts and round >= 0 else 0

    def learn(self, request: Request, counted: int | None) -> None:
        """From the server's count of a prompt's tokens."""
        if counted and (asked := request.prompt_tokens):
            self._words_a_token = asked / counted if self._texts else 1.0
            self._added = counted - asked if not self._texts and asked < counted < asked + 200 else 0

    def _fresh(self, count: int) -> list[str]:
        return random.Random(self._chance.getrandbits(128)).choices(_WORDS, k=count)

    def _prompt(self, text: str, tokens: int | None) -> str:
        words = max(1, round(((tokens or 0) - self._added - len(self._prefix)) * self._words_a_token))
        if text and tokens:  # the tokenizer is the server's, so it is words that are cut or repeated
            text = "".join(islice(cycle(re.findall(r"\S+\s*", f"{text} ")), max(1, words - _FRESH_WORDS))).rstrip()
        return " ".join([*self._prefix, *self._fresh(_FRESH_WORDS if text else words), *[text] * bool(text)])

    def completion(self) -> Request:
        text = self._texts[self._next % len(self._texts)] if self._texts else Text("")
        tokens = self._lengths.randint(*length_range(self.prompt_tokens)) if self.prompt_tokens else None
        new_tokens = text.new_tokens or self._lengths.randint(*length_range(self.new_tokens))
        prompt, self._next = self._prompt(text.prompt, tokens), self._next + 1
        body = {"model": self.model, "input": prompt} if self.api == "embeddings" else self._body(prompt, new_tokens)
        for name, value in self._case.request_arg.items():
            _put(body, name.split("."), value)
        request = Request(self._message(f"POST {self.path}", json.dumps(body).encode()))
        request.prompt_tokens, request.new_tokens = tokens, new_tokens
        return request

    def _body(self, prompt: str, new_tokens: int) -> dict[str, Any]:
        case = self._case
        drawing = {name: value for name in ("top_k", "top_p") if (value := getattr(case, name))}
        body: dict[str, Any] = {
            "model": self.model,
            **({"messages": [{"role": "user", "content": prompt}]} if self.api == "chat" else {"prompt": prompt}),
            "max_tokens": new_tokens,
            "temperature": case.temperature or (1.0 if drawing else 0.0),
            "stream": True,
            **drawing,
            "stream_options": {"include_usage": True},
            # These hold a server to the length.
            "ignore_eos": True,
            "min_tokens": new_tokens,
        }
        body = {name: value for name, value in body.items() if name not in self.changes}
        if "max_tokens" in self.changes:
            body["max_completion_tokens"] = new_tokens
        return body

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
