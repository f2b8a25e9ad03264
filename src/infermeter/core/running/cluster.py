"""Spreads a sweep over a Dask cluster. Each Dask worker is a machine or a device, and measures one group at a time."""

from __future__ import annotations

import asyncio
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from distributed import Client, KilledWorker, wait

from infermeter.core.analysis.group import analyse_group
from infermeter.core.planning.plan import Group, Plan
from infermeter.core.processes.environments import files_of
from infermeter.core.running.cluster_worker import RESOURCE, Hardware, SweepPlugin, identify_hardware, measure_group
from infermeter.core.running.group_runner import context_of, secrets_of
from infermeter.core.spec.case import Case
from infermeter.core.spec.record import Error, Finding, Record, Run
from infermeter.core.spec.trace import Outcome, Trace
from infermeter.core.text.secrets import redact_text
from infermeter.errors import UsageError
from infermeter.formats import native
from infermeter.sources.declarations import is_script
from infermeter.sources.frameworks import local_files

_MAX_SHIPPED_BYTES = 64 << 20
_CONNECT_SECONDS = 10
_POLL_SECONDS = 5
_SHARED_MACHINE = Finding(
    "shared_machine",
    "Several of the cluster's workers are on this machine or device, so cases ran at the same time and may have "
    "slowed each other. Start one worker for each.",
)


def on_cluster(plan: Plan, groups: Sequence[Group], command: list[str] | None) -> Iterator[tuple[Group, Record]]:
    """Measure groups on the plan's cluster, and yield each with its record as it ends."""
    plugin_name = f"infermeter-{os.urandom(6).hex()}"
    plugin = SweepPlugin(plan, groups, command, _shipped_files(groups))
    client = _connect(str(plan.sampling_settings.cluster))
    try:
        with client.as_current():
            client.register_plugin(plugin, plugin_name)
            yield from _Dispatcher(client, plan, groups, plugin_name).results()
    except ModuleNotFoundError as error:
        raise UsageError(f"The cluster lacks {error.name}. Install infermeter on its scheduler and workers.") from None
    finally:
        with suppress(Exception):  # the scheduler may be gone
            client.unregister_worker_plugin(plugin_name)
        client.close()


def _connect(address: str) -> Any:
    """Return a client of the Dask scheduler at this address."""
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(
            f"No Dask scheduler answers at {redact_text(address)}: {error}. Check the address, and that it runs."
        ) from None


def _shipped_files(groups: Sequence[Group]) -> dict[str, bytes]:
    """Return the contents of the files to send to the workers, by their absolute paths here."""
    cases = [case for group in groups for case in group.cases]
    if any(case.git for case in cases):
        raise UsageError("--git needs this machine's repository, which a cluster lacks. Leave one of them out.")
    paths = [*_code_files(cases), *_small_option_files(cases)]
    return {os.path.abspath(path): path.read_bytes() for path in paths}


def _code_files(cases: list[Case]) -> set[Path]:
    """Return the files of the cases' factories, with the local files that those import."""
    scripts = {case.model for case in cases if is_script(case.model)}
    paths = {path for script in scripts for path in local_files(script)}
    for path in paths:
        if not path.is_file():
            raise UsageError(f"There is no file {path}. Check the path.")
    return paths


def _small_option_files(cases: list[Case]) -> list[Path]:
    """Return the files that the cases' options name, the smallest first, as far as they fit the limit together."""
    paths = {Path(path).expanduser() for case in cases for path in files_of(case).values()}
    sizes_and_paths = sorted((path.stat().st_size, path) for path in paths if path.is_file())
    fitting = []
    total_bytes = 0
    for size, path in sizes_and_paths:
        total_bytes += size
        if total_bytes > _MAX_SHIPPED_BYTES:
            break
        fitting.append(path)
    return fitting


