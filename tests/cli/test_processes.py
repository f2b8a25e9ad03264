"""What a model's own processes do, how it dies, and what changes behind a sweep's back."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from command import codes, slow_but, wait_until

ONCE = "--iterations 1 --warmup 0"
ESCAPING = """
import os, subprocess, sys, time

def daemon():
    subprocess.run(["setsid", "--fork", "env", "-i", f"TMPDIR={os.environ['TMPDIR']}", "sleep", "40"], check=True)
    open("started", "w").close()
    return lambda: time.sleep(30 * os.path.exists("stall"))

def helper():
    code = "x = b'x' * (200 << 20); print(flush=True); input()"
    child = subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    child.stdout.readline()
    return lambda: child.poll()
"""


@pytest.fixture(autouse=True)
def faults(folder):
    for name in ("plain.py", "native_abort.py"):
        shutil.copy(Path(__file__).parents[1] / "faults" / name, folder)
    (folder / "escaping.py").write_text(ESCAPING)


def test_a_child_in_another_session_is_ended(cli):
    cli(f"run plain.py:detaches --vs model=escaping.py:daemon {ONCE} --allow-different-outputs")
    wait_until(lambda: not cli.leftovers(), 10)


def process_names(cli):
    names = []
    for each in cli.leftovers():
        if isinstance(each, psutil.Process):
            with suppress(psutil.NoSuchProcess):
                names.append(each.name())
    return names


def test_a_daemon_is_ended_even_if_the_command_is_killed(cli, folder):
    (folder / "stall").touch()
    process = cli.start(f"run escaping.py:daemon {ONCE}")
    wait_until((folder / "started").exists)
    wait_until(lambda: "sleep" in process_names(cli), 10)
    process.kill()
    process.communicate()
    wait_until(lambda: not cli.leftovers(), 10)


@pytest.mark.parametrize(("model", "megabytes"), [("plain.py:child", 300), ("escaping.py:helper", 200)])
def test_the_memory_of_children_counts_once(cli, model, megabytes):
    (result,) = cli.json(f"run {model} {ONCE}")["results"]
    assert megabytes < result["metrics"]["peak_memory"]["value"] / 2**20 < megabytes + 80


def test_a_native_abort_is_told_in_the_models_last_words(cli):
    shown = cli(f"run native_abort.py:model {ONCE}", 3).stdout
    assert "FATAL: kernel needs" in shown and "session.py" not in shown
    error = cli.json("show .infermeter")["results"][0]["error"]
    assert error["stderr"][-1].startswith("FATAL") and "native_abort.py" in error["where"][-1]


@pytest.mark.parametrize("closed", slow_but(["1", "2", "012"], "012"))
def test_it_measures_with_a_stream_closed(cli, closed):
    cli(f"run plain.py:anything {ONCE} -o r.jsonl", preexec_fn=lambda: [os.close(int(each)) for each in closed])
    assert cli.json("show r.jsonl")["results"][0]["status"] == "ok"


def test_resume_measures_again_what_was_edited(cli, folder):
    (folder / "m.py").write_text("from part import work\n\ndef model():\n    return work\n")
    (folder / "part.py").write_text("def work():\n    return 1\n")
    words = f"run m.py:model {ONCE} -o r.jsonl --resume"
    (first,) = cli.json(words)["results"]
    assert cli.json(words)["results"][0]["id"] == first["id"]
    (folder / "part.py").write_text("def work():\n    return 22\n")
    again = cli.json(words)
    assert "edited" in codes(again) and again["results"][0]["id"] != first["id"]
    assert cli.json(words)["results"][0]["id"] == again["results"][0]["id"]
