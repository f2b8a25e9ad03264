"""The GitHub Action's one step: find the merge base, measure against it, and publish what was found."""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import infermeter
from infermeter import UsageError
from infermeter.workloads.pytest_suite.declaration import UNCOMPARED_CODES

# GitHub drops a summary of over 1 MiB.
_MAX_SUMMARY_CHARACTERS = 250_000


def _action_input(name: str) -> str:
    """Return one of the action's inputs, by its name in capitals. It is empty if it was not given."""
    return os.environ.get(f"INPUT_{name}", "").strip()


def _git(*arguments: str) -> str:
    """Run git, and return its output. That is empty if it failed."""
    process = subprocess.run(["git", *arguments], capture_output=True, text=True, check=False)
    return "" if process.returncode else process.stdout.strip()


def _target_revision(event: dict[str, Any]) -> str:
    """Return the branch or the commit that the change goes onto: the input `base`, or else what the event names."""
    if base := _action_input("BASE"):
        return base
    if pull_request_branch := event.get("pull_request", {}).get("base", {}).get("ref"):
        return str(pull_request_branch)
    if merge_queue_commit := event.get("merge_group", {}).get("base_sha"):
        return str(merge_queue_commit)
    commit_before_push = event.get("before", "")
    if commit_before_push.strip("0"):  # it is all zeros for the first push of a branch
        return str(commit_before_push)
    return str(event.get("repository", {}).get("default_branch", "main"))


def _fetch(*arguments: str) -> bool:
    """Run git fetch, and return whether it succeeded."""
    return subprocess.run(["git", "fetch", "--quiet", "--no-tags", *arguments], check=False).returncode == 0


def _merge_base(target: str, head: str) -> str:
    """Fetch the history that a shallow checkout lacks, and return the commit where the head left the target."""
    if _git("rev-parse", "--is-shallow-repository") == "true":
        _fetch("--unshallow", "origin", head)
    is_fetched = _fetch("--end-of-options", "origin", target)
    target_names = ["FETCH_HEAD"] if is_fetched else [f"origin/{target}", target]
    for name in target_names:
        if base := _git("merge-base", "--end-of-options", name, head):
            return base
    raise UsageError(f"There is no merge base with {target}. Give `base`, or check out with fetch-depth: 0.")


def _baseline() -> str:
    """Return the commit to compare with. Raise `UsageError` if that comparison would not measure the change."""
    event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_text())
    target = _target_revision(event)
    head = _git("rev-parse", "HEAD")
    base = _merge_base(target, head)
    # On other events than pull_request, actions/checkout leaves the pull request out by default.
    proposed_commit = event.get("pull_request", {}).get("head", {}).get("sha")
    needs_check = proposed_commit and os.environ.get("GITHUB_EVENT_NAME") != "pull_request"
    if needs_check and _git("merge-base", "--end-of-options", proposed_commit, head) != proposed_commit:
        raise UsageError("The checkout does not hold the pull request's commits. Run the gate on pull_request.")
    if base == head:
        raise UsageError(
            f"The checkout is already a part of {target}, so it would be compared with itself. "
            "Run the gate on pull_request or push, or give an older `base`, such as a release's tag or HEAD~1."
        )
    return base


def _command(record_path: Path) -> list[str]:
    """Return the module to run and its arguments: pytest or infermeter, set to compare with the baseline."""
    pytest_arguments, run_arguments = _action_input("PYTEST"), _action_input("RUN")
    if bool(pytest_arguments) == bool(run_arguments):
        raise UsageError("Give one of the inputs `pytest` and `run`.")
    settings = [f"output={record_path}", *_gate_settings()]
    try:
        words = shlex.split(pytest_arguments or run_arguments)
    except ValueError as error:
        raise UsageError(f"The arguments cannot be split into words: {error}. Check their quotes.") from None
    if pytest_arguments:
        settings.append(f"vs={_baseline()}")
        return ["pytest", *words, *(f"--infermeter-{setting}" for setting in settings)]
    settings += [f"git={_baseline()}", "vs=git=."]
    return ["infermeter", *words, *(f"--{setting}" for setting in settings)]


def _gate_settings() -> list[str]:
    """Return the flags for the inputs `undecided` and `fail-if-slower`, without their leading dashes."""
    undecided_rule = _action_input("UNDECIDED") or "warn"
    if undecided_rule not in ("warn", "fail"):
        raise UsageError(f"The input `undecided` is warn or fail, and not {undecided_rule}.")
    settings = []
    if undecided_rule == "fail":
        settings.append("fail-if-undecided")
    if threshold := _action_input("FAIL_IF_SLOWER"):
        settings.append(f"fail-if-slower={threshold}")
    return settings


def _append(variable: str, text: str) -> None:
    """Append a line to the file that one of GitHub's environment variables names."""
    with open(os.environ[variable], "a", encoding="utf-8") as file:
        print(text, file=file)


def _publish(record_path: Path) -> infermeter.Report | None:
    """Write the page and the job's summary, and return the results if there are any."""
    if not record_path.exists():
        _append("GITHUB_STEP_SUMMARY", "infermeter compared nothing. The step's log says why.")
        return None
    report = infermeter.load(record_path)
    report.save(record_path.with_name("report.html"))
    summary = report.render("markdown")
    if len(summary) > _MAX_SUMMARY_CHARACTERS:
        summary = summary[:_MAX_SUMMARY_CHARACTERS] + "\n\nThe rest is on the page, in the artifact."
    _append("GITHUB_STEP_SUMMARY", summary)
    return report


def _count_undecided(report: infermeter.Report) -> int:
    """Return how many benchmarks have an undecided gate, or were not compared."""
    undecided = set()
    for comparison in report.comparisons:
        if comparison.gate and comparison.gate.state == "undecided":
            undecided.add(comparison.candidate)
    unmeasured = {result.group for result in report.results if result.error}
    uncompared = [finding for finding in report.findings if finding.code in UNCOMPARED_CODES]
    return len(undecided) + len(unmeasured) + len(uncompared)


def _annotate(level: str, message: str) -> None:
    """Print the workflow command that makes GitHub show a message as a `warning` or an `error`."""
    escaped_line = " ".join(message.replace("%", "%25").splitlines())
    print(f"::{level} title=infermeter::{escaped_line}")


def _run_gate(record_path: Path) -> tuple[int, str]:
    """Measure and publish, and return the exit status with the gate's state."""
    status = subprocess.run([sys.executable, "-m", *_command(record_path)], check=False).returncode
    report = _publish(record_path)
    if report is None or not report.comparisons:
        _annotate("error", "Nothing was compared, so the gate fails. The step's log says why.")
        return status or 1, "failed"
    if undecided := _count_undecided(report):
        _annotate("warning", f"The gate is undecided for {undecided} of the benchmarks. The job's summary says why.")
    if status:
        return status, "failed"
    return 0, "undecided" if undecided else "passed"


def main() -> int:
    """Run the gate, set the step's outputs `folder` and `state`, and return its exit status."""
    folder = Path(tempfile.mkdtemp(prefix="infermeter-", dir=os.environ["RUNNER_TEMP"]))
    _append("GITHUB_OUTPUT", f"folder={folder}")
    try:
        status, state = _run_gate(folder / "record.jsonl")
    except UsageError as error:
        _annotate("error", str(error))
        status, state = 2, "failed"
    _append("GITHUB_OUTPUT", f"state={state}")
    return status


if __name__ == "__main__":
    sys.exit(main())
