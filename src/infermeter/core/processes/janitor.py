"""A small process that outlives the controller, to clean up after it even if it is killed outright.

It reads `+GROUP` and `-GROUP` lines. When they stop, it kills the process groups that are still
listed, paused ones too, with whatever has left them, and removes the folders that it was started with.
"""

from __future__ import annotations

import os
import signal
import sys
import time

_REMOVAL_ATTEMPTS = 20
_REMOVAL_RETRY_SECONDS = 0.1


def _run_janitor(series: int, folders: list[str]) -> None:
    """Be the janitor process: wait until the controller's pipe closes, and then clean up."""
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.SIG_IGN)
    groups = _read_groups()
    _kill_groups(groups, series)
    _remove_folders(folders)


def _read_groups() -> set[int]:
    """Read the controller's lines until they stop, and return the process groups that are still listed."""
    groups: set[int] = set()
    for line in sys.stdin:
        group = int(line[1:])
        if line[0] == "+":
            groups.add(group)
        else:
            groups.discard(group)
    return groups


def _kill_groups(groups: set[int], series: int) -> None:
    """Kill these process groups, and then every process that has left one of them."""
    for group in groups:
        try:  # noqa: SIM105 - this process imports as little as it can
            os.killpg(group, signal.SIGKILL)
        except OSError:
            pass
    import runpy

    # This process runs without the package, so the module is loaded by its path.
    path = os.path.join(os.path.dirname(__file__), "..", "..", "devices", "cpu", "child_processes.py")
    child_processes = runpy.run_path(path)
    child_processes["kill_marked"]({series + group for group in groups})


def _remove_folders(folders: list[str]) -> None:
    """Remove folders, and try again for a while, as a dying worker may write one last file."""
    import shutil

    for _ in range(_REMOVAL_ATTEMPTS):
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
        if not any(map(os.path.exists, folders)):
            break
        time.sleep(_REMOVAL_RETRY_SECONDS)


class Janitor:
    """The controller's handle on the janitor process, which it starts and keeps told of the workers."""

    def __init__(self, folders: list[str]) -> None:
        # Not at the top of the file, which the janitor process runs without the package.
        from infermeter.devices.cpu import child_processes

        self._folders = folders
        self._child_processes = child_processes
        self._series = child_processes.new_series()
        self._groups: set[int] = set()
        self._start()

    def _start(self) -> None:
        """Start the janitor process in a session of its own, where a signal to the controller's group misses it."""
        import subprocess

        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, str(self._series), *self._folders],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def _send(self, text: str) -> None:
        """Write lines to the janitor. If it is gone, start another and send it all the groups that are watched."""
        assert self._process.stdin
        try:
            self._process.stdin.write(text.encode())
        except BrokenPipeError:  # somebody killed it
            self._stop()
            self._start()
            self._send("".join(f"+{group}\n" for group in self._groups))

    def watch(self, group: int) -> None:
        """Have a process group killed when the controller ends, with any process that leaves it meanwhile."""
        self._child_processes.mark(group, self._series + group)
        self._groups.add(group)
        self._send(f"+{group}\n")

    def forget(self, group: int) -> None:
        """Stop watching a process group that has been killed, and kill any process that had left it."""
        if group in self._groups:
            # These cannot wait until the run ends, or they would run beside the next worker.
            self._child_processes.kill_marked({self._series + group})
        self._groups.discard(group)
        self._send(f"-{group}\n")

    def _stop(self) -> None:
        """Close the janitor's pipe, and wait until it has ended."""
        assert self._process.stdin
        self._process.stdin.close()
        self._process.wait()

    def close(self) -> None:
        """Have the janitor clean up now, and wait until it has."""
        self.forget(0)  # there is no such group, but any message restarts a janitor that is gone
        self._stop()


if __name__ == "__main__":
    _run_janitor(int(sys.argv[1]), sys.argv[2:])
