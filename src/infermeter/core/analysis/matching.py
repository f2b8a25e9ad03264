"""Which results of two saved runs are of the same case, though different tools may have written them."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from infermeter.core.analysis.summary import what_is_timed
from infermeter.core.spec import registry
from infermeter.core.spec.record import SUITE, Finding, Result, flat_case
from infermeter.core.text.digits import setting
from infermeter.errors import UsageError, suggestion

_Case = dict[str, Any]
# These say how a case ran, and not what it computed. Files that differ in one throughout are still compared.
_HOW = {*registry.options()} - {*registry.changing("question"), *registry.changing("work")}
_HOW |= {"random_weights", SUITE, "compiler", "machine"}
_KIND = "kind"


def test_name(result: Result) -> str:
    """An operator's name in operator_benchmark, whose CSV knows a case by nothing else."""
    if name := (result.setup or {}).get("test_name"):
        return str(name)
    case, params = result.case, result.case.get("params")
    words = [f"{key}{setting(value)}" for key, value in params.items()] if isinstance(params, dict) else []
    dtype = "" if case.get("dtype") in (None, "float32") else f"dtypetorch.{case['dtype']}"
    parts = (str(case.get("operator") or result.name), *words, str(case.get("device") or "").partition(":")[0], dtype)
    return re.sub(r"\s", "", "_".join(filter(None, parts))).replace("[", "(").replace("]", ")")


def kind_of(result: Result) -> str:
    """Times of different kinds are never compared."""
    what = what_is_timed(result) if result.kind == "model" else result.kind
    ways = {"both": ", forward and backward", "backward": ", backward"}
    return what + ways.get(str(result.case.get("direction")), "") * (what != "training step")


def _format(result: Result) -> Any:
    return (result.source or {}).get("format")


def _plain(name: Any) -> str:
    return re.sub(r"[\W_]", "", str(name).rpartition("/")[2]).lower()


def _case(result: Result, across: bool, by_name: bool) -> _Case:
    case = {**flat_case(result.case), _KIND: kind_of(result)}
    case.pop("direction", None)
    if by_name and result.kind == "operator":
        case = {key: value for key, value in case.items() if not key.startswith("params.") and key != "dtype"}
        case["operator"] = _plain(re.sub(r"_bwdall$", "", test_name(result)).replace("/", ""))
    elif across:  # each tool spells names in its own way
        case.update({key: _plain(case[key]) for key in ("model", "operator") if key in case})
    return {**case, "device": str(case["device"]).partition(":")[0]} if across and "device" in case else case


@dataclass(frozen=True)
class Matched:
    pairs: list[tuple[Result, Result]]
    #: Each side's results, a case's latest only.
    base: list[Result]
    new: list[Result]
    #: The case keys that were passed over.
    loose: set[str]
    findings: list[Finding]


def match(base: list[Result], new: list[Result], ignore: Sequence[str]) -> Matched:
    across = len(set(map(_format, (*base, *new)))) > 1
    by_name = any("params.case" in flat_case(each.case) for each in (*base, *new) if each.source)
    sides = [[(result, _case(result, across, by_name)) for result in results] for results in (base, new)]
    loose, unknown = _loose_keys(sides, ignore, across or by_name)
    ours, theirs = (
        {json.dumps({k: v for k, v in case.items() if k not in loose}, sort_keys=True): result for result, case in side}
        for side in sides
    )
    findings = []
    if len(ours) + len(theirs) < len(base) + len(new):
        findings.append(Finding("repeated", "A file holds some case more than once. Its latest result is used."))
    if unknown:
        told = f"Only one of the two records {', '.join(sorted(unknown))}. Check that both were measured alike."
        findings.append(Finding("unrecorded", told))
    pairs = _pairs(ours, theirs)
    if not pairs:
        raise UsageError(_why_not(ours, theirs))
    return Matched(pairs, list(ours.values()), list(theirs.values()), loose - unknown, findings)


def _loose_keys(
    sides: list[list[tuple[Result, _Case]]], ignore: Sequence[str], across: bool
) -> tuple[set[str], set[str]]:
    """The case keys that matching passes over; and those among them that only one tool records."""
    present = [{key for _, case in side for key in case} - {_KIND} for side in sides]
    keys, loose = present[0] | present[1], set()
    for name in (each.replace("-", "_") for each in ignore):
        if name in (_KIND, "direction"):
            raise UsageError(
                f"--ignore {name} would compare times of different things. Measure the same on both sides."
            )
        found = {key for key in keys if name in (key, *key.split(".", 1))}
        if not found:
            raise UsageError(f"--ignore: no case has {name}. {suggestion(name, (k.rpartition('.')[2] for k in keys))}")
        loose |= found

    def is_constant(key: str) -> bool:
        told = ({repr(case.get(key)) for each, case in side if each.status == "ok" or key in case} for side in sides)
        return all(len(values) <= 1 for values in told)

    unknown = {key for key in present[0] ^ present[1] if across and key != "layer" and is_constant(key)}
    return loose | unknown | {key for key in keys if key.partition(".")[0] in _HOW and is_constant(key)}, unknown


def _pairs(ours: dict[str, Result], theirs: dict[str, Result]) -> list[tuple[Result, Result]]:
    partners = {key: key for key in ours if key in theirs}
    free = {key: json.loads(key) for key in theirs if key not in partners}
    failed = [key for key in free if theirs[key].error]
    # A case that failed early never learnt its defaults, so it matches one that only says more.
    for key in (key for key in ours if key not in partners):
        case = json.loads(key)
        fitting = [
            other
            for other in (free if ours[key].error else failed)
            if other in free
            and (
                (ours[key].error and _says_less(case, free[other]))
                or (theirs[other].error and _says_less(free[other], case))
            )
        ]
        if len(fitting) == 1:
            partners[key] = fitting[0]
            del free[fitting[0]]
    return [(ours[key], theirs[partners[key]]) for key in ours if key in partners]


def _says_less(failed: _Case, other: _Case) -> bool:
    return all(failed.get(key) == other.get(key) for key in {*failed, *(key for key in other if "." in key)})


def _why_not(ours: dict[str, Result], theirs: dict[str, Result]) -> str:
    if not ours or not theirs:
        return "The two have no case in common: one of them holds no result. Check the files."
    kinds = [{kind_of(result): key for key, result in reversed(side.items())} for side in (ours, theirs)]
    shared = next((kind for kind in reversed(kinds[0]) if kind in kinds[1]), None)
    if shared is None:
        first, second = (kind_of(next(iter(side.values()))) for side in (ours, theirs))
        told = f"base has the time of: {first}; new that of: {second}"
        return f"The two differ in kind, so they are not compared ({told}). Measure the same on both sides."
    base, new = (json.loads(each[shared]) for each in kinds)
    unlike = [key for key in {**base, **new} if base.get(key, ...) != new.get(key, ...)]
    key = next((key for key in unlike if "." in key or (key in base and key in new)), unlike[0])
    name = key.rpartition(".")[2]
    values = f"{setting(base.get(key))} in base and {setting(new.get(key))} in new"
    return f"The two have no case in common: {name} is {values}. If that is meant, add --ignore {name}."
