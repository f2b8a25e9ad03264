"""The GitHub Action's script, in shallow clones as a runner makes them; and its steps, through actionlint."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from repositories import commit, git, write

ROOT = Path(__file__).parents[1]
BENCH = """
import time

def bench():
    return lambda: time.sleep({})

def test_it(benchmark):
    benchmark(bench())
"""
PULL_REQUEST = {"pull_request": {"base": {"ref": "main"}}}
RUN = "run bench.py:bench --iterations 10 --warmup 1"


@pytest.fixture
def act(folder, monkeypatch):
    """The branch is slower than where it began. Since then, main has become slower still."""
    began = commit({"bench.py": BENCH.format(0.001)})
    commit({"bench.py": BENCH.format(0.1)})
    git("checkout", "-qb", "change", began)
    commit({"bench.py": BENCH.format(0.02)})
    git("clone", "-q", "--depth=1", "--branch=change", f"file://{folder}", "../clone")
    monkeypatch.chdir("../clone")

    def run(event, status, event_name="pull_request", **inputs):
        write({"../event": json.dumps(event), "../summary": "", "../output": ""})
        files = {"EVENT_PATH": "event", "STEP_SUMMARY": "summary", "OUTPUT": "output"}
        variables = {
            "GITHUB_EVENT_NAME": event_name,
            "RUNNER_TEMP": str(folder.parent),
            **{f"GITHUB_{name}": str(folder.parent / file) for name, file in files.items()},
            **{f"INPUT_{name.upper()}": value for name, value in {"fail_if_slower": "50%", **inputs}.items()},
        }
        command = [sys.executable, ROOT / "action" / "gate.py"]
        done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **variables})
        assert done.returncode == status, done.stdout + done.stderr
        outputs = dict(line.split("=", 1) for line in Path("../output").read_text().splitlines())
        return done.stdout, Path("../summary").read_text(), outputs

    return run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("event", "inputs"),
    [
        (PULL_REQUEST, {"pytest": "bench.py --infermeter-time=0.5s"}),
        ({"before": "0" * 40, "repository": {"default_branch": "main"}}, {"run": RUN}),
    ],
)
def test_a_change_is_judged_against_its_merge_base(act, event, inputs):
    _, summary, outputs = act(event, 1, **inputs)
    assert "x slower" in summary
    assert outputs["state"] == "failed"
    assert {each.name for each in Path(outputs["folder"]).iterdir()} == {"record.jsonl", "report.html"}


@pytest.mark.slow
@pytest.mark.parametrize(("rule", "status", "state"), [("warn", 0, "undecided"), ("fail", 1, "failed")])
def test_an_undecided_gate_follows_the_rule(act, rule, status, state):
    out, _, outputs = act(PULL_REQUEST, status, run="run bench.py:bench --iterations 1 --warmup 0", undecided=rule)
    assert "::warning title=infermeter::The gate is undecided" in out
    assert outputs["state"] == state


def check_out_main():
    git("fetch", "-q", "--depth=1", "origin", "main")
    git("checkout", "-q", "FETCH_HEAD")


@pytest.mark.parametrize("event_name", ["schedule", "workflow_dispatch"])
def test_a_commit_is_never_compared_with_itself(act, event_name):
    check_out_main()
    out, _, outputs = act({"repository": {"default_branch": "main"}}, 2, event_name, run=RUN)
    assert "compared with itself" in out
    assert outputs["state"] == "failed"


@pytest.mark.slow
def test_a_scheduled_run_takes_an_older_base_in_a_shallow_clone(act):
    check_out_main()
    assert "x slower" in act({"schedule": "0 0 * * *"}, 1, "schedule", run=RUN, base="HEAD~1")[1]


@pytest.mark.parametrize("base", ["", "HEAD~1"])
def test_a_checkout_without_the_pull_request_fails(act, base):
    event = {"pull_request": {"base": {"ref": "main"}, "head": {"sha": git("rev-parse", "HEAD").strip()}}}
    check_out_main()
    assert "does not hold the pull request" in act(event, 2, "pull_request_target", run=RUN, base=base)[0]


@pytest.mark.parametrize("inputs", [{"pytest": "bench.py --collect-only"}, {"pytest": "skipped.py"}])
def test_a_step_that_compared_nothing_fails(act, inputs):
    write({"skipped.py": "import pytest\n\ndef test_it(benchmark):\n    pytest.skip()\n"})
    out, _, outputs = act(PULL_REQUEST, 1, **inputs)
    assert "::error title=infermeter::Nothing was compared" in out
    assert outputs["state"] == "failed"


@pytest.mark.slow
def test_an_uncompared_test_leaves_the_step_undecided(act):
    write({"bench.py": BENCH.format(0.0001) + "\ndef test_new(benchmark):\n    benchmark(int)\n"})
    _, summary, outputs = act(PULL_REQUEST, 0, pytest="bench.py --infermeter-time=0.1s", fail_if_slower="1000%")
    assert outputs["state"] == "undecided"
    assert "test_new" in summary.replace("\\", "")


def test_no_weights_are_cached_unasked():
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    conditions = [step.get("if") for step in action["runs"]["steps"] if "cache" in step.get("uses", "")]
    assert conditions == ["${{ inputs.cache-models == 'true' }}"]
    assert action["inputs"]["cache-models"]["default"] == "false"


def test_bad_inputs_are_told_as_errors(act):
    assert "::error title=infermeter::Give one of" in act(PULL_REQUEST, 2)[0]
    assert "no merge base with nowhere" in act(PULL_REQUEST, 2, run=RUN, base="nowhere")[0]


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_actionlint_takes_the_steps_and_the_workflow_of_the_docs(folder):
    """It checks the steps of workflows only, so the action's are made into one."""
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    inputs = {name: {"type": "string"} for name in action["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": action["runs"]["steps"]}
    example = re.search(r"```yaml\n(.*?)```", (ROOT / "docs" / "ci.md").read_text(), re.DOTALL)[1]
    commit(
        {
            ".github/workflows/steps.yml": yaml.dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"a": job}}),
            ".github/workflows/example.yml": re.sub(r"\S+/infermeter@\S+", "./ours", example),
            "ours/action.yml": (ROOT / "action.yml").read_text(),
        }
    )
    done = subprocess.run(["actionlint"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
