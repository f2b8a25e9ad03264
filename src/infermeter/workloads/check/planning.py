"""Turns the files and folders of `check` into a plan, with one group for each problem."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from infermeter.core.planning.plan import Group, Plan
from infermeter.core.planning.request import Point, case_at_point, check_case_count, parse_request, point_text
from infermeter.core.planning.sides import assign_parts
from infermeter.core.spec import registry
from infermeter.core.spec.applicability import without_options
from infermeter.core.spec.case import Case
from infermeter.core.text.digits import count_of
from infermeter.errors import UsageError, suggestion
from infermeter.sources.declarations import is_dotted, is_script
from infermeter.sources.importing import parse_file
from infermeter.workloads.check.declaration import WORKLOAD
from infermeter.workloads.check.source_code import (
    CANDIDATE_CLASS,
    GET_INPUTS,
    REFERENCE_CLASS,
    SourceCode,
    name_in,
    preloaded_frameworks,
    source_code_of,
)

#: The reference is timed with this change too on a GPU, as many kernels use TF32 and the plain reference does not.
_WITH_TF32: Point = {("matmul_precision", None): "high"}
_MAX_NAMED_FILES = 3


@dataclass(frozen=True)
class _Problem:
    """A reference with its candidates, each as `file.py:NAME`."""

    reference: str
    candidates: list[str] = field(default_factory=list)


def plan_check(reference: str, candidates: Sequence[str], options: Mapping[str, Any], vs: Sequence[Any]) -> Plan:
    """Return the plan that checks each candidate against its reference. `vs` adds other forms of the reference."""
    request = parse_request(options, vs, WORKLOAD.command)
    for change in request.candidates:
        _check_keeps_problem(change)
    known = {}
    if _is_folder(reference):
        problems, known["unpaired"] = _pair_folders(reference, candidates)
    else:
        problems = [_single_problem(reference, candidates)]
    check_case_count(len(request.points) * sum(1 + len(problem.candidates) for problem in problems))
    _check_settable(request.points[0], problems)

    groups: dict[str, Group] = {}
    for problem in problems:
        for point in request.points:
            baseline = case_at_point(Case(problem.reference, WORKLOAD.name), _without_unknown_names(point, problem))
            group = replace(_group_of(baseline, problem.candidates, request.candidates), swept=request.swept)
            groups.setdefault(group.key(), replace(group, known=known))
    return Plan(list(groups.values()), request.sampling_settings, request.rules, request.view)


def _check_keeps_problem(change: Point) -> None:
    """Raise `UsageError` for a `--vs` that changes more than how the reference runs."""
    for name, _ in change:
        option = registry.options().get(name)
        if name not in ("runtime", "matmul_precision", "threads", "env") and not (option and option.runtimes):
            raise UsageError(
                f"Under check, --vs changes how the reference runs, as runtime=torch-compile does, and not its "
                f"{registry.flag(name).removeprefix('--')}. Give a candidate as an argument, or a list to the option."
            )


def _group_of(baseline: Case, candidates: list[str], changes: list[Point]) -> Group:
    """Return the group of a reference, its other forms and its candidates. Only the reference is ever compiled."""
    is_float32_on_gpu = str(baseline.device).startswith("cuda") and baseline.dtype in (None, "float32")
    if is_float32_on_gpu and not baseline.matmul_precision and _WITH_TF32 not in changes:
        changes = [*changes, _WITH_TF32]
    forms = [baseline, *(case_at_point(baseline, change) for change in changes)]
    (forms,), _ = assign_parts([forms], changes, ())
    plain = as_plain_kernel(forms[0])
    cases = (*forms, *(replace(plain, model=candidate) for candidate in candidates))
    if not baseline.cache and any("jax" in preloaded_frameworks(case) for case in cases):
        cases = tuple(replace(case, cache="hot") for case in cases)  # only torch can empty a GPU's cache
    change_texts = ("", *map(point_text, changes), *(f"model={candidate}" for candidate in candidates))
    return Group(cases, change_texts, tuple([] for _ in cases))


def as_plain_kernel(case: Case) -> Case:
    """Return a case without a runtime and the options of one, so that its kernel is called as it is."""
    options_of_runtimes = [name for name, option in registry.options().items() if option.runtimes]
    return without_options(case, "runtime", *options_of_runtimes)


def _is_folder(name: str) -> bool:
    """Return whether an argument names a folder."""
    return os.path.isdir(os.path.expanduser(name))


def _single_problem(reference: str, candidates: Sequence[str]) -> _Problem:
    """Return one reference with its candidates. A folder stands for its files, and no candidate for `ModelNew`."""
    model = _reference_model(reference)
    models: list[str] = []
    for candidate in candidates:
        if _is_folder(candidate):
            files = [file for file in _python_files(candidate).values() if _may_define(file, CANDIDATE_CLASS)]
            models += map(_candidate_model, files)
        else:
            models.append(_candidate_model(candidate))
    code = source_code_of(model)
    if not candidates and code and code.has(CANDIDATE_CLASS):
        models = [f"{model.rpartition(':')[0]}:{CANDIDATE_CLASS}"]
    if not models:
        raise UsageError(f"There is no candidate. Give a file that defines {CANDIDATE_CLASS}, or file.py:NAME.")
    return _Problem(model, list(dict.fromkeys(models)))


def _file_of(name: str) -> Path:
    """Return the file of `file.py` or `file.py:NAME`, or raise `UsageError` if there is none."""
    if not is_script(name):
        raise UsageError(f"{name} is neither a Python file nor a folder. Give file.py, file.py:NAME or a folder.")
    file = Path(name if name.endswith(".py") else name.rpartition(":")[0]).expanduser()
    if not file.is_file():
        siblings = [sibling.name for sibling in file.parent.glob("*.py")]
        remedy = suggestion(file.name, siblings) if siblings else "Check the path."
        raise UsageError(f"There is no file {file}. {remedy}")
    if not os.access(file, os.R_OK):
        raise UsageError(f"{file} cannot be read. Check its permissions.")
    return file


def _reference_model(name: str) -> str:
    """Return the reference as `file.py:NAME`. A bare file must be in KernelBench's layout."""
    if is_dotted(name):
        return name
    file = _file_of(name)
    code = SourceCode(parse_file(file))
    if not name.endswith(".py"):
        return name
    if not code.has(REFERENCE_CLASS):
        hint = suggestion(REFERENCE_CLASS, code.definitions)
        raise UsageError(f"{name} defines no {REFERENCE_CLASS}. Name the reference, as in {name}:NAME. {hint}")
    return f"{name}:{REFERENCE_CLASS}"


