"""The pass that compares answers. After the timing, each side in turn answers the same prompts in a new worker."""

from __future__ import annotations

import math
from contextlib import closing
from dataclasses import replace

from infermeter.core.analysis.comparable import flag_changing_question
from infermeter.core.analysis.real_inputs import Judging, safe_to_store
from infermeter.core.measuring.loop import Progress
from infermeter.core.measuring.workers import Failure
from infermeter.core.processes.pool import Pool
from infermeter.core.spec.case import DEFAULT_NEW_TOKENS, Case
from infermeter.core.spec.load import SAFE_STREAMS, length_range, searched_load_option
from infermeter.core.spec.record import Finding, UnderLoad
from infermeter.core.spec.settings import Rules
from infermeter.core.spec.trace import Trace
from infermeter.core.text.secrets import redact_text
from infermeter.errors import UsageError
from infermeter.workloads.serve.answers import built_in
from infermeter.workloads.serve.answers.asking import MAX_SECONDS, SHORT_ANSWER_TOKENS, Answered, Asker
from infermeter.workloads.serve.answers.evidence import AGAINST_BASELINE, UNDER_LOAD, Evidence, Pair, Verdict
from infermeter.workloads.serve.answers.loads import streams_to_check
from infermeter.workloads.serve.answers.messages import ListPrompts, Prompt, ScoreTexts
from infermeter.workloads.serve.answers.verdicts import judge_against_baseline, judge_under_load
from infermeter.workloads.serve.declaration import METRIC_ANSWER_TOKENS, WORKLOAD, is_checked_under_load

#: Without `--all-inputs`, this many prompts are asked. The user's metric moves in jumps, and needs more.
_MAX_PROMPTS = 48
_MAX_PROMPTS_FOR_A_METRIC = 400
_MAX_SECONDS_FOR_A_METRIC = 600.0
#: These options change only the timed requests. The prompts of this pass are sent as they are.
_TIMING_OPTIONS = ("prompt_tokens", "new_tokens", "shared_prefix", "batch", "top_k", "top_p", "temperature")


