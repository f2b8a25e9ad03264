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
from infermeter.workloads.pytest_suite.marks import UNCOMPARED_CODES

# GitHub drops a summary of over 1 MiB.
_LONGEST_SUMMARY = 250_000


def _given(name: str) -> str:
    return os.environ.get(f"INPUT_{name}", "").strip()


def _git(*words: str) -> str:
    """Its output, which is empty if it failed."""
    done = subprocess.run(["git", *words], capture_output=True, text=True, check=False)
    return "" if done.returncode else done.stdout.strip()


def _target(event: dict[str, Any]) -> str:
    """Return what the change goes onto. The first push of a branch has no commit before it."""
    before = event.get("before", "")
    return str(
        _given("BASE")
        or event.get("pull_request", {}).get("base", {}).get("ref")
        or event.get("merge_group", {}).get("base_sha")
        or (before.strip("0") and before)
        or event.get("repository", {}).get("default_branch", "main")
    )


def _fetch(*arguments: str) -> bool:
    """Run git fetch, and return whether it succeeded."""
    return subprocess.run(["git", "fetch", "--quiet", "--no-tags", *arguments], check=False).returncode == 0


def _merge_base(target: str, head: str) -> str:
    if _git("rev-parse", "--is-shallow-repository") == "true":
        _fetch("--unshallow", "origin", head)
    is_fetched = _fetch("--end-of-options", "origin", target)
    for name in ["FETCH_HEAD"] if is_fetched else [f"origin/{target}", target]:
        if base := _git("merge-base", "--end-of-options", name, head):
            return base
    raise UsageError(f"There is no merge base with {target}. Give `base`, or check out with fetch-depth: 0.")


def _baseline() -> str:
    """Return the commit to compare with. Raise `UsageError` if that comparison would not measure the change."""
    event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_text())
    target, head = _target(event), _git("rev-parse", "HEAD")
    base = _merge_base(target, head)
    # On other events than pull_request, actions/checkout leaves the pull request out by default.
    proposed = event.get("pull_request", {}).get("head", {}).get("sha")
    needs_check = proposed and os.environ.get("GITHUB_EVENT_NAME") != "pull_request"
    if needs_check and _git("merge-base", "--end-of-options", proposed, head) != proposed:
        raise UsageError("The checkout does not hold the pull request's commits. Run the gate on pull_request.")
    if base == head:
        raise UsageError(
            f"The checkout is already a part of {target}, so it would be compared with itself. "
            "Run the gate on pull_request or push, or give an older `base`, such as a release's tag or HEAD~1."
        )
    return base


def _command(record: Path) -> list[str]:
    if bool(_given("PYTEST")) == bool(_given("RUN")):
        raise UsageError("Give one of the inputs `pytest` and `run`.")
    if (rule := _given("UNDECIDED") or "warn") not in ("warn", "fail"):
        raise UsageError(f"The input `undecided` is warn or fail, and not {rule}.")
    try:
        words = shlex.split(_given("PYTEST") or _given("RUN"))
    except ValueError as error:
        raise UsageError(f"The arguments cannot be split into words: {error}. Check their quotes.") from None
    flags = [f"output={record}", *["fail-if-undecided"] * (rule == "fail")]
    flags += [f"fail-if-slower={limit}" for limit in filter(None, [_given("FAIL_IF_SLOWER")])]
    if _given("PYTEST"):
        return ["pytest", *words, *(f"--infermeter-{flag}" for flag in (*flags, f"vs={_baseline()}"))]
    return ["infermeter", *words, *(f"--{flag}" for flag in (*flags, f"git={_baseline()}", "vs=git=."))]


def _append(variable: str, text: str) -> None:
    with open(os.environ[variable], "a", encoding="utf-8") as file:
        print(text, file=file)


def _publish(record: Path) -> infermeter.Report | None:
    """Write the page and the job's summary, and return the results if there are any."""
    if not record.exists():
        _append("GITHUB_STEP_SUMMARY", "infermeter compared nothing. The step's log says why.")
        return None
    report = infermeter.load(record)
    report.save(record.with_name("report.html"))
    text = report.render("markdown")
    rest = "\n\nThe rest is on the page, in the artifact." * (len(text) > _LONGEST_SUMMARY)
    _append("GITHUB_STEP_SUMMARY", text[:_LONGEST_SUMMARY] + rest)
    return report


def _count_undecided(report: infermeter.Report) -> int:
    """Return how many benchmarks have an open gate, or were not compared."""
    open_gates = {each.candidate for each in report.comparisons if each.gate and each.gate.state == "undecided"}
    unmeasured = {result.group for result in report.results if result.error}
    return len(open_gates) + len(unmeasured) + sum(finding.code in UNCOMPARED_CODES for finding in report.findings)


def _annotate(level: str, message: str) -> None:
    print(f"::{level} title=infermeter::" + " ".join(message.replace("%", "%25").splitlines()))


def _run_gate(record: Path) -> tuple[int, str]:
    """Measure and publish, and return the exit status with the gate's state."""
    status = subprocess.run([sys.executable, "-m", *_command(record)], check=False).returncode
    report = _publish(record)
    if report is None or not report.comparisons:
        _annotate("error", "Nothing was compared, so the gate fails. The step's log says why.")
        return status or 1, "failed"
    if undecided := _count_undecided(report):
        _annotate("warning", f"The gate is undecided for {undecided} of the benchmarks. The job's summary says why.")
    if status:
        return status, "failed"
    return 0, "undecided" if undecided else "passed"


def main() -> int:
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
