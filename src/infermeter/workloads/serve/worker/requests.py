"""Writes HTTP requests in OpenAI's form, for the timing and for comparing answers."""

from __future__ import annotations

import base64
import json
import random
import re
from itertools import cycle, islice
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from infermeter import __version__
from infermeter.core.spec.case import DEFAULT_NEW_TOKENS, DEFAULT_PROMPT_TOKENS, Case
from infermeter.core.spec.load import length_range
from infermeter.workloads.serve.answers.messages import Prompt
from infermeter.workloads.serve.declaration import METRIC_ANSWER_TOKENS
from infermeter.workloads.serve.worker.texts import Text, has_later_turns

#: Each is one token in the usual vocabularies, so that a count of words is a count of tokens.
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
#: The user's own prompt gets this many fresh words before it, as a cache matches from the start.
_FRESH_WORDS = 4
#: A server that counts this many more tokens than a prompt has words does not just add a template.
_MAX_ADDED_TOKENS = 200
#: Room for this many tokens costs little, so it is given whenever a prompt might need it.
_GENEROUS_TOKENS = 4096
_PATHS = {"completions": "/completions", "chat": "/chat/completions", "embeddings": "/embeddings"}
#: What may be changed for a server that refuses it, the likeliest first.
_CHANGEABLE = ("ignore_eos", "min_tokens", "stream_options", "temperature", "max_tokens", "api")
_LENGTH_FIELDS = ("max_completion_tokens", "max_tokens")
#: These fields hold an answer to a length, or make it random.
_NOT_FOR_GREEDY_ANSWERS = ("ignore_eos", "min_tokens", "top_k", "top_p")
#: Stands for the round of requests that are made before any is timed. They begin with the user's first text.
UNTIMED_ROUND = -1


class Request(bytes):
    """The bytes of an HTTP request, with the lengths in tokens that it asks for."""

    prompt_tokens: int | None = None
    new_tokens: int = 0
    #: Its place in its conversation, from 1, and the request that follows when it has been answered.
    turn: int = 1
    next_turn: Request | None = None
    #: Whatever it holds of the user's own texts.
    private: Any = None


def max_context_tokens(case: Case, texts: list[Text]) -> int:
    """Return the most tokens that one request and its answer can have together."""
    _, prompt_tokens = length_range(case.prompt_tokens or DEFAULT_PROMPT_TOKENS)
    if texts and case.prompt_tokens:
        # They are cut by words, of which one may be several tokens. To compare answers, they are sent whole.
        prompt_tokens = max(2 * prompt_tokens, min(_most_tokens_in(texts), _GENEROUS_TOKENS))
    elif texts:
        prompt_tokens = _most_tokens_in(texts)
    _, asked_tokens = length_range(_asked_new_tokens(case))
    answer_tokens = max([asked_tokens, *(text.new_tokens or 0 for text in texts)])
    if case.metric:
        answer_tokens = max(answer_tokens, METRIC_ANSWER_TOKENS)
    return (case.shared_prefix or 0) + prompt_tokens + answer_tokens


