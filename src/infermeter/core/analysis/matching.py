"""Finds the results of two saved runs that are of the same case, though different tools may have written them."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from infermeter.core.analysis.summary import what_is_timed
from infermeter.core.spec import registry
from infermeter.core.spec.record import SUITE, Finding, Result, flat_case
from infermeter.core.text.digits import option_value_text
from infermeter.errors import UsageError, suggestion

#: A case with dotted keys, in the form in which it is matched.
_FlatCase = dict[str, Any]
#: The results of one run, each with its case.
_RunCases = list[tuple[Result, _FlatCase]]
#: The latest result of each case of one run, by that case as JSON.
_ResultsByCase = dict[str, Result]

#: These say how a case ran, and not what it computed. Files that differ in one throughout are still compared.
_EXECUTION_KEYS = {*registry.options()} - {*registry.options_changing("question"), *registry.options_changing("work")}
_EXECUTION_KEYS |= {"random_weights", SUITE, "compiler", "machine"}
#: The key under which a flat case says what was timed.
_KIND_KEY = "kind"
_DIRECTION_SUFFIXES = {"both": ", forward and backward", "backward": ", backward"}


@dataclass(frozen=True)
class MatchedResults:
    """The outcome of matching the results of a base run with those of a new one."""

    pairs: list[tuple[Result, Result]]
    #: Each run's results, with only the latest of each case.
    base: list[Result]
    new: list[Result]
    #: The case keys that both runs record, and that matching passed over.
    ignored_keys: set[str]
    findings: list[Finding]


def match_results(base: list[Result], new: list[Result], ignore: Sequence[str]) -> MatchedResults:
    """Pair the results of two runs by case, passing over the options in `ignore`. It is an error if none pairs."""
    all_results = [*base, *new]
    across_tools = len({(result.source or {}).get("format") for result in all_results}) > 1
    by_test_name = any("params.case" in flat_case(result.case) for result in all_results if result.source)
    base_cases = [(result, _case_for_matching(result, across_tools, by_test_name)) for result in base]
    new_cases = [(result, _case_for_matching(result, across_tools, by_test_name)) for result in new]
    ignored_keys, unrecorded_keys = _keys_to_ignore(base_cases, new_cases, ignore, across_tools or by_test_name)
    base_by_case = _latest_by_case(base_cases, ignored_keys)
    new_by_case = _latest_by_case(new_cases, ignored_keys)

    findings = []
    if len(base_by_case) + len(new_by_case) < len(all_results):
        findings.append(Finding("repeated", "A file holds some case more than once. Its latest result is used."))
    if unrecorded_keys:
        names = ", ".join(sorted(unrecorded_keys))
        message = f"Only one of the two records {names}. Check that both were measured alike."
        findings.append(Finding("unrecorded", message))
    pairs = _pair_results(base_by_case, new_by_case)
    if not pairs:
        raise UsageError(_why_nothing_matches(base_by_case, new_by_case))
    return MatchedResults(
        pairs=pairs,
        base=list(base_by_case.values()),
        new=list(new_by_case.values()),
        ignored_keys=ignored_keys - unrecorded_keys,
        findings=findings,
    )


def test_name(result: Result) -> str:
    """Return an operator's name as operator_benchmark writes it. That tool's CSV knows a case by nothing else."""
    if name := (result.setup or {}).get("test_name"):
        return str(name)
    case = result.case
    words = [str(case.get("operator") or result.name)]
    params = case.get("params")
    if isinstance(params, dict):
        words += [f"{key}{option_value_text(value)}" for key, value in params.items()]
    words.append(str(case.get("device") or "").partition(":")[0])
    if case.get("dtype") not in (None, "float32"):
        words.append(f"dtypetorch.{case['dtype']}")
    joined = "_".join(word for word in words if word)
    return re.sub(r"\s", "", joined).replace("[", "(").replace("]", ")")


def _kind_of_time(result: Result) -> str:
    """Return words for what a result timed, such as `layer, backward`. Times of different kinds are never compared."""
    kind = what_is_timed(result) if result.kind == "model" else result.kind
    if kind == "training step":
        return kind
    return kind + _DIRECTION_SUFFIXES.get(str(result.case.get("direction")), "")


def _normalised_name(name: Any) -> str:
    """Return the last part of a path-like name, in lower case and with only its letters and digits."""
    return re.sub(r"[\W_]", "", str(name).rpartition("/")[2]).lower()


def _case_for_matching(result: Result, across_tools: bool, by_test_name: bool) -> _FlatCase:
    """Return a result's case as a flat mapping, spelt so that the same case from another file is equal to it."""
    case = {**flat_case(result.case), _KIND_KEY: _kind_of_time(result)}
    case.pop("direction", None)
    if by_test_name and result.kind == "operator":
        case = {key: value for key, value in case.items() if not key.startswith("params.") and key != "dtype"}
        case["operator"] = _normalised_name(re.sub(r"_bwdall$", "", test_name(result)).replace("/", ""))
    elif across_tools:  # each tool spells names in its own way
        for key in ("model", "operator"):
            if key in case:
                case[key] = _normalised_name(case[key])
    if across_tools and "device" in case:
        case["device"] = str(case["device"]).partition(":")[0]
    return case


