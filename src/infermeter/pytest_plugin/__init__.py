"""The pytest plug-in's entry point. Every pytest run imports it, so the rest is loaded only under its flag."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from infermeter.pytest_plugin.settings import SETTINGS

if TYPE_CHECKING:
    import pytest

#: The other plug-ins that have a `benchmark` fixture, each with how its flags begin.
_OTHER_PLUGINS = {"benchmark": "--benchmark-", "codspeed": "--codspeed"}
#: Those of their flags that end like this take a value.
_VALUE_FLAG_SUFFIXES = (
    "-time", "-rounds", "-timer", "-iterations", "-sort", "-by", "-columns", "-name", "-json", "-mode",
)  # fmt: skip


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add `--infermeter-vs`, and each setting both as a flag and as a key of pytest's configuration."""
    group = parser.getgroup("infermeter", "comparing benchmarks with another revision")
    group.addoption("--infermeter-vs", metavar="REV", help="Measure each benchmark against this git revision.")
    for name, setting in SETTINGS.items():
        flag = f"--infermeter-{name.replace('_', '-')}"
        if setting.metavar:
            group.addoption(flag, help=setting.help, metavar=setting.metavar)
            parser.addini(f"infermeter_{name}", setting.help.replace("%%", "%"))
        else:
            group.addoption(flag, help=setting.help, action="store_true")
            parser.addini(f"infermeter_{name}", setting.help, "bool")


def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    """Under `--infermeter-vs`, block the other benchmark plug-ins, and drop the flags of any that is not installed."""
    if early_config.known_args_namespace.infermeter_vs is None:
        return
    for name, flag_prefix in _OTHER_PLUGINS.items():
        if early_config.pluginmanager.has_plugin(name):
            early_config.pluginmanager.set_blocked(name)
        else:
            args[:] = _without_flags(args, flag_prefix)


def _without_flags(words: list[str], flag_prefix: str) -> list[str]:
    """Return a command line without the flags that begin with this prefix, and without their values."""
    kept_words = []
    is_flag_value = False
    for word in words:
        is_flag = word.startswith(flag_prefix)
        if not is_flag and not is_flag_value:
            kept_words.append(word)
        is_flag_value = is_flag and word.endswith(_VALUE_FLAG_SUFFIXES)
    return kept_words


def pytest_configure(config: pytest.Config) -> None:
    """Under `--infermeter-vs`, register the gate, unless this pytest runs inside one of the gate's own workers."""
    # This is `suite.ARGUMENTS_VARIABLE`, which is spelt out so that an ordinary run need not import that module.
    is_worker = "INFERMETER_PYTEST_ARGUMENTS" in os.environ
    if config.getoption("infermeter_vs") is not None and not is_worker:
        from infermeter.pytest_plugin.gate import GatePlugin

        config.pluginmanager.register(GatePlugin(config), "infermeter-gate")
