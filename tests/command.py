"""Running the real command, as a user does."""

import json
import os
import re
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
import tomllib

from infermeter.core.spec.findings import FINDINGS

CODES = {code for codes in FINDINGS.values() for code in codes}
#: The least effort that still takes every step. Each round has three samples, so that one stall decides nothing.
QUICK = "--iterations 15 --warmup 1"


@dataclass
class Command:
    temp: Path

    def start(self, words, **options):
        arguments = [sys.executable, "-m", "infermeter", *shlex.split(words)]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        return subprocess.Popen(arguments, text=True, **streams)

    def __call__(self, words, status=0, stdin=None, **options):
        process = self.start(words, stdin=subprocess.PIPE, **options)
        out, err = process.communicate(stdin, timeout=600)
        assert process.returncode == status, "\n".join(
            [*re.findall(r'"error": \{[^}]*\}|.* failed.*', out), out[:500], err]
        )
        assert "Traceback" not in err
        return subprocess.CompletedProcess(words, status, out, err)

    def json(self, words, status=0, **options):
        document = json.loads(self(f"{words} --format json", status, **options).stdout)
        for holder in (document, *document.get("results", ()), *document.get("comparisons", ())):
            assert {each["code"] for each in holder.get("findings", ())} <= CODES
        return document

    def refusal(self, words):
        done = self(words, status=2)
        assert not done.stdout
        assert len(done.stderr.splitlines()) == 1, done.stderr
        return done.stderr

    def leftovers(self):
        """The temporary files and the processes of this test's commands."""
        ours = []
        for process in psutil.process_iter(["environ", "status"]):
            inside = (process.info["environ"] or {}).get("TMPDIR", "").startswith(str(self.temp))
            if inside and process.pid != os.getpid() and process.info["status"] != psutil.STATUS_ZOMBIE:
                ours.append(process)
        return [*self.temp.iterdir(), *ours]


def slow_but(values, *always):
    """Return the values as parameters, with all but those in `always` marked as slow."""
    return [each if each in always else pytest.param(each, marks=pytest.mark.slow) for each in values]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def codes(holder):
    return {finding["code"] for finding in holder["findings"]}


def lasting_codes(holder):
    """Without the findings that a busy machine can cause."""
    return codes(holder) - {"busy_machine", "gpu_shared", "drift", "uneven_calls"}


def of_metric(document, metric="latency"):
    return [each for each in document["comparisons"] if each["metric"] == metric]


def install(project, folder, monkeypatch):
    """Make a plug-in's modules and entry points visible, as pip would."""
    (info := folder.parent / "site" / "plugin-0.1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: plugin\nVersion: 0.1\n")
    groups = tomllib.loads((project / "pyproject.toml").read_text())["project"]["entry-points"]
    lines = (f"[{group}]\n" + "".join(f"{n} = {v}\n" for n, v in points.items()) for group, points in groups.items())
    (info / "entry_points.txt").write_text("".join(lines))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, (info.parent, project))))
