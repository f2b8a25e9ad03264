"""Finding the commit that made a case slower or larger. Every step is a paired comparison of two revisions."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

from infermeter.core.analysis.series import is_time
from infermeter.core.planning.plan import make_plan
from infermeter.core.processes.checkout import commit_of, commits_between, repository
from infermeter.core.processes.environments import model_folder
from infermeter.core.processes.pool import Pool, open_pool
from infermeter.core.running.execution import Delivery, Execution, execute, execution_for
from infermeter.core.running.journal import Journal
from infermeter.core.spec import registry
from infermeter.core.spec.gates import threshold_of
from infermeter.core.spec.record import Bisection, Comparison, Gate, Record, Result
from infermeter.core.spec.settings import Rules, SamplingSettings
from infermeter.core.text.digits import percent, quantity
from infermeter.errors import UsageError

_DEFAULT_GATE = "5%"
# The two ends and the confirmation have a quarter of the error rate each, and the steps share the rest.
_ENDS = _CONFIRMATION = 0.25
# A timeout proves a slowdown only if the other commit stays this many times below it, beyond the gate's threshold.
_TIMEOUT_HEADROOM = 2.0
_UNTIMED_PHASES = ("build", "download")


def search(model: str, options: Mapping[str, Any], good: str, bad: str, delivery: Delivery) -> Execution:
    if options.get("git") or options.get("vs"):
        raise UsageError(
            "bisect picks the revisions to compare by itself. Give --good and --bad, and no --git or --vs."
        )
    gate = {} if options.get("fail_if_slower") or options.get("fail_if_worse") else {"fail_if_slower": _DEFAULT_GATE}
    options = {**options, **gate, "allow_different_outputs": True}
    plan = make_plan(model, {**options, "git": [good]}, [{"git": [bad]}])
    if plan.groups[1:]:
        raise UsageError("bisect follows one case, and a list makes several. Give each option one value.")
    tree = repository([model_folder(plan.groups[0].cases[0])])
    first, last = commit_of(tree, good), commit_of(tree, bad)
    if not (subjects := commits_between(tree, first, last)):
        raise UsageError(f"--good {good} is not an ancestor of --bad {bad}. Give the older revision as --good.")
    plan = replace(make_plan(model, {**options, "git": first}, [{"git": last}]), error_share=_ENDS)
    done = execution_for(plan, delivery)
    with open_pool(plan.effort.timeout, delivery.verbose) as pool:
        steps = _Steps(model, options, replace(delivery, output=done.journal, format="jsonl"), pool, done)
        try:
            found = _Search(steps, first, subjects, plan.rules).run()
        except KeyboardInterrupt as interrupt:
            done.interrupt = interrupt
            return done
    done.record.bisections.append(found := replace(found, runs=[run.id for run in done.record.runs]))
    with closing(Journal(done.journal)) as journal:
        journal.open()
        journal.append(Record(bisections=[found]))
    return done


class _Steps:
    """Measures pairs of commits, and keeps all that was measured."""

    def __init__(self, model: str, options: Mapping[str, Any], delivery: Delivery, pool: Pool, done: Execution) -> None:
        self._model, self._options, self._delivery, self._pool, self._done = model, options, delivery, pool, done
        #: Commit to why it failed.
        self.failures: dict[str, str] = {}
        #: The latest commit that was measured as worse (True) and as not worse (False).
        self._bounds: dict[bool, str] = {}

    def compare(self, before: str, after: str, rules: Rules, share: float) -> list[Comparison]:
        """Return the comparisons that have a gate. There are none if a side failed, unless it was too slow."""
        self._pool.environments.keep_checkouts([before, after, *self._bounds.values()])
        gated = self._measure(before, after, rules, share)
        if gated and gated[0].gate:
            self._bounds[gated[0].ratio > 1 + gated[0].gate.threshold] = after
        return gated

    def _measure(self, before: str, after: str, rules: Rules, share: float) -> list[Comparison]:
        plan = make_plan(self._model, {**self._options, "git": before}, [{"git": after}])
        try:
            step = execute(replace(plan, rules=rules, error_share=share), self._delivery, pool=self._pool)
        except UsageError as error:  # the case cannot even be set up there
            if not self._done.record.results:
                raise UsageError(f"The case fails at one of the two ends: {error}") from None
            self.failures[after] = str(error)
            return []
        self._done.add(step)
        baseline, candidate = (result for result in step.record.results if not result.parent)
        if timeout := _timeout_as_slowdown(baseline, candidate, rules):
            return [timeout]
        failed = (each for each in step.record.results if each.error)
        self.failures.update({(before, after)[each.side or 0]: each.error.message for each in failed if each.error})
        return [each for each in step.record.comparisons if each.gate]


def _timeout_as_slowdown(baseline: Result, candidate: Result, rules: Rules) -> Comparison | None:
    """Return a tripped comparison if the candidate timed out where the baseline was far from doing so.

    Its ratio is a lower bound: the timeout over the longest that any step of the baseline took.
    """
    error = candidate.error
    if baseline.error or not error or error.kind != "timeout" or error.phase in _UNTIMED_PHASES:
        return None
    gated = (name for name in ("latency", *dict(rules.fail_if_worse)) if threshold_of(name, rules) is not None)
    metric = next(filter(is_time, gated), None)
    if metric is None:  # a timeout says nothing of memory or energy
        return None
    threshold = threshold_of(metric, rules) or 0.0
    # A resumed step may have had another timeout than this run.
    timeout = (candidate.asked or {}).get("settings", {}).get("timeout", SamplingSettings().timeout)
    longest = max(figure.max or figure.value or 0.0 for figure in baseline.metrics.values() if figure.unit == "s")
    ratio = timeout / longest
    if ratio <= _TIMEOUT_HEADROOM * (1 + threshold):
        return None
    sentence = f"timed out after {timeout:g} s, in place of at most {quantity(longest, 's', 2)}"
    gate = Gate(threshold, "tripped")
    return Comparison(baseline.id, candidate.id, {}, metric, ratio, ratio, None, "slower", sentence=sentence, gate=gate)


class _Search:
    def __init__(self, steps: _Steps, good: str, subjects: dict[str, str], rules: Rules) -> None:
        self._steps, self._subjects, self._rules = steps, subjects, rules
        self._commits = [good, *subjects]
        #: Each commit that was measured against the good end.
        self._seen: dict[str, Comparison] = {}

    def run(self) -> Bisection:
        good, bad, rules = self._commits[0], self._commits[-1], self._rules
        thresholds = [share for share in (rules.fail_if_slower, *dict(rules.fail_if_worse).values()) if share]
        gated = self._steps.compare(good, bad, replace(rules, margin=max(rules.margin, *thresholds, 0)), _ENDS)
        for end in self._steps.failures:
            raise UsageError(f"The case fails at {end[:10]}, one of the two ends: {self._steps.failures[end]}")
        if not gated:
            raise UsageError("The gated metric is not measured for this case. Gate another.")
        ends = next((each for each in gated if _state(each) == "tripped"), None)
        if not ends:
            return self._no_difference(next((each for each in gated if _state(each) == "undecided"), gated[0]))
        # Halfway between the ends, a commit on either side of one jump is plain to see.
        halfway = math.sqrt(ends.ratio) - 1
        self._rules = replace(rules, fail_if_slower=None, fail_if_worse=((ends.metric, halfway),), margin=halfway)
        return self._confirmed(*self._narrowed(), ends)

    def _no_difference(self, ends: Comparison) -> Bisection:
        assert ends.gate
        limit = f"{percent(ends.gate.threshold)} worse than the good end"
        if _state(ends) == "passed":
            return self._found("none", ends, f"No culprit: the bad end is not more than {limit} ({ends.sentence}).")
        message = f"Undecided: the bad end may or may not be more than {limit} ({ends.sentence})."
        return self._found("undecided", ends, f"{message} Give a longer --time, or a lower threshold.")

    def _narrowed(self) -> tuple[int, int]:
        """The places of the last commit that is good and the first that is bad. Any between them fail."""
        commits, low, high = self._commits, 0, len(self._commits) - 1
        share = (1 - _ENDS - _CONFIRMATION) / max(1, math.ceil(math.log2(high)))
        while left := [at for at in range(low + 1, high) if commits[at] not in self._steps.failures]:
            at = left[len(left) // 2]
            found = self._steps.compare(commits[0], commits[at], self._rules, share)
            if not found:
                self._steps.failures.setdefault(commits[at], "the good end failed beside it")
                continue
            # An open step goes by its estimate. If that is wrong, the confirmation fails.
            self._seen[commits[at]] = found[0]
            low, high = (low, at) if found[0].ratio > 1 + self._rules.fail_if_worse[0][1] else (at, high)
        return low, high

    def _confirmed(self, low: int, high: int, ends: Comparison) -> Bisection:
        commits, suspects = self._commits, self._commits[low + 1 : high + 1]
        assert ends.gate
        # A jump counts if it passes the user's threshold, or half of the whole change.
        least = min(ends.gate.threshold, self._rules.fail_if_worse[0][1])
        rules = replace(self._rules, fail_if_worse=((ends.metric, least),), margin=least)
        jump = next(iter(self._steps.compare(commits[low], commits[high], rules, _CONFIRMATION)), None)
        whole = f"From end to end: {ends.sentence}."
        if jump and _state(jump) == "tripped" and suspects[1:]:
            message = f"It is one of {len(suspects)} commits, as the case fails at those before the last: "
            return self._found("undecided", jump, f"{message}{self._span(suspects)} ({jump.sentence}).", suspects)
        if jump and _state(jump) == "tripped":
            named = f'{commits[high][:10]} "{self._subjects[commits[high]]}"'
            found = self._found(
                "culprit", jump, f"The culprit is {named}: {jump.sentence}, against its parent. {whole}"
            )
            return replace(found, culprit=commits[high])
        if jump and _state(jump) == "passed" and (span := self._creep(ends, least)):
            message = f"It crept up over {len(span)} commits, {self._span(span)}, with no single culprit."
            return self._found("gradual", ends, f"{message} {whole}", span)
        told = jump.sentence if jump else "it failed"
        message = f"Undecided: the search led to {self._span(suspects)}, which its parent did not confirm ({told})."
        return self._found("undecided", ends, f"{message} {whole} Give a longer --time.", suspects)

    def _creep(self, ends: Comparison, least: float) -> list[str]:
        """The commits over which it grew, if any commit lies surely between the two ends."""
        seen = [
            (self._commits.index(commit), each.low or 0, each.high or math.inf) for commit, each in self._seen.items()
        ]
        if not any(low > 1 and high < (ends.low or 0) for _, low, high in seen):
            return []
        slack = 1 + least / 2
        start = max((at for at, _, high in seen if high < slack), default=0)
        end = min((at for at, low, _ in seen if at > start and low * slack > ends.ratio), default=len(self._subjects))
        return self._commits[start + 1 : end + 1]

    @staticmethod
    def _span(commits: list[str]) -> str:
        return " to ".join(dict.fromkeys(commit[:10] for commit in (commits[0], commits[-1])))

    def _found(self, verdict: Any, each: Comparison, sentence: str, suspects: list[str] | None = None) -> Bisection:
        label = "" if each.metric == "latency" else f" The metric is {registry.metric(each.metric).label}."
        skipped = [commit for commit in self._commits if commit in self._steps.failures]
        return Bisection(
            None, each.ratio, each.low, each.high, verdict, sentence + label, each.metric, suspects or [], skipped
        )


def _state(comparison: Comparison) -> str:
    return comparison.gate.state if comparison.gate else ""
