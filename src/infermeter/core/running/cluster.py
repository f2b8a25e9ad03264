"""A sweep on Dask distributed. Each Dask worker is a machine or a device, and measures one group at a time."""

from __future__ import annotations

import asyncio
import os
import socket
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

import dask
import psutil
from distributed import Client, KilledWorker, WorkerPlugin, get_worker, wait

from infermeter import __version__
from infermeter.core.analysis.group import analyse_group
from infermeter.core.planning.plan import Group, Plan
from infermeter.core.processes.environments import files_of
from infermeter.core.processes.pool import open_pool
from infermeter.core.running.bench import Bench, context_of, secrets_of
from infermeter.core.spec.record import Error, Finding, Record, Run
from infermeter.core.spec.trace import Outcome, Trace
from infermeter.core.text.secrets import redact_text
from infermeter.errors import UsageError
from infermeter.formats import native
from infermeter.sources.declarations import is_script
from infermeter.sources.frameworks import local_files

_RESOURCE = "infermeter"
_MOST_SHIPPED = 64 << 20
_CONNECT_SECONDS, _LOOK_SECONDS = 10, 5
_SHARED = Finding(
    "shared_machine",
    "Several of the cluster's workers are on this machine or device, so cases ran at the same time and may have "
    "slowed each other. Start one worker for each.",
)