def _candidate_model(name: str) -> str:
    """Return a candidate as `file.py:NAME`. A bare file stands for its `ModelNew`, or without one for its `Model`."""
    if is_dotted(name):
        return name
    _file_of(name)
    if not name.endswith(".py"):
        return name
    code = source_code_of(f"{name}:")
    has_only_model = code and not code.has(CANDIDATE_CLASS) and REFERENCE_CLASS in code.definitions
    return f"{name}:{REFERENCE_CLASS if has_only_model else CANDIDATE_CLASS}"


def _may_define(file: str, name: str) -> bool:
    """Return whether a file has this name. One with a syntax error may, and gets a row with that error."""
    code = source_code_of(f"{file}:")
    return code is None or code.has(name)


def _python_files(folder: str) -> dict[str, str]:
    """Return the Python files in a folder and below it, by their paths within it. Numbered names are in order."""
    root = Path(folder).expanduser()
    paths = [file.relative_to(root) for file in root.rglob("*.py") if file.is_file()]
    visible = [path for path in paths if not any(part.startswith(".") for part in path.parts)]
    visible.sort(key=lambda path: (path.parent, len(path.name) - len(path.name.lstrip("0123456789")), path.name))
    return {str(path): str(root / path) for path in visible}


def _pair_folders(reference: str, candidates: Sequence[str]) -> tuple[list[_Problem], str]:
    """Return each problem of a folder with the candidates of its name, and a sentence on the files left without."""
    if not candidates or not all(map(_is_folder, candidates)):
        raise UsageError(f"{reference} is a folder of problems. Give a folder of candidates that have the same names.")
    problems = {
        name: _Problem(f"{file}:{REFERENCE_CLASS}")
        for name, file in _python_files(reference).items()
        if _may_define(file, REFERENCE_CLASS)
    }
    strays = []
    for folder in candidates:
        for name, file in _python_files(folder).items():
            if name in problems:
                problems[name].candidates.append(_candidate_model(file))
            elif _may_define(file, CANDIDATE_CLASS):
                strays.append(file)
    paired = [problem for problem in problems.values() if problem.candidates]
    if not paired:
        raise UsageError(f"No candidate has the name of a problem in {reference}. Give each its problem's file name.")
    unsolved = [name for name, problem in problems.items() if not problem.candidates]
    sentences = [_left_out(unsolved, "problem", "candidate"), _left_out(strays, "candidate", "problem")]
    return paired, " ".join(filter(None, sentences))


def _left_out(names: list[str], noun: str, partner: str) -> str:
    """Return a sentence on the files that have no partner of the same name, or nothing if there are none."""
    if not names:
        return ""
    examples = ", ".join(names[:_MAX_NAMED_FILES]) + (", ..." if len(names) > _MAX_NAMED_FILES else "")
    return f"The shares leave out {count_of(len(names), noun)} without a {partner} of the same name: {examples}."


def _settable_names(problem: _Problem) -> list[str] | None:
    """Return the names that `--set` can give a value in a reference, or None if that cannot be read from its file."""
    code = source_code_of(problem.reference)
    if not code:
        return None
    if code.has(GET_INPUTS):
        return list(code.constants)
    parameters = code.parameters_of(name_in(problem.reference))
    return None if parameters is None else [*code.constants, *parameters]


def _takes(problem: _Problem, name: str | None) -> bool:
    """Return whether a problem has, or may have, a constant or a parameter of this name."""
    names = _settable_names(problem)
    return names is None or name in names


def _check_settable(point: Point, problems: list[_Problem]) -> None:
    """Raise `UsageError` if `--set` names something that no problem has."""
    for option, name in point:
        if option == "params" and not any(_takes(problem, name) for problem in problems):
            valid_names = [valid for problem in problems for valid in _settable_names(problem) or ()]
            raise UsageError(
                f"The reference has no constant or parameter {name} for --set. {suggestion(str(name), valid_names)}"
            )


def _without_unknown_names(point: Point, problem: _Problem) -> Point:
    """Return the point without the values of `--set` that are meant for other problems of the folder."""
    return {
        (option, name): value for (option, name), value in point.items() if option != "params" or _takes(problem, name)
    }
