"""Carries out `--save`: writes each measured side as a folder that works without infermeter.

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
from infermeter.core.running.group_runner import secrets_of
from infermeter.core.spec import registry
from infermeter.core.spec.case import MAX_BATCH, Case
from infermeter.core.spec.findings import BASELINE_FAULT, WEIGHTS_DRAWN
from infermeter.core.spec.messages import CheckSaving, Save
from infermeter.core.spec.record import Finding, Record, Result
from infermeter.core.spec.saved import Saved
from infermeter.core.spec.saving import SCRIPT, objection
from infermeter.core.text.digits import option_value_text
from infermeter.core.text.secrets import redact, redact_text
from infermeter.errors import UsageError
from infermeter.report.saving import readme
from infermeter.sources.declarations import LIVE

_MAX_SAVED_SIDES = 32
_MAX_NAME_CHARACTERS = 100


def check_folder(plan: Plan, folder: Path, live: Collection[str]) -> None:
    """Raise `UsageError` if a plan's sides cannot be saved in a folder, as far as that shows without a worker."""
    cases = [case for group in plan.groups for case in group.cases]
    for case in cases:
        source = LIVE if case.model in live else registry.source_of(case)
        refusal = objection(case, source)
        if refusal:
            raise UsageError(refusal)
    if len(cases) > _MAX_SAVED_SIDES:
        raise UsageError(
            f"--save would write {len(cases)} models, and its limit is {_MAX_SAVED_SIDES}. Shorten a list."
        )
    if plan.sampling_settings.cluster:
        raise UsageError("--save checks the model on the machine that measured it. Leave --cluster out.")
    _check_is_new_or_empty(folder)


def _check_is_new_or_empty(folder: Path) -> None:
    """Raise `UsageError` unless a folder is empty and writable, or can be made."""
    try:
        absolute = folder.absolute()
        nearest = next(path for path in (absolute, *absolute.parents) if os.path.lexists(path))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise UsageError(f"--save cannot write into {nearest}. Give a new folder where you may write.")
        if folder.is_dir() and any(folder.iterdir()):
            raise UsageError(f"{folder} is not empty, and --save overwrites nothing. Give a new or an empty folder.")
    except OSError as error:
        raise UsageError(f"--save cannot use {folder}: {error.strerror}. Give another folder.") from None


def check_models(pool: Pool | LivePool, groups: Sequence[Group]) -> dict[str, str]:
    """Refuse a model that only shows once loaded that it cannot be saved. Return hashes of weights for `save_side`.

    A model that fails to load is left for measuring to report.
    """
    cases = [case for group in groups for case in group.cases]
    weight_hashes = {}
    for case in cases:
        if isinstance(pool, LivePool) or not registry.source_of(case).shares_load:
            sized_case = replace(case, batch=1) if case.batch == MAX_BATCH else case
            with suppress(Failure):
                weight_hashes[repr(sized_case)] = pool.ask_untimed(registry.as_plain_calls(sized_case), CheckSaving)
    return weight_hashes


def save_sides(
    pool: Pool | LivePool,
    plan: Plan,
    record: Record,
    folder: Path,
    weight_hashes: Mapping[str, str],
    announce: Callable[[str], None],
) -> None:
    """Save each side that is fit to ship, and note in the record what became of it.

    A lone side goes into the folder itself, and several into a folder each. `announce` gets each one's name first.
    """
    groups_by_key = {plan.key(group): group for group in plan.groups}
    has_several_sides = sum(len(group.cases) for group in plan.groups) > 1
    secrets = secrets_of(plan)
    used_names: set[str] = set()
    for index, result in enumerate(record.results):
        group = groups_by_key.get(str(result.group))
        if result.status != "ok" or result.side is None or not group:
            continue
        name = _unused_name(_folder_name(group, result), used_names)
        used_names.add(name.lower())
        case = group.cases[result.side]
        if case.batch == MAX_BATCH:
            case = replace(case, batch=result.case["batch"])
        target = folder / name if has_several_sides else folder
        reason = why_unfit_to_ship(record, result)
        if reason:
            record.findings.append(Finding("model_not_saved", f"{result.name} was not saved. {reason}"))
            continue
        announce(name)
        try:
            saved = save_side(pool, case, target, partial(readme, record, result), weight_hashes)
        except (Failure, UsageError, OSError) as error:
            message = f"{result.name} was measured, but not saved in {target}: {error}"
            record.findings.append(Finding("model_not_saved", redact_text(message, secrets)))
        else:
            facts = redact({"folder": str(target), **vars(saved)}, secrets)
            record.results[index] = replace(result, setup={**(result.setup or {}), "saved": facts})


