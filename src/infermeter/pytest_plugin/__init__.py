"""The pytest plug-in's options. Every pytest run imports this file, so all else is loaded only under its flag."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pytest

#: Each is `--infermeter-NAME` on the command line, and `infermeter_NAME` among pytest's settings.
SETTINGS = {
    "fail_if_slower": ("PERCENT", "Fail if a test is surely slower by more than this."),
    "fail_if_worse": ("METRIC=PERCENT", "Fail if these metrics are surely worse, such as peak_memory=10%%,p99=20%%."),
    "fail_if_undecided": ("", "Fail if a gate neither passes nor trips."),
    "time": ("TIME", "Most time in timed calls, for each side of a test (default 1.5s)."),
    "margin": ("PERCENT", "Differences within this are the same. Default: the gate's threshold, or 2%%."),
    "confidence": ("PERCENT", "Confidence that every verdict of the suite is right (default 95%%)."),
    "timeout": ("TIME", "End a step of the measuring that takes longer (default 600s)."),
    "build": ("COMMAND", "Run this in a clean copy of each revision, to compile it."),
    "output": ("FILE", "Write the results here. The extension picks the format, such as .jsonl, .md or .html."),
}
_RIVALS = {"benchmark": "--benchmark-", "codspeed": "--codspeed"}
#: How the names of their flags end that take a value.
_WITH_VALUE = ("-time", "-rounds", "-timer", "-iterations", "-sort", "-by", "-columns", "-name", "-json", "-mode")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("infermeter", "comparing benchmarks with another revision")
    group.addoption("--infermeter-vs", metavar="REV", help="Measure each benchmark against this git revision.")
    for name, (metavar, help) in SETTINGS.items():
        flag = f"--infermeter-{name.replace('_', '-')}"
        if metavar:
            group.addoption(flag, help=help, metavar=metavar)
            parser.addini(f"infermeter_{name}", help.replace("%%", "%"))
        else:
            group.addoption(flag, help=help, action="store_true")
            parser.addini(f"infermeter_{name}", help, "bool")


def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    """Other plug-ins with a `benchmark` fixture stand back. The flags of one that is not installed are dropped."""
    if early_config.known_args_namespace.infermeter_vs is None:
        return
    for name, prefix in _RIVALS.items():
        if early_config.pluginmanager.has_plugin(name):
            early_config.pluginmanager.set_blocked(name)
        else:
            values = {at + 1 for at, each in enumerate(args) if each.startswith(prefix) and each.endswith(_WITH_VALUE)}
            args[:] = [each for at, each in enumerate(args) if not each.startswith(prefix) and at not in values]


def pytest_configure(config: pytest.Config) -> None:
    is_side = "INFERMETER_PYTEST_ARGUMENTS" in os.environ
    if config.getoption("infermeter_vs") is not None and not is_side:
        from infermeter.pytest_plugin.gate import Gate

        config.pluginmanager.register(Gate(config), "infermeter-gate")
