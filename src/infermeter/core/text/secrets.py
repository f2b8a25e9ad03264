"""Keep credentials out of the record, which people pass around.

A value is a secret by its name (`password`, `accessToken`), or by its shape (a login in an address, `hf_...`).
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal
from urllib.parse import quote, unquote

from infermeter.core.text.spelling import SPELT_TENSOR

HIDDEN = "<redacted>"

# Names are matched in snake case. These words mean a secret, whatever its value.
_ALWAYS = re.compile(
    r"(?:pass_?(?:wor[dt]|wd?|phrase|code)|secret(?:key|token)?|credential|authori[sz]ation|cookie"
    r"|(?:^|_)(?:pwd|pswd?|creds|dsn|bearer)"
    r"|(?:api|access|auth|private|licen[sc]e|refresh|session|security|account|signing|encryption)_?(?:key|token(?!s)))"
    r"s?(?:_|$)|api_?tokens$"
)
# These are also words of machine learning, so the word before them and the value decide.
_OFTEN = re.compile(
    r"(?:^|_)(?:[a-z]*token|(?:app|client|master|ssh)?key|o?auth|pass|pw|jwt|sas|(?<=_)(?:pat|pin))(?=_|$)"
)
# Under these, only a value that looks random is a secret.
_SELDOM = re.compile(
    r"(?:^|_)(?:kv|split|source|target|field|feature|weights?|state|config|layer|task|lang|language|unknown|blank"
    r"|second|encoder|decoder|warmup|onnx)_(?:token|key|pass)$|(?:^|_)(?:signature|hmac|webhook)$|^(?:tokens|keys)$"
)
_ORDINARY = re.compile(
    r"(?:^|_)(?:eos|bos|eot|pad|unk|sep|cls|mask|image|video|audio|start|end|stop|special|first|last|next|per|new|max"
    r"|min|num|sub|sort|cache|input|output|text|label|prompt|data|dict|column|group|primary|lookup|index|metric|loss"
    r"|rng|prng|random|query|attention|forward|backward|graph|compiler|fusion|optimization|single|multi|two)"
    r"_?(?:token|key|pass)(?:_|$)"
)
# `password_file` and `key_from` say where a secret is, and hold none.
_ABOUT_ONE = re.compile(
    r"_(?:file|path|dir|folder|sock|name|from|env|var|url|type|mode|method|len|length|size|count|limit|ids?|enabled)$"
)
_VERSION = re.compile(r"\d+(?:\.\d+)+[\w.+!-]{0,30}")
_SETTING = re.compile(r"<.*>|\[[A-Z]+\]|-?\d{1,7}|-?\d+\.\d+(?:e-?\d+)?")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z]{2})[\w+=-]{12,}")
_SWITCHES = ("", "true", "false", "none", "null", HIDDEN)
# Stands for the name of a value that is a secret only if it looks random.
_UNDER_RANDOM = "tokens"
# Anything shorter is also found by chance in other text, and after `key=` it is a setting such as `id`.
_SHORTEST = 6

_SHAPES = re.compile(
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
_SURROUNDED = re.compile(
    r"""\bcurl\ [^\n|;]{0,300}?(?<=\ )(?:-u\ ?|--user[\ =])["']?[^\s:]{0,100}:([^\s"']+)
    | \b(?:mysql\w*\ [^\n|;]{0,300}?(?<=\ )-p|sshpass\ -p\ ?)["']?([^\s"']+)
    | <(?i:password|secret|api[_-]?key)>([^<]{1,500})</
    | :([^\s:@]{1,200})@tcp\(""",
    re.VERBOSE,
)
_NAMED = re.compile(
    r"(?<![\w.-])(?P<name>[\w.-]{1,80})"
    r"(?:(?P<quote>\\*[\"'])?\]?[ \t]{0,40}(?P<sign>[=:])(?![=:/])>?[ \t]{0,40}|(?<=\w) {1,40}(?![ -]))"
)
_QUOTED = re.compile(r"""b?(\\*["'])((?:\\.|[^\\])*?)(?:\1|$)""")
_UNQUOTED = {
    "address": re.compile(r"[^\s&#\"']*"),
    "header": re.compile(r"(?:(?!\\+[\"'])[^\n\"'])*"),
    "json": re.compile(r"[^\s,}\]]*"),
    "word": re.compile(r"(?:(?:Bearer|Basic|Token) )?(?:(?![,)]?(?:\s|$)|\\*[\"'](?:[\s,:)}\]]|$))\S)*"),
}


@lru_cache(maxsize=4096)
def _secrecy(name: str) -> Literal["always", "often", "if random"] | None:
    words = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[\W_]+", "_", name.lstrip("-")).lower()
    words = words.rstrip("_0123456789")
    if name in ("PWD", "OLDPWD") or (_ABOUT_ONE.search(words) and not words.endswith("access_key_id")):
        return None
    if _ALWAYS.search(words):
        return "always"
    if _SELDOM.search(words) and not name.isupper():
        return "if random"
    found = list(_OFTEN.finditer(words))
    if not found or _ORDINARY.search(words):
        return "often" if name == "PAT" else "if random" if _SELDOM.search(words) else None
    return "often" if found[-1].end() == len(words) or name.isupper() else "if random"


def _is_secret(name: str, value: object) -> bool:
    secrecy = _secrecy(name)
    if not secrecy or not isinstance(value, (str, int, float)) or (text := str(value)).lower() in _SWITCHES:
        return False
    if secrecy == "always":
        return not ("-" in name and _VERSION.fullmatch(text))  # a package can have any name
    if len(text) < _SHORTEST or any(each.fullmatch(text) for each in (_SETTING, _VERSION, SPELT_TENSOR)):
        return False
    if name == "key" and re.fullmatch(r"[a-z]+(?:_[a-z]+)+|.*\[\d+\].*", text):  # such as input_ids, or a layer's
        return False
    return secrecy == "often" or bool(_RANDOM.fullmatch(text))


def _value_after(named: re.Match[str], text: str) -> tuple[int, int] | None:
    """Where the value of `name=`, `"name":`, `Name:` or `--name` lies, if it is a secret."""
    name, start, before = named["name"], named.end(), text[max(0, named.start() - 1) : named.start()]
    in_address = before in ("?", "&") and named["sign"] == "="
    if in_address and re.search(r"(?:^|[_-])sig(?:nature)?$", name, re.IGNORECASE):
        name = "secret"
    if not _secrecy(name) or not (named["sign"] or name.startswith("--")):
        return None
    if named["sign"] == ":" and not named["quote"] and name.isalpha() and _secrecy(name) != "always":
        name = _UNDER_RANDOM  # it may be prose, as in "missing key: weight"
    if text.startswith(("[", "{"), start):
        with suppress(ValueError, RecursionError):
            value, end = json.JSONDecoder().raw_decode(text, start)
            return (start, end) if _cleaned(value, name, lambda _: None, str) != value else None
    if quoted := _QUOTED.match(text, start):
        start, end = quoted.span(2)
    else:
        is_header = named["sign"] == ":" and re.search("authori|cookie", name, re.IGNORECASE)
        kind = "address" if in_address else "json" if named["quote"] else "header" if is_header else "word"
        end = found.end() if (found := _UNQUOTED[kind].match(text, start)) else start
    return (start, end) if _is_secret(name, text[start:end]) else None


def _places(text: str) -> Iterator[tuple[int, int]]:
    """Where each secret begins and ends. They may overlap."""
    yield from (found.span() for found in _SHAPES.finditer(text))
    yield from (found.span(found.lastindex or 0) for found in _SURROUNDED.finditer(text))
    at = 0 if "=" in text or ":" in text or "--" in text else len(text)
    while named := _NAMED.search(text, at):
        place = _value_after(named, text)
        at = place[1] if place else named.end()
        yield from filter(None, [place])


def _cleaned(value: Any, name: str, note: Callable[[str], None], clean: Callable[[str], str]) -> Any:
    """`note` is told each value that its name makes a secret, and every other text goes through `clean`."""
    if value is None or isinstance(value, (str, int, float)):
        if _secrecy(name) and _is_secret(name, value):
            note(str(value))
            return HIDDEN
        return clean(value) if isinstance(value, str) else value
    if isinstance(value, dict):
        found = {}
        for key, item in value.items():
            own = _name_within(value, name, str(key))
            is_version = name == "packages" and isinstance(item, str) and item[:1].isdigit()
            found[clean(key) if isinstance(key, str) else key] = (
                item if is_version else _cleaned(item, own, note, clean)
            )
        return found
    if isinstance(value, (list, tuple)):
        if not _secrecy(name) and not any(isinstance(item, (str, dict, list, tuple)) for item in value):
            return value  # samples, of which there may be millions
        names = [name, *(_name_for_next(item, len(value) == 2) or name for item in value)]
        return [_cleaned(item, own, note, clean) for item, own in zip(value, names)]
    return value


def _name_within(mapping: dict[Any, Any], name: str, key: str) -> str:
    """The name that decides on a value, where `name` is that of its mapping."""
    secrecy = _secrecy(name)
    if secrecy == "always" or (secrecy and name.lower().endswith("auth")):
        return name
    if key in ("value", "Value"):  # in {"name": "API_KEY", "value": ...} the name is a value itself
        return str(next(filter(None, map(mapping.get, ("name", "Name", "key", "Key"))), name))
    return name if name in ("tokens", "keys") and not _secrecy(key) else key


def _name_for_next(item: Any, in_pair: bool) -> str | None:
    """In a list, a flag or the first of a pair names what follows it."""
    if not isinstance(item, str) or not re.fullmatch(r"[\w-]{1,80}", item):
        return None
    return item if _secrecy(item) and (item.startswith("--") or (in_pair and _secrecy(item) == "always")) else None


def secret_values(*mappings: Mapping[str, Any]) -> list[str]:
    """The secrets at any depth, and those parts of them that a program may print alone."""
    found: list[str] = []

    def note(secret: str) -> None:
        found.extend([secret, *secret.splitlines(), re.sub(r"(?i)^(?:bearer|basic|token) +", "", secret)])

    def search(text: str) -> str:
        for start, end in _places(text):
            secret = text[start:end]
            if text.endswith("://", 0, start):  # a short user name is an ordinary word elsewhere
                secret = secret.partition(":")[2] or secret * (len(secret) >= 16)
            note(secret)
        return text

    for mapping in mappings:
        _cleaned(dict(mapping), "", note, search)
    return [each for each in dict.fromkeys(found) if len(each) >= _SHORTEST and each != HIDDEN]


@lru_cache(maxsize=8)
def _spellings(known: tuple[str, ...]) -> re.Pattern[str]:
    """Each as it is, and as JSON, Python and an address escape it. The longest comes first, as it may hold another."""
    forms = {
        form
        for each in known
        for form in (each, json.dumps(each)[1:-1], repr(each)[1:-1], quote(each, "", errors="replace"), unquote(each))
    }
    ordered = sorted(filter(None, forms), key=len, reverse=True)
    return re.compile("|".join(rf"(?<!\d){form}(?!\d)" if form.isdigit() else re.escape(form) for form in ordered))


def redact_text(text: str, known: list[str] | None = None) -> str:
    """Hide known values, secrets of a familiar shape, and the values of secret names."""
    repeated = [each.span() for each in _spellings(tuple(known)).finditer(text)] if known and any(known) else []
    kept: list[str] = []
    at = 0
    for start, end in sorted([*repeated, *_places(text)]):
        kept += [text[at:start], HIDDEN] if start > at or not kept else []
        at = max(at, end)
    return "".join(kept) + text[at:]


def redact(value: Any, known: list[str] | None = None) -> Any:
    """The same JSON data without its secrets."""
    return _cleaned(value, "", lambda _: None, (lambda text: redact_text(text, known)) if known else _without_secrets)


# Most texts of a record are keys, which come again in every result.
_without_secrets = lru_cache(maxsize=4096)(redact_text)
