"""Where a case runs: its interpreter, environment variables and code."""

from __future__ import annotations

import os
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from infermeter.engine.processes.checkout import Checkout, check_out
from infermeter.engine.processes.telemetry import TELEMETRY_OFF
from infermeter.errors import UsageError, suggestion
from infermeter.exchange.cache import INDUCTOR
from infermeter.models import source_name
from infermeter.spec.case import Case

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@dataclass(frozen=True)
class Site:
    """Cases with the same site can share a process."""

    python: str
    variables: tuple[tuple[str, str], ...]
    #: The working tree and the checkout that stands in for it.
    redirect: tuple[str, str] | None = None
    folder: Path | None = None
    #: Cores, and a NUMA node.
    binding: tuple[str | None, int | None] = (None, None)


class Sites:
    def __init__(self, scratch: Path, cache: Path) -> None:
        self._scratch, self._cache = scratch, cache
        self._checkouts: dict[tuple[str, Path], Checkout] = {}
        #: On a cluster's worker: where the files that came along are, and the folder that their paths began in.
        self.luggage: tuple[Path, Path] | None = None

    def checkout(self, case: Case) -> Checkout | None:
        if case.git is None:
            return None
        key = case.git, model_folder(case)
        if key not in self._checkouts:
            target = self._scratch / f"checkout-{len(self._checkouts)}"
            self._checkouts[key] = check_out(case.git, [key[1], Path.cwd()], target)
        return self._checkouts[key]

    def locate(self, case: Case) -> tuple[Site, Case]:
        """The site, and the case as a worker there must be told it."""
        checkout = self.checkout(case)
        variables = dict(case.env)
        if case.threads and source_name(case.model) == "factory":
            # Libraries that we do not know of read these when they are imported.
            variables = {**dict.fromkeys(_THREAD_VARIABLES, str(case.threads)), **variables}
        site = Site(_interpreter(case.python), tuple(sorted(variables.items())), binding=(case.cpus, case.numa_node))
        if self.luggage:
            case = _unpacked(case, *self.luggage)
        if checkout:
            here = checkout.twin(Path.cwd() / "_").parent
            site = replace(
                site,
                redirect=(str(checkout.tree), str(checkout.root)),
                folder=here if here.is_dir() else None,
            )
        prompts = case.prompts and str(Path(case.prompts).expanduser().absolute())
        return site, replace(case, model=case.model if case.url else _model_path(case.model, checkout), prompts=prompts)

    def environment(self, site: Site) -> dict[str, str]:
        ours = {
            # Asking for CUDA in the ordinary way would make later forks useless.
            "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
            "TORCHINDUCTOR_CACHE_DIR": str(self._cache / INDUCTOR),
        }
        # Temporary files of a worker that is killed must go too.
        return {**ours, **os.environ, "TMPDIR": str(self._scratch), **TELEMETRY_OFF, **dict(site.variables)}


def _unpacked(case: Case, root: Path, home: Path) -> Case:
    def here(path: str) -> str:
        return str(root) + os.path.normpath(home / os.path.expanduser(path))

    model = here(case.model) if source_name(case.model) == "factory" else case.model
    return replace(case, model=model, prompts=case.prompts and here(case.prompts))


def model_folder(case: Case) -> Path:
    """The folder whose repository the measured code is in."""
    if source_name(case.model) == "factory":
        return Path(case.model.rpartition(":")[0]).expanduser().absolute().parent
    return Path.cwd()


def _interpreter(given: str | None) -> str:
    if given is None:
        return sys.executable
    path = Path(given).expanduser()
    found = shutil.which(
        path / "bin" / "python" if path.is_dir() else given if os.sep not in given else path.absolute()
    )
    if not found:
        raise UsageError(f"--python: {given} is not a program. Give an interpreter, such as .venv/bin/python.")
    return os.path.abspath(found)  # not resolved: a virtual environment's python is a link


def _model_path(model: str, checkout: Checkout | None) -> str:
    if source_name(model) != "factory":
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
