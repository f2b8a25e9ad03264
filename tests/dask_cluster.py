"""A real Dask scheduler and worker processes, on loopback."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time

QUIET = {"DASK_DISTRIBUTED__ADMIN__LOG_FORMAT": "%(message)s", "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "false"}
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextlib.contextmanager
def cluster(folder, workers, nanny=False):
    """Its address, and the workers' processes. They run in a folder of their own, as on another machine."""
    from distributed import Client

    folder.mkdir()
    processes, file = [], folder / "scheduler.json"

    def start(program, *words):
        command = [sys.executable, "-m", f"distributed.cli.dask_{program}", *LOOPBACK, *words]
        apart = {"stderr": subprocess.DEVNULL, "start_new_session": True}
        processes.append(subprocess.Popen(command, cwd=folder, env={**os.environ, **QUIET}, **apart))

    try:
        start("scheduler", "--port", "0", "--scheduler-file", str(file))
        while not (file.exists() and file.read_text().strip().endswith("}")):
            assert processes[0].poll() is None, "the scheduler did not start"
            time.sleep(0.05)
        address = json.loads(file.read_text())["address"]
        for _ in range(workers):
            start("worker", address, *(("--nworkers", "1") if nanny else ("--no-nanny", "--nthreads", "2")))
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=120)
        yield address, processes[1:]
    finally:
        for process in processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