def _most_tokens_in(texts: list[Text]) -> int:
    """Return how many tokens the longest text may have. A token is a byte at least, and two in any long text."""
    size = max(text.size for text in texts)
    return max(min(size, _GENEROUS_TOKENS), size // 2)


def _asked_new_tokens(case: Case) -> int | str:
    """Return the length or the range of lengths of the answers. A limit in `--request-arg` overrides the option."""
    for name in _LENGTH_FIELDS:
        limit = case.request_arg.get(name)
        if type(limit) is int and limit > 0:
            return limit
    return case.new_tokens or DEFAULT_NEW_TOKENS


class Requests:
    """Writes a case's requests to one server, one after another."""

    def __init__(self, case: Case, url: str, key: str | None, texts: list[Text]) -> None:
        self._case = case
        self._texts = texts
        address = urlsplit(url)
        path = address.path.rstrip("/")
        has_chats = any(text.turns for text in texts)
        self._api = "chat" if has_chats else case.api or _api_of_path(path)
        self._host = address.netloc.rpartition("@")[2]
        self._authorization = _authorization(address, key)
        self._query = f"?{address.query}" if address.query else ""
        self._root_path = re.sub(f"({'|'.join(_PATHS.values())})$", "", path) or "/v1"
        self._entropy = random.SystemRandom()  # a seed would repeat an earlier run's prompts
        self._shared_prefix = self._fresh_words(case.shared_prefix or 0)
        self.model = case.model
        #: The length or the range that an answer's length is drawn from, unless its text has its own.
        self._new_tokens = _asked_new_tokens(case)
        #: The length or the range that a prompt's length is drawn from. It is None if the user's texts keep their own.
        self._prompt_tokens = case.prompt_tokens or None
        if not self._prompt_tokens and not texts:
            self._prompt_tokens = DEFAULT_PROMPT_TOKENS + len(self._shared_prefix)
        #: How many tokens the server adds to a prompt, and how many words one of its tokens holds.
        self._added_tokens = 0
        self._words_per_token = 1.0
        self.begin_round(UNTIMED_ROUND)
        #: The fields, and `api`, that may be changed for a server that refuses them, the likeliest first.
        self.changeable = [] if self._api == "embeddings" else _changeable_fields(case, path)
        if has_chats and "api" in self.changeable:
            self.changeable.remove("api")
        #: The names in `changeable` that are changed now.
        self.changes: list[str] = []

    @property
    def api(self) -> str:
        """The API that is asked: `completions`, `chat` or `embeddings`."""
        return "chat" if "api" in self.changes else self._api

    @property
    def path(self) -> str:
        """The path that requests are sent to."""
        return self._root_path + _PATHS[self.api]

    @property
    def has_mixed_lengths(self) -> bool:
        """Whether requests ask for answers of different lengths, from a range or from the rows of the data."""
        return isinstance(self._new_tokens, str) or self._texts_have_lengths

    @property
    def has_later_turns(self) -> bool:
        """Whether any conversation has more than one turn."""
        return has_later_turns(self._texts)

    @property
    def _texts_have_lengths(self) -> bool:
        """Whether any of the user's texts gives the length of its own answer."""
        return any(text.new_tokens for text in self._texts)

    def settled_options(self) -> dict[str, Any]:
        """Return the API and the lengths that these requests use, as the options to report in the case."""
        options: dict[str, Any] = {"api": self.api, "new_tokens": self._new_tokens}
        if self.api == "embeddings" or self._texts_have_lengths:
            options["new_tokens"] = None
        if not self._texts:
            options["prompt_tokens"] = self._prompt_tokens
        return options

    def begin_round(self, round: int) -> None:
        """Seed the choice of texts and lengths, so that all sides of a round get the same ones in the same order."""
        self._length_draws = random.Random(f"lengths {self._case.seed or 0} {round}")
        self._next_text = 0
        if self._texts and round != UNTIMED_ROUND:
            self._next_text = self._length_draws.randrange(len(self._texts))

    def calibrate(self, request: Request, counted_tokens: int | None) -> None:
        """Size later prompts by how many tokens the server counted in this request's prompt."""
        asked_tokens = request.prompt_tokens
        if not counted_tokens or not asked_tokens:
            return
        if self._texts:
            self._words_per_token = asked_tokens / counted_tokens
        else:
            added_tokens = counted_tokens - asked_tokens
            self._added_tokens = added_tokens if 0 < added_tokens < _MAX_ADDED_TOKENS else 0

    def completion(self) -> Request:
        """Return the next request for a completion or an embedding, with a prompt that no server has seen.

        For a conversation, that is its first turn, which leads to the others.
        """
        text = self._texts[self._next_text % len(self._texts)] if self._texts else Text("")
        self._next_text += 1
        prompt_tokens = self._draw_length(self._prompt_tokens) if self._prompt_tokens else None
        if text.turns:
            return self._conversation(text, prompt_tokens)
        prompt = self._fresh_prompt(text.prompt, prompt_tokens)
        fields: dict[str, Any] = {"input" if self.api == "embeddings" else "prompt": prompt}
        if self.api == "chat":
            fields = {"messages": [{"role": "user", "content": prompt}]}
        return self._timed_request(fields, prompt_tokens, text.new_tokens)

    def _conversation(self, text: Text, prompt_tokens: int | None) -> Request:
        """Return the first turn of a conversation. All its turns begin with the same fresh words, and no other's do."""
        opening = text.turns[0][0]
        fresh_opening = {**opening, "content": self._fresh_prompt(opening["content"] or ".", prompt_tokens)}
        tools = {"tools": text.tools} if text.tools else {}
        requests = [
            self._timed_request({"messages": [fresh_opening, *messages[1:]], **tools}, prompt_tokens, text.new_tokens)
            for messages in text.turns
        ]
        for earlier, later in zip(requests, requests[1:]):
            later.turn = earlier.turn + 1
            earlier.next_turn = later
        return requests[0]

    def _timed_request(
        self, prompt_fields: dict[str, Any], prompt_tokens: int | None, new_tokens: int | None
    ) -> Request:
        """Return a request to be timed. Without `new_tokens`, its answer's length is drawn."""
        new_tokens = new_tokens or self._draw_length(self._new_tokens)
        if self.api == "embeddings":
            body = {"model": self.model, **prompt_fields}
        else:
            body = self._generation_body(prompt_fields, new_tokens)
        request = self._post(self.path, self._with_users_fields(body))
        request.prompt_tokens = prompt_tokens
        request.new_tokens = new_tokens
        return request

    def unchanged(self, prompt: Prompt, top_count: int) -> Request:
        """Return a greedy request with the prompt as it is, for this many of the likeliest tokens at each position."""
        fields: dict[str, Any]
        if prompt.messages:
            fields = {"messages": prompt.messages, **({"tools": prompt.tools} if prompt.tools else {})}
            if top_count:
                fields.update(logprobs=True, top_logprobs=top_count)
            if prompt.prefix:  # llama-server and Ollama continue a last message of the assistant unasked
                fields["messages"] = [*prompt.messages, {"role": "assistant", "content": prompt.prefix}]
                fields.update(continue_final_message=True, add_generation_prompt=False)
        else:
            fields = {"prompt": prompt.text + prompt.prefix, **({"logprobs": top_count} if top_count else {})}
        body = self._with_users_fields(self._generation_body(fields, prompt.new_tokens))
        body = {name: value for name, value in body.items() if name not in _NOT_FOR_GREEDY_ANSWERS}
        if "temperature" in body:
            body["temperature"] = 0.0
        body.update({name: prompt.new_tokens for name in _LENGTH_FIELDS if name in body})
        request = self._post(self._root_path + _PATHS["chat" if prompt.messages else "completions"], body)
        request.new_tokens = prompt.new_tokens
        return request

    def _with_users_fields(self, body: dict[str, Any]) -> dict[str, Any]:
        """Return a body with the changes of `--request-arg`."""
        for dotted_name, value in self._case.request_arg.items():
            _set_field(body, dotted_name, value)
        return body

    def _post(self, path: str, body: dict[str, Any]) -> Request:
        """Return the request that posts this JSON body."""
        request = Request(self._http_message(f"POST {path}", json.dumps(body).encode()))
        if self._texts:
            request.private = [body.get(name) for name in ("prompt", "input", "messages", "tools")]
        return request

    def listing(self) -> bytes:
        """Return the request for the list of the server's models."""
        return self._http_message(f"GET {self._root_path}/models", b"")

    def _draw_length(self, lengths: int | str) -> int:
        """Draw a number of tokens from a length or a range of lengths, with the round's seed."""
        return self._length_draws.randint(*length_range(lengths))

    def _fresh_words(self, count: int) -> list[str]:
        """Return random words, which differ from run to run."""
        return random.Random(self._entropy.getrandbits(128)).choices(_WORDS, k=count)

    def _fresh_prompt(self, text: str, tokens: int | None) -> str:
        """Return the shared prefix, fresh words and then the user's text if any, sized to about `tokens` tokens."""
        free_tokens = (tokens or 0) - self._added_tokens - len(self._shared_prefix)
        word_count = max(1, round(free_tokens * self._words_per_token))
        if text and tokens:  # the tokenizer is the server's, so it is words that are cut or repeated
            words = re.findall(r"\S+\s*", f"{text} ")
            text = "".join(islice(cycle(words), max(1, word_count - _FRESH_WORDS))).rstrip()
        if text:
            return " ".join([*self._shared_prefix, *self._fresh_words(_FRESH_WORDS), text])
        return " ".join([*self._shared_prefix, *self._fresh_words(word_count)])

    def _generation_body(self, prompt_fields: dict[str, Any], new_tokens: int) -> dict[str, Any]:
        """Return the JSON body of a streamed request for exactly `new_tokens`, without what the server refuses."""
        case = self._case
        sampling = {name: value for name, value in (("top_k", case.top_k), ("top_p", case.top_p)) if value}
        body: dict[str, Any] = {
            "model": self.model,
            **prompt_fields,
            "max_tokens": new_tokens,
            "temperature": case.temperature or (1.0 if sampling else 0.0),
            "stream": True,
            **sampling,
            "stream_options": {"include_usage": True},
            # These hold a server to the length.
            "ignore_eos": True,
            "min_tokens": new_tokens,
        }
        body = {name: value for name, value in body.items() if name not in self.changes}
        if "max_tokens" in self.changes:
            body["max_completion_tokens"] = new_tokens
        return body

    def _http_message(self, method_and_path: str, body: bytes) -> bytes:
        """Return a whole HTTP/1.1 request with this JSON body."""
        lines = [
            f"{method_and_path}{self._query} HTTP/1.1",
            f"Host: {self._host}",
            f"User-Agent: infermeter/{__version__}",
        ]
        if self._authorization:
            lines.append(f"Authorization: {self._authorization}")
        lines += ["Content-Type: application/json", f"Content-Length: {len(body)}", "Connection: close"]
        return "\r\n".join([*lines, "", ""]).encode() + body


def _api_of_path(path: str) -> str:
    """Return the API that a URL's path names, or else `completions`."""
    for api in ("chat", "embeddings"):
        if path.endswith(_PATHS[api]):
            return api
    return "completions"


def _authorization(address: SplitResult, key: str | None) -> str | None:
    """Return the value of the Authorization header: the URL's own login if it has one, and else the key."""
    login, _, _ = address.netloc.rpartition("@")
    if login:
        credentials = unquote(login if ":" in login else f"{login}:")
        return f"Basic {base64.b64encode(credentials.encode()).decode()}"
    return f"Bearer {key}" if key else None


def _changeable_fields(case: Case, path: str) -> list[str]:
    """Return what may be changed for a server that refuses it, which is nothing that the user has chosen."""
    chosen = {dotted_name.partition(".")[0] for dotted_name in case.request_arg}
    if case.temperature:
        chosen.add("temperature")
    if case.api or path.endswith(_PATHS["completions"]):
        chosen.add("api")
    return [name for name in _CHANGEABLE if name not in chosen]


def _set_field(body: dict[str, Any], dotted_name: str, value: Any) -> None:
    """Set a field of a JSON body, or take it out if the value is None or empty. A dot reaches into an object."""
    *parents, name = dotted_name.split(".")
    for parent in parents:
        body[parent] = dict(body[parent]) if isinstance(body.get(parent), dict) else {}
        body = body[parent]
    if value is None or value == "":
        body.pop(name, None)
    else:
        body[name] = value
