"""The strategy of `bisect`: compare the two ends, halve the range, and confirm the suspect against its parent."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Literal

from infermeter.core.spec import registry
from infermeter.core.spec.record import Bisection, Comparison, GateState
from infermeter.core.spec.settings import Rules
from infermeter.core.text.digits import percent
from infermeter.errors import UsageError
from infermeter.search.bisection.report import short_hash
from infermeter.search.bisection.steps import Steps

#: The two ends and the confirmation have these shares of the error rate, and the halving steps share the rest.
ENDS_ERROR_SHARE = 0.25
_CONFIRMATION_ERROR_SHARE = 0.25


class Bisector:
    """Finds the commit that made a case worse. `subjects` holds each commit after `good`, oldest first."""

    def __init__(self, steps: Steps, good: str, subjects: dict[str, str], rules: Rules) -> None:
        self._steps = steps
        self._subjects = subjects
        self._rules = rules
        self._commits = [good, *subjects]
        #: The comparison with the good end of each commit that a halving step measured, by its index.
        self._against_good: dict[int, Comparison] = {}

    def run(self) -> Bisection:
        """Search, and return the culprit or why there is none. Raise `UsageError` if the ends cannot be compared."""
        gated = self._compare_ends()
        ends = _first_in_state(gated, "tripped")
        if not ends:
            return self._no_difference(_first_in_state(gated, "undecided") or gated[0])
        assert ends.gate
        # With the threshold halfway between the ends, a commit on either side of one jump is plain to see.
        halfway = math.sqrt(ends.ratio) - 1
        last_good, first_bad = self._narrow(ends.metric, halfway)
        # A jump counts if it passes the user's threshold, or half of the whole change.
        return self._confirm(last_good, first_bad, ends, min_jump=min(ends.gate.threshold, halfway))

    def _compare_ends(self) -> list[Comparison]:
        """Return the gated comparisons of the bad end with the good end. Raise `UsageError` if there are none."""
        rules = self._rules
        thresholds = [rules.fail_if_slower or 0.0, *dict(rules.fail_if_worse).values()]
        rules = replace(rules, margin=max(rules.margin, *thresholds))
        gated = self._steps.compare(self._commits[0], self._commits[-1], rules, ENDS_ERROR_SHARE)
        if self._steps.failures:
            commit, reason = next(iter(self._steps.failures.items()))
            raise UsageError(f"The case fails at {short_hash(commit)}, one of the two ends: {reason}")
        if not gated:
            raise UsageError("The gated metric is not measured for this case. Gate another.")
        return gated

    def _no_difference(self, ends: Comparison) -> Bisection:
        """Return the answer for a bad end that is not surely worse than the good end."""
        assert ends.gate
        claim = f"more than {percent(ends.gate.threshold)} worse than the good end ({ends.sentence})"
        if ends.gate.state == "passed":
            return self._answer("none", ends, f"No culprit: the bad end is not {claim}.")
        message = f"Undecided: the bad end may or may not be {claim}. Give a longer --time, or a lower threshold."
        return self._answer("undecided", ends, message)

    def _narrow(self, metric: str, threshold: float) -> tuple[int, int]:
        """Return the indices of the last good commit and of the first bad one. Any between them cannot be measured."""
        commits, failures = self._commits, self._steps.failures
        last_good, first_bad = 0, len(commits) - 1
        step_count = max(1, math.ceil(math.log2(first_bad)))
        error_share = (1 - ENDS_ERROR_SHARE - _CONFIRMATION_ERROR_SHARE) / step_count
        rules = self._rules_gating(metric, threshold)
        while True:
            untested = [index for index in range(last_good + 1, first_bad) if commits[index] not in failures]
            if not untested:
                return last_good, first_bad
            middle = untested[len(untested) // 2]
            gated = self._steps.compare(commits[0], commits[middle], rules, error_share)
            if not gated:
                failures.setdefault(commits[middle], "the good end failed beside it")
                continue
            self._against_good[middle] = gated[0]
            # An undecided step goes by its estimate. If that is wrong, the confirmation fails.
            if gated[0].ratio > 1 + threshold:
                first_bad = middle
            else:
                last_good = middle

    def _confirm(self, last_good: int, first_bad: int, ends: Comparison, min_jump: float) -> Bisection:
        """Compare the first bad commit with the last good one, and return the answer that follows."""
        commits = self._commits
        suspects = commits[last_good + 1 : first_bad + 1]
        rules = self._rules_gating(ends.metric, min_jump)
        gated = self._steps.compare(commits[last_good], commits[first_bad], rules, _CONFIRMATION_ERROR_SHARE)
        jump = gated[0] if gated else None
        total = f"From end to end: {ends.sentence}."
        if jump and _gate_state(jump) == "tripped":
            return self._blame(suspects, jump, total)
        if jump and _gate_state(jump) == "passed" and (span := self._gradual_span(ends, min_jump)):
            message = f"It crept up over {len(span)} commits, {_commit_range(span)}, with no single culprit. {total}"
            return self._answer("gradual", ends, message, span)
        evidence = jump.sentence if jump else "it failed"
        message = (
            f"Undecided: the search led to {_commit_range(suspects)}, which its parent did not confirm ({evidence}). "
            f"{total} Give a longer --time."
        )
        return self._answer("undecided", ends, message, suspects)

    def _blame(self, suspects: list[str], jump: Comparison, total: str) -> Bisection:
        """Return the answer for a confirmed jump. It names a culprit only if there is a single suspect."""
        if len(suspects) > 1:
            message = (
                f"It is one of {len(suspects)} commits, as the case fails at those before the last: "
                f"{_commit_range(suspects)} ({jump.sentence})."
            )
            return self._answer("undecided", jump, message, suspects)
        (culprit,) = suspects
        name = f'{short_hash(culprit)} "{self._subjects[culprit]}"'
        message = f"The culprit is {name}: {jump.sentence}, against its parent. {total}"
        return replace(self._answer("culprit", jump, message), culprit=culprit)

    def _gradual_span(self, ends: Comparison, min_jump: float) -> list[str]:
        """Return the commits over which the metric grew, or none unless some commit lies surely between the ends."""
        lows = {index: comparison.low or 0.0 for index, comparison in self._against_good.items()}
        highs = {index: comparison.high or math.inf for index, comparison in self._against_good.items()}
        if not any(lows[index] > 1 and highs[index] < (ends.low or 0.0) for index in lows):
            return []
        slack = 1 + min_jump / 2
        like_good_end = [index for index, high in highs.items() if high < slack]
        start = max(like_good_end, default=0)
        like_bad_end = [index for index, low in lows.items() if index > start and low * slack > ends.ratio]
        end = min(like_bad_end, default=len(self._commits) - 1)
        return self._commits[start + 1 : end + 1]

    def _rules_gating(self, metric: str, threshold: float) -> Rules:
        """Return the user's rules with a gate on this one metric in place of theirs."""
        return replace(self._rules, fail_if_slower=None, fail_if_worse=((metric, threshold),), margin=threshold)

    def _answer(
        self,
        verdict: Literal["culprit", "none", "gradual", "undecided"],
        evidence: Comparison,
        sentence: str,
        suspects: list[str] | None = None,
    ) -> Bisection:
        """Return a bisection without a culprit, with the ratio of `evidence` and the commits that had to be skipped."""
        if evidence.metric != "latency":
            sentence += f" The metric is {registry.metric(evidence.metric).label}."
        return Bisection(
            culprit=None,
            ratio=evidence.ratio,
            low=evidence.low,
            high=evidence.high,
            verdict=verdict,
            sentence=sentence,
            metric=evidence.metric,
            suspects=suspects or [],
            skipped=[commit for commit in self._commits if commit in self._steps.failures],
        )


def _gate_state(comparison: Comparison) -> GateState | None:
    """Return the state of a comparison's gate, or None if it has no gate."""
    return comparison.gate.state if comparison.gate else None


def _first_in_state(comparisons: list[Comparison], state: GateState) -> Comparison | None:
    """Return the first comparison whose gate is in this state, or None."""
    return next((comparison for comparison in comparisons if _gate_state(comparison) == state), None)


def _commit_range(commits: list[str]) -> str:
    """Return consecutive commits as `FIRST to LAST`, or a single commit by itself."""
    first, last = short_hash(commits[0]), short_hash(commits[-1])
    return first if first == last else f"{first} to {last}"
