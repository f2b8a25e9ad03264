"""Where a case runs: its interpreter, environment variables and code."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

from infermeter.core.exchange.cache import INDUCTOR
from infermeter.core.processes.checkout import Checkout, check_out, describe_tree
from infermeter.core.processes.telemetry import TELEMETRY_OFF
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.devices.cpu import host
from infermeter.errors import UsageError, suggestion
from infermeter.sources.declarations import is_code, is_script

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_NVIDIA = Path("/dev/nvidiactl")


@dataclass(frozen=True)
class Environment:
    """Cases with the same environment can share a process."""

    python: str
    variables: tuple[tuple[str, str], ...]
    #: The working tree and the checkout that stands in for it.
    redirect: tuple[str, str] | None = None
    folder: Path | None = None
    #: Cores, and a NUMA node.
    binding: tuple[str | None, int | None] = (None, None)


class Environments:
    def __init__(self, scratch: Path, cache: Path) -> None:
        self._scratch, self._cache = scratch, cache
        self._checkouts: dict[tuple[str, Path, str | None], Checkout] = {}
        self._checkout_numbers = count()
        self._trees: dict[Path, dict[str, Any] | None] = {}
        #: On a cluster's worker: where the files that came along are, and the folder that their paths began in.
        self.shipped_files: tuple[Path, Path] | None = None

    def checkout(self, case: Case) -> Checkout | None:
        if case.git is None:
            return None
        key = case.git, model_folder(case), case.build
        if key not in self._checkouts:
            target = self._scratch / f"checkout-{next(self._checkout_numbers)}"
            ours = (self._scratch, self._cache.resolve())
            self._checkouts[key] = check_out(case.git, [key[1], Path.cwd()], target, bool(case.build), ours)
        return self._checkouts[key]

    def keep_checkouts(self, revisions: Collection[str]) -> None:
        """Remove the checkouts of all other revisions, as each holds a copy of the untracked files."""
        for key in list(self._checkouts):
            if key[0] not in revisions:
                self._checkouts.pop(key).remove()

    def locate(self, case: Case) -> tuple[Environment, Case]:
        """The environment, and the case as a worker there must be told it."""
        case = registry.source_of(case).localize(case)
        checkout = self.checkout(case)
        variables = dict(case.env)
        shared = max(1, host.default_threads() // instances) if (instances := case.instances or 1) > 1 else None
        if (threads := case.threads or shared) and is_code(case.model):
            # Libraries that we do not know of read these when they are imported.
            variables = {**dict.fromkeys(_THREAD_VARIABLES, str(threads)), **variables}
        if checkout:
            variables.update(_redirected_variables({**os.environ, **variables}, checkout))
        if _NVIDIA.exists() and _needs_no_gpu(case):
            # Importing torchao, as transformers does, opens any GPU in sight, after which a process cannot fork.
            variables = {"CUDA_VISIBLE_DEVICES": "", **variables}
        environment = Environment(
            _interpreter(case.python), tuple(sorted(variables.items())), binding=(case.cpus, case.numa_node)
        )
        if self.shipped_files:
            case = _unpacked(case, *self.shipped_files)
        if checkout:
            folder = _working_folder(checkout)
            environment = replace(environment, redirect=(str(checkout.tree), str(checkout.root)), folder=folder)
            case = _redirected_case(case, checkout)
        files = {name: str(Path(path).expanduser().absolute()) for name, path in files_of(case).items()}
        model = case.model if registry.source_of(case).external or case.command else _model_path(case.model, checkout)
        return environment, case.changed({**files, "model": model})

    def describe_code(self, case: Case) -> dict[str, Any] | None:
        """The commit of the code that is measured."""
        checkout, folder = self.checkout(case), model_folder(case)
        if not checkout and folder not in self._trees:
            self._trees[folder] = describe_tree(folder)
        return checkout.described if checkout else self._trees[folder]

    def variables(self, environment: Environment) -> dict[str, str]:
        ours = {
            # Asking for CUDA in the ordinary way would make later forks useless.
            "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
            "TORCHINDUCTOR_CACHE_DIR": str(self._cache / INDUCTOR),
        }
        # Temporary files of a worker that is killed must go too.
        return {**ours, **os.environ, "TMPDIR": str(self._scratch), **TELEMETRY_OFF, **dict(environment.variables)}


def _working_folder(checkout: Checkout) -> Path:
    """Return the checkout's twin of the current folder. It is made if the revision has none."""
    folder = checkout.twin(Path.cwd())
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"--git: this folder has no place in a revision ({error}). Run it from another.") from None
    return folder


