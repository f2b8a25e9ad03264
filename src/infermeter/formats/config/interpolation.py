"""Merging configs and resolving `${...}` through OmegaConf. No resolver but the environment's is ever called."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from infermeter.errors import UsageError
from infermeter.formats.reading.values import as_object

_Config = dict[str, Any]
#: A few references can stand for billions of values, so each passes through this resolver, which charges for it.
_COUNTING_RESOLVER = "infermeter.counted"
#: No resolver has this name, so OmegaConf refuses a reference to it.
_REFUSED_RESOLVER = "infermeter.refused"
_MAX_RESOLVED_CHARACTERS = 100_000
#: A reference is charged this much on top of the text that it brings in.
_CHARACTERS_PER_REFERENCE = 50
_ENDLESS_MESSAGE = "An interpolation refers to itself, or grows without end. Check each ${...}."
#: This matches the start of a reference, with its resolver's name if it has one, or the end of one.
_REFERENCE_BOUNDARY = re.compile(r"\$\{(?:\s*(?P<resolver>[^:{}]+?)\s*:)?|\}:?")


def merge_configs(base: _Config, override: _Config) -> _Config:
    """Return two configs merged. References are hidden meanwhile, because merging into one would follow it."""
    hidden = _map_strings([base, override], lambda text: text.replace("$", "\0"))
    merged = _to_plain(lambda: OmegaConf.merge(*hidden))
    restored: _Config = _map_strings(merged, lambda text: text.replace("\0", "$"))
    return restored


def resolve_config(config: _Config) -> _Config:
    """Return the config with its references resolved.

    Of Hydra's own settings only `job.env_set` is resolved, because the rest may refer to things that only Hydra has.
    """
    _register_counting_resolver()
    hydra = config.get("hydra")
    job = as_object(hydra).get("job")
    to_resolve = {**config, "hydra": as_object(job).get("env_set")}
    resolved: _Config = _to_plain(lambda: DictConfig(_map_strings(to_resolve, _wrap_references)), resolve=True)
    variables = resolved.pop("hydra")
    if isinstance(hydra, dict):
        resolved["hydra"] = dict(hydra)
    if isinstance(job, dict):
        resolved["hydra"]["job"] = {**job, "env_set": variables}
    return resolved


def _register_counting_resolver() -> None:
    """Register, with a fresh budget, the resolver that returns its argument and charges for its length."""
    characters_left = _MAX_RESOLVED_CHARACTERS

    def charge(value: Any) -> Any:
        nonlocal characters_left
        if OmegaConf.is_config(value):
            value = OmegaConf.to_container(value, resolve=True)
        characters_left -= _CHARACTERS_PER_REFERENCE + len(str(value))
        if characters_left < 0:
            raise RecursionError(_ENDLESS_MESSAGE)
        return value

    with warnings.catch_warnings():  # this function's newer name is not in the release that Hydra asks for
        warnings.simplefilter("ignore")
        OmegaConf.register_new_resolver(_COUNTING_RESOLVER, charge, replace=True)


def _wrap_references(text: str) -> str:
    """Return the text with each reference wrapped in the counting resolver, and with only `oc.env` left callable."""
    depth = 0

    def rewrite(boundary: re.Match[str]) -> str:
        nonlocal depth
        if boundary[0].startswith("$"):
            depth += 1
            return "${" + _COUNTING_RESOLVER + ":${" + _allowed_resolver_prefix(boundary["resolver"])
        if depth == 0:
            return boundary[0]
        if boundary[0] == "}:" and depth > 1:
            raise UsageError(f"{text[:60]} picks a resolver by a reference. Write the value itself.")
        depth -= 1
        return "}" + boundary[0]

    return _REFERENCE_BOUNDARY.sub(rewrite, text)


def _allowed_resolver_prefix(resolver: str | None) -> str:
    """Return what replaces `resolver:` in a reference. Any but the environment's is refused, as it could run code."""
    if resolver is None:
        return ""
    if resolver in ("oc.env", "env"):  # the second is its older name
        return "oc.env:"
    return f"{_REFUSED_RESOLVER}:"


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Apply a function to each string in nested data. What OmegaConf cannot hold, such as a date, becomes text."""
    if isinstance(value, dict):
        return {str(key): _map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_strings(item, change) for item in value]
    if value is None or isinstance(value, (int, float)):
        return value
    return change(str(value))


def _to_plain(build: Callable[[], Any], resolve: bool = False) -> Any:
    """Build an OmegaConf config and return it as plain data. Raise `UsageError` if either step fails."""
    try:
        return OmegaConf.to_container(build(), resolve=resolve)
    except (OmegaConfBaseException, RecursionError, TypeError) as error:
        if re.search("[Rr]ecursi|parent node|without end", str(error)):
            raise UsageError(_ENDLESS_MESSAGE) from None
        first_line = str(error).partition("\n")[0]
        cause = first_line.rpartition("interpolation: ")[2].strip('"').rstrip(".")
        raise UsageError(f"The config cannot be put together: {cause}. Set that, or write the value itself.") from None
