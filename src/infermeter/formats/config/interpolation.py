"""Merging and `${...}`, through OmegaConf. No resolver but the environment's is ever called."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from infermeter.errors import UsageError

_Tree = dict[str, Any]
_COUNTED = "infermeter.counted"
# A few references can stand for billions of values, so each is charged for what it brings in.
_MOST_CHARACTERS, _A_REFERENCE = 100_000, 50
_ENDLESS = "An interpolation refers to itself, or grows without end. Check each ${...}."


def _texts(value: Any, change: Callable[[str], str]) -> Any:
    """Also as the plain types that OmegaConf holds: YAML has dates too."""
    if isinstance(value, dict):
        return {str(key): _texts(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [_texts(each, change) for each in value]
    return value if value is None or isinstance(value, (int, float)) else change(str(value))


def _plain(make: Callable[[], Any], resolve: bool = False) -> Any:
    try:
        return OmegaConf.to_container(make(), resolve=resolve)
    except (OmegaConfBaseException, RecursionError, TypeError) as error:
        cause = str(error).partition("\n")[0].rpartition("interpolation: ")[2].strip('"').rstrip(".")
        if re.search("[Rr]ecursi|parent node|without end", str(error)):
            raise UsageError(_ENDLESS) from None
        raise UsageError(f"The config cannot be put together: {cause}. Set that, or write the value itself.") from None


def merged(earlier: _Tree, later: _Tree) -> _Tree:
    """References are hidden meanwhile, as merging into one would follow it."""
    hidden = _texts([earlier, later], lambda text: text.replace("$", "\0"))
    found: _Tree = _texts(_plain(lambda: OmegaConf.merge(*hidden)), lambda text: text.replace("\0", "$"))
    return found


def _counted(text: str) -> str:
    """With each reference passed through our own resolver. That of the environment has an older name too."""
    depth = 0

    def wrap(found: re.Match[str]) -> str:
        nonlocal depth
        if found[0][0] == "}":
            if found[0] == "}:" and depth > 1:
                raise UsageError(f"{text[:60]} picks a resolver by a reference. Write the value itself.")
            closes, depth = depth > 0, max(0, depth - 1)
            return "}" * closes + found[0]
        depth += 1
        if found[1] not in (None, "env", "oc.env"):  # a program may have registered one that runs code
            return "${" + _COUNTED + ":${infermeter.refused:"
        return "${" + _COUNTED + ":${" + ("oc.env:" if found[1] else "")

    return re.sub(r"\$\{(?:\s*([^:{}]+?)\s*:)?|\}:?", wrap, text)


def resolved(config: _Tree) -> _Tree:
    """Of Hydra's own settings only the environment matters here. The rest may refer to things that only Hydra has."""
    left = _MOST_CHARACTERS

    def count(value: Any) -> Any:
        nonlocal left
        value = OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
        if (left := left - _A_REFERENCE - len(str(value))) < 0:
            raise RecursionError(_ENDLESS)
        return value

    with warnings.catch_warnings():  # its newer name is not in the release that Hydra asks for
        warnings.simplefilter("ignore")
        OmegaConf.register_new_resolver(_COUNTED, count, replace=True)
    hydra = config.get("hydra")
    job = hydra.get("job") if isinstance(hydra, dict) else None
    wanted = {**config, "hydra": job.get("env_set") if isinstance(job, dict) else None}
    found: _Tree = _plain(lambda: DictConfig(_texts(wanted, _counted)), resolve=True)
    variables = found.pop("hydra")
    if isinstance(hydra, dict):
        found["hydra"] = {**hydra, **({"job": {**job, "env_set": variables}} if isinstance(job, dict) else {})}
    return found
