"""Lists the user's prompts, and scores two sides' texts by their references or by the user's `--metric`."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Answered, Scored
from infermeter.core.spec.quality import OWN
from infermeter.errors import Unsupported, install_line
from infermeter.workloads.interface import Job
from infermeter.workloads.serve.answers.messages import Prompt, ScoreTexts
from infermeter.workloads.serve.worker.texts import Text, texts_of


def list_prompts(case: Case) -> list[Prompt]:
    """Return each distinct prompt of the case's file, in the order of their random sample."""
    prompts = {str([text.prompt, text.turns]): _as_prompt(text) for text in texts_of(case)}
    return list(prompts.values())


def _as_prompt(text: Text) -> Prompt:
    """Return a text as a prompt. A conversation is asked at its last turn."""
    messages = text.turns[-1] if text.turns else None
    return Prompt(text.place, text.prompt, messages, text.tools, text.label)


def score_texts(job: Job, request: ScoreTexts) -> Answered:
    """Return the scores of each pair of texts. Their `shown` holds only the pair's `number` in the request."""
    if job.case.metric:
        return _score_by_metric(job, job.case.metric, request)
    if not find_spec("sacrebleu"):
        raise Unsupported(f"scoring against references needs sacrebleu: {install_line('data')}")
    from infermeter.tasks.interface import Score, Settings
    from infermeter.tasks.text_generation import TextGeneration

    task = TextGeneration(Path(), Settings())
    scored = []
    for number, (baseline, candidate, label) in enumerate(zip(request.baseline, request.candidate, request.labels)):
        if references := references_in(label):
            score = Score()
            task.add_chrf(score, baseline, candidate, references)
            scored.append(Scored(score.measures, {"number": str(number)}, statistics=score.statistics))
    return Answered(len(scored), scored)


def references_in(label: Any) -> list[str]:
    """Return the reference answers that a label holds."""
    cells = label if isinstance(label, list) else [label]
    return [cell for cell in cells if isinstance(cell, str) and cell.strip()]


def _score_by_metric(job: Job, path: str, request: ScoreTexts) -> Answered:
    """Return what the user's function makes of each side's texts, one by one or as a whole set."""
    from infermeter.core.worker.judging.whole_set import Pair, score_whole_set
    from infermeter.data.user_metric import UserMetric

    metric = UserMetric(path)
    pairs = [
        Pair(baseline, candidate, label, is_changed=baseline != candidate)
        for baseline, candidate, label in zip(request.baseline, request.candidate, request.labels)
    ]
    scored = []
    for number, (pair, place) in enumerate(zip(pairs, request.places)):
        if metric.scores_whole_set:
            sums = [float(pair.is_changed), 0.0]  # This only ranks the prompts to show.
        else:
            private = [pair.baseline, pair.candidate, pair.label]
            sums = [metric.score(text, pair.label, place, private) for text in (pair.baseline, pair.candidate)]
        scored.append(Scored({OWN: [*sums, 1]}, {"number": str(number)}))
    if not metric.scores_whole_set:
        return Answered(len(scored), scored)
    set_scores = score_whole_set(metric, pairs, lambda: job.announce(request.phase))
    return Answered(len(scored), scored, has_set_metric=True, set_scores=set_scores)
