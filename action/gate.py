"""The GitHub Action's one step: find the merge base, measure against it, and publish what was found."""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import infermeter
from infermeter import UsageError

# GitHub drops a summary of over 1 MiB.
_LONGEST_SUMMARY = 250_000


def _given(name: str) -> str:
    return os.environ.get(f"INPUT_{name}", "").strip()


def _git(*words: str) -> str:
    """Its output, which is empty if it failed."""
    done = subprocess.run(["git", *words], capture_output=True, text=True, check=False)
    return "" if done.returncode else done.stdout.strip()


def _target() -> str:
    """What the change goes onto. The first push of a branch has no commit before it."""
    event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_text())
    before = event.get("before", "")
    return str(
        _given("BASE")
        or event.get("pull_request", {}).get("base", {}).get("ref")
        or event.get("merge_group", {}).get("base_sha")
        or (before.strip("0") and before)
        or event.get("repository", {}).get("default_branch", "main")
    )


def _merge_base() -> str:
    target, is_shallow = _target(), _git("rev-parse", "--is-shallow-repository") == "true"
    head = _git("rev-parse", "HEAD")
    fetch = ["git", "fetch", "--quiet", "--no-tags", *["--unshallow"] * is_shallow, "--end-of-options", "origin"]
    is_fetched = not subprocess.run([*fetch, target, *[head] * is_shallow], check=False).returncode
    names = ["FETCH_HEAD"] if is_fetched else [f"origin/{target}", target]
    for base in filter(None, (_git("merge-base", "--end-of-options", name, head) for name in names)):
        return base
    raise UsageError(f"There is no merge base with {target}. Give `base`, or check out with fetch-depth: 0.")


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
        return ["pytest", *words, *(f"--infermeter-{flag}" for flag in (*flags, f"vs={_merge_base()}"))]
    return ["infermeter", *words, *(f"--{flag}" for flag in (*flags, f"git={_merge_base()}", "vs=git=."))]


def _append(variable: str, text: str) -> None:
    with open(os.environ[variable], "a", encoding="utf-8") as file:
        print(text, file=file)


def _publish(record: Path) -> str | None:
    """Why the gate is undecided, if it is."""
    if not record.exists():
        _append("GITHUB_STEP_SUMMARY", "infermeter compared nothing. The step's log says why.")
        return "Nothing was compared."
    report = infermeter.load(record)
    report.save(record.with_name("report.html"))
    text = report.render("markdown")
    rest = "\n\nThe rest is on the page, in the artifact." * (len(text) > _LONGEST_SUMMARY)
    _append("GITHUB_STEP_SUMMARY", text[:_LONGEST_SUMMARY] + rest)
    if not report.comparisons:
        return "Nothing was compared."
    waiting = {each.candidate for each in report.comparisons if each.gate and each.gate.state == "undecided"}
    return f"The gate is undecided for {len(waiting)} of the benchmarks. Give it more time." if waiting else None


def main() -> int:
    folder = Path(tempfile.mkdtemp(prefix="infermeter-", dir=os.environ["RUNNER_TEMP"]))
    _append("GITHUB_OUTPUT", f"folder={folder}")
    try:
        status = subprocess.run([sys.executable, "-m", *_command(folder / "record.jsonl")], check=False).returncode
        doubt = _publish(folder / "record.jsonl")
    except UsageError as error:
        print("::error title=infermeter::" + " ".join(str(error).replace("%", "%25").splitlines()))
        status, doubt = 2, None
    if doubt:
        print(f"::warning title=infermeter::{doubt}")
    _append("GITHUB_OUTPUT", f"state={'failed' if status else 'undecided' if doubt else 'passed'}")
    return status


if __name__ == "__main__":
    sys.exit(main())