class AnswerPass:
    """Judges each candidate's answers against the baseline's, and each side's under load against its own alone."""

    def __init__(
        self, pool: Pool, cases: list[Case], traces: list[Trace], judging: Judging, alpha: float, progress: Progress
    ) -> None:
        """`alpha` is the chance with which each verdict may be wrong."""
        self._pool = pool
        self._sides = [(case, trace) for case, trace in zip(cases, traces) if not trace.error]
        self._judging = judging
        self._alpha = alpha
        self._progress = progress
        self._noun = "prompt"
        #: The baseline's answers, with those that it gave when asked again; or why there are none.
        self._reference: list[Answered] = []
        self._reference_repeats: list[Pair] = []
        self._why_no_reference = ""

    def run(self) -> None:
        """Ask each side that has something to be judged, and put the verdicts into its trace."""
        if any(trace.used.get("api") == "embeddings" for _, trace in self._sides):
            return
        if not any(case.workload == WORKLOAD.name for case, _ in self._sides):
            return
        has_candidates = any(not self._why_incomparable(case) for case, _ in self._sides[1:])
        for index, (case, trace) in enumerate(self._sides):
            is_reference = index == 0 and has_candidates
            is_compared = index > 0 and self._can_be_compared(case, trace)
            streams = streams_to_check(case, trace.blocks) if is_checked_under_load(case) else 1
            if is_reference or is_compared or streams > 1:
                self._ask_side(case, trace, is_reference, is_compared, streams)

    def _can_be_compared(self, case: Case, trace: Trace) -> bool:
        """Return whether a candidate's answers can be compared with the baseline's. If not, its trace says why."""
        difference = self._why_incomparable(case)
        if reason := difference or self._why_no_reference:
            message = f"Its answers were not compared: {reason}."
            trace.judged[AGAINST_BASELINE] = Verdict("unknown", message, is_same_question=not difference)
        return not reason

    def _why_incomparable(self, case: Case) -> str | None:
        """Return why a candidate was not asked the baseline's question, or None if it was."""
        baseline = self._sides[0][0]
        ignored = (*_TIMING_OPTIONS, "file", "revision", "task")
        if flag := flag_changing_question((baseline, baseline.given()), (case, case.given()), ignored):
            return f"the sides differ in {flag}"
        if baseline.workload == case.workload == WORKLOAD.name and baseline.api != case.api:
            return "the sides differ in --api"
        if baseline.random_weights or case.random_weights:
            return "random weights say nothing of how the trained model answers"
        return None

    def _ask_side(self, case: Case, trace: Trace, is_reference: bool, is_compared: bool, streams: int) -> None:
        """Do all that needs one side's worker. If that fails, each verdict that is still open is `unknown`."""
        try:
            with closing(Asker(self._pool, case, lambda share: self._progress("comparing answers", share))) as asker:
                if is_compared:
                    answered = asker.ask([prompt for prompt, _ in self._reference], self._max_seconds(case))
                    trace.judged[AGAINST_BASELINE] = self._judge_candidate(asker, answered)
                else:
                    answered = self._ask_first(asker, case, is_reference)
                alone = _without_failures(answered)
                repeats = asker.ask_again(alone) if is_reference or streams > 1 else []
                if is_reference:
                    self._reference, self._reference_repeats = alone, repeats
                if streams > 1:
                    trace.judged[UNDER_LOAD] = self._judge_load(asker, case, trace, alone, repeats, streams)
        except (Failure, UsageError) as error:
            cause = redact_text(str(error), self._judging.secrets).rstrip(".")
            if is_reference and not self._reference:
                self._why_no_reference = f"the baseline gave none ({cause})"
            reason = f"Its answers were not compared: {cause}."
            if is_compared:
                trace.judged.setdefault(AGAINST_BASELINE, Verdict("unknown", reason))
            if streams > 1:
                trace.judged[UNDER_LOAD] = UnderLoad(streams, "unknown", reason)

    def _served_case(self, case: Case) -> Case:
        """Return the case whose worker reads and scores prompts: this one, or else the first server's."""
        return next(each for each in (case, *(each for each, _ in self._sides)) if each.workload == WORKLOAD.name)

    def _max_seconds(self, case: Case) -> float:
        """Return after how long a side is given no further prompts."""
        if self._judging.sampling_settings.all_inputs:
            return math.inf
        return _MAX_SECONDS_FOR_A_METRIC if self._served_case(case).metric else MAX_SECONDS

    def _ask_first(self, asker: Asker, case: Case, is_reference: bool) -> list[Answered]:
        """Choose the prompts, and return a side's answers to as many of them as there is time for."""
        served = self._served_case(case)
        has_metric = is_reference and bool(served.metric)
        max_seconds = self._max_seconds(case)
        if not (served.data or served.prompts):
            self._noun = "built-in prompt"
            return self._ask_built_in(asker, served, max_seconds)
        prompts = self._pool.ask_untimed(served, ListPrompts)
        if not self._judging.sampling_settings.all_inputs:
            prompts = prompts[: _MAX_PROMPTS_FOR_A_METRIC if has_metric else _MAX_PROMPTS]
        is_scored = is_reference and any(prompt.label is not None for prompt in prompts)
        as_chats = any(trace.used.get("api") == "chat" for _, trace in self._sides)
        return asker.ask(_ready_to_send(prompts, _answer_tokens(served, has_metric, is_scored), as_chats), max_seconds)

    def _ask_built_in(self, asker: Asker, served: Case, max_seconds: float) -> list[Answered]:
        """Return a side's answers to the built-in prompts. They go as chats if it takes those, to try its template."""
        tokens = _answer_tokens(served, has_metric=False, is_scored=False)
        chats = _ready_to_send(built_in.PROMPTS, tokens, as_chats=True)
        takes_chats = served.api != "completions" and not asker.ask(chats[-1:])[0][1].fault
        return asker.ask(_ready_to_send(built_in.PROMPTS, tokens, takes_chats), max_seconds)

    def _judge_candidate(self, asker: Asker, answered: list[Answered]) -> Verdict:
        """Return the verdict on a candidate's answers to the prompts that the baseline has answered."""
        pairs = [Pair(prompt, ours, theirs) for (prompt, ours), (_, theirs) in zip(self._reference, answered)]
        evidence = Evidence(pairs, self._reference_repeats, self._noun)
        if evidence.has_probabilities:
            asker.continue_from_prefixes(evidence.answered)
        findings = []
        served = self._served_case(self._sides[0][0])
        if evidence.answered and (served.metric or any(pair.prompt.label is not None for pair in pairs)):
            try:
                evidence = self._with_text_scores(evidence, served)
            except Failure as failure:
                if served.metric:
                    raise
                findings.append(Finding("labels_unused", f"The references were not used: {failure}"))
        verdict = judge_against_baseline(evidence, self._judging.rules, self._alpha)
        quality = safe_to_store(verdict.quality, self._judging) if verdict.quality else None
        return replace(verdict, quality=quality, findings=[*verdict.findings, *findings])

    def _with_text_scores(self, evidence: Evidence, served: Case) -> Evidence:
        """Return the evidence with the scores of both sides' texts, by the user's metric or against the references."""
        pairs = evidence.answered
        baseline_texts = [pair.reference.text for pair in pairs]
        candidate_texts = [pair.other.text for pair in pairs]
        labels = [pair.prompt.label for pair in pairs]
        places = [pair.prompt.place for pair in pairs]
        scores = self._pool.ask_untimed(
            served, lambda task: ScoreTexts(task, baseline_texts, candidate_texts, labels, places)
        )
        return replace(evidence, text_scores=scores, metric_name=(served.metric or "").rpartition(":")[2])

    def _judge_load(
        self, asker: Asker, case: Case, trace: Trace, alone: list[Answered], repeats: list[Pair], streams: int
    ) -> UnderLoad:
        """Return the verdict on a side's answers under load. Where they break, a search learns how much they bear."""
        # With a metric, the user's limits are on that. Between sides, they are for what the sides differ in.
        limits_are_for_load = len(self._sides) == 1 and not case.metric
        rules = self._judging.rules if limits_are_for_load else Rules()

        def judge(streams: int) -> Verdict:
            evidence = Evidence(asker.ask_under_load(alone, streams), repeats, self._noun, "the server alone")
            return judge_under_load(evidence, rules, self._alpha)

        verdict = judge(streams)
        if verdict.correct == "no" and searched_load_option(case.given()):
            trace.facts[SAFE_STREAMS] = 1  # in case the worker fails meanwhile
            safe_streams = streams // 2
            while safe_streams > 1 and judge(safe_streams).correct != "yes":
                safe_streams //= 2
            trace.facts[SAFE_STREAMS] = safe_streams
        quality = safe_to_store(verdict.quality, self._judging) if verdict.quality else None
        return UnderLoad(streams, verdict.correct, verdict.reason, quality)


