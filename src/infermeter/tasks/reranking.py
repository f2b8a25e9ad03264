"""Reranking. The answer is the order of a query's passages, and it is judged by nDCG and by the top result."""

from __future__ import annotations

import math
from typing import Any

import numpy

from infermeter.tasks.common.scores import logistic
from infermeter.tasks.interface import BadInput, Model, Prepared, Reply, Score, Task

#: nDCG counts the first this many results.
_DEPTH = 10
_SHOWN_RESULTS = 3


def _scores_in_given_order(ranking: list[dict[str, Any]]) -> list[float]:
    """Return a ranking's scores in the order in which the passages were given."""
    return [result["score"] for result in sorted(ranking, key=lambda result: result["corpus_id"])]


def _ndcg(relevances: Any, scores: Any) -> float:
    """Return the nDCG of the order that these scores give. Tied passages share their places."""
    from sklearn import config_context
    from sklearn.metrics import ndcg_score

    with config_context(skip_parameter_validation=True):
        return float(ndcg_score(numpy.array([relevances]), numpy.nan_to_num([scores]), k=_DEPTH))


class Reranking(Task):
    """Takes a query with a list of passages, and answers with a list of `{"corpus_id": 3, "score": 8.1}`, best first.

    A query with one passage that is not in a list is answered with the model's logits.
    """

    name = "reranking"
    takes_lists = True
    ranks = True
    takes_pairs_only = True
    pair_in_words = "pairs of a query and its passages"
    label_columns = ("label", "labels", "relevance", "relevances", "is_selected", "rel", "has_answer")

    def scoring_modules(self, is_labelled: bool) -> list[str]:
        """Return the module that computes nDCG."""
        return ["sklearn"]

    def prepare(self, given: Any) -> Prepared:
        """Tokenise the query with each of its passages."""
        if not isinstance(given, (list, tuple)) or len(given) != 2 or not given[1]:
            raise BadInput("it is no query with passages. Give both, and name them with --column text= and pair=.")
        query, passages = given
        is_one_pair = isinstance(passages, str)
        pairs = [self.texts.encode((query, passage)) for passage in ([passages] if is_one_pair else passages)]
        return Prepared([pair.pieces[0] for pair in pairs], is_one_pair, was_cut=any(pair.was_cut for pair in pairs))

    def read_label(self, label: Any, given: Any) -> list[float]:
        """Return the relevance of each passage. It is 0 or more, and more is better."""
        count = len(given[1])
        words = {"true": 1, "yes": 1, "false": 0, "no": 0}
        try:
            relevances = [float(words.get(str(part).lower(), part)) for part in label]
        except (TypeError, ValueError):
            relevances = []
        if isinstance(label, str) or len(relevances) != count or not all(0 <= part < math.inf for part in relevances):
            raise BadInput(
                f"its {count} passages need a relevance of 0 or more each. Give those, or --column label=none."
            )
        return relevances

    def answer(self, prepared: Prepared, model: Model) -> Any:
        """Return the passages' numbers, best first. With two classes, a score is the log-odds of the second."""
        all_logits = [numpy.array(model.outputs(piece).get("logits")) for piece in prepared.pieces]
        is_one_pair = prepared.context
        if is_one_pair:
            return all_logits[0]
        scores = [float(logits[1] - logits[0] if logits.size == 2 else logits.item()) for logits in all_logits]
        order = numpy.argsort(-numpy.array(scores), kind="stable")
        if self.settings.options.get("applies_sigmoid"):
            scores = list(map(logistic, scores))
        return [{"corpus_id": int(number), "score": scores[number]} for number in order]

    def collect(self, answers: list[Any]) -> Any:
        """Return the logits of single pairs as one array, and rankings as a list."""
        return numpy.stack(answers) if all(isinstance(answer, numpy.ndarray) for answer in answers) else answers

    def score(self, baseline: Reply, candidate: Reply) -> Score:
        """Score both orders against the labels, and the candidate's against the baseline's."""
        ours, theirs = _scores_in_given_order(baseline.answer), _scores_in_given_order(candidate.answer)
        score = Score()
        if len(ours) < 2:  # One passage has no order, and adds nothing.
            for measure in ("ndcg_to_baseline",) if baseline.label is None else ("ndcg", "ndcg_to_baseline"):
                score.add_statistics(measure, [0, 0], [0, 0], loss=0)
            return score
        best_passage = candidate.answer[0]["corpus_id"]
        has_new_tie = theirs.count(max(theirs)) > ours.count(max(ours))
        score.add_agreement(ours[best_passage] == max(ours) and not has_new_tie)
        # The baseline's first result has the relevance 1, its second 1/2, and so on.
        stand_ins = [1 / (1 + sum(other > own for other in ours)) for own in ours]
        kept = _ndcg(stand_ins, theirs)
        score.add_statistics("ndcg_to_baseline", [1, 1], [kept, 1], loss=1 - kept)
        if baseline.label is None:
            return score
        if not any(baseline.label):  # As in trec_eval, a query without a relevant passage does not count.
            score.add_statistics("ndcg", [0, 0], [0, 0], loss=0)
            return score
        our_ndcg, their_ndcg = _ndcg(baseline.label, ours), _ndcg(baseline.label, theirs)
        score.add_statistics("ndcg", [our_ndcg, 1], [their_ndcg, 1], loss=our_ndcg - their_ndcg)
        score.add("chance", _ndcg(baseline.label, [0.0] * len(ours)), 0)
        return score

    def show(self, answer: list[dict[str, Any]]) -> str:
        """Return the first few passages by their numbers, counted from 1."""
        return "passages " + ", ".join(str(result["corpus_id"] + 1) for result in answer[:_SHOWN_RESULTS])

    def show_label(self, label: list[float]) -> str:
        """Return the relevant passages by their numbers, counted from 1."""
        relevant = [str(number) for number, relevance in enumerate(label, 1) if relevance]
        return "passages " + ", ".join(relevant) if relevant else "none"
