"""Translating an optimum-benchmark config into one entry of ours. Each key is honoured, noted or refused."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from infermeter.errors import UsageError, suggestion
from infermeter.formats.config.documents import Entry, merge_options
from infermeter.formats.config.optimum_keys import KEYS
from infermeter.formats.config.optimum_options import FlatConfig, NoEffect, Options, Refused, generation_options

#: A key that ends in one of these must hold a dict.
_MAPPING_SUFFIXES = ("_kwargs", "_shapes", "_config", "_options", "_arguments")
#: This gives the present name for each key of release 0.0.1.
_LEGACY_KEYS = {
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
#: These are flattened into dotted keys. Any other dict is one key's value.
_SECTIONS = ("backend", "scenario", "launcher", "hydra", "hydra.job")


def to_entry(tree: dict[str, Any], path: Path, notes: list[str]) -> Entry:
    """Return the entry that measures what a resolved config describes, and append remarks for the user to `notes`."""
    config = FlatConfig({**_DEFAULTS, **dict(_dotted_items(tree))})
    options, keys_without_effect = _translate(config, path)
    model = config["backend.model"]
    if not isinstance(model, str):
        raise UsageError(f"{path} names no model. Add backend.model=NAME.")
    if keys_without_effect:
        notes.append(f"These keys of {path} have no effect here: {', '.join(keys_without_effect)}.")
    if not config["backend.task"] and not config.generates and not options.get("train"):
        notes.append(
            "backend.task is not set, so one forward call is timed. For a generation, add backend.task=text-generation."
        )
    set_options = {name: value for name, value in options.items() if value not in (None, {}) and value is not False}
    return Entry(str(config["name"] or model), config.command, model, set_options)


def _dotted_items(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each key that is set, under its name in `KEYS`, with its value."""
    for name, value in tree.items():
        key = f"{prefix}{name}"
        if key == "benchmark":  # the scenario's older name
            key = "scenario"
        if key in _SECTIONS and isinstance(value, dict):
            yield from _dotted_items(value, f"{key}.")
        elif key.startswith("hydra.") and key not in KEYS:
            yield "hydra.*", value
        elif value not in (None, {}, []):
            yield _LEGACY_KEYS.get(key, key), value


def _translate(config: FlatConfig, path: Path) -> tuple[Options, list[str]]:
    """Return a config's options, and its keys that have no effect. Raise `UsageError` naming each key that is refused.

    Keys are applied in the order of `KEYS`, so a later one there overrides the options of an earlier one.
    """
    options: Options = {"batch": 2}
    if config.generates and not config.generate_arguments:
        options.update(generation_options(None, config))
    known_keys = [key for key in KEYS if key in config.values]
    unknown_keys = [key for key in config.values if key not in KEYS]
    refusals = []
    keys_without_effect = []
    for key in known_keys + unknown_keys:
        try:
            options = merge_options(options, _key_options(key, config))
        except Refused as reason:
            refusals.append(f"{key} ({reason})")
        except NoEffect:
            keys_without_effect.append(key)
    if refusals:
        raise UsageError(f"{path} has keys that cannot be honoured: {'; '.join(refusals)}. Remove them, or give ~KEY.")
    return options, keys_without_effect


def _key_options(key: str, config: FlatConfig) -> Options:
    """Return the options that one key stands for, or raise `Refused` or `NoEffect`."""
    if key not in KEYS:
        hint = suggestion(key, KEYS)
        if hint.endswith("?"):  # a near name is worth giving, but not a list of all
            raise Refused(f"it is not known here. {hint[:-1]}")
        raise Refused("it is not known here")
    options = KEYS[key].translate(config[key], config)
    if key.endswith(_MAPPING_SUFFIXES) and not isinstance(config[key], dict):
        raise Refused("it must hold names and values")
    return options
