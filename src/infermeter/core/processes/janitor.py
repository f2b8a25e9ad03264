"""A small process that outlives the controller, to clean up after it even if it is killed outright.

It reads `+GROUP` and `-GROUP` lines. When they stop, it kills the process groups that are still
listed, paused ones too, with whatever has left them, and removes the folders that it was started with.
"""

from __future__ import annotations

import os
import signal
import sys
import time


def _sweep(series: int, folders: list[str]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    groups: set[int] = set()
    for line in sys.stdin:
        (groups.add if line[0] == "+" else groups.discard)(int(line[1:]))
    for group in groups:
        try:  # noqa: SIM105 - this process imports as little as it can
            os.killpg(group, signal.SIGKILL)
        except OSError:
            pass
    import runpy
    import shutil

    offspring = runpy.run_path(
        os.path.join(os.path.dirname(__file__), "..", "..", "devices", "cpu", "child_processes.py")
    )
    offspring["end"]({series + group for group in groups})
    for _ in range(20):  # a dying worker may write one last file
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
        if not any(map(os.path.exists, folders)):
            break
        time.sleep(0.1)


class Janitor:
    """The controller's end."""

    def __init__(self, folders: list[str]) -> None:
        from infermeter.devices.cpu import child_processes as offspring

        self._folders, self._offspring, self._series = folders, offspring, offspring.new_series()
        self._groups: set[int] = set()
        self._start()

    def _start(self) -> None:
        import subprocess

        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, str(self._series), *self._folders],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def _tell(self, text: str) -> None:
        assert self._process.stdin
        try:
            self._process.stdin.write(text.encode())
        except BrokenPipeError:  # somebody killed it
            self._stop()
            self._start()
            self._tell("".join(f"+{group}\n" for group in self._groups))

    def watch(self, group: int) -> None:
        self._offspring.mark(group, self._series + group)
        self._groups.add(group)
        self._tell(f"+{group}\n")

    def forget(self, group: int) -> None:
        """The group has been killed. What has left it goes now, or it would run beside the next worker."""
        self._offspring.end({self._series + group} if group in self._groups else set())
        self._groups.discard(group)
        self._tell(f"-{group}\n")

    def _stop(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        self._process.wait()

    def close(self) -> None:
        """Clean up now."""
        self.forget(0)  # brings it back if it is gone
        self._stop()


if __name__ == "__main__":
    _sweep(int(sys.argv[1]), sys.argv[2:])