def _keys_to_ignore(
    base: _RunCases, new: _RunCases, ignore: Sequence[str], across_tools: bool
) -> tuple[set[str], set[str]]:
    """Return the case keys that matching passes over, and those among them that only one of the tools records."""
    base_keys = {key for _, case in base for key in case} - {_KIND_KEY}
    new_keys = {key for _, case in new for key in case} - {_KIND_KEY}
    all_keys = base_keys | new_keys
    named_keys = _keys_named_by_user(ignore, all_keys)
    constant_keys = {key for key in all_keys if _is_constant(key, base) and _is_constant(key, new)}
    execution_keys = {key for key in constant_keys if key.partition(".")[0] in _EXECUTION_KEYS}
    unrecorded_keys = set()
    if across_tools:
        unrecorded_keys = {key for key in base_keys ^ new_keys if key != "layer" and key in constant_keys}
    return named_keys | unrecorded_keys | execution_keys, unrecorded_keys


def _keys_named_by_user(ignore: Sequence[str], keys: set[str]) -> set[str]:
    """Return the case keys that `--ignore` names. It is an error to name one that no case has, or the kind of time."""
    named_keys: set[str] = set()
    for word in ignore:
        name = word.replace("-", "_")
        if name in (_KIND_KEY, "direction"):
            raise UsageError(
                f"--ignore {name} would compare times of different things. Measure the same on both sides."
            )
        matching_keys = {key for key in keys if name in (key, *key.split(".", 1))}
        if not matching_keys:
            short_keys = (key.rpartition(".")[2] for key in keys)
            raise UsageError(f"--ignore: no case has {name}. {suggestion(name, short_keys)}")
        named_keys |= matching_keys
    return named_keys


def _is_constant(key: str, run_cases: _RunCases) -> bool:
    """Return whether a key has one value throughout a run. A case that did not run and lacks it does not count."""
    values = {repr(case.get(key)) for result, case in run_cases if result.status == "ok" or key in case}
    return len(values) <= 1


def _latest_by_case(run_cases: _RunCases, ignored_keys: set[str]) -> _ResultsByCase:
    """Return a run's last result for each case. The key is that case as JSON, without the ignored keys."""
    by_case = {}
    for result, case in run_cases:
        compared_part = {key: value for key, value in case.items() if key not in ignored_keys}
        by_case[json.dumps(compared_part, sort_keys=True)] = result
    return by_case


def _pair_results(base: _ResultsByCase, new: _ResultsByCase) -> list[tuple[Result, Result]]:
    """Return each base result that has a partner among the new ones, with that partner.

    A case that failed early never learnt its defaults, so it also pairs with the one case that only says more.
    """
    unpaired = {key: json.loads(key) for key in new if key not in base}
    failed_keys = [key for key in unpaired if new[key].error]
    pairs = []
    for key, result in base.items():
        if key in new:
            pairs.append((result, new[key]))
            continue
        case = json.loads(key)
        # Only a failed case can lack its defaults, so at least one of the two must have failed.
        possible_keys = list(unpaired) if result.error else [other for other in failed_keys if other in unpaired]
        fitting_keys = [
            other
            for other in possible_keys
            if (result.error and _lacks_only_defaults(case, unpaired[other]))
            or (new[other].error and _lacks_only_defaults(unpaired[other], case))
        ]
        if len(fitting_keys) == 1:
            pairs.append((result, new[fitting_keys[0]]))
            del unpaired[fitting_keys[0]]
    return pairs


def _lacks_only_defaults(failed: _FlatCase, other: _FlatCase) -> bool:
    """Return whether two cases agree in every key that the failed one has, and in every nested key, as of `params`."""
    keys = {*failed, *(key for key in other if "." in key)}
    return all(failed.get(key) == other.get(key) for key in keys)


def _why_nothing_matches(base: _ResultsByCase, new: _ResultsByCase) -> str:
    """Return the error message for two runs that have no case in common, with the remedy."""
    if not base or not new:
        return "The two have no case in common: one of them holds no result. Check the files."
    base_examples, new_examples = _first_case_by_kind(base), _first_case_by_kind(new)
    shared_kind = next((kind for kind in reversed(base_examples) if kind in new_examples), None)
    if shared_kind is None:
        base_kind = _kind_of_time(next(iter(base.values())))
        new_kind = _kind_of_time(next(iter(new.values())))
        kinds = f"base has the time of: {base_kind}; new that of: {new_kind}"
        return f"The two differ in kind, so they are not compared ({kinds}). Measure the same on both sides."

    base_case, new_case = json.loads(base_examples[shared_kind]), json.loads(new_examples[shared_kind])
    differing = [key for key in {**base_case, **new_case} if base_case.get(key, ...) != new_case.get(key, ...)]
    key = next((key for key in differing if "." in key or (key in base_case and key in new_case)), differing[0])
    name = key.rpartition(".")[2]
    values = f"{option_value_text(base_case.get(key))} in base and {option_value_text(new_case.get(key))} in new"
    return f"The two have no case in common: {name} is {values}. If that is meant, add --ignore {name}."


def _first_case_by_kind(results: _ResultsByCase) -> dict[str, str]:
    """Return, for each kind of time in a run, its first case as JSON. The kind that occurs last comes first."""
    return {_kind_of_time(result): case for case, result in reversed(results.items())}
