"""Weighs all the evidence on a side's answers: failures, log-probabilities, texts, references and the user's metric."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from infermeter.core.analysis.correctness import decide_by_quality
from infermeter.core.analysis.quality import quality_of
from infermeter.core.analysis.scores import Scores
from infermeter.core.spec.quality import OWN
from infermeter.core.spec.record import Finding, Quality
from infermeter.core.spec.settings import Rules
from infermeter.core.text.digits import count_of, number
from infermeter.workloads.serve.answers.by_probabilities import judge_probabilities
from infermeter.workloads.serve.answers.by_texts import judge_texts
from infermeter.workloads.serve.answers.evidence import Evidence, Pair, Verdict

#: If more than this share of the requests got no answer, the rest may not be typical.
_MAX_UNANSWERED_SHARE = 0.2
_MIN_PROMPTS_COUNTED_APART = 2
_MIN_ABORTS = 2
#: Over this mean KL divergence, two sides' answers have little to do with each other, whatever a metric makes of them.
_UNRELATED_DIVERGENCE = 1.0
_OTHER_TOKENIZER = "tokenizers_differ"


def judge_against_baseline(evidence: Evidence, rules: Rules, alpha: float) -> Verdict:
    """Return whether a candidate gives the baseline's answers. `alpha` is the chance that this may be wrong."""
    failed = [pair for pair in evidence.pairs if pair.other.fault and not pair.other.may_pass]
    if failed and evidence.answered:
        counts = f"{len(failed)} of {count_of(len(evidence.pairs), evidence.noun)}"
        return Verdict("no", f"It fails on {counts} that the baseline answers, first on {failed[0].prompt.place}.")
    if not evidence.answered:
        return _unanswered(evidence)
    findings = list(_prompt_count_findings(evidence.answered))
    has_other_tokenizer = any(finding.code == _OTHER_TOKENIZER for finding in findings)
    verdict = _judge_answers(evidence, rules, alpha)
    if evidence.text_scores:
        verdict = _with_text_scores(verdict, evidence, rules, alpha, has_other_tokenizer)
    verdict = _unless_requests_failed(verdict, evidence)
    return replace(verdict, findings=[*findings, *verdict.findings])


def judge_under_load(evidence: Evidence, rules: Rules, alpha: float) -> Verdict:
    """Return whether a side's answers under load are those that it gives alone."""
    aborted_count = sum(pair.other.was_aborted for pair in evidence.pairs)
    if aborted_count >= _MIN_ABORTS:
        return Verdict("no", f"It aborted {aborted_count} of {count_of(len(evidence.pairs), 'request')}.")
    if not evidence.answered:
        return _unanswered(evidence)
    return _unless_requests_failed(_judge_answers(evidence, rules, alpha), evidence)


def _judge_answers(evidence: Evidence, rules: Rules, alpha: float) -> Verdict:
    """Judge by log-probabilities where both sides give them, and else by the texts."""
    return judge_probabilities(evidence, rules, alpha) if evidence.has_probabilities else judge_texts(evidence, alpha)


def _unanswered(evidence: Evidence) -> Verdict:
    """Return the verdict on a side of whose requests too many failed."""
    faults = [pair.other.fault for pair in evidence.pairs if pair.other.fault]
    counts = f"{len(faults)} of {count_of(len(evidence.pairs), 'request')}"
    # The rest of a fault is in the server's words, which may quote the prompt.
    return Verdict("unknown", f"{counts} for its answers failed ({faults[0].partition(':')[0]}). See its log.")


def _unless_requests_failed(verdict: Verdict, evidence: Evidence) -> Verdict:
    """Return the verdict, or `unknown` in place of a `yes` if a request failed or was aborted, or many were refused."""
    if verdict.correct != "yes":
        return verdict
    if aborted_count := sum(pair.other.was_aborted for pair in evidence.pairs):
        counts = f"{aborted_count} of {count_of(len(evidence.pairs), 'request')}"
        return replace(verdict, correct="unknown", reason=f"It aborted {counts}, though the others agree. See its log.")
    has_failed = any(pair.other.fault and not pair.other.may_pass for pair in evidence.pairs)
    is_typical = len(evidence.answered) >= (1 - _MAX_UNANSWERED_SHARE) * len(evidence.pairs)
    return verdict if is_typical and not has_failed else _unanswered(evidence)