class _Dispatcher:
    """Hands groups to a cluster's workers, and collects their records."""

    def __init__(self, client: Any, plan: Plan, groups: Sequence[Group], plugin_name: str) -> None:
        self._client = client
        self._plan = plan
        self._groups = groups
        self._plugin_name = plugin_name
        self._hardware_by_address: dict[str, Hardware] = {}
        self._seconds_without_workers = 0.0

    def results(self) -> Iterator[tuple[Group, Record]]:
        """Yield each group with its record as it ends."""
        waiting = iter(range(len(self._groups)))
        index_by_future: dict[Any, int] = {}
        while True:
            worker_count = self._refresh_workers()
            # Only as many groups are handed in as there are workers, so none waits behind a slow one.
            free_slots = max(1, worker_count) - len(index_by_future)
            for index in islice(waiting, max(0, free_slots)):
                index_by_future[self._submit(index)] = index
            if not index_by_future:
                return
            for future in self._wait_for_any(list(index_by_future), worker_count):
                group = self._groups[index_by_future.pop(future)]
                yield group, self._record(future, group)

    def _refresh_workers(self) -> int:
        """Return how many workers there are. If any has joined or left, ask all of them what they run on."""
        addresses = self._client.nthreads().keys()
        if addresses != self._hardware_by_address.keys():
            replies = self._client.run(identify_hardware, on_error="ignore")
            self._hardware_by_address = {address: replies.get(address, Hardware(address)) for address in addresses}
        return len(addresses)

    def _submit(self, index: int) -> Any:
        """Hand in the group with this index, and return its future."""
        key = f"{self._plugin_name}-{index}"
        return self._client.submit(measure_group, self._plugin_name, index, key=key, resources={RESOURCE: 1})

    def _wait_for_any(self, futures: list[Any], worker_count: int) -> list[Any]:
        """Wait a few seconds, and return the futures that have ended. Give up on a cluster that stays empty."""
        try:
            return list(wait(futures, _POLL_SECONDS, "FIRST_COMPLETED").done)
        except asyncio.TimeoutError:  # before Python 3.11 it is not the built-in one
            if worker_count:
                self._seconds_without_workers = 0.0
            else:
                self._seconds_without_workers += _POLL_SECONDS
            if self._seconds_without_workers >= self._plan.sampling_settings.timeout:
                raise ConnectionError("it has had no worker for as long as --timeout") from None
            return []

    def _record(self, future: Any, group: Group) -> Record:
        """Return the record of a future that has ended, with each case marked with the machine that measured it."""
        try:
            address, lines = future.result()
        except KilledWorker:
            return _record_of_lost_group(self._plan, group)
        except UsageError as error:
            raise UsageError(f"On a worker of the cluster: {error}") from None
        record = native.read_lines(lines.encode(), address)
        machine = _machine_label(record.runs[0])
        shares_hardware = self._shares_hardware(address, group)
        for result in record.results:
            result.case["machine"] = machine
            if shares_hardware and not result.parent:
                result.findings.append(_SHARED_MACHINE)
        for comparison in record.comparisons:
            comparison.case["machine"] = machine
        return record

    def _shares_hardware(self, address: str, group: Group) -> bool:
        """Return whether another worker is on this one's machine or, for a group that uses a GPU, on its GPUs."""
        hardware = self._hardware_by_address.get(address, Hardware(""))
        workers = [other for other in self._hardware_by_address.values() if other.machine == hardware.machine]
        if any(str(case.device).startswith("cuda") for case in group.cases):
            workers = [other for other in workers if other.gpus == hardware.gpus]
        return len(workers) > 1


def _machine_label(run: Run) -> str:
    """Return a text for a run's processor and GPUs. Only results with the same text are taken together."""
    cpu = run.environment.get("cpu", {})
    gpu_counts = Counter(gpu["name"] for gpu in run.environment.get("gpus", ()))
    parts = [f"{cpu.get('name')} x{cpu.get('usable_cores')}"]
    parts += [f"{name} x{count}" for name, count in gpu_counts.items()]
    return ", ".join(parts)


def _record_of_lost_group(plan: Plan, group: Group) -> Record:
    """Return a record in which every side has failed, for a group whose workers were all lost while on it."""
    run = Run(os.urandom(8).hex(), {})
    error = Error("crash", "each of the cluster's workers that took it was lost")
    context = context_of(plan, group, run, secrets_of(plan))
    outcome = Outcome([Trace(error=error) for _ in group.cases], "interleaved", 0.0)
    record = analyse_group(list(group.cases), [{} for _ in group.cases], outcome, context)
    return replace(record, runs=[run])
