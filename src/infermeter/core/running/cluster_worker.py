"""The part of a sweep that runs on each Dask worker: it unpacks the files that came along, and measures groups."""

from __future__ import annotations

import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import dask
import psutil
from distributed import WorkerPlugin, get_worker

from infermeter import __version__
from infermeter.core.planning.plan import Group, Plan
from infermeter.core.processes.pool import open_pool
from infermeter.core.running.group_runner import GroupRunner
from infermeter.devices.cuda.visibility import VISIBLE_DEVICES
from infermeter.errors import UsageError
from infermeter.formats import native

#: A Dask resource. Each worker has one unit and each group needs one, so a worker measures one group at a time.
RESOURCE = "infermeter"


class Hardware(NamedTuple):
    """Identifies what a Dask worker runs on. It is compared between workers, and never stored."""

    machine: str
    gpus: str = ""


class SweepPlugin(WorkerPlugin):  # type: ignore[misc]
    """Holds a sweep on each worker, those that join later too. It is made on the user's machine, and sent to them."""

    def __init__(
        self, plan: Plan, groups: Sequence[Group], command: list[str] | None, shipped_files: dict[str, bytes]
    ) -> None:
        self._plan = plan
        self._groups = groups
        self._command = command
        self._shipped_files = shipped_files
        self._user_folder = os.getcwd()
        self._user_version = __version__

    async def setup(self, worker: Any) -> None:
        """Refuse a worker with another version of infermeter, and let any other take groups. Dask calls this."""
        if self._user_version != __version__:
            raise UsageError(
                f"A worker has infermeter {__version__}, and this is {self._user_version}. Install the same."
            )
        self._stack = ExitStack()
        self._runner: GroupRunner | None = None
        self._is_stopped = False
        self._is_busy = False
        await worker.set_resources(**{RESOURCE: 1})

    def teardown(self, worker: Any) -> None:
        """Stop the sweep on this worker. If a group is being measured, `measure` cleans up. Dask calls this."""
        self._is_stopped = True
        if not self._is_busy:
            self._stack.close()

    def measure(self, index: int) -> str:
        """Measure the group with this index, and return its record as JSON lines."""
        self._is_busy = True
        try:
            if self._runner is None:
                self._runner = self._start_runner()
            record = self._runner.measure(self._groups[index], self._raise_if_stopped)
            return native.write_jsonl(record)
        finally:
            self._is_busy = False
            if self._is_stopped:
                self._stack.close()

    def _start_runner(self) -> GroupRunner:
        """Open a pool that lasts until the sweep ends, unpack the files into it, and check all the cases."""
        if get_worker().nanny:
            self._stack.enter_context(_without_nannys_variables())
        pool = self._stack.enter_context(open_pool(self._plan.sampling_settings.timeout))
        shipped_root = pool.scratch / "shipped"
        _unpack(self._shipped_files, shipped_root)
        pool.environments.shipped_files = shipped_root, Path(self._user_folder)
        runner = GroupRunner(self._plan, pool, self._command)
        runner.start(self._groups)
        return runner

    def _raise_if_stopped(self, activity: str, share: float) -> None:
        """Stand in for a progress bar, so that the measuring loop ends soon after the sweep is stopped."""
        if self._is_stopped:
            raise InterruptedError("the sweep was stopped")


def measure_group(plugin_name: str, index: int) -> tuple[str, str]:
    """Measure a group on this Dask worker, and return the worker's address and the record as JSON lines."""
    worker = get_worker()
    return worker.address, worker.plugins[plugin_name].measure(index)


def identify_hardware() -> Hardware:
    """Return what identifies this worker's machine and its GPUs."""
    boot_id = Path("/proc/sys/kernel/random/boot_id")
    machine = boot_id.read_text() if boot_id.exists() else socket.gethostname()
    return Hardware(machine, os.environ.get(VISIBLE_DEVICES, ""))


def _unpack(files: dict[str, bytes], root: Path) -> None:
    """Write files under `root` by their absolute paths, but for those that can be read in place."""
    for path, content in files.items():
        if not _can_read_in_place(path, content):
            copy = root / path.lstrip("/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)


def _can_read_in_place(path: str, content: bytes) -> bool:
    """Return whether this machine has the same data file. That one is better, as it may name files beside it."""
    return not path.endswith(".py") and os.path.isfile(path) and Path(path).read_bytes() == content


@contextmanager
def _without_nannys_variables() -> Iterator[None]:
    """In this block, undo the environment variables that Dask's nanny sets, but keep those that it was itself given.

    A nanny gives its worker one thread, an eager `free` and a fixed hash seed.
    """
    names = {"PYTHONHASHSEED"}
    for setting in ("environ", "pre-spawn-environ"):
        names.update(dask.config.get(f"distributed.nanny.{setting}", {}))
    try:
        users_variables = psutil.Process(os.getppid()).environ()  # as they were when the nanny started
    except psutil.Error:
        users_variables = {}
    removed = {name: os.environ.pop(name) for name in names if name in os.environ}
    os.environ.update({name: users_variables[name] for name in removed if name in users_variables})
    try:
        yield
    finally:
        os.environ.update(removed)
