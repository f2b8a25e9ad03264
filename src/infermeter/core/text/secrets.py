"""Keeps credentials out of the record, which people pass around.

A value is a secret by its name (`password`, `accessToken`), or by its shape (a login in an address, `hf_...`).
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, Literal
from urllib.parse import quote, unquote

from infermeter.core.text.operator_params import TENSOR_PATTERN

HIDDEN = "<redacted>"

# Names are matched in snake case. These words mean a secret, whatever its value.
_ALWAYS_SECRET_NAME = re.compile(
    r"(?:pass_?(?:wor[dt]|wd?|phrase|code)|secret(?:key|token)?|credential|authori[sz]ation|cookie"
    r"|(?:^|_)(?:pwd|pswd?|creds|dsn|bearer)"
    r"|(?:api|access|auth|private|licen[sc]e|refresh|session|security|account|signing|encryption)_?(?:key|token(?!s)))"
    r"s?(?:_|$)|api_?tokens$"
)
# These are also words of machine learning, so the word before them and the value decide.
_OFTEN_SECRET_NAME = re.compile(
    r"(?:^|_)(?:[a-z]*token|(?:app|client|master|ssh)?key|o?auth|pass|pw|jwt|sas|(?<=_)(?:pat|pin))(?=_|$)"
)
# Under these, only a value that looks random is a secret.
_SELDOM_SECRET_NAME = re.compile(
    r"(?:^|_)(?:kv|split|source|target|field|feature|weights?|state|config|layer|task|lang|language|unknown|blank"
    r"|second|encoder|decoder|warmup|onnx)_(?:token|key|pass)$|(?:^|_)(?:signature|hmac|webhook)$|^(?:tokens|keys)$"
)
_ORDINARY_NAME = re.compile(
    r"(?:^|_)(?:eos|bos|eot|pad|unk|sep|cls|mask|image|video|audio|start|end|stop|special|first|last|next|per|new|max"
    r"|min|num|sub|sort|cache|input|output|text|label|prompt|data|dict|column|group|primary|lookup|index|metric|loss"
    r"|rng|prng|random|query|attention|forward|backward|graph|compiler|fusion|optimization|single|multi|two)"
    r"_?(?:token|key|pass)(?:_|$)"
)
# `password_file` and `key_from` say where a secret is, and hold none.
_NAME_ABOUT_A_SECRET = re.compile(
    r"_(?:file|path|dir|folder|sock|name|from|env|var|url|type|mode|method|len|length|size|count|limit|ids?|enabled)$"
)
_VERSION = re.compile(r"\d+(?:\.\d+)+[\w.+!-]{0,30}")
# Special tokens such as `<eos>` and `[CLS]`, and ordinary numbers.
_HARMLESS_VALUE = re.compile(r"<.*>|\[[A-Z]+\]|-?\d{1,7}|-?\d+\.\d+(?:e-?\d+)?")
_RANDOM_LOOKING = re.compile(r"(?=.*\d)(?=.*[A-Za-z]{2})[\w+=-]{12,}")
_NEVER_SECRET_VALUES = ("", "true", "false", "none", "null", HIDDEN)
# Stands for the name of a value that is a secret only if it looks random.
_NAME_SECRET_IF_RANDOM = "tokens"
# Anything shorter is also found by chance in other text, and after `key=` it is a setting such as `id`.
_MIN_SECRET_LENGTH = 6
# A login in an address that has no password is a token only if it is this long. A shorter one is a user's name.
_MIN_LOGIN_TOKEN_LENGTH = 16
_WORD_BOUNDARY = re.compile(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[\W_]+")
# What `key` is often set to: the name of an input, such as `input_ids`, or of a layer.
_INPUT_OR_LAYER_NAME = re.compile(r"[a-z]+(?:_[a-z]+)+|.*\[\d+\].*")
_SIGNATURE_NAME = re.compile(r"(?:^|[_-])sig(?:nature)?$", re.IGNORECASE)
_CREDENTIAL_HEADER = re.compile("authori|cookie", re.IGNORECASE)
_AUTHORIZATION_SCHEME = re.compile(r"^(?:bearer|basic|token) +", re.IGNORECASE)

# In order: a login in an address, the tokens of well-known services, a bearer token, a webhook's path, a private key.
_SECRET_BY_SHAPE = re.compile(
    r"""(?<=://)(?![\w.-]{1,250}(?::\d{1,5})?[/?\#])
        (?:[^/\s"']{1,500}|[\w.%+-]{0,100}:[^@\s"']{1,200})(?=@(?!sha256:))
    | (?<![\w-])(?:(?:hf|gh[opsur]|gsk)_[A-Za-z0-9]{16,}\b
        | (?:github_pat_|[sr]k_live_|glpat-|xox[abprs]-|nvapi-|AIza)[\w-]{16,}
        | sk-(?=[a-z_-]{0,200}[A-Z\d]|[a-z]{16})[\w-]{16,} | A[KS]IA[A-Z\d]{16}\b | eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)
    | (?<=\b(?i:bearer)\ )(?=[A-Za-z._-]{0,200}\d|\S{16})[\w.~+/=-]{6,}
    | (?:(?<=hooks\.slack\.com/services/)|(?<=discord\.com/api/webhooks/)|(?<=telegram\.org/bot))[\w/:-]+
    | -----BEGIN[A-Z\ ]{0,30}PRIVATE\ KEY-----[\s\S]*?(?:-----END[A-Z\ ]{0,40}-----|\Z)""",
    re.VERBOSE,
)
# Here it is what stands around a value that makes it a secret. The value is the one group that matches.
_SECRET_BY_CONTEXT = re.compile(
    r"""\bcurl\ [^\n|;]{0,300}?(?<=\ )(?:-u\ ?|--user[\ =])["']?[^\s:]{0,100}:([^\s"']+)
    | \b(?:mysql\w*\ [^\n|;]{0,300}?(?<=\ )-p|sshpass\ -p\ ?)["']?([^\s"']+)
    | <(?i:password|secret|api[_-]?key)>([^<]{1,500})</
    | :([^\s:@]{1,200})@tcp\(""",
    re.VERBOSE,
)
# Matches `name=`, `"name":`, `Name:` or `--name `, up to where the value begins.
_NAME_BEFORE_VALUE = re.compile(
    r"(?<![\w.-])(?P<name>[\w.-]{1,80})"
    r"(?:(?P<quote>\\*[\"'])?\]?[ \t]{0,40}(?P<sign>[=:])(?![=:/])>?[ \t]{0,40}|(?<=\w) {1,40}(?![ -]))"
)
_QUOTED_VALUE = re.compile(r"""b?(\\*["'])((?:\\.|[^\\])*?)(?:\1|$)""")
_UNQUOTED_VALUE_BY_SYNTAX = {
    "address": re.compile(r"[^\s&#\"']*"),
    "header": re.compile(r"(?:(?!\\+[\"'])[^\n\"'])*"),
    "json": re.compile(r"[^\s,}\]]*"),
    "word": re.compile(r"(?:(?:Bearer|Basic|Token) )?(?:(?![,)]?(?:\s|$)|\\*[\"'](?:[\s,:)}\]]|$))\S)*"),
}


def redact(value: Any, known: list[str] | None = None) -> Any:
    """Return the same JSON data without its secrets. `known` are secrets to hide wherever they occur."""
    clean_text = partial(redact_text, known=known) if known else _redact_text_cached
    return _Redactor(clean_text).redact(value, "")


def redact_text(text: str, known: list[str] | None = None) -> str:
    """Return a text without the known secrets, those of a familiar shape, and the values of secret names."""
    spans = list(_secret_spans(text))
    if known and any(known):
        spans += [match.span() for match in _known_secrets_pattern(tuple(known)).finditer(text)]
    pieces: list[str] = []
    position = 0
    for start, end in sorted(spans):
        continues_last_secret = bool(pieces) and start <= position
        if not continues_last_secret:
            pieces += [text[position:start], HIDDEN]
        position = max(position, end)
    return "".join(pieces) + text[position:]


# Most texts of a record are keys, which come again in every result.
_redact_text_cached = lru_cache(maxsize=4096)(redact_text)


def secret_values(*mappings: Mapping[str, Any]) -> list[str]:
    """Return the secrets in these mappings at any depth, and those parts of them that a program may print alone."""
    secrets: list[str] = []

    def collect(secret: str) -> None:
        secrets.extend([secret, *secret.splitlines(), _AUTHORIZATION_SCHEME.sub("", secret)])

    def collect_from_text(text: str) -> str:
        for start, end in _secret_spans(text):
            is_login = text.endswith("://", 0, start)
            collect(_secret_of_login(text[start:end]) if is_login else text[start:end])
        return text

    redactor = _Redactor(collect_from_text, collect)
    for mapping in mappings:
        redactor.redact(dict(mapping), "")
    return [secret for secret in dict.fromkeys(secrets) if len(secret) >= _MIN_SECRET_LENGTH and secret != HIDDEN]


def _secret_of_login(login: str) -> str:
    """Return the password or the token of an address's login, or an empty text if it is only a user's name."""
    if password := login.partition(":")[2]:
        return password
    return login if len(login) >= _MIN_LOGIN_TOKEN_LENGTH else ""


@lru_cache(maxsize=8)
def _known_secrets_pattern(secrets: tuple[str, ...]) -> re.Pattern[str]:
    """Return a pattern that matches each secret as it is, and as JSON, Python and an address escape it."""
    spellings = set()
    for secret in secrets:
        spellings |= {secret, json.dumps(secret)[1:-1], repr(secret)[1:-1]}
        spellings |= {quote(secret, "", errors="replace"), unquote(secret)}
    spellings.discard("")
    alternatives = []
    for spelling in sorted(spellings, key=len, reverse=True):  # the longest comes first, as it may hold another
        if spelling.isdigit():
            alternatives.append(rf"(?<!\d){spelling}(?!\d)")
        else:
            alternatives.append(re.escape(spelling))
    return re.compile("|".join(alternatives))


@lru_cache(maxsize=4096)
def _secrecy(name: str) -> Literal["always", "often", "if random"] | None:
    """Return how surely a name makes its value a secret, or None if it does not at all."""
    words = _WORD_BOUNDARY.sub("_", name.lstrip("-")).lower().rstrip("_0123456789")
    if name in ("PWD", "OLDPWD"):  # the shell's working directories
        return None
    if _NAME_ABOUT_A_SECRET.search(words) and not words.endswith("access_key_id"):
        return None
    if _ALWAYS_SECRET_NAME.search(words):
        return "always"
    is_seldom_secret = _SELDOM_SECRET_NAME.search(words)
    is_variable = name.isupper()
    if is_seldom_secret and not is_variable:
        return "if random"
    suspect_words = list(_OFTEN_SECRET_NAME.finditer(words))
    if suspect_words and not _ORDINARY_NAME.search(words):
        ends_in_suspect_word = suspect_words[-1].end() == len(words)
        return "often" if ends_in_suspect_word or is_variable else "if random"
    if name == "PAT":  # a personal access token
        return "often"
    return "if random" if is_seldom_secret else None


def _is_secret(name: str, value: object) -> bool:
    """Return whether a text or a number is a secret, going by its name and by how it looks."""
    secrecy = _secrecy(name)
    if not secrecy or not isinstance(value, (str, int, float)):
        return False
    text = str(value)
    if text.lower() in _NEVER_SECRET_VALUES:
        return False
    if secrecy == "always":
        is_package_version = "-" in name and _VERSION.fullmatch(text)  # a package can have any name
        return not is_package_version
    if len(text) < _MIN_SECRET_LENGTH:
        return False
    if any(pattern.fullmatch(text) for pattern in (_HARMLESS_VALUE, _VERSION, TENSOR_PATTERN)):
        return False
    if name == "key" and _INPUT_OR_LAYER_NAME.fullmatch(text):
        return False
    return secrecy == "often" or bool(_RANDOM_LOOKING.fullmatch(text))


def _secret_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield where each secret in a text begins and ends. The spans may overlap."""
    for match in _SECRET_BY_SHAPE.finditer(text):
        yield match.span()
    for match in _SECRET_BY_CONTEXT.finditer(text):
        yield match.span(match.lastindex or 0)
    if "=" not in text and ":" not in text and "--" not in text:  # most texts name no value
        return
    position = 0
    while name_match := _NAME_BEFORE_VALUE.search(text, position):
        span = _named_secret_span(name_match, text)
        if span:
            yield span
            position = span[1]
        else:
            position = name_match.end()


def _named_secret_span(name_match: re.Match[str], text: str) -> tuple[int, int] | None:
    """Return where the value after `name=`, `"name":`, `Name:` or `--name` lies, or None if it is no secret."""
    name, sign = name_match["name"], name_match["sign"]
    if _is_query_parameter(name_match) and _SIGNATURE_NAME.search(name):  # it grants access to a signed address
        name = "secret"
    if not _secrecy(name) or not (sign or name.startswith("--")):
        return None
    if sign == ":" and not name_match["quote"] and name.isalpha() and _secrecy(name) != "always":
        name = _NAME_SECRET_IF_RANDOM  # it may be prose, as in "missing key: weight"
    start = name_match.end()
    if text.startswith(("[", "{"), start):
        with suppress(ValueError, RecursionError):
            value, end = json.JSONDecoder().raw_decode(text, start)
            holds_secret = _Redactor(clean_text=str).redact(value, name) != value
            return (start, end) if holds_secret else None
    start, end = _value_span(name_match, text)
    return (start, end) if _is_secret(name, text[start:end]) else None


def _is_query_parameter(name_match: re.Match[str]) -> bool:
    """Return whether a name is that of a parameter in an address, as in `?name=` or `&name=`."""
    return name_match["sign"] == "=" and name_match.string.endswith(("?", "&"), 0, name_match.start())


def _value_span(name_match: re.Match[str], text: str) -> tuple[int, int]:
    """Return where the value after a name begins and ends, without any quotes around it."""
    start = name_match.end()
    if quoted := _QUOTED_VALUE.match(text, start):
        return quoted.span(2)
    if _is_query_parameter(name_match):
        syntax = "address"
    elif name_match["quote"]:
        syntax = "json"
    elif name_match["sign"] == ":" and _CREDENTIAL_HEADER.search(name_match["name"]):
        syntax = "header"
    else:
        syntax = "word"
    unquoted = _UNQUOTED_VALUE_BY_SYNTAX[syntax].match(text, start)
    return unquoted.span() if unquoted else (start, start)


class _Redactor:
    """Copies JSON data without the values that their names make secrets.

    `on_secret` is called with each of those, and every other text goes through `clean_text`.
    """

    def __init__(self, clean_text: Callable[[str], str], on_secret: Callable[[str], None] = lambda _: None) -> None:
        self._clean_text = clean_text
        self._on_secret = on_secret

    def redact(self, value: Any, name: str) -> Any:
        """Return a value of this name without its secrets."""
        if isinstance(value, dict):
            return self._redact_mapping(value, name)
        if isinstance(value, (list, tuple)):
            return self._redact_sequence(value, name)
        if _secrecy(name) and _is_secret(name, value):
            self._on_secret(str(value))
            return HIDDEN
        return self._clean_text(value) if isinstance(value, str) else value

    def _redact_mapping(self, mapping: dict[Any, Any], name: str) -> dict[Any, Any]:
        """Return a mapping without the secrets in its keys and its values. Versions of packages are never secrets."""
        redacted = {}
        for key, item in mapping.items():
            is_version = name == "packages" and isinstance(item, str) and item[:1].isdigit()
            clean_item = item if is_version else self.redact(item, _name_of_item(mapping, name, str(key)))
            clean_key = self._clean_text(key) if isinstance(key, str) else key
            redacted[clean_key] = clean_item
        return redacted

    def _redact_sequence(self, items: list[Any] | tuple[Any, ...], name: str) -> Any:
        """Return a list without its secrets. An item has the list's name, unless the item before it names it."""
        if not _secrecy(name) and not any(isinstance(item, (str, dict, list, tuple)) for item in items):
            return items  # samples, of which there may be millions
        redacted = []
        item_name = name
        for item in items:
            redacted.append(self.redact(item, item_name))
            item_name = item if _names_next_item(item, is_in_pair=len(items) == 2) else name
        return redacted


def _name_of_item(mapping: dict[Any, Any], mapping_name: str, key: str) -> str:
    """Return the name that decides whether an item of a mapping is a secret. That is usually its key."""
    secrecy = _secrecy(mapping_name)
    if secrecy == "always" or (secrecy and mapping_name.lower().endswith("auth")):
        return mapping_name
    if key in ("value", "Value"):  # in {"name": "API_KEY", "value": ...} the name is a value itself
        for name_key in ("name", "Name", "key", "Key"):
            if mapping.get(name_key):
                return str(mapping[name_key])
        return mapping_name
    if mapping_name in ("tokens", "keys") and not _secrecy(key):
        return mapping_name
    return key


def _names_next_item(item: Any, is_in_pair: bool) -> bool:
    """Return whether an item of a list is a secret's name for the item after it, as a flag or a pair's first is."""
    if not isinstance(item, str) or not re.fullmatch(r"[\w-]{1,80}", item):
        return False
    if item.startswith("--"):
        return _secrecy(item) is not None
    return is_in_pair and _secrecy(item) == "always"
