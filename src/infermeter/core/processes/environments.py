"""Decides where a case runs: with which interpreter, environment variables and revision of the code."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from infermeter.core.exchange.cache import INDUCTOR_FOLDER
from infermeter.core.processes.checkout import Checkout, check_out, describe_tree
from infermeter.core.processes.telemetry import TELEMETRY_OFF
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.devices.cpu import host
from infermeter.devices.cuda import visibility
from infermeter.errors import UsageError, suggestion
from infermeter.sources.declarations import is_code, is_script

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@dataclass(frozen=True)
class Environment:
    """What a worker's process is started with. Cases with equal environments can share a process."""

    python: str
    variables: tuple[tuple[str, str], ...]
    #: The working tree and the checkout that stands in for it.
    redirect: tuple[str, str] | None = None
    #: The working folder, where that is not the controller's.
    folder: Path | None = None
    #: The cores and the NUMA node to bind to.
    binding: tuple[str | None, int | None] = (None, None)


class _CheckoutKey(NamedTuple):
    """Cases that agree in these share a checkout."""

    revision: str
    model_folder: Path
    build_command: str | None


class Environments:
    """Finds the environment for each case of a run, and holds the git checkouts that those need."""

    def __init__(self, scratch: Path, cache: Path) -> None:
        self._scratch = scratch
        self._cache = cache
        self._checkouts: dict[_CheckoutKey, Checkout] = {}
        self._checkout_numbers = count()
        self._tree_descriptions: dict[Path, dict[str, Any] | None] = {}
        #: On a cluster's worker: where the files that came along are, and the folder that their paths began in.
        self.shipped_files: tuple[Path, Path] | None = None

    def checkout(self, case: Case) -> Checkout | None:
        """Return the checkout of a case's `--git` revision, made on first use, or None if it names no revision."""
        if case.git is None:
            return None
        key = _CheckoutKey(case.git, model_folder(case), case.build)
        if key not in self._checkouts:
            self._checkouts[key] = check_out(
                case.git,
                near=[key.model_folder, Path.cwd()],
                target=self._scratch / f"checkout-{next(self._checkout_numbers)}",
                for_building=bool(case.build),
                excluded=(self._scratch, self._cache.resolve()),
            )
        return self._checkouts[key]

    def keep_checkouts(self, revisions: Collection[str]) -> None:
        """Remove the checkouts of all other revisions, as each holds a copy of the untracked files."""
        for key in list(self._checkouts):
            if key.revision not in revisions:
                self._checkouts.pop(key).remove()

    def locate(self, case: Case) -> tuple[Environment, Case]:
        """Return a case's environment, and the case with its paths as a worker in that environment needs them."""
        case = registry.source_of(case).localize(case)
        checkout = self.checkout(case)
        variables = _case_variables(case, checkout)
        environment = Environment(
            _interpreter(case.python), tuple(sorted(variables.items())), binding=(case.cpus, case.numa_node)
        )
        if self.shipped_files:
            case = _with_shipped_paths(case, *self.shipped_files)
        if checkout:
            folder = _working_folder(checkout)
            environment = replace(environment, redirect=(str(checkout.tree), str(checkout.root)), folder=folder)
            case = _redirected_case(case, checkout)
        return environment, _with_absolute_paths(case, checkout)

    def describe_code(self, case: Case) -> dict[str, Any] | None:
        """Return the commit of the code that a case measures, or None if that is in no repository."""
        checkout = self.checkout(case)
        if checkout:
            return checkout.description
        folder = model_folder(case)
        if folder not in self._tree_descriptions:
            self._tree_descriptions[folder] = describe_tree(folder)
        return self._tree_descriptions[folder]

    def variables(self, environment: Environment) -> dict[str, str]:
        """Return all the environment variables to start a worker with."""
        defaults = {**visibility.FORK_SAFE_VARIABLES, "TORCHINDUCTOR_CACHE_DIR": str(self._cache / INDUCTOR_FOLDER)}
        return {
            **defaults,
            **os.environ,
            "TMPDIR": str(self._scratch),  # the temporary files of a worker that is killed must go too
            **TELEMETRY_OFF,
            **dict(environment.variables),
        }


def files_of(case: Case) -> dict[str, str]:
    """Return the options of a case that name a file for the worker to read, with their paths."""
    options = registry.options()
    return {name: path for name, path in case.given().items() if name in options and options[name].kind == "file"}


def model_folder(case: Case) -> Path:
    """Return the folder whose repository the measured code is in."""
    if is_script(case.model):
        script, _, _ = case.model.rpartition(":")
        return Path(script).expanduser().absolute().parent
    return Path.cwd()


