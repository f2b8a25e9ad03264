"""Each side gets the options that apply to it. One that reaches no side is refused."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from infermeter.core.planning.request import Point, spelt
from infermeter.core.spec import applicability, registry
from infermeter.core.spec.case import Case
from infermeter.errors import UsageError
from infermeter.sources.declarations import LIVE


def settle(
    groups: list[list[Case]], changes: Sequence[Point], live: Collection[str]
) -> tuple[list[list[Case]], tuple[str, ...]]:
    """The same cases, each with its parts and without others' options; and notes on options without effect."""
    settled: list[list[Case]] = []
    reached, refusals, ignored = set[str](), dict[str, str](), dict[str, str]()
    for cases in groups:
        settled.append([])
        for case, change in zip(cases, ({}, *changes)):
            source = LIVE if case.model in live else registry.source_of(case)
            case = applicability.with_its_parts(case, source)
            foreign, active = applicability.foreign(case, source), applicability.in_effect(case)
            for name in (name for name in foreign if name in active):
                if any(name == changed for changed, _ in change):
                    raise UsageError(foreign[name])
                if name in source.ignores:
                    ignored[name] = f"{registry.flag(name)} has no effect on {case.model}, and is left out."
                else:
                    refusals.setdefault(name, foreign[name])
            reached.update(active.keys() - foreign.keys())
            settled[-1].append(applicability.without(case, *foreign))
            applicability.check_together(settled[-1][-1])
    for name in (name for name in refusals if name not in reached):
        raise UsageError(refusals[name])
    return settled, tuple(note for name, note in ignored.items() if name not in reached)


def also_changed(baseline: Case, candidate: Case, change: Point) -> list[str]:
    """The differences in arithmetic or in the question that `change` does not name."""
    ours, theirs = map(applicability.in_effect, (baseline, candidate))
    words = []
    for name in (name for name in {**ours, **theirs} if (name in ours) != (name in theirs)):
        option, value = registry.options()[name], {**ours, **theirs}[name]
        if (option.precision or "question" in option.changes) and all(name != changed for changed, _ in change):
            pairs = value if isinstance(value, dict) else {None: value}
            point: Point = {(name, key): each for key, each in pairs.items()}
            words.append(f"{'with' if name in theirs else 'without'} {spelt(point).removesuffix('=true')}")
    return words
