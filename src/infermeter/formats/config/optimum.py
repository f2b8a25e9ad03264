"""An optimum-benchmark config as one case of ours, with each key honoured, noted or refused."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from infermeter.errors import UsageError, suggestion
from infermeter.formats.config.documents import Entry
from infermeter.formats.config.optimum_keys import KEYS, Config, NoEffect, Options, Refused, generation

_MAPPINGS = ("_kwargs", "_shapes", "_config", "_options", "_arguments")
# What release 0.0.1 called them.
_RENAMED = {
    "experiment_name": "name",
    **{name: f"backend.{name}" for name in ("model", "device", "task", "library", "hub_kwargs")},
    "backend.bettertransformer": "backend.to_bettertransformer",
    "backend.amp_autocast": "backend.autocast_enabled",
    "backend.amp_dtype": "backend.autocast_dtype",
    "backend.peft_strategy": "backend.peft_type",
    "backend.quantization_strategy": "backend.quantization_scheme",
    "scenario.benchmark_duration": "scenario.duration",
}
_DEFAULTS = {"backend.name": "pytorch", "backend.seed": 42, "scenario.name": "inference", "launcher.name": "process"}
_BRANCHES = ("backend", "scenario", "launcher", "hydra", "hydra.job")


def _keys(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        key = "scenario" if f"{prefix}{name}" == "benchmark" else f"{prefix}{name}"
        if key in _BRANCHES and isinstance(value, dict):
            yield from _keys(value, f"{key}.")
        elif key.startswith("hydra.") and key not in KEYS:
            yield "hydra.*", value
        elif value not in (None, {}, []):
            yield _RENAMED.get(key, key), value


def entry(tree: dict[str, Any], path: Path, notes: list[str]) -> Entry:
    given = dict(_keys(tree))
    config = Config({**_DEFAULTS, **given})
    options: Options = {"batch": 2, **(generation(None, config) if config.generates and not config.arguments else {})}
    refused, idle = [], []
    for key, value in sorted(config.values.items(), key=lambda pair: [*KEYS, pair[0]].index(pair[0])):
        try:
            if key not in KEYS:
                near = suggestion(key, KEYS)
                raise Refused(f"it is not known here{'. ' + near[:-1] if near.endswith('?') else ''}")
            for name, each in KEYS[key].apply(value, config).items():
                both = isinstance(each, dict) and isinstance(options.get(name), dict)
                options[name] = {**options[name], **each} if both else each
            if key.endswith(_MAPPINGS) and not isinstance(value, dict):
                raise Refused("it must hold names and values")
        except Refused as reason:
            refused.append(f"{key} ({reason})")
        except NoEffect:
            idle.append(key)
    if refused:
        raise UsageError(f"{path} has keys that cannot be honoured: {'; '.join(refused)}. Remove them, or give ~KEY.")
    if not isinstance(config["backend.model"], str):
        raise UsageError(f"{path} names no model. Add backend.model=NAME.")
    notes += [f"These keys of {path} have no effect here: {', '.join(idle)}."] * bool(idle)
    if not config["backend.task"] and not config.generates and not options.get("train"):
        notes.append(
            "backend.task is not set, so one forward call is timed. For a generation, add backend.task=text-generation."
        )
    options = {name: each for name, each in options.items() if each not in (None, {}) and each is not False}
    return Entry(str(config["name"] or config["backend.model"]), config.command, config["backend.model"], options)
