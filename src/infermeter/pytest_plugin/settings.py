"""Declares the plug-in's settings. Every pytest run imports this file, so it needs only the standard library."""

from __future__ import annotations

from typing import NamedTuple


class Setting(NamedTuple):
    """A setting that is `--infermeter-NAME` on the command line, and `infermeter_NAME` in pytest's configuration."""

    #: What its value is called in the help. It is empty for a flag that takes no value.
    metavar: str
    #: The help text, in which argparse needs `%%` for a percent sign.
    help: str


SETTINGS = {
    "fail_if_slower": Setting("PERCENT", "Fail if a test is surely slower by more than this."),
    "fail_if_worse": Setting(
        "METRIC=PERCENT", "Fail if these metrics are surely worse, such as peak_memory=10%%,p99=20%%."
    ),
    "fail_if_undecided": Setting("", "Fail if a gate neither passes nor trips."),
    "time": Setting("TIME", "Most time in timed calls, for each side of a test (default: by the call and its gate)."),
    "margin": Setting("PERCENT", "Differences within this are the same. Default: the gate's threshold, or 2%%."),
    "confidence": Setting("PERCENT", "Confidence that every verdict of the suite is right (default 95%%)."),
    "timeout": Setting("TIME", "End a step of the measuring that takes longer (default 600s)."),
    "build": Setting("COMMAND", "Run this in a clean copy of each revision, to compile it."),
    "output": Setting("FILE", "Write the results here. The extension picks the format, such as .jsonl, .md or .html."),
}