def _redirected_variables(variables: Mapping[str, str], checkout: Checkout) -> dict[str, str]:
    """Return the variables that lead into the working tree, such as PWD or PATH, as they are in the checkout."""
    # uv would install the checkout into the user's environment, in place of the working tree.
    changed = {"UV_NO_SYNC": "1"}
    for name, value in variables.items():
        redirected = os.pathsep.join(map(checkout.redirect_path, value.split(os.pathsep)))
        if redirected != value and name != "TMPDIR":
            changed[name] = redirected
    return changed


def _redirected_case(case: Case, checkout: Checkout) -> Case:
    """Return the case with the paths in its commands and its parameters leading into the checkout."""
    lines = {name: getattr(case, name) for name in ("command", "prepare")}
    params = {name: checkout.redirect_path(value) for name, value in case.params.items() if isinstance(value, str)}
    redirected = {name: checkout.redirect_line(line) for name, line in lines.items() if line}
    return replace(case, params={**case.params, **params}).changed(redirected)


def _needs_no_gpu(case: Case) -> bool:
    """Only of a model that we load is that known. A factory may take a GPU unasked."""
    on_host = case.device in (None, "cpu") and not case.device_map and case.provider in (None, "cpu")
    return on_host and registry.source_of(case).shares_load


def _unpacked(case: Case, root: Path, home: Path) -> Case:
    """A file is looked for among those that were sent, and then where the user has it, as on a shared disk."""

    def whole(path: str) -> str:
        return os.path.normpath(home / os.path.expanduser(path))

    def here(path: str) -> str:
        if os.path.isfile(sent := f"{root}{whole(path)}"):
            return sent
        return whole(path) if os.path.exists(whole(path)) else path

    model = f"{root}{whole(case.model)}" if is_script(case.model) else case.model if case.url else here(case.model)
    return case.changed({"model": model, **{name: here(path) for name, path in files_of(case).items()}})


def files_of(case: Case) -> dict[str, str]:
    """The options that name a file for the worker to read."""
    options = registry.options()
    return {name: path for name, path in case.given().items() if name in options and options[name].kind == "file"}


def model_folder(case: Case) -> Path:
    """The folder whose repository the measured code is in."""
    if is_script(case.model):
        return Path(case.model.rpartition(":")[0]).expanduser().absolute().parent
    return Path.cwd()


def _interpreter(given: str | None) -> str:
    if given is None:
        return sys.executable
    path = Path(given).expanduser()
    found = shutil.which(path / "bin/python" if path.is_dir() else given if os.sep not in given else path.absolute())
    if not found:
        raise UsageError(f"--python: {given} is not a program. Give an interpreter, such as .venv/bin/python.")
    return os.path.abspath(found)  # not resolved: a virtual environment's python is a link


def _model_path(model: str, checkout: Checkout | None) -> str:
    if not is_script(model):
        local = Path(model).expanduser()
        return str(checkout.twin(local.absolute())) if checkout and local.exists() else model
    name, _, factory = model.rpartition(":")
    if not name.endswith(".py") or not factory:
        raise UsageError(f"Name the factory in {model.rstrip(':')}: write {model.rstrip(':')}:FUNCTION.")
    file = Path(name).expanduser().absolute()
    found = checkout.twin(file) if checkout else file
    if not found.is_file():
        siblings = [each.name for each in file.parent.glob("*.py")]
        raise UsageError(
            f"There is no file {name}. {suggestion(file.name, siblings) if siblings else 'Check the path.'}"
        )
    return f"{found}:{factory}"
