"""The folders of a run, and the janitor that removes them."""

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
    return Path(os.environ.get("INFERMETER_CACHE") or platformdirs.user_cache_dir("infermeter")).absolute()


class Workspace:
    def __init__(self) -> None:
        if os.name != "posix":
            raise UsageError("Measuring needs Linux or macOS. On Windows, use WSL.")
        name = f"infermeter-{os.urandom(6).hex()}"
        try:
            parent = tempfile.gettempdir()
        except FileNotFoundError:  # it tests folders by writing to them, which fails on a full disk
            parent = "/dev/shm"
        self.scratch = Path(parent, name).resolve()
        self.cache = cache_folder()
        if not os.access(next(filter(os.path.exists, (self.cache, *self.cache.parents))), os.W_OK):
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
        return Task(source, for_a_worker(case), host.default_threads(), str(self.cache), str(self.staging), timeout)

    def close(self) -> None:
        self.janitor.close()