def _case_variables(case: Case, checkout: Checkout | None) -> dict[str, str]:
    """Return the environment variables that a case sets with `--env`, and those that its other options call for."""
    variables = dict(case.env)
    threads = _thread_limit(case)
    if threads and is_code(case.model):
        # Libraries that we do not know of read these when they are imported.
        for name in _THREAD_VARIABLES:
            variables.setdefault(name, str(threads))
    if checkout:
        variables.update(checkout.redirect_variables({**os.environ, **variables}))
    if visibility.has_driver() and _needs_no_gpu(case):
        # Importing torchao, as transformers does, opens any GPU in sight, after which a process cannot fork.
        variables.setdefault(visibility.VISIBLE_DEVICES, "")
    return variables


def _thread_limit(case: Case) -> int | None:
    """Return the threads that a case asks for, or each instance's share of the cores, or None for no limit."""
    if case.threads:
        return case.threads
    instances = case.instances or 1
    if instances > 1:
        return max(1, host.default_threads() // instances)
    return None


def _needs_no_gpu(case: Case) -> bool:
    """Return whether a case is sure to run on the CPU alone."""
    is_on_host = case.device in (None, "cpu") and not case.device_map and case.provider in (None, "cpu")
    # That is known only of a model that we load. A factory may take a GPU unasked.
    return is_on_host and registry.source_of(case).shares_load


def _interpreter(python_option: str | None) -> str:
    """Return the path of the interpreter that `--python` names: a program's name or path, or an environment."""
    if python_option is None:
        return sys.executable
    path = Path(python_option).expanduser()
    if path.is_dir():
        program = shutil.which(path / "bin/python")
    elif os.sep in python_option:
        program = shutil.which(path.absolute())
    else:
        program = shutil.which(python_option)
    if not program:
        raise UsageError(f"--python: {python_option} is not a program. Give an interpreter, such as .venv/bin/python.")
    return os.path.abspath(program)  # not resolved: a virtual environment's python is a link


def _working_folder(checkout: Checkout) -> Path:
    """Return the checkout's twin of the current folder. It is made if the revision has none."""
    folder = checkout.twin(Path.cwd())
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"--git: this folder has no place in a revision ({error}). Run it from another.") from None
    return folder


def _redirected_case(case: Case, checkout: Checkout) -> Case:
    """Return the case with the paths in its commands and its parameters leading into the checkout."""
    params = dict(case.params)
    for name, value in case.params.items():
        if isinstance(value, str):
            params[name] = checkout.redirect_path(value)
    lines = {"command": case.command, "prepare": case.prepare}
    redirected_lines = {name: checkout.redirect_line(line) for name, line in lines.items() if line}
    return replace(case, params=params).changed(redirected_lines)


def _with_shipped_paths(case: Case, shipped_root: Path, user_folder: Path) -> Case:
    """Return the case with its paths as they are on a cluster's worker.

    A file is looked for among those that were sent, and then where the user has it, as on a shared disk.
    """

    def users_path(path: str) -> str:
        return os.path.normpath(user_folder / os.path.expanduser(path))

    def shipped_path(path: str) -> str:
        return f"{shipped_root}{users_path(path)}"

    def find(path: str) -> str:
        if os.path.isfile(shipped_path(path)):
            return shipped_path(path)
        if os.path.exists(users_path(path)):
            return users_path(path)
        return path

    if is_script(case.model):
        model = shipped_path(case.model)
    elif case.url:
        model = case.model
    else:
        model = find(case.model)
    files = {name: find(path) for name, path in files_of(case).items()}
    return case.changed({"model": model, **files})


def _with_absolute_paths(case: Case, checkout: Checkout | None) -> Case:
    """Return the case with the paths of its files and its model spelt so that they hold in any working folder."""
    files = {name: str(Path(path).expanduser().absolute()) for name, path in files_of(case).items()}
    if registry.source_of(case).external or case.command:
        model = case.model
    elif is_script(case.model):
        model = _absolute_factory(case.model, checkout)
    else:
        model = _model_in_checkout(case.model, checkout)
    return case.changed({**files, "model": model})


def _model_in_checkout(model: str, checkout: Checkout | None) -> str:
    """Return the checkout's twin of a model that is a local file or folder. Any other model stays as it is."""
    path = Path(model).expanduser()
    if checkout and path.exists():
        return str(checkout.twin(path.absolute()))
    return model


def _absolute_factory(model: str, checkout: Checkout | None) -> str:
    """Return `file.py:factory` with the file's absolute path, in the checkout if there is one. The file must exist."""
    name, _, factory = model.rpartition(":")
    if not name.endswith(".py") or not factory:
        raise UsageError(f"Name the factory in {model.rstrip(':')}: write {model.rstrip(':')}:FUNCTION.")
    original = Path(name).expanduser().absolute()
    script = checkout.twin(original) if checkout else original
    if not script.is_file():
        siblings = [sibling.name for sibling in original.parent.glob("*.py")]
        remedy = suggestion(original.name, siblings) if siblings else "Check the path."
        raise UsageError(f"There is no file {name}. {remedy}")
    return f"{script}:{factory}"