class _SweepPlugin(WorkerPlugin):  # type: ignore[misc]
    """A sweep's part on each worker, those that join later too."""

    def __init__(
        self, plan: Plan, groups: Sequence[Group], command: list[str] | None, shipped_files: dict[str, bytes]
    ) -> None:
        self._plan, self._groups, self._command, self._shipped_files = plan, groups, command, shipped_files
        self._home, self._version = os.getcwd(), __version__

    async def setup(self, worker: Any) -> None:
        if self._version != __version__:
            raise UsageError(f"A worker has infermeter {__version__}, and this is {self._version}. Install the same.")
        self._stack, self._bench, self._is_over = ExitStack(), None, False
        self._is_busy = False
        await worker.set_resources(**{_RESOURCE: 1})

    def teardown(self, worker: Any) -> None:
        self._is_over = True
        if not self._is_busy:
            self._stack.close()

    def _start(self) -> Bench:
        if get_worker().nanny:
            self._stack.enter_context(_without_nannys_variables())
        pool = self._stack.enter_context(open_pool(self._plan.effort.timeout))
        root = pool.scratch / "shipped"
        for path, content in (each for each in self._shipped_files.items() if not _is_here_too(*each)):
            (root / path.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
            (root / path.lstrip("/")).write_bytes(content)
        pool.environments.shipped_files = root, Path(self._home)
        bench = Bench(self._plan, pool, self._command)
        bench.start(self._groups)
        return bench

    def _heed(self, doing: str, share: float) -> None:
        if self._is_over:
            raise InterruptedError("the sweep was stopped")

    def measure(self, index: int) -> str:
        self._is_busy = True
        try:
            self._bench = self._bench or self._start()  # type: ignore[assignment]
            return native.write_jsonl(self._bench.measure(self._groups[index], self._heed))  # type: ignore[attr-defined]
        finally:
            self._is_busy = False
            if self._is_over:
                self._stack.close()


@contextmanager
def _without_nannys_variables() -> Iterator[None]:
    """A nanny gives its worker one thread, an eager `free` and a fixed hash seed. What it was itself given stays."""
    settings = [dask.config.get(f"distributed.nanny.{key}", {}) for key in ("environ", "pre-spawn-environ")]
    names, given = {"PYTHONHASHSEED", *settings[0], *settings[1]}, {}
    with suppress(psutil.Error):
        given = psutil.Process(os.getppid()).environ()  # as it was at its start
    taken = {name: os.environ.pop(name) for name in names if name in os.environ}
    os.environ.update({name: given[name] for name in taken if name in given})
    try:
        yield
    finally:
        os.environ.update(taken)


def _measure(plugin: str, index: int) -> tuple[str, str]:
    worker = get_worker()
    return worker.address, worker.plugins[plugin].measure(index)


def _place() -> tuple[str, str]:
    """This worker's machine, and its devices. It is compared, and never stored."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    return boot.read_text() if boot.exists() else socket.gethostname(), os.environ.get("CUDA_VISIBLE_DEVICES", "")


def _shipped_files(groups: Sequence[Group]) -> dict[str, bytes]:
    """Factories with the local files that they import, and the files of options that fit, by their paths here."""
    cases = [case for group in groups for case in group.cases]
    if any(case.git for case in cases):
        raise UsageError("--git needs this machine's repository, which a cluster lacks. Leave one of them out.")
    models = {case.model for case in cases if is_script(case.model)}
    code = {path for model in models for path in local_files(model)}
    for path in (path for path in code if not path.is_file()):
        raise UsageError(f"There is no file {path}. Check the path.")
    named = {Path(path).expanduser() for case in cases for path in files_of(case).values()}
    sizes = sorted((path.stat().st_size, path) for path in named if path.is_file())
    totals = accumulate(size for size, _ in sizes)
    fitting = [path for (_, path), total in zip(sizes, totals) if total <= _MOST_SHIPPED]
    return {os.path.abspath(path): path.read_bytes() for path in (*code, *fitting)}


def _is_here_too(path: str, content: bytes) -> bool:
    """Such a table of data is read in place, as it may name files that lie beside it."""
    return not path.endswith(".py") and os.path.isfile(path) and Path(path).read_bytes() == content


def _machine(run: Run) -> str:
    """Alike machines have the same words, and only their results are taken together."""
    cpu, cards = run.environment.get("cpu", {}), Counter(each["name"] for each in run.environment.get("gpus", ()))
    return ", ".join([f"{cpu.get('name')} x{cpu.get('usable_cores')}", *(f"{name} x{n}" for name, n in cards.items())])


def _lost(plan: Plan, group: Group) -> Record:
    run, error = Run(os.urandom(8).hex(), {}), Error("crash", "each of the cluster's workers that took it was lost")
    about = context_of(plan, group, run, secrets_of(plan))
    outcome = Outcome([Trace(error=error) for _ in group.cases], "interleaved", 0.0)
    return replace(analyse_group(list(group.cases), [{}] * len(group.cases), outcome, about), runs=[run])


class _Dispatch:
    def __init__(self, client: Any, plan: Plan, groups: Sequence[Group], plugin: str) -> None:
        self._client, self._plan, self._groups, self._plugin = client, plan, groups, plugin
        self._places: dict[str, tuple[str, str]] = {}
        self._idle_for = 0.0

    def _count_workers(self) -> int:
        addresses = self._client.nthreads().keys()
        if addresses != self._places.keys():
            told = self._client.run(_place, on_error="ignore")
            self._places = {address: told.get(address, (address, "")) for address in addresses}
        return len(addresses)

    def results(self) -> Iterator[tuple[Group, Record]]:
        """Only as many groups are handed in as there are workers, so none waits behind a slow one."""
        waiting, running = iter(range(len(self._groups))), dict[Any, int]()
        while True:
            workers = self._count_workers()
            for index in islice(waiting, max(0, max(1, workers) - len(running))):
                key = f"{self._plugin}-{index}"
                running[self._client.submit(_measure, self._plugin, index, key=key, resources={_RESOURCE: 1})] = index
            if not running:
                return
            try:
                finished = wait(list(running), _LOOK_SECONDS, "FIRST_COMPLETED").done
            except asyncio.TimeoutError:  # before Python 3.11 it is not the built-in one
                self._idle_for = 0.0 if workers else self._idle_for + _LOOK_SECONDS
                if self._idle_for >= self._plan.effort.timeout:
                    raise ConnectionError("it has had no worker for as long as --timeout") from None
                continue
            for future in finished:
                group = self._groups[running.pop(future)]
                yield group, self._record(future, group)

    def _record(self, future: Any, group: Group) -> Record:
        try:
            address, lines = future.result()
        except KilledWorker:
            return _lost(self._plan, group)
        except UsageError as error:
            raise UsageError(f"On a worker of the cluster: {error}") from None
        record = native.read_lines(lines.encode(), address)
        machine, here = _machine(record.runs[0]), self._places.get(address, ("", ""))
        on_gpu = any(str(case.device).startswith("cuda") for case in group.cases)
        shared = sum(place == here if on_gpu else place[0] == here[0] for place in self._places.values()) > 1
        for case in (*(each.case for each in record.results), *(each.case for each in record.comparisons)):
            case["machine"] = machine
        for result in (each for each in record.results if shared and not each.parent):
            result.findings.append(_SHARED)
        return record


def on_cluster(plan: Plan, groups: Sequence[Group], command: list[str] | None) -> Iterator[tuple[Group, Record]]:
    address, name = str(plan.effort.cluster), f"infermeter-{os.urandom(6).hex()}"
    plugin, spelt = _SweepPlugin(plan, groups, command, _shipped_files(groups)), redact_text(address)
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(
            f"No Dask scheduler answers at {spelt}: {error}. Check the address, and that it runs."
        ) from None
    try:
        with client.as_current():
            client.register_plugin(plugin, name)
            yield from _Dispatch(client, plan, groups, name).results()
    except ModuleNotFoundError as error:
        raise UsageError(f"The cluster lacks {error.name}. Install infermeter on its scheduler and workers.") from None
    finally:
        with suppress(Exception):  # the scheduler may be gone
            client.unregister_worker_plugin(name)
        client.close()
