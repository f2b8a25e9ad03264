"""Finds what else changed between two saved runs, and so might explain a difference."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

from infermeter.core.spec.record import Finding, Record, Result, flat_case
from infermeter.core.text.digits import option_value_text

_MAX_PACKAGES_LISTED = 8
_PACKAGE_PREFIX = "packages."


def setup_differences(
    base: Record, new: Record, pair: tuple[Result, Result], ignored_keys: set[str]
) -> Iterator[Finding]:
    """Yield findings on the options and the environment that changed from one saved run to the other.

    `pair` is a case that both runs have, and `ignored_keys` are the case keys that matching passed over.
    """
    base_result, new_result = pair
    if base_result.status == new_result.status:  # a case that failed early never learnt its defaults
        base_options = _only_keys(flat_case(base_result.case), ignored_keys)
        new_options = _only_keys(flat_case(new_result.case), ignored_keys)
        if changes := _describe_changes(base_options, new_options):
            yield Finding("options_differ", f"Options changed: {'; '.join(changes)}.")

    base_environment, new_environment = _flat_environment(base, base_result), _flat_environment(new, new_result)
    # Each tool records other facts, so between two tools only those that both record are compared.
    if (base_result.source or {}).get("format") != (new_result.source or {}).get("format"):
        base_environment = _only_keys(base_environment, new_environment)
        new_environment = _only_keys(new_environment, base_environment)
    if changes := _describe_environment_changes(base_environment, new_environment):
        yield Finding("environment_differ", f"Environment changed: {'; '.join(changes)}.")


def _only_keys(values: dict[str, Any], keys: Collection[str]) -> dict[str, Any]:
    """Return the items of `values` whose keys are among `keys`."""
    return {key: value for key, value in values.items() if key in keys}


def _flat_environment(record: Record, result: Result) -> dict[str, Any]:
    """Return the environment that a result was measured in, with dotted keys such as `packages.torch`."""
    run_environment = next((run.environment for run in record.runs if run.id == result.run), record.environment)
    return flat_case({**run_environment, **(result.environment or {})})


def _describe_environment_changes(base: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Return a phrase for each change between two environments. Packages that only one has are listed together."""
    unshared_packages = {key for key in base.keys() ^ new.keys() if key.startswith(_PACKAGE_PREFIX)}
    changes = _describe_changes(base, new, skipped=unshared_packages)
    for role, environment in (("base", base), ("new", new)):
        packages = [key.removeprefix(_PACKAGE_PREFIX) for key in environment if key in unshared_packages]
        if not packages:
            continue
        listing = ", ".join(packages[:_MAX_PACKAGES_LISTED])
        if len(packages) > _MAX_PACKAGES_LISTED:
            listing += f" and {len(packages) - _MAX_PACKAGES_LISTED} more"
        changes.append(f"only {role} has {listing}")
    return changes


def _describe_changes(base: dict[str, Any], new: dict[str, Any], skipped: Collection[str] = ()) -> list[str]:
    """Return a phrase such as `threads 2 -> 4` for each key whose value differs between two mappings."""
    return [
        f"{key} {option_value_text(base.get(key))} -> {option_value_text(new.get(key))}"
        for key in {**base, **new}
        if key not in skipped and base.get(key) != new.get(key)
    ]
