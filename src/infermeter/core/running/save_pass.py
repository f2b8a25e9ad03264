"""`--save`: each measured side as a folder that works without infermeter.

A worker writes and checks a draft. Only then is it moved into place, and never over a file that is there.
"""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from infermeter.core.analysis.correctness import is_wrong
from infermeter.core.measuring.workers import Failure
from infermeter.core.planning.plan import Group, Plan
from infermeter.core.processes.live import LivePool
from infermeter.core.processes.pool import Pool
from infermeter.core.running.bench import secrets_of
from infermeter.core.spec import registry
from infermeter.core.spec.case import MAX_BATCH, Case
from infermeter.core.spec.findings import BASELINE_FAULT
from infermeter.core.spec.messages import CheckSaving, Save, Saved
from infermeter.core.spec.record import Finding, Record, Result
from infermeter.core.spec.saving import SCRIPT, objection
from infermeter.core.text.digits import setting
from infermeter.core.text.secrets import redact, redact_text
from infermeter.errors import UsageError
from infermeter.report.saving import readme
from infermeter.sources.declarations import LIVE

_MOST_SIDES = 32
_LONGEST_NAME = 100


def check_folder(plan: Plan, folder: Path, live: Collection[str]) -> None:
    """Refuse what cannot be saved, without starting a worker."""
    cases = [case for group in plan.groups for case in group.cases]
    for case in cases:
        if refusal := objection(case, LIVE if case.model in live else registry.source_of(case)):
            raise UsageError(refusal)
    if len(cases) > _MOST_SIDES:
        raise UsageError(f"--save would write {len(cases)} models, and its limit is {_MOST_SIDES}. Shorten a list.")
    if plan.effort.cluster:
        raise UsageError("--save checks the model on the machine that measured it. Leave --cluster out.")
    try:
        nearest = next(filter(os.path.lexists, (folder.absolute(), *folder.absolute().parents)))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise UsageError(f"--save cannot write into {nearest}. Give a new folder where you may write.")
        if folder.is_dir() and any(folder.iterdir()):
            raise UsageError(f"{folder} is not empty, and --save overwrites nothing. Give a new or an empty folder.")
    except OSError as error:
        raise UsageError(f"--save cannot use {folder}: {error.strerror}. Give another folder.") from None


def check_models(pool: Pool | LivePool, groups: Sequence[Group]) -> dict[str, str]:
    """Refuse what only a model itself shows, and give hashes of the weights for `save_side`.

    A model that fails to load is left for measuring to report.
    """
    weights = {}
    for case in (case for group in groups for case in group.cases):
        if isinstance(pool, LivePool) or not registry.source_of(case).shares_load:
            with suppress(Failure):
                sized = replace(case, batch=1) if case.batch == MAX_BATCH else case
                weights[repr(sized)] = pool.ask_untimed(registry.as_plain_calls(sized), CheckSaving)
    return weights


def save_side(
    pool: Pool | LivePool,
    case: Case,
    folder: Path,
    describe: Callable[[Saved], str],
    weights: Mapping[str, str],
    is_timed: bool = False,
) -> Saved:
    """`describe` gives the text of its README. Raises `Failure`, `UsageError` or `OSError`, and leaves nothing then."""
    known, case = weights.get(repr(case), ""), registry.as_plain_calls(case)
    pool.keep([case])
    pool.staging.mkdir(parents=True, exist_ok=True)  # on a disk, which the temporary folder may not be
    with tempfile.TemporaryDirectory(dir=pool.staging) as draft:
        saved = pool.ask_untimed(case, partial(Save, folder=draft, weights=known, is_timed=is_timed))
        Path(draft, "README.md").write_text(describe(saved), encoding="utf-8", errors="backslashreplace")
        _move(Path(draft), folder)
    return saved


def _move(draft: Path, folder: Path) -> None:
    """The script goes last, so a folder that has one is whole."""
    entries = sorted(draft.iterdir(), key=lambda each: each.name == SCRIPT)
    for taken in filter(os.path.lexists, (folder / each.name for each in entries)):
        raise UsageError(f"{taken} has appeared since the run began, and is not overwritten.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        for each in entries:
            shutil.move(each, folder / each.name)
    except BaseException:
        for ours in (folder / each.name for each in entries):
            shutil.rmtree(ours, ignore_errors=True) if ours.is_dir() else ours.unlink(missing_ok=True)
        raise


def _name(group: Group, result: Result, taken: Collection[str]) -> str:
    """Of a side's own folder. A shell takes it unquoted."""
    values = {**result.case.get("dim", {}), **result.case.get("params", {}), **result.case}
    words = [f"{name}={setting(values[name])}" for name in group.swept if name in values]
    words += (result.change or "baseline" * (not words or len(group.cases) > 1)).split()
    stem = "_".join(re.sub(r"[^A-Za-z0-9.]+", "-", word).strip("-.") for word in words)[:_LONGEST_NAME] or "side"
    names = (stem + f"_{number}" * (number > 1) for number in range(1, _MOST_SIDES + 2))
    return next(name for name in names if name.lower() not in taken)


def why_unfit_to_ship(record: Record, result: Result) -> str | None:
    """Return why this side must not be saved: it is incorrect, or it fails on some of the user's own inputs."""
    for comparison in record.comparisons:
        has_fault = comparison.output_check and comparison.output_check.is_fault
        if comparison.candidate == result.id and (is_wrong(comparison) or has_fault):
            return comparison.correct_reason
    return next((finding.message for finding in result.findings if finding.code == BASELINE_FAULT), None)


def save_sides(
    pool: Pool | LivePool,
    plan: Plan,
    record: Record,
    folder: Path,
    weights: Mapping[str, str],
    tell: Callable[[str], None],
) -> None:
    """One side goes into the folder itself, and several into a folder each. The record is told what became of them."""
    groups, taken = {plan.key(group): group for group in plan.groups}, set[str]()
    several, secrets = sum(len(group.cases) for group in plan.groups) > 1, secrets_of(plan)
    for place, result in enumerate(record.results):
        if result.status != "ok" or result.side is None or not (group := groups.get(str(result.group))):
            continue
        name, case = _name(group, result, taken), group.cases[result.side]
        taken.add(name.lower())
        case = replace(case, batch=result.case["batch"]) if case.batch == MAX_BATCH else case
        target = folder / name if several else folder
        if reason := why_unfit_to_ship(record, result):
            record.findings.append(Finding("model_not_saved", f"{result.name} was not saved. {reason}"))
            continue
        tell(name)
        try:
            saved = save_side(pool, case, target, partial(readme, record, result), weights)
        except (Failure, UsageError, OSError) as error:
            message = f"{result.name} was measured, but not saved in {target}: {error}"
            record.findings.append(Finding("model_not_saved", redact_text(message, secrets)))
        else:
            told = redact({"folder": str(target), **vars(saved)}, secrets)
            record.results[place] = replace(result, setup={**(result.setup or {}), "saved": told})
