"""Makes the folders of a run, and starts the janitor that removes them."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

import platformdirs

from infermeter.core.processes.janitor import Janitor
from infermeter.core.spec.applicability import for_a_worker
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Task
from infermeter.devices.cpu import host
from infermeter.errors import UsageError


def cache_folder() -> Path:
    """Return the folder for exports and compiled models, which lasts from run to run."""
    return Path(os.environ.get("INFERMETER_CACHE") or platformdirs.user_cache_dir("infermeter")).absolute()


def _temporary_root() -> str:
    """Return the system's folder for temporary files."""
    try:
        return tempfile.gettempdir()
    except FileNotFoundError:  # it tests folders by writing to them, which fails on a full disk
        return "/dev/shm"


def _can_write_or_create(folder: Path) -> bool:
    """Return whether a folder, or else the nearest of its parents that exists, is writable."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    return os.access(nearest, os.W_OK)


class Workspace:
    """The scratch, cache and staging folders of one run. All but the cache are removed however the run ends."""

    def __init__(self) -> None:
        if os.name != "posix":
            raise UsageError("Measuring needs Linux or macOS. On Windows, use WSL.")
        name = f"infermeter-{os.urandom(6).hex()}"
        self.scratch = Path(_temporary_root(), name).resolve()
        self.cache = cache_folder()
        if not _can_write_or_create(self.cache):
            self.cache = self.scratch / "cache"  # a read-only home: it then serves this run alone
        #: Where cache entries are built. It is made on first use.
        self.staging = self.cache / f"staging.{name}"
        # The janitor comes first, so that there is no moment at which a kill leaves a folder.
        self.janitor = Janitor([str(self.scratch), str(self.staging)])
        try:
            self.scratch.mkdir(mode=0o700)
        except OSError as error:
            self.close()
            raise UsageError(f"No temporary folder can be made: {error}. Set TMPDIR to one with space.") from None

    def task(self, source: str, case: Case, timeout: float) -> Task:
        """Return what a worker needs to know to work on a case: the case itself, and this run's folders and limits."""
        return Task(source, for_a_worker(case), host.default_threads(), str(self.cache), str(self.staging), timeout)

    def close(self) -> None:
        """Kill any workers that are left, and remove the temporary folders."""
        self.janitor.close()
