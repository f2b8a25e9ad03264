"""`--command`, `--prepare`, `--build`, and the time of a factory's imports."""

import shlex
import sys

import pytest
from command import of_metric
from repositories import commit, git, write

FEW = "--iterations 5 --warmup 0"


def test_two_commands_get_a_verdict(cli):
    document = cli.json(f"run --command 'sleep 0.01' --vs command='sleep 0.2' {FEW} --fail-if-slower 5%", 1)
    assert of_metric(document)[0]["verdict"] == "slower"
    assert 0.2 <= document["results"][1]["metrics"]["latency"]["value"] < 0.4


def test_a_swept_value_stays_text_in_a_shell(cli, folder):
    line = shlex.quote("""echo {word} "{word}" '{word}' > said""")
    cli(f"run --command {line} --set 'word=a; touch $HOME b' {FEW}")
    assert (folder / "said").read_text() == " ".join(["a; touch $HOME b"] * 3) + "\n"


@pytest.mark.slow
def test_the_preparing_step_comes_before_each_run_and_is_not_timed(cli):
    document = cli.json(f"run --command 'rm marker' --prepare 'sleep 0.15; touch marker' {FEW}")
    assert document["results"][0]["metrics"]["latency"]["value"] < 0.1


def test_the_memory_is_that_of_the_whole_tree(cli):
    write({"hold.py": "import time\nheld = b'x' * 100_000_000\ntime.sleep(0.5)"})
    one = f"{sys.executable} -S hold.py"
    document = cli.json(f"run --command '{one} & {one}; wait' --iterations 1 --warmup 0")
    assert 200e6 < document["results"][0]["metrics"]["peak_memory"]["value"] < 260e6


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "sleep 0.1 &> /dev/null",
        "sleep 0.1 &",
        "(setsid sleep 0.1 > /dev/null 2>&1 &)",
        "for n in {1..4}; do sleep 0.025; done",
        "sleep 0.0{5,5}",
    ],
)
def test_all_the_work_of_a_command_is_timed(cli, line):
    document = cli.json(f"run --command {shlex.quote(line)} --iterations 2 --warmup 0")
    assert document["results"][0]["metrics"]["latency"]["min"] >= 0.1


def test_the_memory_of_background_work_counts(cli):
    write({"hold.py": "import time\nheld = b'x' * 100_000_000\ntime.sleep(0.2)"})
    document = cli.json(f"run --command '{sys.executable} -S hold.py &' --iterations 1 --warmup 0")
    assert document["results"][0]["metrics"]["peak_memory"]["value"] > 100e6


@pytest.mark.slow
def test_a_command_that_leaves_a_daemon_is_never_timed_as_done(cli):
    (result,) = cli.json(f"run --command 'sleep 600 &' {FEW}", 3)["results"]
    assert "was still running" in result["error"]["message"]
    assert not cli.leftovers()


def test_a_daemon_of_the_preparing_step_is_not_waited_for(cli):
    (result,) = cli.json("run --command true --prepare 'sleep 600 &' --iterations 2 --warmup 0")["results"]
    assert result["status"] == "ok"
    assert not cli.leftovers()


def test_output_goes_into_a_pipe_that_never_fills(cli):
    """GNU grep stops at the first match if its output is /dev/null."""
    line = "test -p /dev/stdout && head -c 5000000 /dev/zero"
    (result,) = cli.json(f"run --command '{line}' {FEW} --timeout 60s")["results"]
    assert result["status"] == "ok"


def test_a_command_that_fails_is_a_row_with_its_last_words(cli):
    text = cli(f"run --command 'echo no such $0 weights >&2; exit 7' {FEW}", 3).stdout
    assert "exited with 7" in text
    assert "no such /bin/sh weights" in text
    assert "command.py" not in text


def test_commands_that_cannot_work_are_refused(cli):
    assert "no program" in cli.refusal("run --command no-such-program")
    assert "{size}" in cli.refusal("run --command true --set size=1,2")
    assert "takes the place of a model" in cli.refusal("run f.py:nap --command true")


@pytest.mark.slow
def test_each_revision_is_built_apart_and_the_tree_is_left_alone(cli, folder):
    commit({"source": "#!/bin/sh\nsleep 0.01\n", ".gitignore": "program\n.infermeter\nf.py\n"})
    write({"source": "#!/bin/sh\nsleep 0.2\n"})
    document = cli.json(f"run --command ./program --build 'install source program' --git HEAD --vs git=. {FEW}")
    assert of_metric(document)[0]["verdict"] == "slower"
    assert not (folder / "program").exists()
    assert git("status", "--porcelain") == " M source\n"


@pytest.mark.slow
def test_a_slower_import_trips_its_gate(cli):
    commit({"lib.py": "", "bench.py": "import lib\n\ndef bench():\n    return lambda: 1\n"})
    write({"lib.py": "import time\ntime.sleep(0.3)\n"})
    document = cli.json(f"run bench.py:bench --git HEAD --vs git=. --fail-if-worse import=20% {FEW}", 1)
    assert of_metric(document, "import")[0]["gate"]["state"] == "tripped"
    assert 0.3 <= document["results"][1]["metrics"]["import"]["value"] < 0.6


@pytest.mark.slow
def test_an_absolute_path_leads_to_each_revisions_own_file(cli, folder):
    commit({"run.sh": "true\n"})
    write({"run.sh": "sleep 0.1\n"})
    document = cli.json(f"run --command 'sh {folder}/run.sh' --git HEAD --vs git=. {FEW}")
    assert of_metric(document)[0]["ratio"] > 2