def why_unfit_to_ship(record: Record, result: Result) -> str | None:
    """Return why this side must not be saved: it is incorrect, fails on the user's inputs, or has a random head."""
    for comparison in record.comparisons:
        has_fault = comparison.output_check and comparison.output_check.is_fault
        if comparison.candidate == result.id and (is_wrong(comparison) or has_fault):
            return comparison.correct_reason
    faults = (finding for finding in result.findings if finding.code in (BASELINE_FAULT, WEIGHTS_DRAWN))
    return next((finding.message for finding in faults), None)


def save_side(
    pool: Pool | LivePool,
    case: Case,
    folder: Path,
    describe: Callable[[Saved], str],
    weight_hashes: Mapping[str, str],
    is_timed: bool = False,
) -> Saved:
    """Save one case's model in a folder, with the README that `describe` returns, and return the worker's report.

    It may raise `Failure`, `UsageError` or `OSError`, and then leaves no file behind.
    """
    weight_hash = weight_hashes.get(repr(case), "")
    case = registry.as_plain_calls(case)
    pool.keep([case])
    pool.staging.mkdir(parents=True, exist_ok=True)  # on a disk, which the temporary folder may not be
    with tempfile.TemporaryDirectory(dir=pool.staging) as draft:
        saved = pool.ask_untimed(case, partial(Save, folder=draft, weights=weight_hash, is_timed=is_timed))
        Path(draft, "README.md").write_text(describe(saved), encoding="utf-8", errors="backslashreplace")
        _move_into_place(Path(draft), folder)
    return saved


def _move_into_place(draft: Path, folder: Path) -> None:
    """Move all of a draft's files into a folder, or none. It overwrites nothing."""
    # The script goes last, so a folder that has one is whole.
    sources = sorted(draft.iterdir(), key=lambda source: source.name == SCRIPT)
    targets = [folder / source.name for source in sources]
    for target in targets:
        if os.path.lexists(target):
            raise UsageError(f"{target} has appeared since the run began, and is not overwritten.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        for source, target in zip(sources, targets):
            shutil.move(source, target)
    except BaseException:
        for target in targets:
            if target.is_dir():
                shutil.rmtree(target, ignore_errors=True)
            else:
                target.unlink(missing_ok=True)
        raise


def _folder_name(group: Group, result: Result) -> str:
    """Return a name for a side's own folder, from its swept values and its change. A shell takes it unquoted."""
    values = {**result.case.get("dim", {}), **result.case.get("params", {}), **result.case}
    words = [f"{name}={option_value_text(values[name])}" for name in group.swept if name in values]
    if result.change:
        words += result.change.split()
    elif not words or len(group.cases) > 1:
        words.append("baseline")
    safe_words = [re.sub(r"[^A-Za-z0-9.]+", "-", word).strip("-.") for word in words]
    return "_".join(safe_words)[:_MAX_NAME_CHARACTERS] or "side"


def _unused_name(stem: str, used_names: Collection[str]) -> str:
    """Return `stem`, or else `stem_2`, `stem_3` and so on: the first whose lower case is not among `used_names`."""
    name = stem
    number = 1
    while name.lower() in used_names:
        number += 1
        name = f"{stem}_{number}"
    return name