def _prompt_count_findings(pairs: list[Pair]) -> Iterator[Finding]:
    """Yield a finding if the sides count the tokens of the same prompts apart.

    A template adds the same number of tokens to all prompts of one form. A tokenizer's effect depends on the text.
    """
    gaps_by_form: dict[tuple[str, ...], set[int]] = {}
    gaps = []
    for pair in pairs:
        if pair.reference.prompt_tokens and pair.other.prompt_tokens:
            gaps.append(pair.other.prompt_tokens - pair.reference.prompt_tokens)
            form = tuple(message["role"] for message in pair.prompt.messages or ())
            gaps_by_form.setdefault(form, set()).add(gaps[-1])
    if sum(map(bool, gaps)) < _MIN_PROMPTS_COUNTED_APART:
        return
    gap = max(gaps, key=gaps.count) or max(gaps, key=abs)
    amount = f"{count_of(abs(gap), 'token')} {'more' if gap > 0 else 'fewer'}"
    # A template may join its own text to the prompt's first or last token, which moves a count by one at each end.
    is_uneven = any(max(each) - min(each) > 2 or (0 in each and len(each) > 1) for each in gaps_by_form.values())
    if is_uneven:
        message = "The sides split the same prompts into other tokens. If they are one model, check their tokenizers."
        yield Finding(_OTHER_TOKENIZER, message)
    elif any(pair.prompt.messages for pair in pairs):
        message = f"The candidate makes {amount} of a prompt than the baseline. Check that their chat templates agree."
        yield Finding("templates_differ", message)
    else:
        message = f"The candidate makes {amount} of a prompt than the baseline. Check the special tokens that they add."
        yield Finding("templates_differ", message)


def _with_text_scores(
    verdict: Verdict, evidence: Evidence, rules: Rules, alpha: float, has_other_tokenizer: bool
) -> Verdict:
    """Return the verdict as the scores of the texts revise it.

    The user's metric decides. References decide where probabilities cannot be compared, and can otherwise only reject.
    """
    scores_decide = bool(evidence.metric_name) or has_other_tokenizer or not evidence.has_probabilities
    scores = _text_scores(evidence, alpha)
    quality, findings = quality_of(scores, Rules(max_drop=rules.max_drop) if scores_decide else Rules())
    if evidence.metric_name and quality:
        quality = _doubted_if_constant(quality, scores)
    elif evidence.metric_name:
        return Verdict("unknown", findings[0].message, findings=findings)
    elif not quality or quality.measure != "chrf" or quality.doubt:  # the references do not fit these answers
        return verdict

    details = {**(verdict.quality.details or {} if verdict.quality else {}), **(quality.details or {})}
    correct, reason = decide_by_quality(quality)
    if correct == "yes" and "kl" in details and not has_other_tokenizer:
        divergence = details["kl"]["candidate"]
        reason = f"{reason.rstrip('.')}, at a KL divergence of {number(divergence, 2)}."
        if divergence > _UNRELATED_DIVERGENCE:
            doubt = f"a KL divergence of {number(divergence, 2)} says that its answers are quite other ones. Read them"
            quality = replace(quality, doubt=doubt, worst=[])
            if verdict.quality:
                quality = replace(quality, worst=verdict.quality.worst, worse_inputs=verdict.quality.worse_inputs)
            correct, reason = decide_by_quality(quality)
    if verdict.quality and verdict.quality.fault:  # no mean score excuses broken answers
        scores_decide = False
    settles_more = evidence.metric_name or has_other_tokenizer or verdict.correct == "unknown"
    if (scores_decide and settles_more) or (correct == "no" and verdict.correct != "no" and not rules.limits_quality):
        noise_floor = verdict.quality.noise_floor if verdict.quality else None
        return Verdict(correct, reason, replace(quality, details=details, noise_floor=noise_floor))
    return replace(verdict, quality=replace(verdict.quality, details=details)) if verdict.quality else verdict


def _text_scores(evidence: Evidence, alpha: float) -> Scores:
    """Return the scores of the texts, each with its prompt and its answers to show."""
    answered = evidence.text_scores
    assert answered
    pairs = evidence.answered
    scores = Scores(alpha=alpha, own_name=evidence.metric_name, has_set_metric=answered.has_set_metric)
    scores.add(replace(row, shown=pairs[int(row.shown["number"])].shown()) for row in answered.scored)
    scores.set_scores = answered.set_scores
    scores.available = scores.inputs
    return scores


def _doubted_if_constant(quality: Quality, scores: Scores) -> Quality:
    """Return the verdict of the user's metric, with a doubt if both sides score 0 throughout, as cut answers may."""
    if scores.has_set_metric:
        scores_nothing = not quality.baseline and not quality.candidate
    else:
        scores_nothing = not any(baseline or candidate for baseline, candidate, _ in scores.per_input(OWN))
    if not scores_nothing:
        return quality
    return replace(quality, doubt=f"{quality.metric} is 0 for every answer. Check it, or give more --new-tokens")
