"""The strategy of `tune`: screen the candidates, judge the leaders, adjust them, race the best, and confirm one.

"Faster" stands for "better in what the goal counts" throughout, which may also be throughput or memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import count, groupby

from infermeter.core.processes.process import PAST_DEADLINE
from infermeter.core.spec import registry
from infermeter.core.spec.record import Result
from infermeter.report.ranking import as_clause
from infermeter.search.tuning.budget import EXPECTED_WINNER_RATIO, Budget
from infermeter.search.tuning.float_layers import float_layer_sets
from infermeter.search.tuning.outcome import Outcome
from infermeter.search.tuning.report import in_words, times_better
from infermeter.search.tuning.screening import describe_broken_limit, have_different_inputs, screen_correctness
from infermeter.search.tuning.space import Proposal, Space
from infermeter.search.tuning.steps import Steps
from infermeter.search.tuning.trials import EXACTLY_ONE, Trial, multiply_ratios

#: A simpler candidate wins if it is within this share of the fastest.
_TIE_MARGIN = 0.03
#: Candidates within this share of the leader get their settings tried, and enter the race.
_CLOSE_MARGIN = 0.15
_MAX_ADJUSTED_CANDIDATES = 2
_MAX_RACED_RIVALS = 3
#: This many leaders may fail the confirming run in turn, even once the budget is spent.
_MIN_CONFIRMATION_ATTEMPTS = 3
#: A quantised candidate is repaired if it loses under this many times the allowed quality, and is this many times as
#: fast as the leader.
_MAX_REPAIRABLE_DROP = 8.0
_MIN_SPEEDUP_TO_REPAIR = 1.15
#: Each lossy candidate that is judged may use this share of the error rate that is still unspent.
_JUDGING_ERROR_SHARE = 0.8
#: A candidate at full precision is not expected to lie near the limit, and takes nothing from the others.
_LOSSLESS_ERROR_SHARE = 0.5
#: The share of the budget that screening leaves for the settings and the race, once it has found something.
_SETTINGS_BUDGET_SHARE = 0.2
_CALLS_TO_PACE_THE_DATA = 15
#: A candidate that builds within the first of these times is tried even if little is expected of it.
_QUICK_BUILD_SECONDS = 10.0
_SLOW_BUILD_SECONDS = 20.0


class Tuner:
    """Decides what to measure next, from what the earlier steps showed and from the time that is left."""

    def __init__(self, space: Space, steps: Steps, budget: Budget, log: Callable[[str], None]) -> None:
        self._space = space
        self._steps = steps
        self._budget = budget
        self._log = log
        self._goal = space.situation.goal
        self.baseline = Trial({}, "right")
        self.trials = [self.baseline]
        #: The candidates that may be as fast as the winner.
        self.ties: list[Trial] = []
        #: The run that the answer rests on.
        self.confirmation: Outcome | None = None
        #: The candidate that the runtimes and precisions are applied to, and screened beside.
        self._start = self.baseline
        self._unspent_error_share = 1.0

    def run(self, baseline_result: Result) -> Trial:
        """Search, and return the winner. That is the baseline if nothing is both surely faster and still right."""
        self.baseline.result = baseline_result
        self._budget.note_baseline(baseline_result)
        if self._budget.is_tight:  # one call may have had a long input, or met a burst of noise
            self._budget.note_baseline(self._steps.try_baseline(_CALLS_TO_PACE_THE_DATA))
        self._budget.make_room_for_data(self._log)
        self._check_baseline_limits(baseline_result)
        self._screen(self.baseline, self._space.listed_proposals())
        self._start = self._try_batching(self._judged_leader())
        proposals = self._space.runtime_proposals(self._start.point)
        self._try_runtimes([proposal for proposal in proposals if not proposal.is_long_build])
        self._repair_quantization()  # a compiler may take all the time that is left
        self._try_runtimes([proposal for proposal in proposals if proposal.is_long_build])
        for trial in self._trials_to_adjust():
            self._adjust_settings(trial)
        return self._confirmed_winner()

    def leader(self) -> Trial:
        """Return the fastest candidate that is known to be right, or the baseline if there is none."""
        correct_trials = [trial for trial in self._contenders() if trial.quality_source.state == "right"]
        return correct_trials[0] if correct_trials else self.baseline

    def untried_changes(self, winner: Trial) -> list[str]:
        """Return the candidates that there was no time to measure, or to judge though they look faster."""
        is_budget_spent = self._spare_seconds() <= 0
        changes = []
        for trial in self.trials:
            awaits_judging = trial.may_win and trial.quality_source.state == "unjudged"
            looks_faster = trial.ratio.value * (1 + _TIE_MARGIN) < winner.ratio.value
            if trial.is_untried or (is_budget_spent and awaits_judging and looks_faster):
                changes.append(trial.change)
        return changes

    def _contenders(self) -> list[Trial]:
        """Return the candidates that may still win, the fastest first."""
        return sorted((trial for trial in self.trials if trial.may_win), key=lambda trial: trial.ratio.value)

    def _spare_seconds(self, reserved_share: float = 0.0) -> float:
        """Return the time that can be spent before the confirming run, less a further share of the budget."""
        ratios = [trial.ratio.value for trial in self._contenders() if trial is not self.baseline]
        return self._budget.spare_seconds(min(ratios, default=EXPECTED_WINNER_RATIO), reserved_share)

    # Screening

    def _try_batching(self, leader: Trial) -> Trial:
        """Screen the leader in batches, where the goal calls for that, and return the trial to go on from."""
        batched_point = self._space.with_batching(leader.point)
        if batched_point == leader.point:
            return leader
        self._screen(leader, [Proposal(batched_point)], is_setting=True)
        batched = self.trials[-1]
        return batched if batched.may_win else leader

    def _try_runtimes(self, proposals: list[Proposal]) -> None:
        """Screen these runtimes and precisions in turn, unless earlier results leave one no hope."""
        if self._space.request.sampling_settings.cluster:
            # The quick builds run side by side, and their results decide which slow ones are worth it.
            by_speed = groupby(proposals, lambda proposal: proposal.build_seconds > _SLOW_BUILD_SECONDS)
            waves = [list(wave) for _, wave in by_speed]
        else:
            waves = [[proposal] for proposal in proposals]
        for wave in waves:
            checked = [replace(proposal, obstacle=self._reason_to_skip(proposal)) for proposal in wave]
            self._screen(self._start, checked)

    def _reason_to_skip(self, proposal: Proposal) -> str:
        """Return why a proposal cannot be tried or is not worth its build time, or else an empty text."""
        if proposal.obstacle:
            return proposal.obstacle
        if proposal.build_seconds <= _QUICK_BUILD_SECONDS:
            return ""
        cannot_be_judged = self._space.is_lossy(proposal.point) and not self._space.situation.has_data
        if cannot_be_judged and proposal.build_seconds > _SLOW_BUILD_SECONDS:
            return "it cannot win without --data"
        best_case_ratio = self._best_comparable_ratio(proposal) / proposal.max_speedup
        # Judging takes long, so first see whether any candidate could be ahead at all.
        may_be_beaten = any(trial.ratio.value < best_case_ratio for trial in self._contenders())
        if may_be_beaten and self._judged_leader().ratio.value < best_case_ratio:
            return "it takes long to build, and could hardly win"
        return ""

    def _best_comparable_ratio(self, proposal: Proposal) -> float:
        """Return the ratio that a proposal's largest speed-up starts from, or 1 if there is nothing to go by.

        That is the better of the fastest full-precision contender, and the same options on the baseline's runtime.
        """
        if not self._start.may_win:
            return 1.0
        without_runtime = {axis: value for axis, value in proposal.point.items() if axis != ("runtime", None)}
        comparable = [trial for trial in self._contenders() if not trial.is_lossy or trial.point == without_runtime]
        return min((trial.ratio.value for trial in comparable), default=1.0)

    def _screen(self, reference: Trial, proposals: Sequence[Proposal], is_setting: bool = False) -> list[Trial]:
        """Measure the proposals that are new beside the reference, add them to the trials, and return those measured.

        `is_setting` says that they only adjust the reference.
        """
        known_changes = {trial.change for trial in self.trials}
        proposals = [proposal for proposal in proposals if proposal.change not in known_changes]
        if not proposals:
            return []
        waves = [proposals] if self._space.request.sampling_settings.cluster else [[proposal] for proposal in proposals]
        measured = []
        for wave in waves:
            for proposal, outcome in self._measure_wave(reference, wave, is_setting):
                trial = self._screened_trial(proposal, reference, outcome, is_setting)
                self.trials.append(trial)
                measured.append(trial)
                description = self._describe(trial)
                self._log(f"{description}: {trial.reason}" if trial.reason else description)
        return measured

    def _measure_wave(self, reference: Trial, wave: list[Proposal], is_setting: bool) -> list[tuple[Proposal, Outcome]]:
        """Screen proposals in one step. Those with an obstacle or too long a build become skipped trials instead."""
        has_faster_candidate = any(trial.ratio.value * (1 + _CLOSE_MARGIN) < 1 for trial in self._contenders())
        saves_for_settings = has_faster_candidate and not is_setting
        spare_seconds = self._spare_seconds(_SETTINGS_BUDGET_SHARE if saves_for_settings else 0.0)
        feasible = []
        for proposal in wave:
            if proposal.obstacle:
                self.trials.append(Trial(proposal.point, "skipped", proposal.obstacle))
            elif proposal.build_seconds >= spare_seconds:
                self.trials.append(Trial(proposal.point, "skipped", PAST_DEADLINE, is_untried=True))
            else:
                feasible.append(proposal)
        self._steps.progress_note = f"Best so far: {self._describe(self.leader())}"
        if not feasible:
            return []
        outcomes = self._steps.screen(reference.point, [proposal.point for proposal in feasible], spare_seconds)
        return list(zip(feasible, outcomes))

    def _screened_trial(self, proposal: Proposal, reference: Trial, outcome: Outcome, is_setting: bool) -> Trial:
        """Return a proposal's trial, with the ratio and the state that its screening gives it."""
        trial = Trial(proposal.point, "right", result=outcome.candidate, is_lossy=self._space.is_lossy(proposal.point))
        ratio = outcome.ratio(self._goal)
        if not ratio:
            trial.fail(replace(outcome, failure=outcome.failure or f"its {self._goal} could not be measured"))
            return trial
        assert outcome.reference and outcome.candidate
        trial.ratio = multiply_ratios(reference.ratio, ratio)
        screen_correctness(self._space, trial, reference, outcome, self.trials, is_setting)
        if trial.may_win and (broken_limit := describe_broken_limit(self._space, outcome.candidate)):
            trial.set_state("over_limit", broken_limit)
        if reference is self.baseline:
            self._check_baseline_limits(outcome.reference)
            self._budget.note_baseline(outcome.reference)
        return trial

    def _check_baseline_limits(self, result: Result) -> None:
        """Set the baseline's state by whether its latest result keeps to `--limit`."""
        broken_limit = describe_broken_limit(self._space, result)
        self.baseline.set_state("over_limit" if broken_limit else "right", broken_limit)

    def _describe(self, trial: Trial) -> str:
        """Return a candidate in words, with its speed-up if it has been measured."""
        name = in_words(trial.change)
        if not trial.point or trial.failed_or_skipped:
            return name
        return f"{name}, about {times_better(trial.ratio.value, self._goal)}"

    # Judging and repairing quality

    def _judged_leader(self) -> Trial:
        """Judge the fastest candidates in turn until one is right or time runs out, and return the leader.

        Judging takes long, so only a candidate that would lead is judged. The first is judged whatever the time.
        """
        while contenders := self._contenders():
            fastest = contenders[0].quality_source
            is_out_of_time = self._budget.longest_judging_seconds > 0 and self._spare_seconds() <= 0
            if fastest.state != "unjudged" or is_out_of_time:
                break
            self._judge(fastest)
        return self.leader()

    def _judge(self, trial: Trial) -> None:
        """Judge a candidate's quality on the real inputs, and set its state."""
        seconds_left_before = self._budget.seconds_left
        self._steps.progress_note = f"Judging {in_words(trial.change)}"
        trial.take_verdict(self._steps.judge(trial.point, self._error_share(trial)))
        # A candidate that is surely lost had next to no chance of being kept, so its share is free again.
        if trial.is_lossy and trial.state == "lost":
            self._unspent_error_share += self._error_share(trial)
        kept_answers = trial.quality.inputs if trial.quality and self._steps.keeps_answers else 0
        self._budget.note_judging(seconds_left_before - self._budget.seconds_left, kept_answers)
        self._log(f"{in_words(trial.change)}: {as_clause(trial.correct_reason) or trial.reason}")

    def _error_share(self, trial: Trial) -> float:
        """Return a candidate's share of the error rate. A lossy one takes it when it is first judged.

        The fastest is judged first, and so gets the most. A setting has the share of the candidate that it adjusts.
        """
        source = trial.quality_source
        if not source.is_lossy:
            return _LOSSLESS_ERROR_SHARE
        if source.error_share is None:
            source.error_share = _JUDGING_ERROR_SHARE * self._unspent_error_share
            self._unspent_error_share -= source.error_share
        return source.error_share

    def _repair_quantization(self) -> None:
        """Try the fastest quantised candidate that narrowly failed again, with a few of its layers in float."""
        leader_ratio = self._judged_leader().ratio.value
        repairable = [trial for trial in self.trials if self._is_worth_repair(trial, leader_ratio)]
        spare_seconds = self._spare_seconds(_SETTINGS_BUDGET_SHARE)
        if not repairable or spare_seconds <= 2 * self._budget.longest_judging_seconds:
            return
        quantized = _fastest(repairable)
        layers = self._steps.measure_layers(quantized.point, spare_seconds)
        quantized.is_untried = layers is None
        for layer_paths in float_layer_sets(layers or []):
            proposal = self._space.with_float_layers(quantized.point, layer_paths)
            if not proposal:
                continue
            measured = self._screen(self._start, [proposal])
            if not measured or measured[0].ratio.value >= leader_ratio:  # more layers in float would be slower still
                return
            if self._judged_leader() is measured[0]:
                return

    def _is_worth_repair(self, trial: Trial, leader_ratio: float) -> bool:
        """Return whether a quantised candidate is clearly faster than the leader, and fails only narrowly."""
        if trial.state not in ("lost", "open") or not trial.quality or not self._space.case(trial.point).quantize:
            return False
        runtime = registry.runtime(self._space.runtime(trial.point))
        if not runtime.layer_tap:  # nothing can show which layers lose the quality
            return False
        fails_narrowly = 0 < trial.quality.drop < _MAX_REPAIRABLE_DROP * (trial.quality.limit or 0.0)
        return fails_narrowly and trial.ratio.value * _MIN_SPEEDUP_TO_REPAIR < leader_ratio

    # Adjusting settings

    def _trials_to_adjust(self) -> list[Trial]:
        """Return the few candidates close to the leader whose settings are tried, those known to be right first."""
        max_ratio = self._judged_leader().ratio.value * (1 + _CLOSE_MARGIN)
        close_trials = [trial for trial in self._contenders() if trial.ratio.value <= max_ratio]
        close_trials.sort(key=lambda trial: trial.state != "right")
        return close_trials[:_MAX_ADJUSTED_CANDIDATES]

    def _adjust_settings(self, trial: Trial) -> None:
        """Try the values of one setting after another on a candidate, each time going on from the fastest so far."""
        best = trial
        for propose_values in self._space.settings():
            variants = self._screen(best, propose_values(best.point), is_setting=True)
            best = _fastest([best, *(variant for variant in variants if variant.may_win)])

    # Racing and confirming

    def _pick_finalist(self) -> Trial:
        """Race the best candidates, and return the simplest of those about as fast as the fastest. Set the ties."""
        leader = self._judged_leader()
        rivals = self._rivals_of(leader)
        self._race(leader, rivals)
        racers = [leader, *rivals]
        max_ratio = _fastest(racers).ratio.value * (1 + _TIE_MARGIN)
        about_as_fast = [trial for trial in racers if trial.ratio.value <= max_ratio]
        finalist = min(about_as_fast, key=lambda trial: trial.complexity)
        self.ties = []
        for trial in racers:
            # The rivals' intervals are relative to the leader, so the leader's own ratio counts as exact.
            best_case_ratio = trial.ratio.value if trial is leader else (trial.ratio.low or 0.0)
            if trial is not finalist and best_case_ratio <= finalist.ratio.value * (1 + _TIE_MARGIN):
                self.ties.append(trial)
        return finalist

    def _rivals_of(self, leader: Trial) -> list[Trial]:
        """Return the fastest few correct candidates that are close to the leader, or whose interval reaches it."""
        rivals = []
        for trial in self._contenders():
            if trial is leader or trial.quality_source.state != "right":
                continue
            best_case_ratio = min(trial.ratio.value / (1 + _CLOSE_MARGIN), trial.ratio.low or 0.0)
            if best_case_ratio <= leader.ratio.value:
                rivals.append(trial)
        return rivals[:_MAX_RACED_RIVALS]

    def _race(self, leader: Trial, rivals: list[Trial]) -> None:
        """Measure the rivals beside the leader, if there is time, and replace their ratios with the sharper ones."""
        rivals = [trial for trial in rivals if trial is not self.baseline]
        if not rivals or leader is self.baseline or self._spare_seconds() <= 0:
            return
        outcomes = self._steps.race(leader.point, [trial.point for trial in rivals], self._spare_seconds())
        exact_leader_ratio = replace(EXACTLY_ONE, value=leader.ratio.value)
        for trial, outcome in zip(rivals, outcomes):
            if ratio := outcome.ratio(self._goal):
                trial.ratio = multiply_ratios(exact_leader_ratio, ratio)

    def _confirmed_winner(self) -> Trial:
        """Measure the finalist afresh, as a search flatters whatever it picks, and return the winner.

        Another candidate gets a turn only if the finalist shows a fault of its own, and never because it was too slow.
        """
        for attempt in count():
            finalist = self._pick_finalist()
            if finalist is self.baseline:
                break
            if attempt >= _MIN_CONFIRMATION_ATTEMPTS and self._budget.seconds_left <= 0:
                finalist.is_untried = True
                break
            if self._confirm(finalist):
                return self._finalist_or_baseline(finalist)
        self.ties = [trial for trial in self.ties if trial.may_win]
        return self.baseline

    def _confirm(self, trial: Trial) -> bool:
        """Compare a candidate with the baseline in full, and return whether it showed no fault."""
        self._steps.progress_note = f"Confirming {in_words(trial.change)}"
        timing_seconds = self._budget.seconds_left - self._budget.seconds_to_confirm_quality(trial.ratio.value)
        outcome = self._steps.confirm(trial.point, self._error_share(trial), timing_seconds)
        self.confirmation = outcome
        # Without real inputs, outputs cannot be compared across batch sizes. The screening's verdict then stands.
        is_comparable = self._space.situation.has_data or not have_different_inputs(trial.point, {})
        if is_comparable or not outcome.comparisons:
            trial.take_verdict(outcome)
        if not trial.may_win:
            return False
        ratio = outcome.ratio(self._goal)
        if not ratio:
            trial.fail(replace(outcome, failure=f"its {self._goal} could not be measured"))
            return False

        assert outcome.reference and outcome.candidate
        trial.ratio = ratio
        trial.result = outcome.candidate
        self.baseline.result = outcome.reference
        if broken_limit := describe_broken_limit(self._space, outcome.candidate):
            trial.set_state("over_limit", broken_limit)
            return False
        self._check_baseline_limits(outcome.reference)
        if self._goal == "latency" and outcome.comparisons["mean_latency"].verdict == "slower":
            trial.set_state("stalls", "some of its calls stall, so that it is slower in total")
            return False
        return True

    def _finalist_or_baseline(self, finalist: Trial) -> Trial:
        """Return the confirmed finalist if it is surely faster or the baseline breaks a limit, else the baseline."""
        ratio = finalist.ratio
        is_surely_faster = (ratio.high or math.inf) < 1 and ratio.value < 1 - self._space.request.rules.margin
        if is_surely_faster or not self.baseline.may_win:
            return finalist
        may_be_as_fast = (ratio.low or 0.0) <= 1
        self.ties = [finalist] if may_be_as_fast else []
        if ratio.value < 1 - _CLOSE_MARGIN:
            finalist.reason = "the final run was too noisy to show it. Give a longer --time"
        return self.baseline


def _fastest(trials: Iterable[Trial]) -> Trial:
    """Return the trial with the lowest ratio, or the first of several."""
    return min(trials, key=lambda trial: trial.ratio.value)
