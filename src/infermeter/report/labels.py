"""Telling results apart with as few words as will do."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from infermeter.core.spec.case import SIZES
from infermeter.core.spec.record import Record, Result, flat_case
from infermeter.core.spec.registry import flag, options
from infermeter.core.text.digits import setting
from infermeter.core.text.spelling import SPELT_TENSOR, operator_words

_LONGEST_NAME, _LONGEST_CELL, _CONTEXT = 300, 40, 8
_BARE = ("operator", "parameters")
_HEADERS = {"prompt_tokens": "prompt", "new_tokens": "new", "concurrency": "streams"}


def short_name(key: str) -> str:
    return key.removeprefix("params.").removeprefix("env.").removeprefix("dim.")


def _told(result: Result) -> dict[str, Any]:
    """Operators have few parameters in common, so those share one column."""
    case = dict(result.case)
    if result.kind != "operator" or not isinstance(case.get("params"), dict):
        return flat_case(case)
    name = setting(case.pop("operator", "")) + " backward" * (case.pop("direction", None) == "backward")
    words = operator_words(case.pop("params"))
    model = (result.setup or {}).get("from")
    if model:
        words = re.sub(rf"(?:\w+=)?{SPELT_TENSOR.pattern}", partial(_shape, case.get("dtype")), words)
    return {"operator": name, "parameters": words, **flat_case(case), **({"model": model} if model else {})}


def _shape(usual: Any, tensor: re.Match[str]) -> str:
    """A tensor that a model passed, by its place alone."""
    dtype, sizes = "" if tensor[1] == usual else f"{tensor[1]}:", tensor[2][1:-1].replace(",", "x") or "scalar"
    return f"{dtype}{sizes}{'(strided)' if tensor[3] else ''}"


def _baseline_name(sides: list[Result]) -> str:
    base, fields = sides[0], {flag(name)[2:]: name for name in options()}
    has, lacks = list[str](), list[str]()
    for other in (each for each in sides if each.change and not base.change):
        for word in re.findall(r"(?<!\S)([a-z-]+)=", other.change or ""):
            name = fields.get(word) or {"op": "operator"}.get(word, word)
            ours, theirs = base.case.get(name), other.case.get(name, (other.asked or {}).get(name))
            if isinstance(theirs, dict):
                own = ours or {}
                for key in (key for key in theirs if own.get(key) != theirs[key]):
                    (has if key in own else lacks).append(f"{word}={key}={setting(own.get(key, 'default'))}")
            elif ours is not None:
                has.append(f"{word}={Path(ours).name if name == 'model' else setting(ours)}")
            elif option := options().get(name):
                lacks.append(f"{word}={option.off or ('false' if option.kind == 'flag' else 'default')}")
    name = " ".join(list(dict.fromkeys(has or lacks))[:2])
    return f"{name} (first)" if name in (each.change for each in sides) else name or "baseline"


class Labels:
    """The key columns of a record's tables, and what all its baselines share."""

    def __init__(self, record: Record) -> None:
        self._cases = {result.id: _told(result) for result in record.results}
        baselines = [result for result in record.results if not result.side] or record.results
        self.shared: dict[str, Any] = {}
        self.keys = []
        self._cells: dict[str, list[str]] = {}
        for key in dict.fromkeys(key for result in baselines for key in self._cases[result.id]):
            # A case that failed early never learnt its defaults, and that is no difference.
            cases = [self._cases[r.id] for r in baselines if r.status == "ok" or key in self._cases[r.id]]
            if len({repr(case.get(key)) for case in cases}) > 1 or key in SIZES:
                self.keys.append(key)
            else:
                self.shared[key] = cases[0].get(key)
        # An option that a candidate lacks is told in its verdict, and is nothing that all share.
        lost = {word.split()[1].partition("=")[0] for each in record.results for word in each.also_changed or ()}
        self.shared = {key: value for key, value in self.shared.items() if flag(key.partition(".")[0])[2:] not in lost}
        self._short = {
            key: told_apart((setting(case[key]) for case in self._cases.values() if key in case), _LONGEST_NAME)
            for key in self.keys
        }
        groups: dict[object, list[Result]] = {}
        for result in record.results:
            groups.setdefault((result.run, result.group), []).append(result)
        self._baselines = {key: _baseline_name(own) for key, own in groups.items()}
        #: The ids of results that are to be marked as wrong.
        self.wrong: set[str] = set()
        self._has_sides = any(result.side for result in record.results)
        self._runs: dict[str | None, str] = {}
        if len({tuple(self.cells(result)) for result in record.results}) < len(record.results) or any(
            each.method == "saved" for each in record.comparisons
        ):
            runs = list(dict.fromkeys(result.run for result in record.results))
            saved = len(runs) == 2 and any(each.method == "saved" for each in record.comparisons)
            self._runs = dict(zip(runs, ("base", "new") if saved else map(str, range(1, len(runs) + 1))))
            self._runs.update({run.id: run.label for run in record.runs if run.label and run.id in self._runs})

    @property
    def case_header(self) -> list[str]:
        return [_HEADERS.get(key, short_name(key)) for key in self.keys]

    @property
    def header(self) -> list[str]:
        return [*(["run"] if self._runs else []), *self.case_header, *(["side"] if self._has_sides else [])]

    def case_cells(self, result: Result) -> list[str]:
        if result.id not in self._cells:
            case = self._cases[result.id]
            self._cells[result.id] = [self._short[key][setting(case[key])] if key in case else "" for key in self.keys]
        return self._cells[result.id]

    def side(self, result: Result) -> str:
        """A candidate by what it changes, and a baseline by what it has in place of that."""
        return result.change or self._baselines.get((result.run, result.group), "baseline")

    def cells(self, result: Result) -> list[str]:
        run = [self._runs[result.run]] if self._runs else []
        return [
            *run,
            *self.case_cells(result),
            *([self.side(result)] if self._has_sides else []),
        ]

    def case_words(self, result: Result, *without: str) -> str:
        pairs = zip(map(short_name, self.keys), self.case_cells(result))
        return " ".join(c if name in _BARE else f"{name}={c}" for name, c in pairs if c and name not in without)

    def words(self, result: Result, *without: str) -> str:
        run = f"run={self._runs[result.run]}" if self._runs and "run" not in without else ""
        side = self.side(result) + " (wrong)" * (result.id in self.wrong) if self._has_sides else ""
        return " ".join(filter(None, (run, self.case_words(result, *without), side)))

    def name(self, result: Result) -> str:
        """Its words, without the sizes that every result has."""
        alike = (key for key, values in self._short.items() if len(values) == 1)
        return self.words(result, *map(short_name, alike))


def clipped(text: str, longest: int = _LONGEST_CELL) -> str:
    """The ends of a path or a change say the most."""
    return text if len(text) <= longest else f"{text[:12]}...{text[15 - longest :]}"


def _agreeing(texts: list[str]) -> int:
    """How many characters they all begin with."""
    return next((at for at, own in enumerate(zip(*texts)) if len(set(own)) > 1), min(map(len, texts)))


def told_apart(texts: Iterable[str], longest: int = _LONGEST_CELL) -> dict[str, str]:
    """Each text clipped. Those that would then read alike keep the part in which they differ, however long."""
    alike: dict[str, list[str]] = {}
    for text in dict.fromkeys(texts):
        alike.setdefault(clipped(text, longest), []).append(text)
    found: dict[str, str] = {}
    for short, own in alike.items():
        start = max(0, _agreeing(own) - _CONTEXT)
        tail = max(0, _agreeing([text[start:][::-1] for text in own]) - _CONTEXT)
        middles = (f"{'...' * bool(start)}{text[start : len(text) - tail]}{'...' * bool(tail)}" for text in own)
        found.update(zip(own, middles if own[1:] else [short]))
    return found if len(set(found.values())) == len(found) else {text: text for text in found}