def _answer_tokens(case: Case, has_metric: bool, is_scored: bool) -> int:
    """Return the most tokens of an answer. Only a text that is scored needs more than a few."""
    _, asked_tokens = length_range(case.new_tokens or 0)
    if has_metric:
        return asked_tokens or METRIC_ANSWER_TOKENS
    if is_scored:
        return asked_tokens or DEFAULT_NEW_TOKENS
    return min(asked_tokens or SHORT_ANSWER_TOKENS, SHORT_ANSWER_TOKENS)


def _ready_to_send(prompts: list[Prompt], new_tokens: int, as_chats: bool) -> list[Prompt]:
    """Return the prompts with their answers' length. With `as_chats`, each plain one becomes a user's message."""
    ready = []
    for prompt in prompts:
        messages = prompt.messages or ([{"role": "user", "content": prompt.text}] if as_chats else None)
        ready.append(replace(prompt, messages=messages, new_tokens=new_tokens))
    return ready


def _without_failures(answered: list[Answered]) -> list[Answered]:
    """Return the prompts that got an answer, or raise `UsageError` if none did."""
    successes = [(prompt, answer) for prompt, answer in answered if not answer.fault]
    if not successes:
        raise UsageError(f"every request failed: {answered[0][1].fault.partition(':')[0]}")
    return successes
